//! The difference between two points, wherever the database is.

use anabranch_store::Result;

use super::branch::Branch;
use super::remote;
use super::remote::Located::{self, Here, There};
use crate::diff;
use crate::diff::{Change, Dialect};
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

    /// Hands the patch to `write` piece by piece. For PostgreSQL it carries rows only.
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
