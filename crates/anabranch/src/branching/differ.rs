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
        self.0.caller.on(branch)?.require(Privilege::Read, Object::Anything)?;
        let (head, rights_source) = Points(self.0).present(branch)?;
        let (mut named, mut agent) = (None, None);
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
                named = Some(revision(branch, &base)?);
                agent = AgentDiff::of(&self.0.agents, &self.0.caller, branch, parent)?;
                MergeBases(self.0).volume(&base)?
            }
            (None, None, Some(start)) => self.0.store.snapshot(start)?.volume,
            (None, None, None) => {
                return Err(Error::invalid(format!(
                    "branch {:?} is no fork; name a point to compare it with",
                    branch.name
                )));
            }
        };
        let base = (Snapshot { volume, ..head.clone() }, rights_source.clone());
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
