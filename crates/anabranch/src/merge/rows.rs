//! Merging the source's changed rows of one table into the target's.

use anabranch_store::Result;

use super::cells::{self, Outcome};
use super::check::ReplayedCell;
use super::conflict::{
    Conflict, ConflictHandler, ConflictKind, ConflictPolicy, Resolution, Side, place_of,
};
use super::keyless::Keyless;
use super::options::OnConflict;
use super::plan::{BASE, ColumnPlan, SOURCE, TARGET, TablePlan};
use super::three_way::TargetChanges;
use super::writer::{Cells, Versions, Writer};
use super::{json, undecided};
use crate::diff::Comparison;
use crate::diff::reading::{Record, VolumeReader};
use crate::diff::rows::RowChange;
use crate::sql::{MergeRule, Value};

pub(super) struct TableMerge<'a, 'j> {
    pub plan: &'a TablePlan,
    pub in_source: &'a Comparison,
    pub target: &'a VolumeReader,
    pub in_target: &'a TargetChanges<'a>,
    pub writer: Writer<'a>,
    pub handler: &'a mut ConflictHandler<'j>,
    /// For each column, what a base row that lacks it reads there.
    pub defaults: Vec<Value>,
}

impl TableMerge<'_, '_> {
    pub fn run(mut self) -> Result<()> {
        let plan = self.plan;
        let mut keyless = Keyless::default();
        for change in plan
            .source_pair
            .map(|pair| self.in_source.rows(pair))
            .transpose()?
            .into_iter()
            .flatten()
        {
            let RowChange { before, after } = change?;
            let (version, record) =
                after.as_ref().map_or((BASE, before.as_ref()), |record| (SOURCE, Some(record)));
            let key = plan.versions[version]
                .as_ref()
                .zip(record)
                .and_then(|(table, record)| table.key_of(&record.values));
            match (key, &plan.versions[TARGET]) {
                (_, None) => self.merge_row([before, after, None])?,
                (Some(key), Some(table)) => {
                    self.merge_row([before, after, self.target.by_key(table, &key)?])?
                }
                (None, Some(_)) => keyless.add(before, after),
            }
        }
        self.handler.depends_on_order |= self.in_source.has_moved_rows.get();
        keyless.merge(&mut self)?;
        let has_first_default = plan.columns.iter().any(|it| plan.first_default(it).is_some());
        if let Some(pair) = plan.target_pair.filter(|_| has_first_default) {
            for change in self.in_target.get()?.rows(pair)? {
                if let RowChange { before: None, after: Some(record) } = change? {
                    self.writer.copy_new_row(record, self.handler)?;
                }
            }
        }
        self.writer.finish(self.target, self.handler)
    }

    fn base_value<'v>(&'v self, versions: &'v Versions, index: usize) -> &'v Value {
        let column = self.plan.columns[index].base;
        versions[BASE]
            .as_ref()
            .zip(column)
            .map_or(&self.defaults[index], |(record, column)| &record.values[column])
    }

    fn stored(&self) -> impl Iterator<Item = (usize, &ColumnPlan)> {
        self.plan.columns.iter().enumerate().filter(|(_, column)| !column.generated)
    }

    pub fn is_unchanged_in_target(&self, versions: &Versions) -> bool {
        let Some(target) = &versions[TARGET] else { return false };
        self.stored().all(|(index, column)| {
            column
                .target
                .is_none_or(|own| target.values[own].is_same(self.base_value(versions, index)))
        })
    }

    /// The target may have added a column whose default, such as the time, differs from run to run.
    /// So the replay gives the source's new row another value there, and either is right.
    fn excuse_computed_defaults(&mut self, row: &Record) {
        let plan = self.plan;
        for (column, constant) in plan.columns.iter().zip(&self.defaults) {
            if column.base.or(column.source).is_none()
                && *constant == Value::Null
                && plan.column(column, TARGET).is_some_and(|it| it.default.is_some())
                && let Some(key) =
                    plan.versions[SOURCE].as_ref().and_then(|it| it.key_of(&row.values))
            {
                self.handler.decided.insert(place_of(&plan.name, Some(&key), Some(&column.name)));
            }
        }
    }

    pub fn merge_row(&mut self, versions: Versions) -> Result<()> {
        let cells = match &versions {
            [None, Some(source), None] => {
                self.excuse_computed_defaults(source);
                self.plan.cells(SOURCE, source)
            }
            [_, Some(_), Some(_)] => self.merge_cells(&versions)?,
            [_, None, None] => {
                self.handler.hides_changes = true;
                return Ok(());
            }
            [_, None, Some(target)] if self.is_unchanged_in_target(&versions) => {
                return self.writer.delete(target);
            }
            _ => {
                let hint =
                    "One side deleted the row and the other edited it; choose with on_conflict.";
                return self.choose_row(
                    self.plan.conflict(ConflictKind::Delete, &versions, hint),
                    versions,
                );
            }
        };
        self.writer.write(cells, versions, self.handler)
    }

    pub fn choose_row(&mut self, conflict: Conflict, versions: Versions) -> Result<()> {
        let cells = match self.handler.decide(conflict)? {
            Resolution::Fail | Resolution::Target => return Ok(()),
            Resolution::Source => {
                versions[SOURCE].as_ref().map(|source| self.plan.cells(SOURCE, source))
            }
            Resolution::With(Side::Row(row)) => {
                // What the resolver leaves out of a row that must come back is the source's.
                let rest = versions[SOURCE]
                    .as_ref()
                    .filter(|_| versions[TARGET].is_none())
                    .map(|s| self.plan.cells(SOURCE, s));
                let rest = rest.into_iter().flatten().chain(std::iter::repeat(None));
                Some(
                    self.plan
                        .named_cells(&row)?
                        .into_iter()
                        .zip(rest)
                        .map(|(given, rest)| given.or(rest))
                        .collect(),
                )
            }
            Resolution::With(_) => None,
        };
        match (cells, &versions[TARGET]) {
            (Some(cells), _) => self.writer.write(cells, versions, self.handler),
            (None, target) => target.iter().try_for_each(|target| self.writer.delete(target)),
        }
    }

    /// `None` if nothing has been replayed, or the replay has no such row.
    fn replayed_cell(
        &self,
        versions: &Versions,
        column: &ColumnPlan,
    ) -> Result<Option<ReplayedCell>> {
        let (plan, record) = (self.plan, versions[TARGET].as_ref());
        let found = plan.versions[TARGET].as_ref().zip(record).zip(plan.column(column, TARGET));
        match (&self.handler.replayed, found) {
            (Some(replayed), Some(((table, record), column))) => {
                replayed.cell(table, record, column)
            }
            _ => Ok(None),
        }
    }

    /// The cells in which the target's row must change.
    fn merge_cells(&mut self, versions: &Versions) -> Result<Cells> {
        let mut cells = vec![None; self.plan.columns.len()];
        for (index, column) in self
            .plan
            .columns
            .iter()
            .enumerate()
            .filter(|(_, column)| column.kept && !column.generated)
        {
            let value =
                |version: usize| Some(&versions[version].as_ref()?.values[column.index(version)?]);
            let (source, target) = match (value(SOURCE), value(TARGET)) {
                (Some(source), Some(target)) => (source, target),
                (source, _) => {
                    cells[index] = source.cloned();
                    continue;
                }
            };
            let base = versions[BASE].is_some().then(|| self.base_value(versions, index).clone());
            let base = base.filter(|base| !undecided::is_marker(base));
            self.handler.hides_changes |= base.as_ref().is_none_or(|base| {
                !source.is_same(base)
                    && !target.is_same(base)
                    && column.rule != Some(MergeRule::Sum)
            });
            let conflict = |kind, hint: String| Conflict {
                base: base.clone().map_or(Side::Absent, Side::Value),
                source: Side::Value(source.clone()),
                target: Side::Value(target.clone()),
                ..self.plan.conflict(kind, versions, hint).in_column(&column.name)
            };
            let is_contested =
                base.as_ref().is_none_or(|it| !source.is_same(it) && !target.is_same(it));
            let replayed =
                is_contested.then(|| self.replayed_cell(versions, column)).transpose()?.flatten();
            let is_replayed = column.rule.is_none()
                && matches!(self.handler.policy, ConflictPolicy::User(OnConflict::Replay));
            let (kind, outcome) = match &base {
                Some(base) if source.is_same(base) => continue,
                Some(base) if target.is_same(base) => {
                    (ConflictKind::Cell, Outcome::Merged(source.clone()))
                }
                _ if let Some(cell) =
                    replayed.as_ref().filter(|it| is_replayed && it.is_computed(source)) =>
                {
                    (ConflictKind::Cell, Outcome::Merged(cell.value.clone()))
                }
                Some(base) => {
                    self.handler.depends_on_order |=
                        [base, source, target].iter().any(|value| matches!(value, Value::Real(_)));
                    let outcome = cells::merge(column, [base, source, target], self.handler.policy);
                    (
                        ConflictKind::Cell,
                        outcome.map_err(|error| {
                            error.context(conflict(ConflictKind::Cell, String::new()).place())
                        })?,
                    )
                }
                None if source.is_same(target) && column.rule != Some(MergeRule::Sum) => continue,
                None if matches!(self.handler.policy, ConflictPolicy::Base) => {
                    let is_key =
                        self.plan.table().key.iter().any(|key| Some(key.0) == column.target);
                    cells[index] = (!is_key).then(|| undecided::marker([source, target]));
                    continue;
                }
                None => {
                    let hint = "Both sides inserted this key; choose or compute the cell with on_conflict.".into();
                    (
                        ConflictKind::Insert,
                        Outcome::Clash { hint, choices: [source.clone(), target.clone()] },
                    )
                }
            };
            let merged = match outcome {
                Outcome::Merged(value) => {
                    // A document that was written whole is merged by its keys, as a rule would.
                    let is_document = |cell: &ReplayedCell| {
                        column.is_json
                            && (cell.value.is_same(source) || json::is_same(&cell.value, &value))
                    };
                    if replayed.is_some_and(|cell| column.rule.is_some() || is_document(&cell)) {
                        self.handler.note_decided(&conflict(kind, String::new()));
                    }
                    value
                }
                Outcome::Clash { hint, choices: [for_source, for_target] } => {
                    match self.handler.decide(conflict(kind, hint))? {
                        Resolution::Fail => continue,
                        Resolution::Source => for_source,
                        Resolution::Target => for_target,
                        Resolution::With(Side::Value(value)) => value,
                        Resolution::With(_) => Value::Null,
                    }
                }
            };
            cells[index] = Some(merged).filter(|merged| !merged.is_same(target));
        }
        Ok(cells)
    }
}
