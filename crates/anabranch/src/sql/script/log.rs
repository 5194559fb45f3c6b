//! The steps that wait in memory for the commit that will store them.

use std::collections::HashSet;

use anabranch_store::{Store, Volume};

use super::{Block, Place, Step};
use crate::sql::compiler::Footprint;

/// What goes beyond this is summarized: first the reads, and then everything.
pub(crate) const MAX_LOG_BYTES: usize = 4 << 20;

#[derive(Clone, Default)]
pub(crate) struct Log {
    blocks: Vec<Block>,
    bytes: usize,
    /// The number of the newest block.
    count: u64,
}

impl Block {
    /// Of steps that ran on `volume`.
    pub fn on(volume: &Volume, steps: Vec<Step>, role: Option<&str>) -> Self {
        let place = Place { number: 0, version: volume.id(), era: volume.era() };
        Self { steps, role: role.map(str::to_owned), place, ..Self::default() }
    }

    /// Makes it take no more than half of a log.
    pub fn shrink(&mut self) {
        let mut blocks = vec![std::mem::take(self)];
        shrink(&mut blocks);
        let steps = blocks.iter_mut().flat_map(|it| std::mem::take(&mut it.steps)).collect();
        *self = Self { steps, ..blocks.swap_remove(0) };
    }

    /// Replaces the steps that `is_chosen` by one that holds none of the user's values.
    fn summarize(&mut self, is_chosen: &dyn Fn(&Step) -> bool) {
        let mut summary = Footprint::default();
        self.take_summary(is_chosen, &mut summary);
        self.steps.extend((!summary.is_empty()).then(|| Step::Summary(summary.into())));
    }

    fn take_summary(&mut self, is_chosen: &dyn Fn(&Step) -> bool, summary: &mut Footprint) {
        let chosen = self.steps.extract_if(.., |step| is_chosen(step));
        chosen.filter_map(|step| step.summary()).for_each(|it| summary.add(&it));
    }
}

impl Log {
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Names this moment, for [`Self::undo_since`] and [`Self::forget_until`].
    pub fn mark(&self) -> u64 {
        self.count
    }

    pub fn add(&mut self, block: Block) {
        self.insert(self.blocks.len(), block);
    }

    /// For a transaction that wrote nothing, and read data that others have written to since.
    pub fn add_late(&mut self, block: Block) {
        let overtaker = self.blocks.iter().rposition(|it| it.place.version == block.place.version);
        self.insert(overtaker.unwrap_or(self.blocks.len()), block);
    }

    fn insert(&mut self, index: usize, mut block: Block) {
        self.count += 1;
        block.place.number = self.blocks.get(index).map_or(self.count, |next| next.place.number);
        self.bytes += block.bytes();
        self.blocks.insert(index, block);
        if self.bytes > MAX_LOG_BYTES {
            shrink(&mut self.blocks);
            self.recount();
        }
    }

    fn recount(&mut self) {
        self.blocks.retain(|block| !block.steps.is_empty());
        self.bytes = self.blocks.iter().map(Block::bytes).sum();
    }

    /// Puts back what was taken out before its own blocks were added.
    pub fn prepend(&mut self, earlier: Vec<Block>) {
        self.blocks.splice(..0, earlier);
        self.recount();
    }

    pub fn undo_since(&mut self, mark: u64) {
        let first = self.blocks.partition_point(|block| block.place.number <= mark);
        if self.blocks[first..].iter().any(Block::writes) {
            let marker = |step, like: &Block| Block {
                steps: vec![step],
                place: like.place,
                ..Block::default()
            };
            let [mark, rewind] =
                [Step::Mark, Step::Rewind].map(|step| marker(step, &self.blocks[first]));
            self.blocks.insert(first, mark);
            self.add(rewind);
        }
    }

    pub fn forget_until(&mut self, mark: u64) {
        self.blocks.retain(|block| block.place.number > mark);
        self.recount();
    }

    /// Frees nearly all of its memory.
    pub fn summarize(&mut self) {
        summarize(&mut self.blocks, &|_| true);
        self.recount();
    }

    /// Takes out its blocks, to be stored. What may hold erased values is summarized.
    pub fn take(&mut self, store: &Store) -> Vec<Block> {
        for block in self.blocks.iter_mut().filter(|it| store.is_outdated(it.place.era)) {
            block.summarize(&|step| step.footprint().is_some());
        }
        self.bytes = 0;
        std::mem::take(&mut self.blocks)
    }
}

fn shrink(blocks: &mut Vec<Block>) {
    let is_large = |blocks: &[Block]| {
        let in_use = blocks.iter().filter(|it| !it.steps.is_empty());
        in_use.map(Block::bytes).sum::<usize>() > MAX_LOG_BYTES / 2
    };
    drop_repeated_reads(&mut blocks.iter_mut().collect::<Vec<_>>());
    if is_large(blocks) {
        summarize(blocks, &Step::is_read);
    }
    if is_large(blocks) {
        summarize(blocks, &|_| true);
    }
}

/// The summary stands on the oldest data of any block, and outlasts the newest.
fn summarize(blocks: &mut Vec<Block>, is_chosen: &dyn Fn(&Step) -> bool) {
    let Some((first, last)) = blocks.first().zip(blocks.last()) else { return };
    let (after, place, mut summary) = (first.after, last.place, Footprint::default());
    blocks.iter_mut().for_each(|block| block.take_summary(is_chosen, &mut summary));
    let steps = Vec::from_iter((!summary.is_empty()).then(|| Step::Summary(summary.into())));
    blocks.push(Block { steps, after, place, ..Block::default() });
}

/// For a commit that is applied as its row changes. What was read before those can still be replayed.
pub(crate) fn summarize_from_first_write(blocks: &mut [Block]) {
    let mut has_written = false;
    for block in blocks.iter_mut().filter(|it| it.after.is_none()) {
        let first = block.steps.iter().position(|step| has_written || step.writes());
        has_written |= first.is_some();
        let mut rest = Block {
            steps: block.steps.split_off(first.unwrap_or(block.steps.len())),
            ..Block::default()
        };
        rest.summarize(&|_| true);
        block.steps.retain(Step::is_read);
        block.steps.append(&mut rest.steps);
    }
}

/// A repeated read replaces the earlier one, if no write came between.
pub(crate) fn drop_repeated_reads(blocks: &mut [&mut Block]) {
    if blocks.iter().flat_map(|it| &it.steps).filter(|step| step.is_read()).nth(1).is_none() {
        return;
    }
    let mut later = HashSet::new();
    for block in blocks.iter_mut().rev() {
        block.steps.reverse();
        block.steps.retain(|step| match step {
            _ if step.writes() || matches!(step, Step::Undo | Step::Rewind) => {
                later.clear();
                true
            }
            Step::Run(run) if run.inputs.is_none() && !run.outcome.is_cut => {
                later.insert(run.request())
            }
            _ => true,
        });
        block.steps.reverse();
    }
}
