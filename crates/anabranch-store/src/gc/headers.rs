//! Which commits' headers a collection frees.
//!
//! A commit is *needed* while it has its data or is young enough for the log. The first parents of
//! all needed commits lead to one commit, their *root*. Every later commit descends from that too,
//! so none of its ancestors is ever a merge base again. Some must stay all the same: a fork that
//! began below the root may have been merged above it, and a walk down that fork must learn that it
//! has reached common history. So all commits stay, back to the oldest at which such a fork began.

use std::cmp::Reverse;

use crate::history::Objects;
use crate::random::IdSet;
use crate::{CommitId, Result, Timestamp, VersionId, interrupt};

/// A commit that the collector has reached.
#[derive(Clone, Copy)]
pub(super) struct Header {
    pub time: Timestamp,
    pub id: CommitId,
    pub version: VersionId,
}

/// The time of the root, and the headers that can go.
pub(super) fn expired<'a>(
    objects: &Objects,
    all: &'a mut [Header],
    is_needed: &dyn Fn(&Header) -> Result<bool>,
) -> Result<Option<(Timestamp, &'a [Header])>> {
    if all.iter().min_by_key(|it| it.time).map_or(Ok(true), is_needed)? {
        return Ok(None);
    }
    all.sort_unstable_by_key(|it| Reverse(it.time));
    let Some(root) = root_of(objects, all, is_needed)? else { return Ok(None) };
    let oldest = oldest_kept(objects, all, root)?;
    Ok(Some((root.time, &all[all.partition_point(|it| it.time >= oldest)..])))
}

/// `all` has the newest first.
fn root_of(
    objects: &Objects,
    all: &[Header],
    is_needed: &dyn Fn(&Header) -> Result<bool>,
) -> Result<Option<Header>> {
    let needed = all.iter().map(is_needed).collect::<Result<Vec<_>>>()?;
    let (last, mut waiting) = (needed.iter().rposition(|it| *it), IdSet::default());
    for (index, header) in all.iter().enumerate() {
        if !(waiting.remove(&header.id) || needed[index]) {
            continue;
        }
        interrupt::check()?;
        let commit = objects.commit_at(header.id.object())?;
        if commit.branch.is_empty() {
            // What a thread has written, and on which branch, is found by walking its own commits.
            waiting.extend(commit.parents.iter().copied());
        } else if waiting.is_empty() && Some(index) >= last {
            return Ok(Some(*header));
        } else {
            waiting.extend(commit.parents.first().copied());
        }
    }
    Ok(None)
}

/// The time of the oldest parent of the root, of a later commit, or of one that those reach and the
/// root does not.
fn oldest_kept(objects: &Objects, all: &[Header], root: Header) -> Result<Timestamp> {
    let (mut oldest, mut reached, mut common) = (root.time, IdSet::default(), IdSet::default());
    for header in all {
        if header.time < oldest {
            break;
        }
        interrupt::check()?;
        let commit = objects.commit_at(header.id.object())?;
        let (is_reached, is_common) = (reached.remove(&header.id), common.remove(&header.id));
        if header.time >= root.time || (is_reached && !is_common) {
            for id in commit.sources().filter(|id| reached.insert(*id)) {
                oldest = objects.source_of(&commit, id)?.map_or(oldest, |it| oldest.min(it.time));
            }
        }
        if is_common || header.id == root.id {
            common.extend(commit.parents.iter().copied());
        }
    }
    Ok(oldest)
}
