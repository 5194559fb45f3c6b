//! The check of what a merge's source has read.
//!
//! Work that merges must be right as if it had all run at the moment of the merge. So the statements
//! that the target lacks (`history`) are run again on it (`replaying`), unless it has changed no table
//! that they use (`usage`). Each must have the outcome that it had, and the rows that the three-way merge
//! gives must be the replayed ones (`replayed`). What differs is a stale conflict (`finding`).

mod corrections;
mod finding;
mod history;
mod renames;
mod renewal;
mod replayed;
mod replaying;
mod usage;

use std::collections::BTreeSet;
use std::rc::Rc;

use anabranch_store::{BranchView, CommitId, MergeBase, Result, Snapshot, Volume};

use self::finding::Finding;
use self::history::Program;
pub(crate) use self::history::own_blocks;
pub(crate) use self::renewal::{renew_reads, run_again};
pub(super) use self::replayed::{ReplayedCell, ReplayedData};
pub(super) use self::usage::has_touched;
use super::conflict::{ConflictHandler, ConflictKind, ConflictPolicy};
use super::options::OnConflict;
use super::three_way::three_way;
use crate::context::Context;
use crate::sql::Footprint;
use crate::sql::script::{Block, Script, Step};

const MAX_STALE_CONFLICTS: usize = 100;

/// A source, as it stands to its target.
pub(super) struct ReadCheck<'a> {
    pub context: &'a Context,
    pub source: &'a Snapshot,
    /// What its writers have run since its last commit.
    pub unstored: &'a [Block],
    /// The commits that the target consists of, as far as they bear on the source.
    pub heads: &'a [CommitId],
    /// Tables that the same merge has written to already.
    pub written: &'a BTreeSet<String>,
    pub base: &'a MergeBase,
    /// The branch that the work is bound for.
    pub branch: &'a BranchView,
    /// For parallel tasks, whose reads are checked only when they are published.
    pub only_writes: bool,
    /// Whether what is stale is accepted for good, instead of stopping the merge.
    pub accepts: bool,
}

/// What the check leaves for the merge's own commit.
#[derive(Default)]
pub(super) struct Checked {
    /// Of all the source's statements.
    pub summary: Option<Footprint>,
    pub tables: BTreeSet<String>,
    /// Those of them that it writes to.
    pub written: BTreeSet<String>,
    pub accepted: Vec<u64>,
    /// They lead from the replayed rows to the merged ones. `None` if there are too many.
    pub corrections: Option<Vec<Step>>,
    /// Its statements, if the target writes back to PostgreSQL, where what they read must be locked.
    pub steps: Vec<Step>,
}

impl ReadCheck<'_> {
    /// [`three_way`], with the stale conflicts before the others. Only a commit that `keeps_script`
    /// will be replayed through, and so needs a summary and corrections.
    pub fn merge(
        &self,
        volumes: [&Volume; 3],
        only: Option<&[String]>,
        keeps_script: bool,
        handler: &mut ConflictHandler<'_>,
    ) -> Result<(Volume, Checked)> {
        let program = Program::of(self)?;
        let mut findings = self.replay_or_judge(&program, volumes[2], handler)?;
        let (open_before, settled_before) = (handler.open.len(), handler.settled.len());
        let merged = three_way(&self.context.readers, volumes, only, handler)?;

        let mut differences = Vec::new();
        if let Some(replayed) =
            handler.replayed.take().filter(|_| handler.open.len() == open_before)
        {
            let keeps_all = keeps_script.then_some(corrections::MAX_CORRECTIONS + 1);
            differences =
                replayed.differences(&merged, only, handler, program.has_taken_news, keeps_all)?;
            let unexplained =
                differences.iter().filter(|it| !it.is_decided).take(MAX_STALE_CONFLICTS);
            // Once a statement has another outcome, other rows are no news.
            if findings.iter().all(|it| it.excused_by_rows_in.is_empty()) {
                findings.extend(
                    unexplained.map(|it| Finding::of_rows(it, &program, replayed.has_other_names)),
                );
            }
        }
        let policy = self.context.caller.policies.policy()?;
        let writes_back =
            policy.syncs.values().any(|job| job.branch == self.branch.name && job.writes_back());
        let checked = Checked {
            steps: program.steps().take_while(|_| writes_back).cloned().collect(),
            summary: keeps_script.then(|| program.summary()),
            tables: program.tables(),
            written: program.written(),
            // If the merge goes through, they were accepted or a decision has excused them.
            accepted: findings.iter().filter_map(|it| it.fingerprint).collect(),
            corrections: corrections::steps(&differences),
        };
        if !self.accepts {
            report(findings, [open_before, settled_before], handler);
        }
        Ok((merged, checked))
    }

    /// Whether it has run a write that the target lacks, even one that changed nothing.
    pub fn has_writes(&self) -> Result<bool> {
        Ok(Program::of(self)?.steps().any(Step::writes))
    }

    /// Leaves the replayed data with the handler.
    fn replay_or_judge(
        &self,
        program: &Program,
        target: &Volume,
        handler: &mut ConflictHandler<'_>,
    ) -> Result<Vec<Finding>> {
        let mut findings = usage::judge(self, program, target, false)?;
        if !usage::needs_replay(self, program, target)? {
            return Ok(findings);
        }
        match program
            .is_whole
            .then(|| replaying::replay(self, program, target))
            .transpose()?
            .flatten()
        {
            Some((replayed, stale)) => {
                handler.replayed = Some(Rc::new(replayed));
                findings.splice(..0, stale);
            }
            None => findings = usage::judge(self, program, target, true)?,
        }
        Ok(findings)
    }
}

/// Adds those that no conflict about the same rows has told of already.
fn report(
    mut findings: Vec<Finding>,
    [open, settled]: [usize; 2],
    handler: &mut ConflictHandler<'_>,
) {
    let conflicts = || handler.open[open..].iter().chain(&handler.settled[settled..]);
    if conflicts().any(|it| it.kind == ConflictKind::Schema) {
        return;
    }
    let about_rows: BTreeSet<_> = conflicts()
        .filter(|it| it.kind != ConflictKind::Cell)
        .map(|it| it.table.to_ascii_lowercase())
        .collect();
    findings.retain(|it| it.excused_by_rows_in.is_disjoint(&about_rows));
    findings.truncate(MAX_STALE_CONFLICTS);
    // The values that a stale replay gives to cells mean nothing.
    if !findings.is_empty() && matches!(handler.policy, ConflictPolicy::User(OnConflict::Replay)) {
        handler.open.extract_if(open.., |it| it.kind == ConflictKind::Cell).for_each(drop);
    }
    let stale: Vec<_> =
        findings.into_iter().map(|it| handler.named(it.shown_to(handler.viewer))).collect();
    handler.open.splice(open..open, stale);
}

impl Checked {
    /// Whether a later replay would need to know of this check.
    pub fn has_accepted(&self) -> bool {
        !self.accepted.is_empty() || self.corrections.as_ref().is_none_or(|it| !it.is_empty())
    }

    /// Adds it to the script of the merge's commit. `after` is the source, if there are several.
    pub fn add_to(&self, script: &mut Script, after: Option<CommitId>) {
        script.accepted.extend(&self.accepted);
        script.is_incomplete |= self.corrections.is_none();
        let steps = self.corrections.clone().filter(|steps| !steps.is_empty());
        script.blocks.extend(steps.map(|steps| Block { steps, after, ..Block::default() }));
    }
}

/// Ends the script of a merge's commit. If that is applied as its rows, it stands for its `sources`.
pub(super) fn seal<'a>(mut script: Script, sources: impl Iterator<Item = &'a Checked>) -> Script {
    if script.is_incomplete {
        let mut summary = Footprint::default();
        sources.filter_map(|it| it.summary.as_ref()).for_each(|it| summary.add(it));
        script.blocks =
            vec![Block { steps: vec![Step::Summary(summary.into())], ..Block::default() }];
    }
    script
}
