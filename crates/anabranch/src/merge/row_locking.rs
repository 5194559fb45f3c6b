//! A merge waits for the transactions that have locked the rows that it changes.

use std::sync::Arc;

use anabranch_store::{Result, Volume};

use crate::context::Context;
use crate::diff::{Diff, Row};
use crate::sql::Value;
use crate::sql::locks::{Claim, LockMode, LockOwner, RowLocks, Shapes};

/// A merge of more takes the whole branch.
const MAX_CLAIMS: usize = 20_000;

enum Need {
    Rows,
    Branch,
}

pub(super) struct MergeLocks<'a> {
    context: &'a Context,
    name: Arc<str>,
    owner: LockOwner,
    locks: RowLocks,
    /// What it has a right to, through its lock on the branch.
    has: Option<Need>,
    claims: Vec<Claim>,
    /// What it would wait for.
    lacks: Option<Need>,
    pub has_waited: bool,
}

impl<'a> MergeLocks<'a> {
    pub fn new(context: &'a Context, name: &str) -> Self {
        let (name, owner) = (Arc::from(name), context.locks.new_owner());
        let locks = RowLocks::new(&owner, &name);
        Self {
            context,
            name,
            owner,
            locks,
            has: None,
            claims: Vec::new(),
            lacks: None,
            has_waited: false,
        }
    }

    pub fn release(&mut self) {
        (self.locks, self.has) = (RowLocks::new(&self.owner, &self.name), None);
        self.claims.clear();
    }

    /// Takes what it needs to go from one version to the other. False if it must [`Self::wait`].
    pub fn try_take(&mut self, [before, after]: [&Volume; 2]) -> Result<bool> {
        if self.has.is_none() && before.id() != after.id() && self.locks.try_turn() {
            self.has = Some(Need::Branch);
        }
        if matches!(self.has, Some(Need::Branch)) || before.id() == after.id() {
            return Ok(true);
        }
        if !self.find_claims(before, after)? {
            self.lacks = Some(Need::Branch);
            return Ok(false);
        }
        if self.has.is_none() && self.locks.try_branch(LockMode::Shared) {
            self.has = Some(Need::Rows);
        }
        let is_taken = self.has.is_some() && self.locks.try_all(&self.claims).is_none();
        self.lacks = (!is_taken).then_some(Need::Rows);
        Ok(is_taken)
    }

    /// Call it without the branch's head lock, which those whom it waits for need for their commits.
    pub fn wait(&mut self) -> Result<()> {
        let Context { caller, lock_timeout, .. } = self.context;
        let (need, wait) = (self.lacks.take(), *lock_timeout);
        if matches!(need, Some(Need::Branch)) {
            self.release();
        }
        self.has_waited = true;
        if self.has.is_none() {
            let mode =
                if matches!(need, Some(Need::Branch)) { LockMode::Turn } else { LockMode::Shared };
            caller.waited(&self.name, self.locks.take_branch(mode, wait))?;
            self.has = need;
        }
        while let Some(claim) = self.locks.try_all(&self.claims) {
            self.locks.wait_for(claim, wait)?;
        }
        Ok(())
    }

    pub fn note_commit(&self) {
        self.locks.note_commit(self.claims.iter());
    }

    /// False if it needs the whole branch.
    fn find_claims(&mut self, before: &Volume, after: &Volume) -> Result<bool> {
        self.claims.clear();
        if before.schema_id() != after.schema_id() {
            return Ok(false);
        }
        let readers = &self.context.readers;
        let (reader, shapes) = (readers.open(before)?, Shapes::of(&self.owner, before));
        for change in Diff::new(readers, before.clone(), after.clone()).rows()? {
            let change = change?;
            let table = shapes.get(&reader, &change.table.to_ascii_lowercase(), false)?;
            if table.needs_whole_branch || self.claims.len() > MAX_CLAIMS {
                return Ok(false);
            }
            let values = |row: &Row| -> Vec<Value> {
                table.columns.iter().map(|it| row.get(&it.0).cloned().into()).collect()
            };
            let rows = [&change.before, &change.after].map(|row| row.as_ref().map(values));
            self.locks.claims_of(
                &reader,
                &table,
                rows.each_ref().map(Option::as_deref),
                &mut self.claims,
            )?;
        }
        Ok(true)
    }
}
