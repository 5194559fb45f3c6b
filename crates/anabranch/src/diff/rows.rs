//! The changed rows of one table: each candidate is read from both sides and compared.

use anabranch_store::{Error, Result, interrupt};

use super::bag::{Bag, Digest, digest};
use super::candidates::{Candidate, Candidates};
use super::comparison::Comparison;
use super::pairing::TablePair;
use super::reading::Record;
use super::schema::Table;
use crate::sql::Value;

pub(crate) struct RowChange {
    pub before: Option<Record>,
    pub after: Option<Record>,
}

impl TablePair {
    fn side(&self, side: usize) -> Option<&Table> {
        [&self.from, &self.to][side].as_deref()
    }

    /// Equal for two rows of either side exactly when [`Self::same_row`] holds.
    pub(crate) fn digest(&self, side: usize, values: &[Value]) -> Digest {
        let is_old = side == 0 && self.to.is_some();
        digest(
            self.stored_columns().map(|column| {
                if is_old { self.old_value(values, column) } else { &values[column] }
            }),
        )
    }
}

/// It borrows nothing, so that it can sit beside the comparison that it reads.
pub(crate) struct RowCursor {
    pair: usize,
    candidates: Candidates,
    /// The second change that one candidate gave.
    held: Option<RowChange>,
    keyless: Option<Bag>,
}

impl RowCursor {
    pub(super) fn new(pair: usize, candidates: Candidates) -> Self {
        Self { pair, candidates, held: None, keyless: None }
    }

    pub fn next(&mut self, comparison: &Comparison) -> Result<Option<RowChange>> {
        let pair = &comparison.pairs[self.pair];
        while self.held.is_none()
            && let Some(candidate) = self.candidates.next()?
        {
            interrupt::check()?;
            let mut records = [None, None];
            match candidate {
                Candidate::Key(side, key) => {
                    let table = pair.side(side).expect("a candidate comes from a table");
                    records[side] = Some(
                        comparison.sides[side]
                            .by_key(table, &key)?
                            .ok_or_else(|| unreadable(table))?,
                    );
                }
                Candidate::Rowid(rowid, sides) => {
                    for (side, found) in sides.into_iter().enumerate() {
                        let Some(stored) = found else { continue };
                        records[side] = Some(match stored.zip(pair.side(side)) {
                            Some((values, table)) => {
                                Record { rowid, values: table.as_read(rowid, values) }
                            }
                            None => read(comparison, pair, side, rowid)?,
                        });
                    }
                }
            }
            if let Some(change) = self.compare(comparison, pair, records)? {
                return Ok(Some(change));
            }
        }
        if let Some(change) = self.held.take() {
            return Ok(Some(change));
        }
        let Some((side, rowid)) = self.keyless.as_mut().map(Bag::take).transpose()?.flatten()
        else {
            return Ok(None);
        };
        Ok(Some(one_sided(side, read(comparison, pair, side, rowid)?)))
    }

    /// `records` are in the same place in the file, which need not make them the same row.
    fn compare(
        &mut self,
        comparison: &Comparison,
        pair: &TablePair,
        records: [Option<Record>; 2],
    ) -> Result<Option<RowChange>> {
        if let ([Some(before), Some(after)], Some((from, to))) = (&records, pair.both()) {
            if pair.same_row(&before.values, &after.values) {
                return Ok(None);
            }
            if from.key_is_rowid && to.key_is_rowid {
                let [before, after] = records;
                return Ok(Some(RowChange { before, after }));
            }
        }
        let [before, after] = records;
        let older =
            before.map(|record| self.follow(comparison, pair, 0, record)).transpose()?.flatten();
        self.held =
            after.map(|record| self.follow(comparison, pair, 1, record)).transpose()?.flatten();
        Ok(older)
    }

    /// Looks for a row on the other side. An update is reported from the older side alone.
    fn follow(
        &mut self,
        comparison: &Comparison,
        pair: &TablePair,
        side: usize,
        record: Record,
    ) -> Result<Option<RowChange>> {
        let (Some(table), Some(other_table)) = (pair.side(side), pair.side(1 - side)) else {
            return Ok(Some(one_sided(side, record)));
        };
        let other_side = &comparison.sides[1 - side];
        let Some(key) = table.key_of(&record.values) else {
            // A page can be a candidate on one side only, through an overflow page.
            let twin = other_table
                .rowid
                .as_ref()
                .map(|_| other_side.by_rowid(other_table, record.rowid))
                .transpose()?;
            let own = pair.digest(side, &record.values);
            if twin.flatten().is_some_and(|twin| pair.digest(1 - side, &twin.values) == own) {
                return Ok(None);
            }
            // In a search index the rowid is how other tables refer to the row.
            if table.content().is_some() {
                return Ok(Some(one_sided(side, record)));
            }
            comparison.has_moved_rows.update(|moved| moved || side == 0);
            let bag = self.keyless.take().map_or_else(Bag::new, Ok)?;
            return self.keyless.insert(bag).add(side, record.rowid, own).map(|()| None);
        };
        let twin = other_side.by_key(other_table, &key)?;
        comparison
            .has_moved_rows
            .update(|moved| moved || twin.as_ref().is_some_and(|it| it.rowid != record.rowid));
        Ok(match twin {
            None => Some(one_sided(side, record)),
            Some(after) if side == 0 && !pair.same_row(&record.values, &after.values) => {
                Some(RowChange { before: Some(record), after: Some(after) })
            }
            Some(_) => None,
        })
    }
}

fn one_sided(side: usize, record: Record) -> RowChange {
    let (before, after) = if side == 0 { (Some(record), None) } else { (None, Some(record)) };
    RowChange { before, after }
}

fn read(comparison: &Comparison, pair: &TablePair, side: usize, rowid: i64) -> Result<Record> {
    let table = pair.side(side).expect("a candidate comes from a table");
    let place = |error: Error| error.context(format_args!("table {:?}, rowid {rowid}", table.name));
    comparison.sides[side].by_rowid(table, rowid).map_err(place)?.ok_or_else(|| unreadable(table))
}

fn unreadable(table: &Table) -> Error {
    Error::corrupt(format_args!(
        "a row in the pages of {:?} cannot be found by its key",
        table.name
    ))
}
