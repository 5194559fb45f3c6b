//! Removing a thread, a namespace or a row from every version, and then from every byte.
//!
//! An erasure is noted before it starts and struck off only at its end, so one that is cut short is
//! done again. The note loses its subject before the storage is scrubbed, as that may be a name.

mod pages;
mod rows;
mod synced_copies;
mod values;

use std::collections::BTreeSet;
use std::time::Duration;

use anabranch_store::backend::Lock;
use anabranch_store::{
    Cleaner, Commit, Draft, Error, Event, Origin, PAGE_SIZE, Result, Volume, random_u64,
};
use serde::{Deserialize, Serialize};

pub(crate) use self::pages::{is_recognisable, zero_the_gap};
use self::rows::{RowEraser, RowSubject};
use self::synced_copies::{EraseCopies, Followed};
pub use self::synced_copies::{ErasedRow, Erasing, Link};
use crate::agent::Writer;
use crate::context::Context;
use crate::diff::Row;
use crate::effects::Effects;
use crate::rights::{CHECKPOINTS, STORE};
use crate::sql::script::{Run, Script, Step};

const RECORD: &str = "erasures";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Erasure {
    /// With the records of its effects.
    Thread(String),
    /// The store's items in it and under it.
    Namespace(Vec<String>),
    Row {
        table: String,
        /// The primary key or, in a table without one, any columns.
        key: Row,
        /// Whether the rows that refer to it go too, whatever their foreign keys say.
        cascade: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ErasureReport {
    /// How many stored versions had it.
    pub versions: u64,
    /// Where copies may be left.
    pub unreached: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Subject {
    Thread(String),
    Namespace(Vec<String>),
    Row(RowSubject),
}

#[derive(Clone, Serialize, Deserialize)]
struct Job {
    id: u64,
    event: Event,
    /// `None` once no version has it.
    subject: Option<Subject>,
    /// For the sync jobs' tables. It is found first, since the versions cannot tell it afterwards.
    reach: Vec<Followed>,
}

struct VersionCleaner<'a> {
    context: &'a Context,
    subject: &'a Subject,
    rows: RowEraser,
    versions: u64,
}

impl Cleaner for VersionCleaner<'_> {
    fn edit(&mut self, volume: Volume) -> Result<Option<Draft>> {
        pages::require_recognisable(&volume)?;
        // Any change of a user's schema leaves notes, and the agent's tables need more pages than that.
        let is_agent = volume.schema_id().is_none() && volume.page_count() > 2;
        let writer = Writer::nobody();
        let (was_there, draft) = match (self.subject, is_agent) {
            (Subject::Thread(id), true) => {
                self.context.agents.edit(volume.clone(), writer, |it| it.erase_thread(id))?
            }
            (Subject::Namespace(path), true) => {
                self.context.agents.edit(volume.clone(), writer, |it| it.erase_namespace(path))?
            }
            (Subject::Row(row), false) => {
                self.rows.erase(row, &volume).map(|(found, draft)| (found, Some(draft)))?
            }
            _ => return Ok(None),
        };
        self.versions += u64::from(was_there);
        Ok(Some(draft.unwrap_or_else(|| Draft::new(volume))))
    }

    fn tidy(&self, index: u32, page: &mut [u8; PAGE_SIZE]) {
        pages::zero_the_gap(index, page);
    }

    fn keeps_script(&self, commit: &Commit, script: &[u8]) -> Result<bool> {
        let blocks = Script::decode(script)?.blocks;
        Ok(match self.subject {
            Subject::Thread(id) => {
                let is_other = |origin: &Origin| origin.thread.as_ref() != Some(id);
                is_other(&commit.info.origin)
                    && blocks.iter().filter_map(|it| it.origin.as_deref()).all(is_other)
            }
            Subject::Namespace(_) => true,
            Subject::Row(_) => {
                let is_clean = |run: &Run| {
                    run.statement.footprint.tables().all(|it| self.rows.spares(it))
                        && !self.rows.values.are_in(run)
                };
                blocks.iter().flat_map(|block| &block.steps).filter_map(Step::run).all(is_clean)
            }
        })
    }
}

/// Runs erasures for one caller.
pub(crate) struct Eraser<'a> {
    pub context: &'a Context,
    pub erase_copies: EraseCopies,
}

impl Eraser<'_> {
    /// Returns only when all of it is gone.
    pub fn erase(&self, erasure: Erasure) -> Result<ErasureReport> {
        let (caller, policy) = (&self.context.caller, self.context.caller.policies.policy()?);
        let (object, thread, hold) = match &erasure {
            Erasure::Thread(id) => (CHECKPOINTS, Some(id.as_str()), policy.hold_on_thread(id)),
            Erasure::Namespace(path) => (STORE, None, policy.hold_on_items_under(path)),
            Erasure::Row { table, .. } => (table.as_str(), None, policy.hold_on_all()),
        };
        let event = caller.require_admin(caller.event("erase").about(object).in_thread(thread))?;
        caller.on_database()?.require_no_hold(hold, || event.clone())?;
        let subject = match erasure {
            Erasure::Thread(id) => Subject::Thread(id),
            Erasure::Namespace(path) if path.is_empty() => {
                return Err(Error::invalid("a namespace to erase has at least one segment"));
            }
            Erasure::Namespace(path) => Subject::Namespace(path),
            Erasure::Row { table, key, cascade } => {
                Subject::Row(RowSubject::find(&self.context.store, table, key, cascade)?)
            }
        };
        let _erasing = self.lock_erasures(Duration::MAX)?;
        let mut reach = match &subject {
            Subject::Row(row) if !policy.syncs.is_empty() => row.reach(&self.context.store)?,
            _ => Vec::new(),
        };
        let earlier =
            self.erasure_jobs()?.into_iter().filter(|it| it.subject.as_ref() == Some(&subject));
        reach.extend(earlier.flat_map(|it| it.reach));
        let job = Job { id: random_u64(), event, subject: Some(subject), reach };
        self.note_job(&job, Some("started"))?;
        let unfinished =
            |error: Error| error.context("the erasure is not finished, and will be resumed");
        self.run_erasure(job).map_err(unfinished)
    }

    /// Finishes those that were cut short, unless another is running after `wait`.
    pub fn resume(&self, wait: Duration) -> Result<()> {
        if self.erasure_jobs()?.is_empty() {
            return Ok(());
        }
        let Some(_erasing) = self.lock_erasures(wait)? else { return Ok(()) };
        let results: Vec<_> =
            self.erasure_jobs()?.into_iter().map(|job| self.run_erasure(job)).collect();
        results.into_iter().try_for_each(|result| result.map(drop))
    }

    fn lock_erasures(&self, wait: Duration) -> Result<Option<Lock>> {
        self.context.store.lock(RECORD, wait)
    }

    fn erasure_jobs(&self) -> Result<Vec<Job>> {
        Ok(self.context.store.audited_record(RECORD)?.unwrap_or_default())
    }

    /// Without an outcome, the job is done. It takes the place of earlier attempts at its subject.
    fn note_job(&self, job: &Job, outcome: Option<&str>) -> Result<()> {
        let event = Event { outcome: outcome.map(str::to_owned), ..job.event.clone() };
        self.context.store.change_audited_record(RECORD, vec![event], |jobs: Option<Vec<Job>>| {
            let mut jobs = jobs.unwrap_or_default();
            let is_earlier = |it: &Job| it.subject.is_some() && it.subject == job.subject;
            jobs.retain(|it| it.id != job.id && !is_earlier(it));
            jobs.extend(outcome.map(|_| job.clone()));
            Ok(Some(jobs).filter(|jobs| !jobs.is_empty()))
        })
    }

    fn run_erasure(&self, mut job: Job) -> Result<ErasureReport> {
        let (mut report, effects) = (ErasureReport::default(), Effects::of(&self.context.caller));
        if let Some(subject) = &job.subject.take() {
            let mut eraser = VersionCleaner {
                context: self.context,
                subject,
                rows: RowEraser::default(),
                versions: 0,
            };
            self.context.store.clean_versions(&mut eraser)?;
            effects.erase_replies()?;
            if let Subject::Thread(id) = subject {
                effects.erase_thread(id)?;
            }
            eraser
                .rows
                .notes
                .extend(self.erase_synced_copies(subject, &std::mem::take(&mut job.reach))?);
            report = ErasureReport {
                versions: eraser.versions,
                unreached: self.unreached(subject, eraser.rows.notes)?,
            };
            let object = job.event.object.take().unwrap_or_default();
            job.event.object = Some(format!("{object}, in {} versions", report.versions));
            self.note_job(&job, Some("scrubbing"))?;
        }
        self.context.store.remove_remains()?;
        self.note_job(&job, None).map(|()| report)
    }

    fn unreached(&self, subject: &Subject, of_rows: BTreeSet<String>) -> Result<Vec<String>> {
        let mut places = Vec::from_iter(of_rows);
        // A broken chain must not stop an erasure.
        for entry in self.context.store.audit_entries()?.map_while(Result::ok) {
            let Event { action, object, outcome, time, .. } = entry.event;
            let object = object.unwrap_or_default();
            match (action.as_str(), outcome) {
                ("backup", None) => places.push(format!("the backup to {object}, made at {time}")),
                ("unsync", None) if object.split(' ').nth(1) == Some("to") => {
                    places.push(format!("any tables of the sync job {object}, dropped at {time}"))
                }
                _ => {}
            }
        }
        let effects = Effects::of(&self.context.caller).all()?;
        let count = effects.iter().filter(|record| !record.is_reply()).count();
        places
            .extend((count > 0).then(|| format!("the {count} records of once in system.effects")));
        places.push(match subject {
            Subject::Thread(_) => "copies of the thread under other ids, the rows and store items that it wrote, and its id in the audit trail and in commits",
            Subject::Namespace(_) => "what threads and tables have copied from the items",
            Subject::Row(_) => "the row's past under another key, and what other rows, threads, store items and commit messages have copied from it",
        }.to_owned());
        places.extend(self.context.store.backend().remnants().map(str::to_owned));
        places.push("copies outside the database: exports, copies of its file, the disk's free blocks, and the memory of running processes".to_owned());
        Ok(places)
    }
}

#[test]
fn reads_format_1() {
    use anabranch_store::migration::assert_reads_format_1;
    assert_reads_format_1::<Vec<Job>>("Vec<ErasureJob>");
}
