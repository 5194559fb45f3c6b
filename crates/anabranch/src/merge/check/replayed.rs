//! The data that a replay has left, and how the merged data differs from it.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anabranch_store::{Draft, Result, Volume};

use super::MAX_STALE_CONFLICTS;
use super::history::Program;
use crate::diff::Comparison;
use crate::diff::bag::Digest;
use crate::diff::pairing::TablePair;
use crate::diff::reading::{Readers, Record, VolumeReader};
use crate::diff::rows::RowChange;
use crate::diff::schema::{Column, Table};
use crate::merge::conflict::{ConflictHandler, place_of};
use crate::sql::script::Step;
use crate::sql::{RecordedStatement, Value};

pub(in crate::merge) struct ReplayedData {
    readers: Arc<Readers>,
    /// It is stored only if something has to read it.
    draft: RefCell<Option<Draft>>,
    reader: OnceCell<Result<VolumeReader>>,
    writes: Vec<Arc<RecordedStatement>>,
    /// By the ids of table and column.
    dependence: RefCell<HashMap<(u64, u64), Dependence>>,
    /// Whether tables or columns were renamed for the replay.
    pub(super) has_other_names: bool,
}

/// How the statements that write a column depend on its value.
#[derive(Clone, Copy)]
enum Dependence {
    Never,
    /// One of them reads it, perhaps only to choose its rows.
    Perhaps,
    /// Each sets it to an expression of itself.
    Always,
}

pub(in crate::merge) struct ReplayedCell {
    pub value: Value,
    dependence: Dependence,
}

impl ReplayedCell {
    /// Whether the source computed its value from the cell, as opposed to overwriting that.
    pub fn is_computed(&self, source: &Value) -> bool {
        match self.dependence {
            Dependence::Never => false,
            Dependence::Perhaps => !self.value.is_same(source),
            Dependence::Always => true,
        }
    }
}

/// A row that the replay and the merge do not agree on.
pub(super) struct Difference {
    /// As the replay and as the merge have them.
    pub tables: [Arc<Table>; 2],
    pub rows: [Option<Record>; 2],
    /// Where both have the row: its columns in the replay's table and in the merge's.
    pub columns: Vec<[usize; 2]>,
    /// Whether a rule or a policy accounts for it.
    pub is_decided: bool,
}

impl ReplayedData {
    pub(super) fn new(
        readers: &Arc<Readers>,
        draft: Draft,
        program: &Program,
        has_other_names: bool,
    ) -> Self {
        let statements = program.steps().filter_map(Step::run).map(|run| &run.statement);
        let writes: BTreeMap<_, _> =
            statements.filter(|it| it.writes()).map(|it| (&it.sql, it)).collect();
        Self {
            readers: readers.clone(),
            draft: RefCell::new(Some(draft)),
            reader: OnceCell::new(),
            writes: writes.into_values().cloned().collect(),
            dependence: RefCell::default(),
            has_other_names,
        }
    }

    fn reader(&self) -> Result<&VolumeReader> {
        let open = || self.readers.open(&self.draft.take().expect("it is stored once").save()?);
        self.reader.get_or_init(open).as_ref().map_err(Clone::clone)
    }

    /// The cell that stands for this one of the target's.
    pub fn cell(
        &self,
        table: &Table,
        record: &Record,
        column: &Column,
    ) -> Result<Option<ReplayedCell>> {
        let reader = self.reader()?;
        let by_id = reader.schema.tables.iter().find(|it| it.id == table.id);
        let Some(own) = by_id.or_else(|| reader.schema.table(&table.name)) else { return Ok(None) };
        let index = own
            .columns
            .iter()
            .position(|it| it.id == column.id)
            .or_else(|| own.column(&column.name));
        let found = match table.key_of(&record.values) {
            Some(key) if key.len() == own.key.len() => reader.by_key(own, &key)?,
            None if own.rowid.is_some() => reader.by_rowid(own, record.rowid)?,
            _ => None,
        };
        Ok(found.zip(index).map(|(mut record, index)| {
            let mut known = self.dependence.borrow_mut();
            let dependence = known
                .entry((table.id, column.id))
                .or_insert_with(|| self.dependence_on(own, index));
            ReplayedCell { value: record.values.swap_remove(index), dependence: *dependence }
        }))
    }

    fn dependence_on(&self, table: &Table, column: usize) -> Dependence {
        let cell = (table.name.to_ascii_lowercase(), table.names[column].to_ascii_lowercase());
        let writers = || self.writes.iter().filter(|it| it.footprint.writes.contains(&cell.0));
        let reads = |it: &Arc<RecordedStatement>| {
            it.footprint.reads.get(&cell.0).is_some_and(|it| it.contains(&cell.1))
        };
        let mut setters = writers().filter(|it| it.updated.contains(&cell)).peekable();
        match writers().any(reads) {
            false => Dependence::Never,
            true if setters.peek().is_some() && setters.all(|it| it.computes(&cell.1)) => {
                Dependence::Always
            }
            true => Dependence::Perhaps,
        }
    }

    /// The first that nothing accounts for or, for a merge that `keeps` that many, the first of all.
    pub(super) fn differences(
        &self,
        merged: &Volume,
        only: Option<&[String]>,
        handler: &ConflictHandler<'_>,
        trusts_rules: bool,
        keeps: Option<usize>,
    ) -> Result<Vec<Difference>> {
        if self.draft.borrow().as_ref().map_or(Ok(false), |draft| draft.has_pages_of(merged))? {
            return Ok(Vec::new());
        }
        let comparison = Comparison::new(&self.readers, &self.reader()?.volume, merged)?;
        let (mut found, mut unexplained) = (Vec::new(), 0);
        for (index, pair) in comparison.pairs.iter().enumerate() {
            let is_named = |name: &String| {
                pair.from.iter().chain(&pair.to).any(|it| it.name.eq_ignore_ascii_case(name))
            };
            if pair.both().is_none() || only.is_some_and(|names| !names.iter().any(is_named)) {
                continue;
            }
            let mut add = |change: RowChange| {
                let Some(difference) = Difference::of(pair, change, handler, trusts_rules) else {
                    return;
                };
                unexplained += usize::from(!difference.is_decided);
                if found.len() < keeps.unwrap_or(0)
                    || (!difference.is_decided && unexplained <= MAX_STALE_CONFLICTS)
                {
                    found.push(difference);
                }
            };
            // A search index has rowids in place of a key, and a merge is free to change them.
            let mut unkeyed = BTreeMap::<Digest, [Vec<Record>; 2]>::new();
            for change in comparison.rows(index)? {
                let change = change?;
                let (side, record) =
                    change.before.as_ref().map_or((1, change.after.as_ref()), |it| (0, Some(it)));
                let table = [&pair.from, &pair.to][side].as_ref();
                match record
                    .filter(|it| table.is_some_and(|table| table.key_of(&it.values).is_none()))
                {
                    Some(record) => {
                        let sides = unkeyed.entry(pair.digest(side, &record.values)).or_default();
                        if sides[1 - side].pop().is_none() {
                            sides[side].push(record.clone());
                        }
                    }
                    None => add(change),
                }
            }
            for [replayed, merged] in unkeyed.into_values() {
                replayed
                    .into_iter()
                    .for_each(|it| add(RowChange { before: Some(it), after: None }));
                merged.into_iter().for_each(|it| add(RowChange { before: None, after: Some(it) }));
            }
        }
        Ok(found)
    }
}

impl Difference {
    /// `None` if they differ only in columns that one of them lacks.
    fn of(
        pair: &TablePair,
        change: RowChange,
        handler: &ConflictHandler<'_>,
        trusts_rules: bool,
    ) -> Option<Self> {
        let ((replayed, merged), rows) = (pair.both()?, [change.before, change.after]);
        let mut columns = Vec::new();
        if let [Some(old), Some(new)] = &rows {
            let shared =
                pair.stored_columns().filter_map(|column| Some([pair.columns[column]?, column]));
            columns.extend(shared.filter(|[a, b]| !old.values[*a].is_same(&new.values[*b])));
            columns.first()?;
        }
        let mut difference =
            Self { tables: [replayed.clone(), merged.clone()], rows, columns, is_decided: false };
        let (table, record) = difference.either();
        let key = table.key_of(&record.values);
        let has_decided =
            |column| handler.decided.contains(&place_of(&merged.name, key.as_deref(), column));
        let is_decided = |[_, column]: &[usize; 2]| {
            has_decided(Some(&merged.names[*column]))
                || (trusts_rules && merged.columns[*column].rule.is_some())
        };
        // The first that is left is the one to show.
        difference.columns.sort_by_key(is_decided);
        difference.is_decided =
            has_decided(None) || difference.columns.first().is_some_and(is_decided);
        Some(difference)
    }

    /// The merge's row, or else the replay's.
    pub fn either(&self) -> (&Table, &Record) {
        let mut present = self.tables.iter().zip(&self.rows).rev();
        present
            .find_map(|(table, row)| Some((&**table, row.as_ref()?)))
            .expect("a difference has a row")
    }
}
