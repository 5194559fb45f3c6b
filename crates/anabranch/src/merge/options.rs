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
    #[default]
    Fail,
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
            "source" => Ok(Self::Source),
            "target" => Ok(Self::Target),
            _ => Err(Error::invalid(format!(
                "{text:?} is not a conflict policy; there are fail, source and target"
            ))),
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
}
