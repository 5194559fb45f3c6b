//! Merging the commits of parallel tasks with each other, on no branch.

use anabranch_store::{CommitInfo, Error, Result, Snapshot};

use super::bases::MergeBases;
use super::conflict::{ConflictHandler, ConflictPolicy, stopped_by};
use super::options::OnConflict;
use super::three_way::three_way;
use crate::context::Context;
use crate::points::Points;
use crate::rights::Rights;

/// Merges each of `heads` into those before it, as a commit that no branch names.
pub(crate) fn join(
    context: &Context,
    heads: &[Snapshot],
    on_conflict: &OnConflict,
    info: CommitInfo,
    viewer: &Rights,
) -> Result<Snapshot> {
    let ids =
        Points(context).newest_of(&heads.iter().map(|head| head.commit.id).collect::<Vec<_>>())?;
    let mut heads = ids.iter().filter_map(|id| heads.iter().find(|head| head.commit.id == *id));
    let first = heads.next().ok_or_else(|| Error::invalid("there is nothing to merge"))?;
    let (mut volume, mut conflicts) = (first.volume.clone(), Vec::new());
    for (taken, source) in (1..).zip(heads) {
        let base = MergeBases(context)
            .volume(&context.store.merge_base(&[source.commit.id], &ids[..taken])?)?;
        let name = source.commit.info.origin.node.as_deref().unwrap_or("the thread");
        let mut handler = ConflictHandler::new(ConflictPolicy::User(on_conflict), name);
        handler.viewer = Some(viewer);
        volume = three_way(&context.readers, [&base, &source.volume, &volume], None, &mut handler)?;
        conflicts.append(&mut handler.open);
    }
    match ids.len() {
        _ if !conflicts.is_empty() => Err(stopped_by(conflicts)),
        1 => Ok(first.clone()),
        _ => context.store.commit_unnamed(ids, &volume, info),
    }
}
