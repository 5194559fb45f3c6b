//! Which two versions a diff compares, and for whom.

use anabranch_store::{BranchView, Error, Point, Result, Snapshot};

use crate::context::Context;
use crate::diff::{AgentDiff, Diff, Viewer};
use crate::merge::MergeBases;
use crate::merge::revision::revision;
use crate::points::{Points, SnapshotWithRights};
use crate::rights::{Object, Privilege};

pub(crate) struct Differ<'a>(pub &'a Context);

impl Differ<'_> {
    pub fn compare(
        &self,
        branch: &str,
        (from, older): SnapshotWithRights,
        (to, newer): SnapshotWithRights,
    ) -> Diff {
        let viewer = Viewer {
            caller: self.0.caller.clone(),
            branch: branch.to_owned(),
            rights_sources: [older, newer],
        };
        Diff::new(&self.0.readers, from.volume, to.volume).seen_by(viewer)
    }

    /// From `against`, or else from the merge base with the branch's parent.
    pub fn diff(&self, branch: &BranchView, against: Option<&Point>) -> Result<Diff> {
        let rights = self.0.caller.on(branch)?;
        rights.require(Privilege::Read, Object::Anything)?;
        let (head, rights_source) = Points(self.0).present(branch)?;
        let (mut named, mut agent, mut is_past) = (None, None, false);
        let volume = match (against, branch.parent()?, branch.record.fork_commit()) {
            (Some(point), ..) => {
                return Ok(self.compare(
                    &branch.name,
                    Points(self.0).resolve(branch, point)?,
                    (head, rights_source),
                ));
            }
            (None, Some(parent), _) => {
                let base = self.0.store.merge_base(&[branch.record.head], &[parent.record.head])?;
                // What a role may read in a fork it may read in the parent. A fork's token may not.
                let on_parent = self.0.caller.on(&parent);
                on_parent.map_err(|it| it.context("a fork's diff shows its parent's values"))?;
                named = Some(revision(branch, &base)?);
                agent = AgentDiff::of(&self.0.agents, &self.0.caller, branch, parent)?;
                MergeBases(self.0).volume(&base)?
            }
            // No branch shows those values any more.
            (None, None, Some(start)) => {
                is_past = !rights.is_owner();
                self.0.store.snapshot(start)?.volume
            }
            (None, None, None) => {
                return Err(Error::invalid(format!(
                    "branch {:?} is no fork; name a point to compare it with",
                    branch.name
                )));
            }
        };
        is_past.then(|| rights.require(Privilege::TimeTravel, Object::Anything)).transpose()?;
        let older = self.0.caller.rights_source(branch, is_past);
        let base = (Snapshot { volume, ..head.clone() }, older);
        let mut diff = self.compare(&branch.name, base, (head, rights_source));
        (diff.revision, diff.agent) = (named, agent);
        Ok(diff)
    }

    /// What `data` has that the branch lacks.
    pub fn unpublished(
        &self,
        branch: &BranchView,
        (data, rights_source): SnapshotWithRights,
    ) -> Result<Diff> {
        let base = self.0.store.merge_base(&[data.commit.id], &[branch.record.head])?;
        let base = Snapshot { volume: MergeBases(self.0).volume(&base)?, ..data.clone() };
        Ok(self.compare(&branch.name, (base, rights_source.clone()), (data, rights_source)))
    }
}
