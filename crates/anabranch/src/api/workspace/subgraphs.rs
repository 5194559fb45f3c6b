//! Joining a subgraph's data with that of the task that called it.
//!
//! A subgraph that resumes stands on what an earlier attempt of the task wrote before the call. Its rows
//! may refer to those, so they are the ones to keep, and this attempt's repeat of them is dropped.

use anabranch_store::Result;

use super::{Attempt, Ref, refused};
use crate::api::Snapshot;
use crate::merge::MergeOptions;

impl Attempt {
    /// Takes in a subgraph that went from `first` to `last`. `step` is what the task's step began with.
    /// A tool call `takes_turns` with others, which have gone on if its subgraph has paused.
    /// True if it has dropped this attempt's own writes for those of an earlier one.
    pub fn join_subgraph(
        &self,
        [first, last]: [&Ref; 2],
        step: Option<&Ref>,
        has_checkpoints: bool,
        takes_turns: bool,
    ) -> Result<bool> {
        let (own, result) = (self.commit()?, self.workspace.head(last, &self.origin)?);
        let has_writes_of =
            |data: &Ref| self.fork().branch().has_writes_of(result.commit().id, &data.name.heads);
        if !step.map_or(Ok(true), has_writes_of)? {
            return Err(refused(
                "the subgraph resumed from data that lacks what this step started with; compile it without checkpointer=True",
            ));
        }
        let (has_unsaved_work, taken) = {
            let state = self.state();
            (state.has_unsaved_work, state.from_subgraphs.clone())
        };
        if has_unsaved_work && !has_writes_of(first)? {
            return Err(refused(
                "a subgraph resumed after one with checkpointer=False had run again, whose writes could land \
                 twice; give that one checkpoints, or a node of its own",
            ));
        }
        let is_repeat =
            self.wrote_more(&own.held[0], &result)? && self.wrote_more(&result, &own.held[0])?;
        let mut heads = vec![own.held[0].clone()];
        if is_repeat {
            for other in &taken {
                if self.wrote_more(other, &result)? {
                    return Err(refused(format!(
                        "node {:?} wrote before it called subgraphs side by side, and they began in different \
                         attempts of it, so that write would land twice. Move the write to an earlier node, and \
                         run this step afresh with a reset",
                        self.origin.node.as_deref().unwrap_or_default()
                    )));
                }
            }
            heads = [&[self.start.clone()][..], &taken].concat();
        }
        let join = |heads: &[Snapshot]| {
            self.workspace.join(&own, heads, &self.origin, &MergeOptions::default(), false)
        };
        let joined = if takes_turns {
            self.workspace.join_in_turn(&own, [join(&heads)?, result.clone()], &self.origin)?
        } else {
            heads.push(result.clone());
            join(&heads)?
        };
        let has_written =
            !first.held.first().is_some_and(|it| it.commit().has_data_of(result.commit()));
        let is_dirty = last.name.is_dirty
            || (own.name.is_dirty && !joined.commit().has_data_of(result.commit()));
        self.move_to(Ref {
            bases: [&own.bases[..], &last.bases].concat(),
            ..own.moved(joined, is_dirty)
        })?;
        let mut state = self.state();
        state.has_unsaved_work |= has_written && !has_checkpoints;
        state.from_subgraphs.push(result);
        Ok(is_repeat)
    }

    /// Whether `head` has a write of the task itself that `than` lacks.
    fn wrote_more(&self, head: &Snapshot, than: &Snapshot) -> Result<bool> {
        let others = [than.commit().id, self.start.commit().id];
        self.fork().branch().has_write_of(&self.origin, head.commit().id, &others)
    }
}
