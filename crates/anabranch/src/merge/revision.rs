//! What ties a merge to the diff that was reviewed.

use anabranch_store::{BranchView, MergeBase, encode};

use crate::{Error, ErrorKind};

/// Names both ends of a fork's diff. The base moves too, when the fork is merged or its parent reset.
pub(crate) fn revision(fork: &BranchView, base: &MergeBase) -> String {
    let ends = encode(&(fork.record.id, fork.record.head, &base.commits, &base.partial));
    blake3::hash(&ends).to_hex()[..16].to_owned()
}

pub(crate) fn moved(fork: &str) -> Error {
    Error::new(
        ErrorKind::MergeConflict,
        format!("fork {fork:?} has moved since its diff was read; review it again"),
    )
}
