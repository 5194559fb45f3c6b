//! Running a thread's statements on newer data, so that it can go on from there.

use anabranch_store::{BranchView, CommitId, MergeBase, Result, Snapshot, Volume};

use super::ReadCheck;
use super::history::{Placed, Program};
use super::replaying::Replaying;
use crate::context::Context;
use crate::merge::conflict::Conflict;
use crate::rights::Rights;
use crate::sql::Unrepeatable;
use crate::sql::script::{Block, Step, drop_repeated_reads};

fn check<'a>(
    context: &'a Context,
    branch: &'a BranchView,
    source: &'a Snapshot,
    heads: &'a [CommitId],
    base: &'a MergeBase,
) -> ReadCheck<'a> {
    ReadCheck {
        context,
        source,
        unstored: &[],
        heads,
        written: const { &std::collections::BTreeSet::new() },
        base,
        branch,
        only_writes: false,
        accepts: false,
    }
}

fn conflicts(replaying: Replaying<'_>, source: &Snapshot, viewer: &Rights) -> Vec<Conflict> {
    let fork = source.commit.info.origin.thread.as_deref().unwrap_or("the thread");
    let shown = replaying.findings.into_iter().map(|it| it.shown_to(Some(viewer)));
    shown.map(|conflict| Conflict { fork: fork.to_owned(), ..conflict }).collect()
}

/// The reads that `source` has made since `since`, with what they give on `data`, and those that differ.
pub(crate) fn renew_reads(
    context: &Context,
    branch: &BranchView,
    (source, since): (&Snapshot, CommitId),
    data: &Volume,
    viewer: &Rights,
) -> Result<(Vec<Block>, Vec<Conflict>)> {
    let (heads, base) = ([since], context.store.merge_base(&[source.commit.id], &[since])?);
    let check = check(context, branch, source, &heads, &base);
    let program = Program::of(&check)?;
    let mut reads: Vec<_> =
        program.placed().filter(|it| it.commit.branch.is_empty()).cloned().collect();
    reads.iter_mut().for_each(|placed| placed.block.steps.retain(Step::is_read));
    drop_repeated_reads(&mut reads.iter_mut().map(|it| &mut it.block).collect::<Vec<_>>());

    let (mut replaying, mut blocks) = (Replaying::new(&check, program.steps(), data), Vec::new());
    for placed in reads.iter().filter(|it| !it.block.steps.is_empty()) {
        let mut block = Block::on(data, Vec::new(), placed.block.role.as_deref());
        block.origin = Some(placed.origin().clone().into());
        for step in &placed.block.steps {
            block.steps.push(renewed(&mut replaying, placed, step)?);
        }
        blocks.push(block);
    }
    Ok((blocks, conflicts(replaying, source, viewer)))
}

fn renewed(replaying: &mut Replaying<'_>, placed: &Placed, step: &Step) -> Result<Step> {
    let summary = || Step::Summary(step.summary().unwrap_or_default().into());
    let Some(mut run) = step.run().cloned() else { return Ok(step.clone()) };
    let mut outcome = match replaying.step(placed, step) {
        Err(error) if error.detail::<Unrepeatable>().is_some() => return Ok(summary()),
        outcome => outcome?.unwrap_or_default(),
    };
    // The replay has read only enough rows to see that they differ.
    if outcome.is_cut && !run.outcome.is_cut {
        run.outcome.rows = u64::MAX;
        let known = replaying.findings.len();
        outcome = replaying.step(placed, &Step::Run(run.clone()))?.unwrap_or_default();
        replaying.findings.truncate(known);
    }
    run.outcome = outcome;
    Ok(Step::Run(run))
}

/// The data after `blocks` of `source` have run on `start`, and the statements that had another outcome.
pub(crate) fn run_again(
    context: &Context,
    branch: &BranchView,
    (source, blocks): (&Snapshot, &[Block]),
    start: &Snapshot,
    viewer: &Rights,
) -> Result<(Volume, Vec<Conflict>)> {
    let (heads, base) = ([start.commit.id], MergeBase::default());
    let check = check(context, branch, source, &heads, &base);
    let mut replaying =
        Replaying::new(&check, blocks.iter().flat_map(|it| &it.steps), &start.volume);
    for block in blocks {
        let (commit, follows) = (source.commit.clone(), start.commit.id);
        let placed = Placed {
            block: block.clone(),
            commit,
            follows,
            stands_on: follows,
            checks_writes: true,
        };
        block.steps.iter().try_for_each(|step| replaying.step(&placed, step).map(drop))?;
    }
    Ok((replaying.volume()?, conflicts(replaying, source, viewer)))
}
