//! The rows of one table that may have changed, from the cells of the pages that did.
//! A cell with the same bytes on both sides is left out, wherever it has moved.

use std::collections::{HashSet, VecDeque};

use anabranch_store::Volume;

use super::btree::{Cell, Page};
use super::pages::TreePages;
use super::schema::Table;
use crate::{Result, Value};

pub(super) enum Candidate {
    /// With each side that may have it changed, and its stored values if the cell has them all.
    Rowid(i64, [Option<Option<Vec<Value>>>; 2]),
    /// The side, and the primary key of a table without rowids.
    Key(usize, Vec<Value>),
}

/// One side's cells, in rowid order.
struct Leaves {
    /// Last first.
    waiting: Vec<u32>,
    page: Option<Page>,
    cells: VecDeque<Cell>,
}

impl Leaves {
    fn new(volume: &Volume, pages: impl Iterator<Item = u32>) -> Result<Self> {
        let mut firsts = Vec::new();
        for number in pages {
            firsts.extend(
                Page::read(volume, number)?
                    .rows()
                    .next()
                    .transpose()?
                    .map(|cell| (cell.rowid, number)),
            );
        }
        firsts.sort_unstable();
        Ok(Self {
            waiting: firsts.into_iter().rev().map(|(_, number)| number).collect(),
            page: None,
            cells: VecDeque::new(),
        })
    }

    fn peek(&mut self, volume: &Volume) -> Result<Option<(&Page, &Cell)>> {
        if self.cells.is_empty()
            && let Some(number) = self.waiting.pop()
        {
            for cell in self.page.insert(Page::read(volume, number)?).rows() {
                self.cells.push_back(cell?);
            }
        }
        Ok(self.page.as_ref().zip(self.cells.front()))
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

    fn next_rowid(&mut self) -> Result<Option<Candidate>> {
        loop {
            let [older, newer] = &mut self.leaves;
            let cells = [older.peek(&self.volumes[0])?, newer.peek(&self.volumes[1])?];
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
