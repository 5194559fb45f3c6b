//! From commits to one program: the steps that the target lacks, in the order in which they count.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use anabranch_store::{Commit, CommitId, ErrorKind, Origin, Result, Store, Timestamp, interrupt};

use super::ReadCheck;
use crate::sql::Footprint;
use crate::sql::script::{
    Block, ParentOrder, Script, Step, drop_repeated_reads, summarize_from_first_write,
};

/// Of all the scripts of one source. Beyond it, nothing of that source is replayed.
const MAX_PROGRAM_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub(super) enum Item {
    Steps(Placed),
    /// What `commit` has changed beyond `since` and the target.
    Rows {
        commit: CommitId,
        since: Vec<CommitId>,
    },
    /// Work that is undone afterwards: a parallel task, without the writes of the others.
    Aside(Vec<Item>),
}

#[derive(Clone)]
pub(super) struct Placed {
    pub block: Block,
    /// The commit that it is stored with.
    pub commit: Arc<Commit>,
    /// The commit whose names for tables and columns it uses.
    pub follows: CommitId,
    /// The newest commit of the target that it had seen.
    pub stands_on: CommitId,
    pub checks_writes: bool,
}

impl Placed {
    pub fn origin(&self) -> &Origin {
        self.block.origin.as_deref().unwrap_or(&self.commit.info.origin)
    }

    /// Those whose outcomes count.
    pub fn checked_steps(&self) -> impl Iterator<Item = &Step> {
        self.block.steps.iter().filter(|step| self.checks(step))
    }

    pub fn checks(&self, step: &Step) -> bool {
        step.footprint().is_some()
            && (self.checks_writes || !step.writes())
            && !step.run().is_some_and(|run| run.is_accepted)
    }
}

pub(super) struct Program {
    pub items: Vec<Item>,
    /// False if it was too large to load.
    pub is_whole: bool,
    /// Whether the target has been merged into the source, with the sides the other way round.
    pub has_taken_news: bool,
}

fn each_placed<'a>(items: &'a mut [Item], all: &mut Vec<&'a mut Placed>) {
    for item in items {
        match item {
            Item::Steps(placed) => all.push(placed),
            Item::Aside(items) => each_placed(items, all),
            Item::Rows { .. } => {}
        }
    }
}

pub(super) fn placed(items: &[Item]) -> Box<dyn Iterator<Item = &Placed> + '_> {
    Box::new(items.iter().flat_map(|item| -> Box<dyn Iterator<Item = &Placed>> {
        match item {
            Item::Steps(one) => Box::new(std::iter::once(one)),
            Item::Aside(items) => placed(items),
            Item::Rows { .. } => Box::new(std::iter::empty()),
        }
    }))
}

fn drop_reads(items: &mut Vec<Item>) {
    items.retain_mut(|item| {
        if let Item::Steps(placed) = item {
            placed.block.steps.retain(|step| !step.is_read());
        }
        !matches!(item, Item::Aside(_))
    });
}

impl Program {
    pub fn of(check: &ReadCheck<'_>) -> Result<Self> {
        let mut walk = Walk::new(check)?;
        let head = walk.visit(check.source.commit.id)?;
        let commit = check.context.store.commit(check.source.commit.id)?;
        for block in check.unstored {
            walk.place(block.clone(), &commit, head)?;
        }
        let mut items = Vec::new();
        for item in walk.slots.into_iter().flatten() {
            match (items.last_mut(), item) {
                // The data of the commits in between may have expired.
                (Some(Item::Rows { commit: last, .. }), Item::Rows { commit, since })
                    if since == [*last] =>
                {
                    *last = commit
                }
                (_, item) => items.push(item),
            }
        }
        if check.only_writes {
            drop_reads(&mut items);
        }
        for stretch in items.split_mut(|item| !matches!(item, Item::Steps(_))) {
            let mut all = Vec::new();
            each_placed(stretch, &mut all);
            drop_repeated_reads(&mut all.into_iter().map(|it| &mut it.block).collect::<Vec<_>>());
        }
        Ok(Self {
            items,
            is_whole: walk.bytes <= MAX_PROGRAM_BYTES,
            has_taken_news: walk.has_taken_news,
        })
    }

    pub fn placed(&self) -> impl Iterator<Item = &Placed> {
        placed(&self.items)
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.placed().flat_map(|placed| &placed.block.steps)
    }

    /// All that its statements name.
    pub fn tables(&self) -> BTreeSet<String> {
        let named: BTreeSet<_> =
            self.steps().filter_map(Step::footprint).flat_map(Footprint::tables).collect();
        named.into_iter().cloned().collect()
    }

    pub fn written(&self) -> BTreeSet<String> {
        let footprints = self.steps().filter_map(Step::footprint);
        footprints.flat_map(|it| &it.writes).collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }

    pub fn summary(&self) -> Footprint {
        let mut summary = Footprint::default();
        self.steps().filter_map(Step::summary).for_each(|it| summary.add(&it));
        summary
    }
}

/// What one task has run in the commits that the target lacks.
pub(crate) fn own_blocks(
    store: &Store,
    head: CommitId,
    since: CommitId,
    origin: &Origin,
) -> Result<Vec<Block>> {
    let mut blocks = Vec::new();
    let mut next = Some(head);
    while let Some(id) = next {
        let commit = store.commit(id)?;
        if !commit.branch.is_empty()
            || commit.info.origin != *origin
            || store.is_in_history(id, &[since])?
        {
            break;
        }
        // A refresh has the task's own work as its last parent.
        next = commit.parents.last().copied();
        let script = store.script(&commit)?.map(|bytes| Script::decode(&bytes)).transpose()?;
        let lost = || {
            vec![Block {
                steps: vec![Step::Summary(Footprint::of_commit(&commit.info).into())],
                ..Block::default()
            }]
        };
        blocks.splice(..0, script.map_or_else(lost, |script| script.blocks));
    }
    Ok(blocks)
}

#[derive(Clone, Copy)]
struct Position {
    slot: usize,
    stands_on: (Timestamp, CommitId),
}

struct Walk<'a> {
    check: &'a ReadCheck<'a>,
    /// No commit of the source that is newer can be in the target.
    newest_base: Timestamp,
    /// The head of the branch without a parent that the target descends from, if it is not that.
    trunk: Option<CommitId>,
    /// What comes first, and then what comes with each commit.
    slots: Vec<Vec<Item>>,
    seen: HashMap<CommitId, Position>,
    /// The slots at which visits have met commits that were seen already.
    met: Vec<usize>,
    bytes: usize,
    has_taken_news: bool,
}

/// A commit's script, or what stands in for it.
struct Loaded {
    commit: Arc<Commit>,
    script: Script,
    /// Those whose work counts, in that order.
    parents: Vec<CommitId>,
}

impl<'a> Walk<'a> {
    fn new(check: &'a ReadCheck<'a>) -> Result<Self> {
        let store = &check.context.store;
        let mut newest_base = Timestamp::default();
        for base in &check.base.commits {
            newest_base = newest_base.max(store.commit(*base)?.time);
        }
        let trunk = match check.branch.ancestors()?.last().map(|root| store.branch(&root.name)) {
            Some(Err(error)) if error.kind() == ErrorKind::NotFound => None,
            found => found.transpose()?.map(|trunk| trunk.record.head),
        };
        let (seen, met) = Default::default();
        Ok(Self {
            check,
            newest_base,
            trunk,
            slots: vec![Vec::new()],
            seen,
            met,
            bytes: 0,
            has_taken_news: false,
        })
    }

    fn store(&self) -> &'a Store {
        &self.check.context.store
    }

    /// `None` if the target lacks the commit.
    fn position_in_target(&self, commit: &Commit) -> Result<Option<Position>> {
        let bases = &self.check.base.commits;
        let is_there = bases.contains(&commit.id)
            || commit.parents.is_empty()
            || (commit.time <= self.newest_base && self.store().is_in_history(commit.id, bases)?);
        Ok(is_there.then_some(Position { slot: 0, stands_on: (commit.time, commit.id) }))
    }

    /// It goes one level deeper for each merge inside another.
    #[recursive::recursive]
    fn visit(&mut self, head: CommitId) -> Result<Position> {
        let (mut line, mut next) = (Vec::new(), head);
        let mut at = loop {
            interrupt::check()?;
            if let Some(known) = self.seen.get(&next) {
                self.met.push(known.slot);
                break *known;
            }
            let commit = self.store().commit(next)?;
            if let Some(position) = self.position_in_target(&commit)? {
                break position;
            }
            let loaded = self.load(commit)?;
            next = loaded.parents[0];
            line.push(loaded);
        };
        for Loaded { commit, script, parents } in line.into_iter().rev() {
            for &other in &parents[1..] {
                let (first_slot, first_met) = (self.slots.len(), self.met.len());
                at.stands_on = at.stands_on.max(self.visit(other)?.stands_on);
                if script.order == ParentOrder::Parallel {
                    let start =
                        self.met[first_met..].iter().filter(|slot| **slot < first_slot).max();
                    self.set_aside(first_slot, start.copied().unwrap_or(0));
                }
            }
            at.slot = self.slots.len();
            self.slots.push(Vec::new());
            self.seen.insert(commit.id, at);
            self.add(&commit, script, &parents, at)?;
        }
        Ok(at)
    }

    fn load(&mut self, commit: Arc<Commit>) -> Result<Loaded> {
        let (store, is_merge) = (self.store(), commit.parents.len() > 1);
        let is_settled = |trunk| store.is_in_history(commit.id, &[trunk]);
        let mut script = if !commit.has_script || self.trunk.map_or(Ok(false), is_settled)? {
            Script { is_incomplete: true, ..Script::default() }
        } else if let Some(bytes) =
            (self.bytes <= MAX_PROGRAM_BYTES).then(|| store.script(&commit)).transpose()?.flatten()
        {
            self.bytes += bytes.len();
            Script::decode(&bytes)?
        } else {
            let mut summary = Footprint::of_commit(&commit.info);
            summary
                .reads
                .retain(|table, _| !is_merge || commit.info.reads.iter().any(|it| it.0 == *table));
            let blocks =
                vec![Block { steps: vec![Step::Summary(summary.into())], ..Block::default() }];
            Script { blocks, is_incomplete: !is_merge, ..Script::default() }
        };
        self.leave_out_merged_tables(&commit, &mut script)?;
        let mut parents = commit.parents.clone();
        if matches!(script.order, ParentOrder::Reversed | ParentOrder::LastOnly) {
            parents.reverse();
        }
        if script.is_incomplete
            || matches!(script.order, ParentOrder::FirstOnly | ParentOrder::LastOnly)
        {
            parents.truncate(1);
        }
        self.has_taken_news |=
            is_merge && !commit.branch.is_empty() && script.order == ParentOrder::InTurn;
        Ok(Loaded { commit, script, parents })
    }

    /// What a merge of some tables has taken was checked then, and is in the target now.
    fn leave_out_merged_tables(&self, commit: &Commit, script: &mut Script) -> Result<()> {
        let mut merged = HashSet::new();
        for partial in &self.check.base.partial {
            if self.store().is_in_history(commit.id, &[partial.commit])? {
                merged.extend(&partial.tables);
            }
        }
        if merged.is_empty() {
            return Ok(());
        }
        let names = |step: &Step| {
            step.footprint().is_some_and(|it| it.tables().any(|it| merged.contains(it)))
        };
        let writes_other = |step: &Step| {
            step.footprint().is_some_and(|it| it.writes.iter().any(|it| !merged.contains(it)))
        };
        if script
            .blocks
            .iter()
            .flat_map(|it| &it.steps)
            .any(|step| names(step) && writes_other(step))
        {
            script.is_incomplete = true;
            summarize_from_first_write(&mut script.blocks);
        }
        for step in script.blocks.iter_mut().flat_map(|it| &mut it.steps).filter(|step| names(step))
        {
            let mut rest = step.summary().unwrap_or_default();
            rest.reads.retain(|table, _| {
                !merged.contains(table) && (step.is_read() || writes_other(step))
            });
            *step = Step::Summary(rest.into());
        }
        Ok(())
    }

    /// Parallel tasks read their step's data. So a copy of the work from `first_slot` on is run where it
    /// started, for its reads, and only its writes stay in their turn.
    fn set_aside(&mut self, first_slot: usize, start: usize) {
        let (earlier, work) = self.slots.split_at_mut(first_slot);
        if work
            .iter()
            .flat_map(|slot| placed(slot))
            .any(|it| it.block.steps.iter().any(Step::is_read))
        {
            let (mut copy, mut all) = (work.concat(), Vec::new());
            each_placed(&mut copy, &mut all);
            all.into_iter().for_each(|placed| placed.checks_writes = false);
            earlier[start].push(Item::Aside(copy));
            work.iter_mut().for_each(drop_reads);
        }
    }

    fn add(
        &mut self,
        commit: &Arc<Commit>,
        script: Script,
        parents: &[CommitId],
        at: Position,
    ) -> Result<()> {
        for block in script.blocks {
            self.place(block, commit, at)?;
        }
        if script.is_incomplete || script.has_decisions {
            self.slots[at.slot].push(Item::Rows { commit: commit.id, since: parents.to_vec() });
        }
        if !script.accepted.is_empty() {
            self.accept(&script.accepted.into_iter().collect());
        }
        Ok(())
    }

    fn place(&mut self, mut block: Block, commit: &Arc<Commit>, own: Position) -> Result<()> {
        let at = match block.after {
            Some(after) => match self.seen.get(&after) {
                Some(known) => Some(*known),
                None => self
                    .store()
                    .find_commit(after)?
                    .map_or(Ok(None), |it| self.position_in_target(&it))?,
            },
            None => Some(own),
        };
        // The fork has been reset to before what it read. A summary stands for later reads too.
        if at.is_none() {
            block.steps.retain(|step| matches!(step, Step::Summary(_)));
        }
        let Position { slot, stands_on: (_, stands_on) } = at.unwrap_or(own);
        let before = if let [parent] = commit.parents[..] { parent } else { commit.id };
        let follows = block.after.unwrap_or(before);
        self.slots[slot].push(Item::Steps(Placed {
            block,
            commit: commit.clone(),
            follows,
            stands_on,
            checks_writes: true,
        }));
        Ok(())
    }

    fn accept(&mut self, fingerprints: &HashSet<u64>) {
        let mut all = Vec::new();
        self.slots.iter_mut().for_each(|slot| each_placed(slot, &mut all));
        for placed in all {
            placed.block.steps.retain_mut(|step| {
                match (fingerprints.contains(&step.fingerprint()), step) {
                    (true, Step::Run(run)) if run.statement.writes() => {
                        run.is_accepted = true;
                        true
                    }
                    (is_accepted, _) => !is_accepted,
                }
            });
        }
    }
}
