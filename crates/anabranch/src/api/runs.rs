//! Answering a thread's interrupts, and taking up the threads that wait for a worker.

use std::sync::Arc;

use anabranch_store::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::checkpoints::Checkpoints;
use super::operations::BranchPermit;
use super::thread::Thread;
use crate::agent::{CheckpointKey, Part, Run, RunNote, Status, Tables, json};
use crate::rights::{CHECKPOINTS, Object, Privilege};
use crate::workers::{WorkerLock, holds_any};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AnswerOptions {
    /// Needed if the thread waits at several.
    pub interrupt_id: Option<String>,
    /// From `agent.threads`. The answer is refused if the thread no longer has it.
    pub revision: Option<String>,
}

/// What became of a try to take a thread up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Resumption {
    /// It needs no worker any more.
    Unneeded,
    /// With the answers to its interrupts, by id. One that was abandoned has none.
    Begun(Vec<(String, Arc<Part>)>),
    /// It is now failed.
    GivenUp,
}

fn needs_a_worker(run: &Run) -> bool {
    match run.status {
        // Run without an answer, LangGraph may take that of the task's last question for this one's.
        Status::Interrupted => !run.answers.is_empty(),
        _ => run.should_be_going(),
    }
}

impl Thread {
    /// Stores a person's answer to an interrupt, for the run that takes the thread up.
    pub fn answer(&self, value: &Json, options: &AnswerOptions) -> Result<()> {
        self.answer_stored(json::to_part(value)?, options.clone())
    }

    /// Those to the interrupts that it waits at, by id.
    pub fn answers(&self) -> Result<Vec<(String, Json)>> {
        let stored = self.stored_answers()?.into_iter();
        Ok(stored.map(|(id, value)| (id, json::from_part(&value))).collect())
    }

    pub(super) fn store_answer(
        &self,
        permit: &BranchPermit,
        value: Arc<Part>,
        options: AnswerOptions,
    ) -> Result<()> {
        let (thread, view, store) =
            (self.id().to_owned(), permit.view()?, permit.context.store.clone());
        let event =
            permit.context.caller.event("answer").about(CHECKPOINTS).in_thread(Some(&thread));
        self.branch.checkpoints().write(vec![event], move |tables| {
            let missing = || Error::not_found(format!("there is no thread {thread:?}"));
            let run = tables.run(&thread)?.ok_or_else(missing)?;
            // That run asks its open questions anew, which would drop the answer.
            if run.note.is_some_and(|it| it.is_going) && holds_any(&store, &view, &thread, &WorkerLock::ALL)? {
                return Err(Error::busy(format!(
                    "thread {thread:?} is being resumed; look at what it asks when that run has ended"
                )));
            }
            tables.answer(&run, &value, options.interrupt_id.as_deref(), options.revision.as_deref())
        })
    }
}

impl Checkpoints {
    pub(super) fn find_resumable(
        &self,
        permit: &BranchPermit,
        pattern: &str,
    ) -> Result<Vec<String>> {
        let (view, mut found) = (permit.view()?, Vec::new());
        let waiting = |tables: &Tables<'_>| {
            let mut waiting = Vec::new();
            for name in tables.unfinished_threads(pattern)? {
                let may = |privilege| permit.rights.allows(privilege, Object::thread(&name));
                let run =
                    (may(Privilege::Read) && may(Privilege::Write)).then(|| tables.run(&name));
                if let Some(run) = run.transpose()?.flatten().filter(needs_a_worker)
                    && tables.is_from_a_framework(&run.key)?
                {
                    waiting.push(run.key);
                }
            }
            Ok(waiting)
        };
        let mut keys = permit.context.agents.read(&view, waiting)?;
        // Ids sort by time.
        keys.sort_by(|a, b| a.id.cmp(&b.id));
        for CheckpointKey { thread, .. } in keys {
            let is_taken = holds_any(&permit.context.store, &view, &thread, &WorkerLock::ALL)?;
            found.extend((!is_taken).then_some(thread));
        }
        Ok(found)
    }

    pub(super) fn count_resumption(
        &self,
        permit: &BranchPermit,
        key: CheckpointKey,
        max_attempts: u32,
        may_have_stopped: bool,
    ) -> Result<Resumption> {
        let (view, store) = (permit.view()?, permit.context.store.clone());
        let event =
            permit.context.caller.event("resume").about(CHECKPOINTS).in_thread(Some(&key.thread));
        let write = permit.write_event(CHECKPOINTS, &key.thread);
        self.write(Vec::new(), move |tables| {
            let run = tables.run(&key.thread)?.filter(|it| it.key == key && needs_a_worker(it));
            let is_taken = || holds_any(&store, &view, &key.thread, &WorkerLock::OF_RUNS);
            let Some(run) = run else { return Ok(Resumption::Unneeded) };
            if is_taken()? {
                return Ok(Resumption::Unneeded);
            }
            if may_have_stopped && run.note.is_none() {
                tables.record(write.clone());
                return tables.note_run(&run, RunNote::default()).map(|()| Resumption::Unneeded);
            }
            let attempts = run.note.map_or(0, |it| it.attempts);
            tables.record(event.clone());
            if attempts >= max_attempts {
                let why = format!("it was resumed {attempts} times, and its worker died each time");
                return tables.give_up(&run, &why).map(|()| Resumption::GivenUp);
            }
            tables.note_run(&run, RunNote { is_going: true, attempts: attempts + 1 })?;
            Ok(Resumption::Begun(run.answers))
        })
    }

    pub(super) fn store_run_note(
        &self,
        permit: &BranchPermit,
        key: CheckpointKey,
        is_going: bool,
    ) -> Result<()> {
        let event = permit.write_event(CHECKPOINTS, &key.thread);
        self.write(Vec::new(), move |tables| {
            let Some(run) = tables.run(&key.thread)?.filter(|it| it.key == key) else {
                return Ok(());
            };
            let was_going = run.note.map_or_else(|| run.should_be_going(), |it| it.is_going);
            let is_retry = is_going && run.status == Status::Failed;
            if run.status == Status::Done || (was_going == is_going && !is_retry) {
                return Ok(());
            }
            tables.record(event.clone());
            tables.note_run(&run, RunNote { is_going, ..run.note.unwrap_or_default() })
        })
    }
}
