//! What a merge is asked, and what it answers.

use std::str::FromStr;
use std::sync::Arc;

use anabranch_store::{CommitId, Error, Result};
use serde::{Deserialize, Serialize};

use super::conflict::{Conflict, Resolution};
use crate::diff::TableCounts;

/// It may be asked about one conflict again, if the target moves during the merge.
pub type Resolver = Arc<dyn Fn(&Conflict) -> Result<Resolution> + Send + Sync>;

/// No policy decides a conflict of schemas, or lets a constraint break.
#[derive(Clone, Default)]
pub enum OnConflict {
    /// `Replay` in an attempt and in a workspace, if they check their reads. Otherwise `Fail`.
    #[default]
    Usual,
    Fail,
    /// Takes the replayed value for a cell that the source computed from itself, as in `n = n - 1`.
    Replay,
    /// The last write wins.
    Source,
    Target,
    With(Resolver),
}

impl FromStr for OnConflict {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "fail" => Ok(Self::Fail),
            "replay" => Ok(Self::Replay),
            "source" => Ok(Self::Source),
            "target" => Ok(Self::Target),
            _ => Err(Error::invalid(format!(
                "{text:?} is not a conflict policy; there are fail, replay, source and target"
            ))),
        }
    }
}

/// What a merge does if one of the source's statements would now have another outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Stale {
    Fail,
    Ignore,
}

impl FromStr for Stale {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "fail" => Ok(Self::Fail),
            "ignore" => Ok(Self::Ignore),
            _ => Err(Error::invalid(format!("stale is fail or ignore, not {text:?}"))),
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MergeOptions {
    pub message: Option<String>,
    /// Reports what would happen, conflicts included, and changes nothing.
    pub dry_run: bool,
    /// Merges these tables alone. A later merge brings the rest.
    pub tables: Option<Vec<String>>,
    /// Whether threads are merged. Default: yes, unless `tables` is set.
    pub agent: Option<bool>,
    #[serde(skip)]
    pub on_conflict: OnConflict,
    /// Leaves out the sources that cannot be merged, instead of failing.
    pub skip_failures: bool,
    /// That of the source's diff. The merge fails unless it brings just that diff.
    pub revision: Option<String>,
    /// Default: `Ignore` if `on_conflict` names a side, and otherwise `Fail`.
    pub stale: Option<Stale>,
}

impl MergeOptions {
    pub fn validate(&self) -> Result<()> {
        if matches!(self.on_conflict, OnConflict::Replay) && self.ignores_stale() {
            return Err(Error::invalid(
                "the policy replay takes its values from the check of reads, so stale cannot be ignore",
            ));
        }
        Ok(())
    }

    pub(crate) fn ignores_stale(&self) -> bool {
        let names_a_side = matches!(self.on_conflict, OnConflict::Source | OnConflict::Target);
        self.stale.map_or(names_a_side, |stale| stale == Stale::Ignore)
    }

    /// With the defaults of an attempt and of a workspace.
    pub(crate) fn replaying(mut self) -> Self {
        if matches!(self.on_conflict, OnConflict::Usual) && !self.ignores_stale() {
            self.on_conflict = OnConflict::Replay;
        }
        self
    }
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Skipped {
    pub fork: String,
    pub error: Error,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MergeResult {
    /// The merge's commit. `None` after a dry run, or if the merge needed none.
    pub commit: Option<CommitId>,
    /// How the target's rows changed.
    pub counts: Vec<TableCounts>,
    /// How many threads were copied or deleted.
    pub threads: u64,
    /// The conflicts that would stop the merge. Only a dry run returns any.
    pub conflicts: Vec<Conflict>,
    /// The conflicts that the policy decided.
    pub resolved: Vec<Conflict>,
    pub skipped: Vec<Skipped>,
    /// What a revert has left out, where that could surprise, as if it had been reverted already.
    pub note: Option<String>,
    /// After the revert of a thread, the keys of the effects that it has made. Nothing undoes those.
    #[serde(default)]
    pub effects: Vec<String>,
}
