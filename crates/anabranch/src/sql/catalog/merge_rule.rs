//! The merge rule of a column, which is stored with the schema.

use std::fmt;
use std::str::FromStr;

use anabranch_store::{Error, Result};
use serde::{Deserialize, Serialize};

/// What a merge does with a cell that both sides have changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MergeRule {
    /// Applies both sides' differences from the base.
    Sum,
    Max,
    Min,
    Source,
    Target,
    /// Accepts equal values, numbers too.
    Same,
}

impl MergeRule {
    const ALL: [Self; 6] =
        [Self::Sum, Self::Max, Self::Min, Self::Source, Self::Target, Self::Same];
}

impl fmt::Display for MergeRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for MergeRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|rule| rule.to_string() == text).ok_or_else(|| {
            let known = Self::ALL.map(|rule| rule.to_string()).join(", ");
            Error::invalid(format!("{text:?} is not a merge rule; there are {known}"))
        })
    }
}
