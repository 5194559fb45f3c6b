//! A merge's transaction in PostgreSQL, from its locks to its commit.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anabranch_store::{Error, ErrorKind, Head, Result, Terms, encode, interrupt, random_u64};

use super::WriteBack;
use super::caller::{PassedCheck, Unasked};
use super::landing::{Note, snapshot_of};
use super::outgoing::Outgoing;
use crate::context::Context;
use crate::deferred_table::is_deferred_table;
use crate::merge::check::has_touched;
use crate::merge::conflict::{Conflict, stopped_by};
use crate::merge::merged::Merged;
use crate::merge::options::MergeResult;
use crate::rights::Rights;
use crate::sql::script::Unstored;
use crate::upstream::{Refusal, Upstream};

/// For anything here, while production may be waiting for our locks.
const LOCKED_WAIT: Duration = Duration::from_secs(1);
/// Between tries, so that those who queued behind the last one get their turn.
const LONGEST_PAUSE_MS: u64 = 100;
/// While a server that is restarting cannot say whether it has the merge.
const SETTLING_PAUSE: Duration = Duration::from_millis(100);

pub(super) enum Outcome {
    Done(MergeResult),
    /// Nothing is written or locked. It has what is still of use of the merge.
    Again(Option<Box<Merged>>),
}

#[derive(Clone, Copy, PartialEq)]
enum Readiness {
    Prepared,
    /// The merge needs another round.
    Stale,
    /// It has passed, and makes no commit.
    NoCommit,
}

pub(super) struct Transaction<'a> {
    back: &'a WriteBack<'a>,
    upstream: Box<dyn Upstream>,
    passed: Option<&'a PassedCheck>,
    /// `None` once it must be worked out anew.
    merged: Option<Merged>,
    rights: Rights,
    outgoing: Outgoing,
}

impl<'a> Transaction<'a> {
    pub fn carry_out(
        back: &'a WriteBack<'a>,
        (merged, rights): (Merged, Rights),
        outgoing: Outgoing,
        passed: Option<&'a PassedCheck>,
    ) -> Result<Outcome> {
        let _turn = back.landing.take_turn()?;
        back.landing.settle_in_turn()?;
        let upstream = back.job.context.upstreams.open(&outgoing.job)?;
        let mut this = Self { back, upstream, passed, merged: Some(merged), rights, outgoing };
        back.decisions.are_closed.store(true, Ordering::Relaxed);
        let ended = this.try_until_unlocked();
        back.decisions.are_closed.store(false, Ordering::Relaxed);
        match ended {
            Ok(Some(result)) => Ok(Outcome::Done(result)),
            Err(error) if error.detail::<Unasked>().is_none() => Err(error),
            _ => Ok(Outcome::Again(this.merged.map(Box::new))),
        }
    }

    fn context(&self) -> &'a Context {
        self.back.job.context
    }

    /// `None` if the merge needs another round.
    fn try_until_unlocked(&mut self) -> Result<Option<MergeResult>> {
        let started = Instant::now();
        loop {
            let id = random_u64();
            // First without locks, so that little is left to wait for under them.
            let prepared =
                self.upstream.catch_up(self.back.landing.wait()).and_then(|()| self.prepare(id));
            if !matches!(prepared, Ok(Readiness::Prepared)) {
                interrupt::shielded(|| self.upstream.roll_back());
            }
            match prepared {
                Ok(Readiness::Prepared) => return self.commit(id),
                Ok(Readiness::NoCommit) => {
                    let merged = self.merged.take();
                    return merged.map(|it| self.back.merge_here(it, None)).transpose();
                }
                Ok(Readiness::Stale) => return Ok(None),
                Err(error)
                    if error.kind() == ErrorKind::Busy
                        && error.detail::<Unasked>().is_none()
                        && started.elapsed() < self.context().lock_timeout => {}
                Err(error) => return Err(self.as_conflict(error)),
            }
            std::thread::sleep(Duration::from_millis(random_u64() % LONGEST_PAUSE_MS));
            interrupt::check()?;
        }
    }

    /// Works the merge out on the present head. False if the caller's check must see it.
    fn renew(&mut self) -> Result<bool> {
        let (context, name) = (self.context(), self.back.landing.branch);
        let (merged, rights) = self.back.job.work_out_on_head(name, self.merged.take(), true)?;
        let merged = self.merged.insert(merged);
        merged.count_rows(context)?;
        if !self.passed.map_or(Ok(true), |it| it.holds_on(context, &rights, &merged.main))? {
            return Ok(false);
        }
        let checked = self.passed.map_or(&[][..], |it| &it.steps);
        let outgoing = Outgoing::of(context, &rights, merged, checked)?;
        let Some(outgoing) = outgoing.filter(|it| it.job.id == self.outgoing.job.id) else {
            return Ok(false);
        };
        let is_covered = self.outgoing.covers(&outgoing);
        (self.outgoing, self.rights) = (outgoing, rights);
        Ok(is_covered)
    }

    /// Whether a table that is not followed has changed under the merge.
    fn has_moved_here(&self, merged: &Merged) -> Result<bool> {
        let Context { store, readers, .. } = self.context();
        let (then, now) = (&merged.target, store.branch(self.back.landing.branch)?);
        let volumes = [&then.main()?.volume, &now.main()?.volume];
        Ok(then.record.id != now.record.id
            || !store.is_in_history(then.record.head, &[now.record.head])?
            || has_touched(readers, volumes, &self.outgoing.local_tables, None)?)
    }

    /// All but the commit.
    fn prepare(&mut self, id: u64) -> Result<Readiness> {
        let (context, name) = (self.context(), self.back.landing.branch);
        // A merge that has ended since may have been of the same work.
        let completed = context.store.branch(name)?.record.completed;
        let is_behind = self
            .merged
            .as_ref()
            .map(|it| &it.target.record)
            .is_none_or(|record| record.completed != completed || record.prepared.is_some());
        if is_behind && !self.renew()? {
            return Ok(Readiness::Stale);
        }
        let locked = self.upstream.lock(id, &self.outgoing.tables)?;
        let must_renew = !locked.is_current || self.has_moved_here(self.merged())?;
        if must_renew {
            self.upstream.catch_up(LOCKED_WAIT)?;
        }
        // The followed tables may move on from here, since the locks keep what matters as it is.
        let lock = || context.store.lock_head(name, Head::Main, LOCKED_WAIT);
        let main_lock = (!self.outgoing.local_writes.is_empty()).then(lock).transpose()?;
        let is_valid = match must_renew {
            true => self.renew()? && (main_lock.is_some() || self.outgoing.local_writes.is_empty()),
            false => main_lock.is_none() || !self.has_moved_here(self.merged())?,
        };
        if !is_valid {
            return Ok(Readiness::Stale);
        }
        self.upstream.write(&self.outgoing.tables)?;
        if self.back.is_trial {
            return Ok(Readiness::NoCommit);
        }
        self.store(id, locked.transaction)
    }

    fn merged(&self) -> &Merged {
        self.merged.as_ref().expect("only a failed renewal leaves none")
    }

    fn store(&self, id: u64, transaction: String) -> Result<Readiness> {
        let (WriteBack { job, info, landing, .. }, merged) = (self.back, self.merged());
        let update = job.update_for(merged, info)?;
        if update.head() == merged.target.record.head {
            return Ok(Readiness::NoCommit);
        }
        let (now, commit) = (job.context.store.branch(landing.branch)?, update.head());
        let published = match merged.published.is_empty() {
            true => Vec::new(),
            false => job.context.agents.read(&now, |it| job.publications(it, merged, commit))?,
        };
        let heads = merged.heads.iter().map(|it| it.0);
        let of_threads =
            published.iter().flat_map(|(_, it)| it.base.into_iter().chain([it.source]));
        let kept = heads.chain(of_threads).collect();
        let local_writes = self.outgoing.local_writes.clone();
        // Its rows are only ever added and removed, each by one writer.
        let reserved = local_writes.iter().filter(|it| !is_deferred_table(it)).cloned().collect();
        let (job, snapshot) = (self.outgoing.job.id, snapshot_of(&now, self.outgoing.job.id));
        let note = encode(&Note { job, transaction, snapshot, local_writes, published });
        update.prepare(Terms { id, reserved, kept, note }).map(|()| Readiness::Prepared)
    }

    fn commit(&mut self, id: u64) -> Result<Option<MergeResult>> {
        let (landing, answer) =
            (&self.back.landing, interrupt::shielded(|| self.upstream.commit()));
        let has_landed = answer.is_ok()
            && self.upstream.catch_up(self.back.landing.wait()).is_ok()
            && landing.commit_of(id).is_ok_and(|it| it.is_some());
        let settled = if has_landed { Ok(()) } else { self.settle() };
        let commit = settled.and_then(|()| landing.commit_of(id)).map_err(|error| {
            let what = match answer {
                Ok(()) => "PostgreSQL has committed the merge, but its rows cannot be read here yet",
                Err(_) => "it is not known whether PostgreSQL has committed the merge",
            };
            let is_interrupt = error.kind() == ErrorKind::Interrupted;
            let kind = if is_interrupt { error.kind() } else { ErrorKind::UnknownOutcome };
            let advice = "The next merge or run of the sync job settles that. Merging the same fork \
                          again is safe, but doing its work again is not";
            Error::new(kind, format!("{what}: {}. {advice}", error.message()))
        })?;
        match (commit, answer) {
            (Some(_), _) => {
                let merged = self.merged();
                merged.unstored.iter().for_each(Unstored::forget);
                Ok(Some(MergeResult { commit, ..merged.result.clone() }))
            }
            (None, Err(error)) if error.detail::<Refusal>().is_some() => {
                Err(self.as_conflict(error))
            }
            (None, _) => Ok(None),
        }
    }

    fn settle(&self) -> Result<()> {
        let started = Instant::now();
        loop {
            match self.back.landing.settle_in_turn() {
                Err(error)
                    if matches!(error.kind(), ErrorKind::Storage | ErrorKind::Busy)
                        && started.elapsed() < self.context().lock_timeout => {}
                settled => return settled,
            }
            std::thread::sleep(SETTLING_PAUSE);
            interrupt::check()?;
        }
    }

    fn as_conflict(&self, error: Error) -> Error {
        let Some(refusal) = error.detail::<Refusal>() else { return error };
        let (WriteBack { job, landing, .. }, why) = (self.back, error.message());
        let names: Vec<_> = job.sources.iter().map(|it| it.name(landing.branch)).collect();
        let mut conflict =
            Conflict { fork: names.join(", "), ..self.outgoing.conflict(refusal, why) };
        conflict.hide_from(&self.rights);
        self.back.was_refused.set(true);
        stopped_by(vec![conflict])
    }
}
