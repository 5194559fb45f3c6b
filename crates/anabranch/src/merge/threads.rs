//! Merging agent state. A thread is one unit: it is taken whole from one side.

use anabranch_store::{CommitId, Result, Volume, random_u64};

use super::conflict::{Conflict, ConflictHandler, ConflictKind, Resolution};
use super::items::merge_items;
use super::permission::Transfer;
use crate::agent::Writer;
use crate::context::Context;
use crate::diff::{Row, describe_thread};
use crate::rights::{CHECKPOINTS, Object, THREADS};

/// The merged volume, and how many threads it took from the source.
pub(super) fn merge_threads(
    context: &Context,
    source: &Volume,
    target: &Volume,
    head: CommitId,
    handler: &mut ConflictHandler<'_>,
    transfer: Option<Transfer<'_>>,
) -> Result<(Volume, u64)> {
    // A decision is a change that neither branch has seen, so it is signed by a new writer.
    let writer = Writer { id: random_u64(), data_head: head };
    let (taken, draft) = context.agents.read_volume(source.clone(), head, |source| {
            context.agents.edit(target.clone(), writer, |target| {
                let mut taken = 0;
                for (thread, changed_here_too) in target.changes_in(source)? {
                    transfer.map(|it| it.require(Object::thread(&thread), Object::table(CHECKPOINTS))).transpose()?;
                    let sides = changed_here_too.then(|| Ok::<_, anabranch_store::Error>([describe_thread(source, &thread)?, describe_thread(target, &thread)?]));
                    let resolution = match sides.transpose()? {
                        None | Some([None, None]) => Resolution::Source,
                        Some([ours, theirs]) => {
                            let what = match (&ours, &theirs) {
                                (None, _) => "The source has deleted the thread, and the target has changed it",
                                (_, None) => "The target has deleted the thread, and the source has changed it",
                                _ => "Both sides changed the thread",
                            };
                            let hint = format!("{what}; choose one with on_conflict, or leave threads out with agent=False.");
                            let key = Row::from_iter([("thread_id".to_owned(), thread.as_str().into())]);
                            handler.decide(Conflict::new(ConflictKind::Thread, THREADS, hint).about_rows(Some(key), [None, ours, theirs]))?
                        }
                    };
                    if resolution == Resolution::Source {
                        target.take_thread(source, &thread)?;
                        taken += 1;
                    }
                    if changed_here_too {
                        target.stamp_anew(&thread)?;
                    }
                }
                merge_items(source, target, handler, transfer)?;
                target.merge_stamps(source).map(|()| taken)
            })
        })?;
    Ok((draft.map_or_else(|| Ok(target.clone()), |draft| draft.save())?, taken))
}
