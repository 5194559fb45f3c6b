//! The difference between two points, wherever the database is.

use anabranch_store::Result;

use super::branch::Branch;
use super::remote;
use super::remote::Located::{self, Here, There};
use crate::agent::ItemKey;
use crate::diff;
use crate::diff::{Change, Dialect, ItemChange, ThreadChange, all_pages};
use crate::merge::revision::moved;
use crate::protocol::Handle;

/// The difference between two points, which it keeps from collection. Nothing is read until asked for.
#[derive(Clone)]
pub struct Diff {
    pub(super) branch: Branch,
    pub(super) state: Located<diff::Diff, Handle>,
}

impl Diff {
    pub(super) fn new(branch: &Branch, diff: diff::Diff) -> Self {
        Self { branch: branch.clone(), state: Here(diff) }
    }

    /// The threads that a merge into the parent would take, in order of id, past `after`.
    /// Only the whole diff of a fork with its parent has any.
    pub fn threads(&self, after: Option<String>) -> impl Iterator<Item = Result<ThreadChange>> {
        all_pages(move |last: Option<ThreadChange>| {
            self.thread_page(last.map(|it| it.id).or_else(|| after.clone()))
        })
    }

    /// As [`Self::threads`], for store items, in order of namespace and key.
    pub fn items(&self, after: Option<ItemKey>) -> impl Iterator<Item = Result<ItemChange>> {
        all_pages(move |last: Option<ItemChange>| {
            self.item_page(last.map(|it| it.key).or_else(|| after.clone()))
        })
    }

    /// Fails unless it has this revision, in its threads and items as well as in its tables.
    pub fn require_revision(&self, revision: &str) -> Result<()> {
        let is_current = self.revision()?.is_some_and(|now| now == revision);
        is_current.then_some(()).ok_or_else(|| moved(self.branch.name()))
    }

    /// Hands the patch to `write` piece by piece. It carries no threads or items, and for
    /// PostgreSQL no changes of the schema.
    pub fn write_patch(
        &self,
        dialect: Dialect,
        mut write: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        match &self.state {
            Here(diff) => diff.write_patch(dialect, write),
            There(_) => remote::write_patch(self, dialect, &mut write),
        }
    }
}

/// It ends after an error.
pub struct Changes(pub(super) Box<dyn Iterator<Item = Result<Change>> + Send>);

impl Iterator for Changes {
    type Item = Result<Change>;

    fn next(&mut self) -> Option<Result<Change>> {
        self.0.next()
    }
}
