//! Choosing the counter of a sequence that is made or set back, and the sources of a branch's ids.

use std::sync::Arc;

use anabranch_store::{Error, ErrorKind, Result, Volume};

use super::Session;
use crate::rights::Rights;
use crate::sql::catalog::{Catalog, Counter};
use crate::sql::external::open_for_users;
use crate::sql::ids::{SEQUENCE_PREFIX, Sources, Steps};

impl Session {
    /// `None` if all ids are generated here.
    pub(super) fn id_sources(&self, rights: &Rights) -> Result<Option<Sources>> {
        let policy = &rights.policy;
        self.engine.id_allocator.supplies.retain(|job| policy.syncs.get(&job.name) == Some(job));
        // A job writes rows that have their ids.
        if !Sources::exist_in(policy) || self.caller.identity.sync.is_some() {
            return Ok(None);
        }
        if let Some(view) = self.open.as_ref().and_then(|open| open.view.as_ref()) {
            return Sources::of(policy, view).map(Some);
        }
        match self.engine.store.branch(&self.target.branch) {
            Ok(view) => Sources::of(policy, &view).map(Some),
            // A snapshot or a private fork can outlast its branch.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The first thing that `find` gives for the schema of another branch.
    fn on_another_branch<T>(
        &self,
        find: impl Fn(Volume) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        // A thread's own data stands beside its branch.
        let own = self.target.private_fork.is_none().then_some(&*self.target.branch);
        self.engine.id_allocator.counters().find_in_schemas(own, find)
    }

    fn counter_elsewhere(&self, is_wanted: impl Fn(&Counter) -> bool) -> Result<Option<Counter>> {
        self.on_another_branch(|volume| {
            let all = Steps::all(&*open_for_users(volume)?)?;
            Ok(all.into_iter().map(|steps| steps.counter).find(&is_wanted))
        })
    }

    /// Branches that each make a sequence of one name share its counter. One that takes over a table's
    /// key keeps clear of the ids that other branches still generate from `of_table`.
    pub fn counter_for_sequence(&self, name: &str, of_table: Option<Counter>) -> Result<Counter> {
        let stem = format!("{SEQUENCE_PREFIX}{}", name.to_ascii_lowercase());
        if let Some(shared) = self.counter_elsewhere(|counter| counter.0 == stem)? {
            return Ok(shared);
        }
        if let Some(of_table) = of_table
            && self.has_table_elsewhere(&of_table)?
        {
            return Ok(of_table);
        }
        let is_private = self.target.private_fork.is_some();
        self.engine.id_allocator.counters().choose((stem, 0), &self.target.branch, is_private)
    }

    /// For a sequence that has a new position. It gives values again only if no other branch has it.
    pub fn counter_after_move(&self, name: &str, steps: &Steps) -> Result<Counter> {
        let is_own = |counter: &Counter| *counter == steps.counter;
        if !self.engine.id_allocator.has_passed(steps)?
            || self.counter_elsewhere(is_own)?.is_some()
            || self.has_table_elsewhere(&steps.counter)?
        {
            return Ok(steps.counter.clone());
        }
        self.counter_for_sequence(name, None)
    }

    pub fn has_table_elsewhere(&self, counter: &Counter) -> Result<bool> {
        let has_it = |volume| Ok(Catalog::of(&volume)?.uses_counter(counter).then_some(()));
        Ok(self.on_another_branch(has_it)?.is_some())
    }

    /// Tells later merges that the table's entry in `sqlite_sequence` was set on purpose.
    pub fn note_floor(&mut self, table: &str, floor: i64) -> Result<()> {
        let (connection, open) = (self.connection.as_ref().zip(self.open.as_ref()))
            .ok_or_else(|| Error::invalid("no transaction is open"))?;
        let catalog = Arc::make_mut(self.metadata.catalog(&open.volume)?);
        catalog.set_floor(&table.to_ascii_lowercase(), Some(floor));
        connection.pager().schema_touched = true;
        Ok(())
    }

    /// That of a table's generated ids. None of them stays reserved, so a sequence can go on from it.
    pub fn counter_of_table(&mut self, table: &str) -> Result<Counter> {
        let open = self.open.as_ref().ok_or_else(|| Error::invalid("no transaction is open"))?;
        self.engine.id_allocator.release()?;
        Ok(self.metadata.catalog(&open.volume)?.counter(&table.to_ascii_lowercase()))
    }
}
