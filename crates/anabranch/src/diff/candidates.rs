//! The rows of one table that may have changed, from the cells of the pages that did.
//! A cell with the same bytes on both sides is left out, wherever it has moved.

use std::cmp::Reverse;
use std::collections::{HashSet, VecDeque};
use std::ops::Range;

use anabranch_store::{Result, Volume};

use super::btree::{Cell, Page};
use super::pages::TreePages;
use super::schema::Table;
use crate::sql::Value;

/// `None` unless the cell has them all.
type StoredValues = Option<Vec<Value>>;

pub(super) enum Candidate {
    /// With each side that may have it changed.
    Rowid(i64, [Option<StoredValues>; 2]),
    /// The side, and the primary key of a table without rowids.
    Key(usize, Vec<Value>),
}

/// Pages that are kept from sorting until their turn. Any more are read again.
const HELD_PAGES: usize = 512;

/// One side's cells, in rowid order.
struct Leaves {
    /// Each with its first rowid, last first.
    waiting: Vec<(i64, u32, Option<Page>)>,
    page: Option<Page>,
    cells: VecDeque<Cell>,
}

impl Leaves {
    fn new(volume: &Volume, pages: impl Iterator<Item = u32>) -> Result<Self> {
        let mut waiting = Vec::new();
        for number in pages {
            let page = Page::read(volume, number)?;
            let first = page.rows().next().transpose()?;
            let held = (waiting.len() < HELD_PAGES).then_some(page);
            waiting.extend(first.map(|cell| (cell.rowid, number, held)));
        }
        waiting.sort_unstable_by_key(|(rowid, ..)| Reverse(*rowid));
        Ok(Self { waiting, page: None, cells: VecDeque::new() })
    }

    /// Moves to the next page, if this one has no cells left.
    fn turn(&mut self, volume: &Volume) -> Result<bool> {
        let Some((_, number, held)) = self.waiting.pop_if(|_| self.cells.is_empty()) else {
            return Ok(false);
        };
        self.page = Some(held.map_or_else(|| Page::read(volume, number), Ok)?);
        Ok(true)
    }

    fn take_cells(&mut self, offsets: Range<usize>) -> Result<()> {
        let cells = self.page.iter().flat_map(|page| page.rows_at(offsets.clone()));
        cells.into_iter().try_for_each(|cell| cell.map(|cell| self.cells.push_back(cell)))
    }

    fn peek(&self) -> Option<(&Page, &Cell)> {
        self.page.as_ref().zip(self.cells.front())
    }
}

pub(super) struct Candidates {
    volumes: [Volume; 2],
    pages: TreePages,
    /// Whether equal bytes mean equal rows.
    trusts_bytes: bool,
    leaves: [Leaves; 2],
    /// The number of columns, on a side whose rows can be read from their cells.
    widths: [Option<usize>; 2],
    /// For the sides without rowids: side, page and the width of the key.
    keyed_pages: Vec<(usize, u32, usize)>,
    ready: Vec<Candidate>,
}

impl Candidates {
    pub fn new(
        volumes: [&Volume; 2],
        tables: [Option<&Table>; 2],
        pages: TreePages,
        trusts_bytes: bool,
    ) -> Result<Self> {
        let mut keyed_pages = Vec::new();
        let mut leaves = |side: usize| {
            let (all, keyed) = (
                pages.pages[side].iter().copied(),
                tables[side].filter(|table| table.rowid.is_none()),
            );
            if let Some(table) = keyed {
                keyed_pages.extend(all.clone().map(|page| (side, page, table.key.len())));
            }
            Leaves::new(volumes[side], all.filter(|_| keyed.is_none()))
        };
        let leaves = [leaves(0)?, leaves(1)?];
        keyed_pages.reverse();
        Ok(Self {
            volumes: volumes.map(Volume::clone),
            pages,
            trusts_bytes,
            leaves,
            widths: tables
                .map(|table| table.filter(|it| it.stores_plain_rows()).map(|it| it.columns.len())),
            keyed_pages,
            ready: Vec::new(),
        })
    }

    pub fn next(&mut self) -> Result<Option<Candidate>> {
        while self.ready.is_empty()
            && let Some((side, page, width)) = self.keyed_pages.pop()
        {
            self.read_keys(side, page, width)?;
        }
        self.ready.pop().map_or_else(|| self.next_rowid(), |candidate| Ok(Some(candidate)))
    }

    /// Gives cells to each side that has run out of them and has pages left.
    fn refill(&mut self) -> Result<()> {
        let [older, newer] = &mut self.leaves;
        loop {
            let turned = [older.turn(&self.volumes[0])?, newer.turn(&self.volumes[1])?];
            let edited = match (turned, &older.page, &newer.page) {
                ([false, false], ..) => return Ok(()),
                ([true, true], Some(old), Some(new))
                    if self.trusts_bytes && self.pages.chains.is_empty() =>
                {
                    old.cells_edited_in(new)
                }
                _ => None,
            };
            for (side, _) in [&mut *older, &mut *newer].into_iter().zip(turned).filter(|it| it.1) {
                side.take_cells(edited.clone().unwrap_or(0..usize::MAX))?;
            }
        }
    }

    fn next_rowid(&mut self) -> Result<Option<Candidate>> {
        loop {
            self.refill()?;
            let cells = self.leaves.each_ref().map(Leaves::peek);
            let Some(rowid) = cells.iter().flatten().map(|(_, cell)| cell.rowid).min() else {
                return Ok(None);
            };
            let cells = cells.map(|found| found.filter(|(_, cell)| cell.rowid == rowid));
            let unchanged = matches!(cells, [Some((a, old)), Some((b, new))]
                if self.trusts_bytes && a.identity(old) == b.identity(new) && self.pages.has_same_overflow(old));
            let sides = [0, 1].map(|side| {
                let width = self.widths[side].filter(|_| !unchanged);
                cells[side].map(|(page, cell)| page.stored_values(cell, width?))
            });
            for side in (0..2).filter(|&side| sides[side].is_some()) {
                self.leaves[side].cells.pop_front();
            }
            if !unchanged {
                return Ok(Some(Candidate::Rowid(rowid, sides)));
            }
        }
    }

    /// Compares with the page of the same number only. A row that has moved costs a look-up.
    fn read_keys(&mut self, side: usize, number: u32, width: usize) -> Result<()> {
        let page = Page::read(&self.volumes[side], number)?;
        let has_twin = self.trusts_bytes && self.pages.pages[1 - side].contains(&number);
        let twin = has_twin.then(|| Page::read(&self.volumes[1 - side], number)).transpose()?;
        let known = twin.iter().flat_map(|twin| twin.rows().map(|cell| Ok(twin.identity(&cell?))));
        let known = known.collect::<Result<HashSet<_>>>()?;
        for cell in page.rows() {
            let cell = cell?;
            if !(known.contains(&page.identity(&cell)) && self.pages.has_same_overflow(&cell)) {
                self.ready.push(Candidate::Key(
                    side,
                    page.leading_values(&self.volumes[side], &cell, width)?,
                ));
            }
        }
        self.ready.reverse();
        Ok(())
    }
}

impl TreePages {
    fn has_same_overflow(&self, cell: &Cell) -> bool {
        cell.overflow.is_none_or(|first| !self.chains.contains(&first))
    }
}
