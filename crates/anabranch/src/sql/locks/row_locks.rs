//! The locks of one transaction or merge, on a branch and its rows.

use std::sync::Arc;
use std::time::Duration;

use anabranch_store::Result;
use foldhash::{HashMap, HashSet};

use super::claims::{Claim, Role, child_leaving, leaving};
use super::reapply::Kept;
use super::requests::{Requests, WhenLocked};
use super::shape::Shape;
use super::table::{HeldLocks, LockFailure, LockKey, LockMode, LockOwner};
use crate::sql::connection::VolumeConnection;
use crate::sql::value::Value;

pub(crate) struct RowLocks {
    name: Arc<str>,
    branch: LockKey,
    /// Rows are freed first, since whoever has the whole branch looks at no row's lock.
    rows: HeldLocks,
    on_branch: HeldLocks,
    /// Each lock in `rows`, with how many were there before it.
    places: HashMap<(LockKey, LockMode), usize>,
}

impl RowLocks {
    pub fn new(owner: &LockOwner, branch: &Arc<str>) -> Self {
        Self {
            name: branch.clone(),
            branch: LockKey::of(("branch", branch)),
            rows: owner.holding_nothing(),
            on_branch: owner.holding_nothing(),
            places: HashMap::default(),
        }
    }

    pub fn take_branch(&mut self, mode: LockMode, wait: Duration) -> Result<()> {
        self.on_branch.take((self.branch, mode), wait, || format!("branch {:?}", self.name))
    }

    pub fn try_branch(&mut self, mode: LockMode) -> bool {
        self.on_branch.try_take(self.branch, mode)
    }

    /// Takes the whole branch for a turn, if nobody there locks rows or keeps a snapshot.
    pub fn try_turn(&mut self) -> bool {
        self.on_branch.try_turn(self.branch)
    }

    pub fn has_company(&self) -> bool {
        self.on_branch.owner.is_blocked(self.branch, LockMode::Exclusive)
    }

    pub fn count(&self) -> usize {
        self.rows.count()
    }

    pub fn claims_of(
        &self,
        db: &VolumeConnection,
        table: &Arc<Shape>,
        rows: [Option<&[Value]>; 2],
        claims: &mut Vec<Claim>,
    ) -> Result<()> {
        match table.is_temporary {
            true => Ok(()),
            false => table.claims_of_change((db, self.branch), rows, claims),
        }
    }

    /// To note which rows of these tables a statement asks for, up to `room` of them.
    pub fn requests(&self, tables: Vec<Arc<Shape>>, room: usize) -> Requests {
        let (owner, branch) = (self.rows.owner.clone(), self.branch);
        Requests { owner, branch, tables, list: Vec::new(), room, is_incomplete: false }
    }

    /// Adds their claims, and gives the rows, which must not change until the transaction ends.
    pub fn claims_of_requests(
        &self,
        db: &VolumeConnection,
        requests: Requests,
        claims: &mut Vec<Claim>,
    ) -> Result<Vec<Kept>> {
        let (mut rows, mut seen) = (Vec::new(), HashSet::default());
        for request in requests.list {
            let (table, mode, first) = (&request.table, request.mode, claims.len());
            let claim = table.claim_on_row(self.branch, &request.identity, mode);
            if !seen.insert((claim.key, mode)) {
                continue;
            }
            claims.push(Claim { when_locked: request.when_locked, ..claim });
            // Others may change a row whose key alone is locked.
            let row = (mode != LockMode::KeyShare).then(|| table.find(db, &request.identity));
            let Some(row) = row.transpose()?.flatten() else { continue };
            if let Some(values) = row.change.old.as_ref().filter(|_| mode == LockMode::Update) {
                table.claims_on_other_keys((db, self.branch), values, claims)?;
            }
            if request.when_locked == WhenLocked::Fail {
                claims[first..].iter_mut().for_each(|it| it.when_locked = WhenLocked::Fail);
            }
            rows.push(row);
        }
        Ok(rows)
    }

    /// Takes the locks in order, and gives the first that another has.
    pub fn try_all<'a>(
        &mut self,
        claims: impl IntoIterator<Item = &'a Claim>,
    ) -> Option<&'a Claim> {
        claims.into_iter().find(|&&Claim { key, mode, .. }| {
            if self.places.contains_key(&(key, mode)) {
                return false;
            }
            let place = self.rows.count();
            let is_taken = self.rows.try_take(key, mode);
            self.places.extend(is_taken.then_some(((key, mode), place)));
            !is_taken
        })
    }

    /// Returns at once for a claim that skips locked rows.
    pub fn wait_for(&mut self, claim: &Claim, wait: Duration) -> Result<()> {
        let (lock, place) = ((claim.key, claim.mode), self.rows.count());
        let what = || format!("a row of table {:?}", claim.table.table);
        match claim.when_locked {
            WhenLocked::Skip => Ok(()),
            WhenLocked::Fail => Err(LockFailure::NotAvailable.error(format!(
                "could not obtain lock on row in relation \"{}\"",
                claim.table.table
            ))),
            WhenLocked::Wait => {
                self.rows.take(lock, wait, what).map(|()| _ = self.places.insert(lock, place))
            }
        }
    }

    /// For a statement that failed on the keys that it removes: waits for a transaction that is
    /// removing the same key, or else a row that refers to it. False if there is none.
    pub fn wait_for_leaving(
        &mut self,
        claims: &[Claim],
        of_children: bool,
        wait: Duration,
    ) -> Result<bool> {
        let removed = claims.iter().filter(|it| it.role == Role::Removed);
        let mut locks =
            removed.map(|it| (if of_children { child_leaving } else { leaving }(it.key), it));
        let owner = &self.rows.owner;
        let Some((key, claim)) = locks.find(|it| owner.is_blocked(it.0, LockMode::Update)) else {
            return Ok(false);
        };
        let what = || format!("a row of table {:?}", claim.table.table);
        owner.holding_nothing().take((key, LockMode::Update), wait, what).map(|()| true)
    }

    /// Whether one of the first `count` locks already kept others off what the claim is made on.
    pub fn had(&self, claim: &Claim, count: usize) -> bool {
        let had = |mode| self.places.get(&(claim.key, mode)).is_some_and(|place| *place < count);
        had(LockMode::Update) || had(claim.mode)
    }

    /// Keeps the first `count`.
    pub fn truncate(&mut self, count: usize) {
        self.release_after(count, |_| true);
    }

    /// Frees those after the first `count` that `goes` picks.
    pub fn release_after(&mut self, count: usize, goes: impl Fn((LockKey, LockMode)) -> bool) {
        let (places, mut next) = (&mut self.places, count..);
        self.rows.release_where(count, |_, lock| {
            let goes = goes(lock);
            match goes {
                true => places.remove(&lock),
                false => next.next().and_then(|place| places.insert(lock, place)),
            };
            goes
        });
    }

    /// Call it once the changes that made these claims can be read.
    pub fn note_commit<'a>(&self, claims: impl Iterator<Item = &'a Claim>) {
        self.rows.owner.locks.state().history.record(claims.filter_map(Claim::event));
    }
}
