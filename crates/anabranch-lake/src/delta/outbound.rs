//! Syncing to Delta: for each table a mirror and a history.
//!
//! Each round is at most one commit of each Delta table, with the round's *mark* as the version of
//! its transaction. A round that was cut short is given again, and skips the tables that have its mark.

use std::collections::{BTreeMap, HashMap};

use anabranch::lake::{Round, Run, TableShape, Worker};
use anabranch::{Error, ErrorKind, FeedEntry, FeedItem, Result, SyncJob};
use anabranch_store::{decode, encode};
use serde::{Deserialize, Serialize};

use super::files::{BYTES_PER_FILE, ROWS_PER_FILE};
use super::sink::Sink;
use super::storage::Folder;
use super::unity::{Listing, Registrar};

const MIRROR: usize = 0;
const HISTORY: usize = 1;
/// The lower bits of a mark tell a round from that of a copy of the database.
const FINGERPRINT_BITS: u32 = 24;

/// Stored with the job's cursor, so it is part of the storage format.
#[derive(Default, Serialize, Deserialize)]
struct Progress {
    rounds: u64,
    /// By the name of the mirror's folder.
    tables: BTreeMap<String, Synced>,
}

impl Progress {
    fn of(note: &[u8]) -> Result<Self> {
        if note.is_empty() { Ok(Self::default()) } else { decode(note) }
    }
}

pub(super) fn written_folders(note: &[u8]) -> Result<Vec<String>> {
    let folders = Progress::of(note)?.tables.into_keys();
    Ok(folders.flat_map(|it| [format!("{it}_history"), it]).collect())
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Synced {
    table: String,
    /// Of the mirror and of the history.
    marks: [Option<i64>; 2],
    /// False once the table is gone, or no longer part of the job.
    is_current: bool,
}

pub(super) struct Outbound {
    id: u64,
    root: Folder,
    /// Those that this worker has opened, which is each of the job's after its first round.
    sinks: HashMap<String, [Sink; 2]>,
    registrar: Option<Registrar>,
    /// By folder, every table that the job has ever written.
    written: BTreeMap<String, Synced>,
    is_new: bool,
}

/// What a round does for one table.
struct Task {
    folder: String,
    table: String,
    sinks: [Sink; 2],
    /// For each sink, where its rows come from. Neither, if it has had this round.
    takes_changes: [bool; 2],
    takes_all_rows: [bool; 2],
    is_done: [bool; 2],
    exists: bool,
    /// Whether the history exists, and does not end where this round starts.
    is_astray: bool,
}

/// `agent.threads` becomes `agent_threads`, and no name leaves the lake's folder.
fn folder_name(table: &str) -> String {
    let name: String =
        table.chars().map(|c| if c.is_alphanumeric() || c == '-' { c } else { '_' }).collect();
    // Engines skip what starts with an underscore.
    if name.starts_with('_') || name.is_empty() { format!("t{name}") } else { name }
}

fn require_own_folders(tables: &[TableShape]) -> Result<()> {
    let mut owners = HashMap::new();
    for (table, ending) in tables.iter().flat_map(|it| [(&it.name, ""), (&it.name, "_history")]) {
        let folder = folder_name(table) + ending;
        if let Some(other) = owners.insert(folder.to_lowercase(), table) {
            let message = format!(
                "tables {other:?} and {table:?} would both be written to {folder}; leave one out, or rename it"
            );
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
    }
    Ok(())
}

fn placed<T>(sink: &mut Sink, work: impl FnOnce(&mut Sink) -> Result<T>) -> Result<T> {
    work(sink).map_err(|error| error.context(&sink.table.folder))
}

/// Hands each change to the sinks that `takers` picks, and gives their number.
fn pour(
    tasks: &mut [Task],
    entries: impl Iterator<Item = Result<FeedEntry>>,
    takers: fn(&Task) -> [bool; 2],
) -> Result<u64> {
    let flush = |tasks: &mut [Task]| {
        tasks.iter_mut().flat_map(|it| &mut it.sinks).try_for_each(|it| placed(it, Sink::flush))
    };
    let (mut count, mut waiting, mut at) = (0, (0, 0), 0);
    for entry in entries {
        let FeedEntry { item: FeedItem::Row(change), commit, time, .. } = entry? else { continue };
        if tasks[at].table != change.table {
            let Some(found) =
                tasks.iter().position(|it| it.table.eq_ignore_ascii_case(&change.table))
            else {
                continue;
            };
            at = found;
        }
        (count, waiting) = (count + 1, (waiting.0 + 1, waiting.1 + change.bytes()));
        let (takes, [mirror, history]) = (takers(&tasks[at]), &mut tasks[at].sinks);
        if takes[MIRROR] {
            placed(mirror, |it| it.push(change.clone(), commit, time))?;
        }
        if takes[HISTORY] {
            placed(history, |it| it.push(change, commit, time))?;
        }
        if waiting.0 >= ROWS_PER_FILE || waiting.1 >= BYTES_PER_FILE {
            waiting = flush(tasks).map(|()| (0, 0))?;
        }
    }
    flush(tasks).map(|()| count)
}

/// Replaces the rows that a history leads to by the table's. Where it can, it takes those at the
/// round's start, so that each of the round's changes follows.
fn restart_history(task: &mut Task, round: &Round) -> Result<()> {
    let start = if task.takes_changes[HISTORY] { round.start()? } else { None };
    let from = start.as_ref().unwrap_or(round);
    (task.takes_changes[HISTORY], task.takes_all_rows[HISTORY]) = (start.is_some(), false);
    placed(&mut task.sinks[HISTORY], |it| it.delete_all(from.commit(), from.time()?))?;
    if task.exists {
        let entries = from.rows_of(&task.table)?;
        pour(std::slice::from_mut(task), entries, |_| [false, true])?;
    }
    Ok(())
}

impl Outbound {
    pub fn open(job: &SyncJob) -> Result<Self> {
        let root = Folder::open(&job.location, None)?;
        let registrar =
            job.catalog.as_ref().map(|it| Registrar::new(it, root.clone())).transpose()?;
        let (sinks, written) = Default::default();
        Ok(Self { id: job.id, root, sinks, registrar, written, is_new: true })
    }

    fn sinks(&mut self, folder: &str) -> Result<[Sink; 2]> {
        let open = |ending: &str| {
            let folder = self.root.child(&format!("{folder}{ending}"));
            Sink::open(folder.clone(), self.id, !ending.is_empty())
                .map_err(|error| error.context(folder))
        };
        self.sinks.remove(folder).map_or_else(|| Ok([open("")?, open("_history")?]), Ok)
    }

    /// `shape` is the table's at the end, or at the start if it is gone by then. `has_past` says that
    /// the Delta tables are as of the round's start.
    fn plan(
        &mut self,
        (shape, exists): (&TableShape, bool),
        has_past: bool,
        synced: &Synced,
        mark: i64,
        may_rebuild: bool,
    ) -> Result<Task> {
        let folder = folder_name(&shape.name);
        let mut sinks = self.sinks(&folder)?;
        // Another process may have run the job since they were opened.
        if sinks.iter().zip(synced.marks).any(|(sink, expected)| sink.mark != expected) {
            sinks = self.sinks(&folder)?;
        }
        let (is_done, mut takes_all_rows) =
            (sinks.each_ref().map(|it| it.mark == Some(mark)), [false; 2]);
        let is_as_left = [MIRROR, HISTORY]
            .map(|at| sinks[at].mark.is_some_and(|it| Some(it) == synced.marks[at]));
        let is_continued = is_done[HISTORY] || (has_past && is_as_left[HISTORY]);
        let is_astray = !is_continued && sinks[HISTORY].table.version.is_some();
        for (at, sink) in sinks.iter_mut().enumerate().filter(|it| !is_done[it.0]) {
            takes_all_rows[at] = placed(sink, |sink| {
                let is_there = sink.table.version.is_some();
                if is_there && !is_as_left[at] && !may_rebuild {
                    return Err(Error::new(
                        ErrorKind::AlreadyExists,
                        "it is not as this job left it: another program, job or copy of the database has \
                         written it, or one of the two was restored; sync with rebuild to take it over",
                    ));
                }
                let is_stale = sink.align(shape, may_rebuild || (!has_past && at == MIRROR))?;
                let starts_over = !is_there || !has_past || (at == MIRROR && (is_stale || !exists));
                if starts_over && at == MIRROR {
                    sink.start_over(shape);
                }
                Ok(starts_over)
            })?;
        }
        let takes_changes = [MIRROR, HISTORY].map(|at| !is_done[at] && !takes_all_rows[at]);
        let takes_all_rows = takes_all_rows.map(|it| it && exists);
        Ok(Task {
            folder,
            table: shape.name.clone(),
            sinks,
            takes_changes,
            takes_all_rows,
            is_done,
            exists,
            is_astray,
        })
    }

    fn take(&mut self, round: Round, run: &mut dyn Run) -> Result<()> {
        let mut progress = Progress::of(round.note())?;
        self.written.clone_from(&progress.tables);
        progress.rounds += 1;
        let mark = (progress.rounds << FINGERPRINT_BITS
            | round.fingerprint() >> (64 - FINGERPRINT_BITS)) as i64;
        let [before, after] = round.tables()?;
        require_own_folders(&after)?;
        let is_after =
            |name: &str| after.iter().any(|it| folder_name(&it.name) == folder_name(name));
        let gone = before.iter().filter(|it| !is_after(&it.name)).map(|it| (it, false));
        let mut tasks = Vec::new();
        for (shape, exists) in after.iter().map(|it| (it, true)).chain(gone) {
            let synced =
                progress.tables.get(&folder_name(&shape.name)).cloned().unwrap_or_default();
            let is_renamed =
                shape.id != 0 && before.iter().any(|it| it.id == shape.id && it.name != shape.name);
            let has_past =
                synced.is_current && !is_renamed && before.iter().any(|it| it.name == shape.name);
            if exists || has_past {
                let mut task =
                    self.plan((shape, exists), has_past, &synced, mark, run.may_rebuild())?;
                task.is_astray |= task.takes_changes[HISTORY]
                    && before
                        .iter()
                        .any(|it| it.name == shape.name && shape.replaces_a_column_of(it));
                tasks.push(task);
            }
        }
        for task in tasks.iter_mut().filter(|it| it.is_astray) {
            restart_history(task, &round)?;
        }
        let changing: Vec<_> = tasks
            .iter()
            .filter(|it| it.takes_changes.contains(&true))
            .map(|it| it.table.clone())
            .collect();
        let mut rows = 0;
        if !changing.is_empty() {
            rows += pour(&mut tasks, round.entries(&changing), |it| it.takes_changes)?;
        }
        for task in tasks.iter_mut().filter(|it| it.takes_all_rows.contains(&true)) {
            let entries = round.rows_of(&task.table)?;
            rows += pour(std::slice::from_mut(task), entries, |it| it.takes_all_rows)?;
        }
        if round.is_first() {
            run.report(String::new(), 0, Vec::new());
        }
        progress.tables.values_mut().for_each(|it| it.is_current = false);
        for Task { folder, table, mut sinks, is_done, exists, .. } in tasks {
            for at in [HISTORY, MIRROR].into_iter().filter(|at| !is_done[*at]) {
                placed(&mut sinks[at], |it| it.commit(mark))?;
            }
            let marks = sinks.each_ref().map(|it| it.mark);
            progress.tables.insert(folder.clone(), Synced { table, marks, is_current: exists });
            self.sinks.insert(folder, sinks);
        }
        let commit = round.commit();
        round.finish(encode(&progress))?;
        self.written = progress.tables;
        run.report(commit.to_string(), rows, Vec::new());
        Ok(())
    }

    fn take_all(&mut self, run: &mut dyn Run) -> Result<()> {
        let mut is_forced = std::mem::take(&mut self.is_new) || run.may_rebuild();
        while let Some(round) = run.next_round(std::mem::take(&mut is_forced))? {
            let has_more = round.has_more;
            self.take(round, run)?;
            if !has_more {
                break;
            }
        }
        Ok(())
    }

    fn register(&mut self, run: &dyn Run, has_stopped: bool) -> Result<()> {
        let Some(registrar) = &mut self.registrar else { return Ok(()) };
        let mut listings = Vec::new();
        for (folder, synced) in &self.written {
            let sinks = self.sinks.get(folder).filter(|_| !has_stopped);
            listings.extend([(MIRROR, ""), (HISTORY, "_history")].map(|(at, ending)| Listing {
                folder: format!("{folder}{ending}"),
                source: &synced.table,
                is_history: at == HISTORY,
                fields: sinks.map(|it| &it[at].table.fields[..]),
            }));
        }
        registrar.register(&listings, run)
    }
}

impl Worker for Outbound {
    fn run(&mut self, run: &mut dyn Run) -> Result<()> {
        match self.take_all(run) {
            Err(error) if error.kind() == ErrorKind::Interrupted => Err(error),
            // A revocation must arrive even while the job is stopped.
            taken => {
                let registered = self.register(run, taken.is_err());
                taken.and(registered)
            }
        }
    }
}

#[test]
fn reads_format_1() {
    use anabranch_store::migration::assert_reads_format_1;
    assert_reads_format_1::<Progress>("DeltaProgress");
}
