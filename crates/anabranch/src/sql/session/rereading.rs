//! A serializable transaction commits only if each of its statements would do the same on the newest
//! head. It has then, in effect, run at the moment of its commit.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use anabranch_store::{ErrorKind, Result};

use crate::sql::changes::{Changes, RowChange, hash_values};
use crate::sql::compiler::{Plan, UserConnection};
use crate::sql::executor::Execution;
use crate::sql::inputs::{self, Inputs};
use crate::sql::locks::{Kept, Shape};
use crate::sql::syntax::is_ordered;
use crate::sql::value::{Params, Value};

/// Of a statement's rows.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Digest {
    is_ordered: bool,
    count: u64,
    sum: u64,
}

impl Digest {
    pub fn new(is_ordered: bool) -> Self {
        Self { is_ordered, count: 0, sum: 0 }
    }

    pub fn add(&mut self, row: &[Value]) {
        let mut hasher = DefaultHasher::new();
        (self.is_ordered.then_some(self.count), hash_values(row)).hash(&mut hasher);
        (self.count, self.sum) = (self.count + 1, self.sum.wrapping_add(hasher.finish()));
    }
}

pub(super) struct Reread {
    plan: Arc<Plan>,
    runs: Vec<Params>,
    inputs: Inputs,
    digest: Digest,
    has_failed: bool,
}

impl Reread {
    pub fn new(
        plan: &Arc<Plan>,
        runs: &[Params],
        inputs: Inputs,
        digest: Digest,
        is_ok: bool,
    ) -> Self {
        Self { plan: plan.clone(), runs: runs.to_vec(), inputs, digest, has_failed: !is_ok }
    }

    pub fn digest_for(plan: &Plan) -> Digest {
        Digest::new(is_ordered(plan.sql.as_str()))
    }

    pub fn is_repeatable(&self) -> bool {
        self.plan.is_repeatable && !self.has_failed
    }

    pub fn tables(&self) -> impl Iterator<Item = &String> {
        self.plan.footprint.tables()
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.inputs.bytes() + self.runs.iter().map(Params::bytes).sum::<usize>()
    }

    /// `changes` are those that it made. It leaves the connection as it was.
    pub fn gives_the_same(&self, connection: &UserConnection, changes: &[Kept]) -> Result<bool> {
        let (plan, runs) = (&*self.plan, &self.runs[..]);
        let mut digest = Digest::new(self.digest.is_ordered);
        let execution =
            Execution { connection, plan, hinted: None, runs, confinement: None, observer: None };
        let mut sink = |row: Vec<Value>| {
            digest.add(&row);
            Ok(true)
        };
        connection.run("SAVEPOINT anabranch_reread")?;
        let run = || inputs::with(&mut self.inputs.clone(), || execution.run(Some(&mut sink)));
        let (result, made) = Changes::up_to(usize::MAX, false).note(connection, run);
        if let Err(error) = &result
            && (connection.is_autocommit()
                || !matches!(error.kind(), ErrorKind::Sql | ErrorKind::Constraint))
        {
            return result.map(|_| false);
        }
        connection.run("ROLLBACK TO anabranch_reread")?;
        connection.run("RELEASE anabranch_reread")?;
        // New rows get other ids this time, which `RETURNING` may show.
        let shape = |table: &str| changes.iter().map(|it| &*it.table).find(|it| it.table == table);
        let total = |all: &mut dyn Iterator<Item = &RowChange>| {
            let changed = all.filter(|it| it.old != it.new);
            changed.fold(0u64, |sum, it| sum.wrapping_add(without_id(it, shape(&it.table))))
        };
        let has_same_rows = match plan.id_tables.is_empty() {
            true => digest == self.digest,
            false => digest.count == self.digest.count,
        };
        Ok(result.is_ok()
            && has_same_rows
            && total(&mut made.rows.iter()) == total(&mut changes.iter().map(|it| &it.change)))
    }
}

fn without_id(change: &RowChange, table: Option<&Shape>) -> u64 {
    let Some(place) = table.and_then(|it| it.id_column).filter(|_| change.old.is_none()) else {
        return change.fingerprint();
    };
    let mut change = change.clone();
    change.new.iter_mut().for_each(|row| row[place] = Value::Null);
    change.fingerprint()
}
