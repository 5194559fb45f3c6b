//! Which commits' scripts a collection keeps: those that a merge or a rerun may still replay.

use crate::backend::ObjectId;
use crate::history::Objects;
use crate::random::{IdMap, IdSet};
use crate::{CommitId, Result, Timestamp, interrupt};

#[derive(Default)]
pub(super) struct Scripts {
    /// Those of the live commits, each with its commit's time.
    kept: IdMap<ObjectId, Timestamp>,
    /// Those of the steps that threads' checkpoints and publications name.
    pinned: IdSet<ObjectId>,
}

impl Scripts {
    pub fn keep(&mut self, script: ObjectId, time: Timestamp) {
        self.kept.insert(script, time);
    }

    pub fn keeps(&self, id: ObjectId) -> bool {
        id.is_script() && self.kept.contains_key(&id)
    }

    pub fn into_kept(self) -> impl Iterator<Item = ObjectId> {
        self.kept.into_keys()
    }

    /// A thread can be rewound or run again, so it keeps even the scripts that it has published.
    pub fn pin(&mut self, objects: &Objects, header: ObjectId) -> Result<()> {
        let named = objects.commit_at(header)?;
        let mut pending = vec![named.clone()];
        while let Some(commit) = pending.pop() {
            let is_of_step = commit.branch.is_empty() && commit.info.origin == named.info.origin;
            if is_of_step && commit.script_object().is_some_and(|it| self.pinned.insert(it)) {
                for parent in &commit.parents {
                    pending.push(objects.commit_at(parent.object())?);
                }
            }
        }
        Ok(())
    }

    /// Lets go of the scripts that have reached the trunk whose head this is.
    pub fn release_ancestors_of(
        &mut self,
        objects: &Objects,
        head: Option<CommitId>,
    ) -> Result<()> {
        let loose = self.kept.iter().filter(|(script, _)| !self.pinned.contains(script));
        let Some(oldest) = loose.map(|(_, time)| *time).min() else { return Ok(()) };
        let head = head.map(|id| objects.commit_at(id.object())).transpose()?;
        let (mut pending, mut seen) = (Vec::from_iter(head), IdSet::default());
        while let Some(commit) = pending.pop() {
            interrupt::check()?;
            if commit.time >= oldest && seen.insert(commit.id) {
                let script = commit.script_object().filter(|it| !self.pinned.contains(it));
                script.map(|script| self.kept.remove(&script));
                for parent in &commit.parents {
                    pending.extend(objects.source_of(&commit, *parent)?);
                }
            }
        }
        Ok(())
    }
}
