//! What is known of a thread's run besides its checkpoints: whether it is meant to go on, and the
//! answers that people have given to its interrupts.
//!
//! These notes are writes of the newest checkpoint, under tasks that no framework is shown. So they
//! fork, merge and are erased with the thread, and lapse when it moves on.

use std::collections::HashSet;
use std::sync::Arc;

use anabranch_store::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::checkpoint::{CheckpointKey, TaskWrite};
use super::json;
use super::statuses::{ERROR_CHANNEL, INTERRUPT_CHANNEL, Status};
use super::stored::{Part, Stored};
use super::tables::{Tables, ThreadId};

const OWN_TASKS: &str = "__anabranch__";
const RUN_TASK: &str = "__anabranch__run";
const FAILURE_TASK: &str = "__anabranch__failure";
/// The interrupt's id follows.
const ANSWER_TASKS: &str = "__anabranch__answer:";
/// The id of a task follows, which has been run again since its error. The error stays as history.
pub(super) const RETRY_TASKS: &str = "__anabranch__retry:";

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RunNote {
    /// False once a run has stopped here on purpose.
    pub is_going: bool,
    /// How often it has been resumed from here without a person asking for that.
    pub attempts: u32,
}

/// Where a thread stands, for whoever may answer or resume it.
pub(crate) struct Run {
    pub key: CheckpointKey,
    pub status: Status,
    pub note: Option<RunNote>,
    /// Those that wait, as JSON.
    pub interrupts: Vec<Json>,
    /// To those, by id.
    pub answers: Vec<(String, Arc<Part>)>,
    /// Whether a framework's run has saved the checkpoint, and not an update from outside.
    is_of_a_run: bool,
}

pub(super) fn is_note(task: &str) -> bool {
    task.starts_with(OWN_TASKS)
}

fn note(task: String, value: Arc<Part>) -> TaskWrite {
    let (channel, value) = (OWN_TASKS.to_owned(), Stored::Part(value));
    TaskWrite { task, path: String::new(), index: -1, channel, value, data: None }
}

impl RunNote {
    pub fn to_write(self) -> Result<TaskWrite> {
        Ok(note(RUN_TASK.to_owned(), json::to_part(&json!(self))?))
    }
}

fn each_interrupt(value: &Stored) -> Vec<Json> {
    match json::from_stored(value) {
        Json::Array(several) => several,
        one => vec![one],
    }
}

fn id_of(interrupt: &Json) -> Option<&str> {
    interrupt.get("id")?.as_str()
}

impl Run {
    /// Whether it would be going on now, if its worker were alive.
    pub fn should_be_going(&self) -> bool {
        match self.status {
            Status::Running => self.note.map_or(self.is_of_a_run, |it| it.is_going),
            Status::Interrupted => self.note.is_some_and(|it| it.is_going),
            Status::Done | Status::Failed => false,
        }
    }

    /// Changes when the thread moves on, or asks something else.
    pub fn revision(&self) -> String {
        let shown = json!([self.key.id, self.interrupts]).to_string();
        blake3::hash(shown.as_bytes()).to_hex()[..16].to_owned()
    }

    fn interrupt_to_answer(&self, id: Option<&str>) -> Result<&str> {
        let (thread, ids) =
            (&self.key.thread, Vec::from_iter(self.interrupts.iter().filter_map(id_of)));
        match (id, &ids[..]) {
            _ if self.status != Status::Interrupted => Err(Error::not_found(format!(
                "thread {thread:?} waits for no answer: it is {}",
                self.status.as_str()
            ))),
            (None, [only]) => Ok(only),
            (None, _) => Err(Error::invalid(format!(
                "thread {thread:?} waits at the interrupts {ids:?}; say which one this answers"
            ))),
            (Some(id), _) => ids.iter().copied().find(|it| *it == id).ok_or_else(|| {
                Error::not_found(format!(
                    "thread {thread:?} does not wait at interrupt {id:?}, which may have passed; it \
                     waits at {ids:?}"
                ))
            }),
        }
    }
}

impl Tables<'_> {
    /// `None` for a thread without a checkpoint of its outermost graph.
    pub fn run(&self, name: &str) -> Result<Option<Run>> {
        let Some((thread, key)) = self.find_thread(name)?.zip(self.latest(name, "")?) else {
            return Ok(None);
        };
        let rows = self.write_rows(thread, "", &key.id)?;
        // A task that was resumed and has finished keeps the marks of its earlier attempts.
        let is_finished = |task: &str| rows.iter().any(|row| row.1 == task && row.2 >= 0);
        let (mut interrupts, mut answers, mut note) = (Vec::new(), Vec::new(), None);
        for (_, task, _, channel, value) in &rows {
            if channel == INTERRUPT_CHANNEL && !is_finished(task) {
                interrupts.extend(each_interrupt(&self.load(thread, value)?));
            } else if let Some(id) = task.strip_prefix(ANSWER_TASKS) {
                answers.push((id.to_owned(), self.load_part(thread, value)?));
            } else if task == RUN_TASK {
                note = serde_json::from_value(json::from_stored(&self.load(thread, value)?)).ok();
            }
        }
        // The caller of a `@task` repeats the task's interrupt.
        let mut seen = HashSet::new();
        interrupts.retain(|it| id_of(it).is_none_or(|id| seen.insert(id.to_owned())));
        answers.retain(|answer| interrupts.iter().any(|it| id_of(it) == Some(&answer.0)));
        let source = self.metadata(&key)?.map(|it| json::field(it.kind(), it.bytes(), "source"));
        let is_of_a_run = self.is_from_a_framework(&key)?
            && matches!(source.as_ref().and_then(Json::as_str), Some("loop" | "input"));
        let status = self.status(Some(thread))?;
        Ok(Some(Run { key, status, note, interrupts, answers, is_of_a_run }))
    }

    pub fn note_run(&self, run: &Run, run_note: RunNote) -> Result<()> {
        let mut notes = vec![run_note.to_write()?];
        if run_note.is_going && run.status == Status::Failed {
            let thread = self.ensure_thread(&run.key.thread)?;
            self.drop_note(thread, &run.key.id, FAILURE_TASK)?;
            for (_, task, _, channel, _) in self.write_rows(thread, "", &run.key.id)? {
                if channel == ERROR_CHANNEL {
                    notes.push(note(format!("{RETRY_TASKS}{task}"), json::to_part(&Json::Null)?));
                }
            }
        }
        self.put_writes(&run.key, &notes)
    }

    /// For a task that has failed anew.
    pub(super) fn drop_retry(&self, thread: ThreadId, checkpoint: &str, task: &str) -> Result<()> {
        self.drop_note(thread, checkpoint, &format!("{RETRY_TASKS}{task}"))
    }

    /// The thread shows as failed until somebody runs it again.
    pub fn give_up(&self, run: &Run, why: &str) -> Result<()> {
        let failure = Status::Failed.mark(FAILURE_TASK, json::to_stored(&why.into())?);
        let stopped = RunNote::default().to_write()?;
        self.put_writes(&run.key, &Vec::from_iter(failure.into_iter().chain([stopped])))
    }

    pub fn answer(
        &self,
        run: &Run,
        value: &Arc<Part>,
        interrupt: Option<&str>,
        revision: Option<&str>,
    ) -> Result<()> {
        let (thread, id) = (&run.key.thread, run.interrupt_to_answer(interrupt)?);
        if revision.is_some_and(|it| it != run.revision()) {
            return Err(Error::not_found(format!(
                "thread {thread:?} has moved on since that revision; look at what it asks now"
            )));
        }
        if run.answers.iter().any(|it| it.0 == id) {
            let message =
                format!("interrupt {id:?} of thread {thread:?} has been answered already");
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        let answer = note(format!("{ANSWER_TASKS}{id}"), value.clone());
        self.put_writes(&run.key, &[answer, RunNote::default().to_write()?])
    }

    /// The questions of one task share an id, so the answer to one must not stay for the next.
    pub(super) fn drop_answers_to(
        &self,
        (thread, name): (ThreadId, &str),
        asked: &Stored,
    ) -> Result<()> {
        let Some(newest) = self.latest(name, "")? else { return Ok(()) };
        let tasks = each_interrupt(asked).into_iter();
        tasks
            .filter_map(|it| Some(format!("{ANSWER_TASKS}{}", id_of(&it)?)))
            .try_for_each(|task| self.drop_note(thread, &newest.id, &task))
    }

    fn drop_note(&self, thread: ThreadId, checkpoint: &str, task: &str) -> Result<()> {
        let delete = "DELETE FROM writes WHERE (thread, ns, checkpoint, task) = (?, '', ?, ?)";
        self.execute(delete, (thread, checkpoint, task)).map(drop)
    }
}
