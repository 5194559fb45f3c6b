//! What ties a merge to the diff that was reviewed.

use anabranch_store::{BranchView, Error, ErrorKind, MergeBase, Result, fixed};

const DATA_DIGITS: usize = 16;

/// Names both ends of a fork's diff, and then its threads. The base moves too, when the fork is
/// merged or its parent reset.
pub(crate) fn revision(fork: &BranchView, base: &MergeBase) -> Result<String> {
    let ends = fixed::encode(&(fork.record.id, fork.record.head, &base.commits, &base.partial));
    let [data, threads] =
        [ends, fixed::encode(&fork.agent()?.fingerprint())].map(|it| blake3::hash(&it).to_hex());
    Ok(format!("{data:.DATA_DIGITS$}{threads:.8}"))
}

pub(crate) fn has_same_data(one: &str, other: &str) -> bool {
    one.get(..DATA_DIGITS) == other.get(..DATA_DIGITS)
}

pub(crate) fn moved(fork: &str) -> Error {
    Error::new(
        ErrorKind::MergeConflict,
        format!("fork {fork:?} has moved since its diff was read; review it again"),
    )
}
