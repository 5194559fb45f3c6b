//! The difference between two points, wherever the database is.

use std::sync::Arc;

use anabranch_store::Result;

use super::database::Database;
use super::remote::Located::{self, Here, There};
use super::remote::calls::{
    Call, DiffCounts, DiffRevision, DiffRows, DiffSchema, NarrowDiff, NextChanges, Patch,
};
use super::remote::{Client, Handle};
use crate::diff;
use crate::diff::{Change, Dialect, SchemaChange, TableCounts};

/// The difference between two points, which it keeps from collection. Nothing is read until asked for.
#[derive(Clone)]
pub struct Diff(Located<diff::Diff, (Database, Handle)>);

impl Diff {
    pub(super) fn local(diff: diff::Diff) -> Self {
        Self(Here(diff))
    }

    pub(super) fn remote<C: Call>(db: &Database, open: impl FnOnce(Handle) -> C) -> Result<Self> {
        let handle = db.remote()?.new_handle();
        db.remote()?.call(open(handle.clone()))?;
        Ok(Self(There((db.clone(), handle))))
    }

    /// The part of it that concerns these tables.
    pub fn only(self, tables: Vec<String>) -> Result<Self> {
        match self.0 {
            Here(diff) => diff.only(tables).map(Self::local),
            There((db, whole)) => Self::remote(&db, |diff| NarrowDiff { diff, whole, tables }),
        }
    }

    /// Of a fork's diff with its parent, for [`MergeOptions::revision`](crate::merge::MergeOptions).
    /// A caller who cannot read all of each changed table gets none.
    pub fn revision(&self) -> Result<Option<String>> {
        match &self.0 {
            Here(diff) => diff.revision(),
            There((db, diff)) => db.remote()?.call(DiffRevision { diff: diff.clone() }),
        }
    }

    pub fn schema(&self) -> Result<Vec<SchemaChange>> {
        match &self.0 {
            Here(diff) => diff.schema(),
            There((db, diff)) => db.remote()?.call(DiffSchema { diff: diff.clone() }),
        }
    }

    /// The counts of each table that has changed rows.
    pub fn counts(&self) -> Result<Vec<TableCounts>> {
        match &self.0 {
            Here(diff) => diff.counts(),
            There((db, diff)) => db.remote()?.call(DiffCounts { diff: diff.clone() }),
        }
    }

    /// The changed rows, table by table, in bounded memory.
    pub fn rows(&self) -> Result<Changes> {
        match &self.0 {
            Here(diff) => Ok(Changes(Box::new(diff.rows()?))),
            There((db, diff)) => {
                let changes = db.remote()?.new_handle();
                db.remote()?.call(DiffRows { changes: changes.clone(), diff: diff.clone() })?;
                Ok(Changes(Box::new(fetch_all(db.clone(), changes))))
            }
        }
    }

    /// Hands the patch to `write` piece by piece. For PostgreSQL it carries rows only.
    pub fn write_patch(
        &self,
        dialect: Dialect,
        mut write: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        match &self.0 {
            Here(diff) => diff.write_patch(dialect, write),
            There((db, diff)) => Patch { diff: diff.clone(), dialect }.write(db, &mut write),
        }
    }
}

fn fetch_all(db: Database, changes: Handle) -> impl Iterator<Item = Result<Change>> {
    let mut changes = Some(changes);
    let fetch = move || {
        let call = NextChanges { changes: changes.clone()? };
        let fetched = db.remote().and_then(|client: &Arc<Client>| client.call(call));
        changes.take_if(|_| !fetched.as_ref().is_ok_and(|some| !some.is_empty()));
        Some(
            fetched
                .map_or_else(|error| vec![Err(error)], |some| some.into_iter().map(Ok).collect()),
        )
    };
    std::iter::from_fn(fetch).flatten()
}

/// It ends after an error.
pub struct Changes(Box<dyn Iterator<Item = Result<Change>> + Send>);

impl Iterator for Changes {
    type Item = Result<Change>;

    fn next(&mut self) -> Option<Result<Change>> {
        self.0.next()
    }
}
