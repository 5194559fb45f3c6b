//! A task that runs again after it has published: which of its calls repeat an earlier one.
//!
//! A call repeats a publication if it has the very same writes. Otherwise it does if it is made from the
//! same place, since values such as a model's answer differ between attempts. Any other call is new work.

use anabranch_store::{BranchView, CommitId, CommitInfo, Error, ErrorKind, Result, Snapshot};
use serde::{Deserialize, Serialize};

use crate::agent::{CallSite, PublishCall, Published};
use crate::context::Context;
use crate::merge::{Conflict, own_blocks, run_again, stopped_by};
use crate::rights::Rights;
use crate::sql::Footprint;
use crate::sql::script::{Block, Run, Script, Step};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Match {
    /// With whether this attempt wrote anything else than the one that published.
    Repeats(CommitId, bool),
    /// With a number that none of the task's publications has.
    New(u32),
}

struct Earlier {
    commit: CommitId,
    call: PublishCall,
    writes: Vec<Step>,
}

/// The publications of a task's earlier attempts, oldest first, that no call has been matched with.
#[derive(Default)]
pub(crate) struct Rerun {
    earlier: Vec<Earlier>,
    next_number: u32,
}

fn writes_of(blocks: &[Block]) -> Vec<Step> {
    blocks.iter().flat_map(|block| &block.steps).filter(|step| step.writes()).cloned().collect()
}

fn starts_with(steps: &[Step], first: &[Step]) -> bool {
    let is_same = |(a, b): (&Step, &Step)| {
        a.run().zip(b.run()).is_some_and(|(a, b)| a.request() == b.request())
    };
    (1..=steps.len()).contains(&first.len()) && steps.iter().zip(first).all(is_same)
}

fn texts(steps: &[Step]) -> impl Iterator<Item = Option<&String>> {
    steps.iter().map(|step| Some(&step.run()?.statement.sql))
}

impl Earlier {
    fn has_other_key(&self, call: &PublishCall) -> bool {
        matches!((&self.call.site, &call.site), (Some(CallSite::Key(a)), Some(CallSite::Key(b))) if a != b)
    }

    fn has_site_of(&self, call: &PublishCall, writes: &[Step]) -> bool {
        use CallSite::{Code, Key};
        match (&self.call.site, &call.site) {
            (Some(Key(a)), Some(Key(b))) => a == b,
            (Some(Code { version: a, .. }), Some(Code { version: b, .. })) if a == b => {
                self.call.site == call.site
            }
            // The code has changed, or does not say where it calls from.
            (known, _) => {
                self.call.number == call.number
                    && (known.is_none() || texts(&self.writes).eq(texts(writes)))
            }
        }
    }
}

impl Rerun {
    pub fn of(
        context: &Context,
        view: &BranchView,
        thread: &str,
        path: &[(String, String)],
    ) -> Result<Self> {
        let (store, mut found) = (&context.store, Vec::<Published>::new());
        context.agents.read(view, |tables| {
            tables.publications(thread, |published| {
                let Some(call) = &published.call else { return Ok(true) };
                let is_of_step = call.path.first().map(|it| &it.0) == path.first().map(|it| &it.0);
                if call.path == path
                    && store.is_in_history(published.commit, &[view.record.head])?
                {
                    found.push(published);
                }
                Ok(is_of_step)
            })
        })?;
        let mut rerun = Self::default();
        for Published { call, source, commit, before, .. } in found.into_iter().rev() {
            let (Some(call), origin) = (call, &store.commit(commit)?.info.origin) else { continue };
            rerun.next_number = rerun.next_number.max(call.number + 1);
            rerun.earlier.push(Earlier {
                commit,
                call,
                writes: writes_of(&own_blocks(store, source, before, origin)?),
            });
        }
        Ok(rerun)
    }

    pub fn is_empty(&self) -> bool {
        self.earlier.is_empty()
    }

    /// Those that `head` lacks, whose ids it can therefore generate again.
    pub fn writes_beyond(&self, context: &Context, head: CommitId) -> Result<Vec<Run>> {
        let mut runs = Vec::new();
        for earlier in &self.earlier {
            if !context.store.is_in_history(earlier.commit, &[head])? {
                runs.extend(earlier.writes.iter().filter_map(Step::run).cloned());
            }
        }
        Ok(runs)
    }

    /// For a call that would publish `head`. If only its first writes are repeats, `head` becomes a
    /// commit that has the rest, on top of what was published.
    pub fn settle(
        &mut self,
        (context, view, viewer): (&Context, &BranchView, &Rights),
        call: &PublishCall,
        head: &mut Snapshot,
        info: &CommitInfo,
    ) -> Result<Match> {
        let store = &context.store;
        let mut blocks = own_blocks(store, head.commit.id, view.record.head, &info.origin)?;
        let writes = writes_of(&blocks);
        let is_prefix = |it: &Earlier, writes: &[Step]| {
            !it.has_other_key(call) && starts_with(writes, &it.writes)
        };
        let same_writes = self
            .earlier
            .iter()
            .position(|it| is_prefix(it, &writes) && it.writes.len() == writes.len());
        let same_site = self.earlier.iter().position(|it| it.has_site_of(call, &writes));
        let is_in_loop = matches!(call.site, Some(CallSite::Code { is_in_loop: true, .. }));
        if let Some(index) = same_writes.or(same_site.filter(|_| !is_in_loop)) {
            return Ok(Match::Repeats(
                self.earlier.remove(index).commit,
                same_writes.is_none() && !writes.is_empty(),
            ));
        }

        let (mut repeated, mut last) = (0, None);
        while let Some(index) =
            self.earlier.iter().position(|it| is_prefix(it, &writes[repeated..]))
        {
            let earlier = self.earlier.remove(index);
            (repeated, last) = (repeated + earlier.writes.len(), Some(earlier.commit));
        }
        if let Some(commit) = last.filter(|_| repeated == writes.len()) {
            return Ok(Match::Repeats(commit, false));
        }
        if last.is_none() && same_site.is_some() && !writes.is_empty() {
            return Err(Error::new(ErrorKind::Workspace, AMBIGUOUS));
        }
        let has_taken_inputs = |run: &&Run| run.inputs.as_ref().is_some_and(|it| it.is_repeated);
        if let Some(run) = writes[repeated..].iter().filter_map(Step::run).find(has_taken_inputs) {
            return Err(stopped_by(vec![Conflict::stale_statement(run, &info.origin, TAKEN)]));
        }
        if let Some(published) = last {
            drop_through_write(&mut blocks, repeated);
            *head =
                rest_on((context, view, viewer), head, blocks, &store.snapshot(published)?, info)?;
        }
        self.next_number = self.next_number.max(call.number) + 1;
        Ok(Match::New(self.next_number - 1))
    }
}

const AMBIGUOUS: &str = "an earlier attempt of this task published other writes from this same loop, and \
    these may be a repeat of those or new work. Name each call, as in publish(key=str(item)), or write \
    the same values in every attempt";
const TAKEN: &str = "It was given the ids of a row that an earlier attempt published from another call, \
    but it is new work. Do it again on the current data.";
const MIXED: &str = "this attempt would publish writes that an earlier one has published, together with \
    new ones that cannot be told apart from them; make the same calls of publish in every attempt";

/// Takes out the steps up to and including the write with that number, counted from 1.
fn drop_through_write(blocks: &mut [Block], mut number: usize) {
    for block in blocks {
        block.steps.retain(|step| {
            let is_kept = number == 0;
            number -= usize::from(!is_kept && step.writes());
            is_kept
        });
    }
}

/// A commit of the last `blocks` of `head`, on top of what was `published` or of what came after that.
fn rest_on(
    (context, view, viewer): (&Context, &BranchView, &Rights),
    head: &Snapshot,
    blocks: Vec<Block>,
    published: &Snapshot,
    info: &CommitInfo,
) -> Result<Snapshot> {
    let (store, script) = (&context.store, Script::of(blocks));
    let mut start = store.commit(head.commit.id)?;
    while let ([parent], true) =
        (&start.parents[..], start.branch.is_empty() && start.info.origin == info.origin)
    {
        start = store.commit(*parent)?;
    }
    let is_past = store.is_in_history(published.commit.id, &[start.id])?;
    let published = if is_past { &store.snapshot(start.id)? } else { published };
    if script.is_incomplete
        || !store.holds_all(published.commit.id, &store.newest_writes(&[start.id])?)?
    {
        return Err(Error::new(ErrorKind::Workspace, MIXED));
    }
    let (volume, conflicts) = run_again(context, view, (head, &script.blocks), published, viewer)?;
    if !conflicts.is_empty() {
        return Err(stopped_by(conflicts));
    }
    let mut footprint = Footprint::default();
    script.footprints().for_each(|it| footprint.add(it));
    store.commit_unnamed(
        vec![published.commit.id],
        &volume,
        footprint.added_to(info),
        Some(&script.encode()),
    )
}
