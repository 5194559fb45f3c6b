//! Merging agent state. A thread is one unit: it is taken whole from one side.

use anabranch_store::{CommitId, Result, Volume, random_u64};

use super::conflict::{Conflict, ConflictHandler, ConflictKind, Resolution};
use super::items::merge_items;
use super::permission::Transfer;
use crate::agent::{Tables, Writer};
use crate::context::Context;
use crate::diff::Row;
use crate::rights::{CHECKPOINTS, Object};
use crate::sql::Value;

const TABLE: &str = "agent.threads";

fn describe(tables: &Tables<'_>, thread: &str) -> Result<Option<Row>> {
    if tables.thread_names(Some(thread))?.is_empty() {
        return Ok(None);
    }
    let summary = tables.summary(thread)?;
    let cells: [(&str, Value); 4] = [
        ("checkpoint_id", tables.latest(thread, "")?.map(|key| key.id).into()),
        ("checkpoints", summary.checkpoints.into()),
        ("updated_at", summary.updated_at.into()),
        ("status", summary.status.into()),
    ];
    Ok(Some(cells.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()))
}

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
                    let sides = changed_here_too.then(|| Ok::<_, anabranch_store::Error>([describe(source, &thread)?, describe(target, &thread)?]));
                    let resolution = match sides.transpose()? {
                        None | Some([None, None]) => Resolution::Source,
                        Some([ours, theirs]) => {
                            let hint = "Both sides changed the thread; choose one with on_conflict, or leave threads out with agent=False.";
                            let key = Row::from_iter([("thread_id".to_owned(), thread.as_str().into())]);
                            handler.decide(Conflict::new(ConflictKind::Thread, TABLE, hint).about_rows(Some(key), [None, ours, theirs]))?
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
