//! The merged schema: which table and column is which in the three versions, and their names.

use std::sync::Arc;

use anabranch_store::Result;

use super::column_notes::{CONVERSIONS, FIRST_DEFAULT, note};
use super::conflict::{Conflict, ConflictHandler, ConflictKind, ConflictPolicy};
use crate::diff::pairing::{TablePair, pair_up};
use crate::diff::renaming::Names;
use crate::diff::schema::{Column, Table};
use crate::sql::{Counter, KEEPS_PRECISION, MergeRule, declared_precision, declared_scale};

pub(super) const BASE: usize = 0;
pub(super) const SOURCE: usize = 1;
pub(super) const TARGET: usize = 2;

pub(super) struct TablePlan {
    pub name: String,
    pub versions: [Option<Arc<Table>>; 3],
    /// Its place among the pairs of base and source, and of base and target.
    pub source_pair: Option<usize>,
    pub target_pair: Option<usize>,
    /// False for a table that the caller has left out. It stays as the target has it.
    pub selected: bool,
    /// Those that a side has dropped too.
    pub columns: Vec<ColumnPlan>,
}

pub(super) struct ColumnPlan {
    pub name: String,
    pub base: Option<usize>,
    pub source: Option<usize>,
    pub target: Option<usize>,
    pub kept: bool,
    pub generated: bool,
    pub rule: Option<MergeRule>,
    /// That of a `numeric` or `decimal` column.
    pub scale: Option<i16>,
    /// Its precision, if that is enforced.
    pub precision: Option<i16>,
    pub is_json: bool,
    /// A boolean or a foreign key: its numbers name things and are never added to.
    pub is_label: bool,
}

impl ColumnPlan {
    pub fn index(&self, version: usize) -> Option<usize> {
        [self.base, self.source, self.target][version]
    }
}

/// The version that has the merged value. `None` if both sides changed it, and differently.
pub(super) fn changed_side<T>(
    values: [Option<T>; 3],
    same: impl Fn(&T, &T) -> bool,
) -> Option<usize> {
    let equal = |a: usize, b: usize| match (&values[a], &values[b]) {
        (Some(a), Some(b)) => same(a, b),
        (a, b) => a.is_none() && b.is_none(),
    };
    if equal(BASE, SOURCE) || equal(SOURCE, TARGET) {
        Some(TARGET)
    } else {
        equal(BASE, TARGET).then_some(SOURCE)
    }
}

/// Something that a side lacks counts there as unchanged; whether it stays is decided elsewhere.
pub(super) fn merged<T: Copy>(values: [Option<T>; 3], same: impl Fn(&T, &T) -> bool) -> Option<T> {
    let values = values.map(|value| value.or(values[BASE]));
    values[changed_side(values, same)?]
}

pub(super) fn schema_conflict(table: &str, what: &str, definitions: [Option<&str>; 3]) -> Conflict {
    let hint =
        format!("{what}. Change the schema on one side to agree with the other, and merge again.");
    Conflict::new(ConflictKind::Schema, table, hint).about_definitions(definitions)
}

impl TablePlan {
    pub fn kept(&self) -> bool {
        match &self.versions {
            [_, _, target] if !self.selected => target.is_some(),
            [Some(_), source, target] => source.is_some() && target.is_some(),
            _ => true,
        }
    }

    /// Its place among the pairs of the base and that side.
    pub fn pair(&self, version: usize) -> Option<usize> {
        if version == SOURCE { self.source_pair } else { self.target_pair }
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.versions.iter().flatten().any(|table| table.name.eq_ignore_ascii_case(name))
    }

    /// Or the name under which the source dropped it.
    pub fn name_in_source(&self) -> Option<&str> {
        Some(&self.versions[SOURCE].as_ref().or(self.versions[BASE].as_ref())?.name)
    }

    pub fn column<'a>(&'a self, column: &ColumnPlan, version: usize) -> Option<&'a Column> {
        Some(&self.versions[version].as_ref()?.columns[column.index(version)?])
    }

    /// What rows got when the source added the column, if it has changed the default since. It is
    /// empty if that cannot be told.
    pub fn first_default(&self, column: &ColumnPlan) -> Option<String> {
        let is_added = self.versions[BASE].is_some() && column.base.or(column.target).is_none();
        let own = self.column(column, SOURCE).filter(|_| is_added)?;
        note(own, CONVERSIONS).map(|_| String::new()).or_else(|| note(own, FIRST_DEFAULT))
    }

    pub fn counter(&self, version: usize) -> Option<&Counter> {
        Some(&self.versions[version].as_ref()?.counter)
    }

    pub fn floor(&self, version: usize) -> Option<i64> {
        self.versions[version].as_ref()?.floor
    }

    /// The side whose id counter the table gets. `None` if each has a new one of its own.
    pub fn counter_side(&self) -> Option<usize> {
        changed_side([BASE, SOURCE, TARGET].map(|version| self.counter(version)), |a, b| a == b)
    }

    pub fn column_definitions(&self, column: &ColumnPlan) -> [Option<&str>; 3] {
        [BASE, SOURCE, TARGET]
            .map(|version| Some(self.column(column, version)?.definition.as_str()))
    }

    pub fn definitions(&self) -> [Option<&str>; 3] {
        self.versions.each_ref().map(|table| Some(table.as_ref()?.sql.as_str()))
    }

    /// The target's, or else the source's.
    pub fn table(&self) -> &Arc<Table> {
        self.versions.iter().rev().flatten().next().expect("a plan has a table")
    }

    /// What the table and its columns in one version are called after the merge.
    pub fn names(&self, version: usize) -> Option<Names> {
        let table = self.versions[version].clone()?;
        let (mut columns, mut added) = (vec![None; table.columns.len()], Vec::new());
        for column in self.columns.iter().filter(|column| column.kept) {
            match column.index(version) {
                Some(index) => columns[index] = Some(column.name.clone()),
                None => added.push(column.name.clone()),
            }
        }
        Some(Names { table, name: self.kept().then(|| self.name.clone()), columns, added })
    }
}

pub(super) fn plan(
    in_source: &[TablePair],
    in_target: &[TablePair],
    only: Option<&[String]>,
    handler: &mut ConflictHandler<'_>,
) -> Result<Vec<TablePlan>> {
    let mut matched = Vec::new();
    for (index, pair) in in_source.iter().enumerate() {
        let twin = match (&pair.from, &pair.to) {
            (Some(base), _) => in_target
                .iter()
                .position(|other| other.from.as_ref().is_some_and(|t| t.name == base.name)),
            (None, Some(new)) => {
                let is_twin = |other: &Arc<Table>| {
                    other.id == new.id || other.name.eq_ignore_ascii_case(&new.name)
                };
                let is_free =
                    |twin: &usize| !matched.iter().any(|(_, taken)| *taken == Some(*twin));
                (0..in_target.len()).filter(is_free).find(|&twin| {
                    in_target[twin].from.is_none() && is_twin(in_target[twin].table())
                })
            }
            (None, None) => None,
        };
        matched.push((Some(index), twin));
    }
    let only_in_target: Vec<_> =
        (0..in_target.len()).filter(|twin| !matched.iter().any(|m| m.1 == Some(*twin))).collect();
    matched.extend(only_in_target.into_iter().map(|index| (None, Some(index))));

    let mut plans = Vec::<TablePlan>::new();
    for (source_pair, target_pair) in matched {
        let pairs = [
            source_pair.map(|index| &in_source[index]),
            target_pair.map(|index| &in_target[index]),
        ];
        let [source, target] = pairs.map(|pair| pair?.to.clone());
        let versions = [pairs[0].and_then(|pair| pair.from.clone()), source, target];
        let mut plan = TablePlan {
            name: String::new(),
            selected: true,
            versions,
            source_pair,
            target_pair,
            columns: Vec::new(),
        };
        let is_named = |name: &String| match handler.policy {
            ConflictPolicy::Base => {
                plan.name_in_source().is_some_and(|own| own.eq_ignore_ascii_case(name))
            }
            _ => plan.is_called(name),
        };
        plan.selected = only.is_none_or(|names| names.iter().any(is_named));
        let names = plan.versions.each_ref().map(|table| Some(table.as_ref()?.name.as_str()));
        let name = if plan.selected {
            merged(names, |a, b| a == b)
        } else {
            Some(plan.table().name.as_str())
        };
        let name = name.or(names[TARGET]
            .filter(|name| names[SOURCE].is_some_and(|other| other.eq_ignore_ascii_case(name))));
        if name.is_none() {
            handler.stop(schema_conflict(
                &plan.table().name,
                "The sides gave the table different names",
                names,
            ));
        }
        plan.name = name.unwrap_or(&plan.table().name).to_owned();
        plan.columns = plan_columns(&plan, pairs, handler);
        if let Some(rival) = plans.iter().find(|other| {
            plan.kept() && other.kept() && other.name.eq_ignore_ascii_case(&plan.name)
        }) {
            let definitions =
                [None, Some(rival.table().sql.as_str()), Some(plan.table().sql.as_str())];
            handler.stop(schema_conflict(
                &plan.name,
                "The sides gave this name to different tables",
                definitions,
            ));
        }
        plans.push(plan);
    }
    Ok(plans)
}

/// In the target's order, then the source's new ones, then those that the target lacks.
fn plan_columns(
    plan: &TablePlan,
    pairs: [Option<&TablePair>; 2],
    handler: &mut ConflictHandler<'_>,
) -> Vec<ColumnPlan> {
    let [in_source, in_target] = pairs.map(|pair| pair.map_or(&[][..], |pair| &pair.columns));
    let new_columns = |version: usize, olds: &[Option<usize>]| -> (Vec<usize>, Vec<(u64, &str)>) {
        let columns = plan.versions[version].iter().flat_map(|table| &table.columns).enumerate();
        columns
            .filter(|(index, _)| olds[*index].is_none())
            .map(|(index, column)| (index, (column.id, column.name.as_str())))
            .unzip()
    };
    let ((new_in_source, source_labels), (new_in_target, target_labels)) =
        (new_columns(SOURCE, in_source), new_columns(TARGET, in_target));
    let twins = pair_up(&source_labels, &target_labels);
    let successor =
        |olds: &[Option<usize>], base: usize| olds.iter().position(|old| *old == Some(base));

    let mut indexes = Vec::new();
    for (target, base) in in_target.iter().enumerate() {
        let twin =
            || Some(new_in_source[twins[new_in_target.iter().position(|new| *new == target)?]?]);
        indexes.push([
            *base,
            base.map_or_else(twin, |base| successor(in_source, base)),
            Some(target),
        ]);
    }
    for (source, base) in in_source.iter().enumerate() {
        if !indexes.iter().any(|known| known[SOURCE] == Some(source)) {
            indexes.push([*base, Some(source), None]);
        }
    }

    let mut columns = Vec::<ColumnPlan>::new();
    for index in indexes {
        let versions = [BASE, SOURCE, TARGET]
            .map(|version| Some(&plan.versions[version].as_ref()?.columns[index[version]?]));
        let versions = if plan.selected { versions } else { [None, None, versions[TARGET]] };
        let Some(own) = versions.iter().rev().flatten().next() else { continue };
        let names = versions.map(|column| Some(column?.name.as_str()));
        let kept =
            versions[BASE].is_none() || (versions[SOURCE].is_some() && versions[TARGET].is_some());
        let name = merged(names, |a, b| a == b).or(merged(names, |a, b| a.eq_ignore_ascii_case(b)));
        let name_is_taken = |name: &str| {
            columns.iter().any(|other| other.kept && other.name.eq_ignore_ascii_case(name))
        };
        if kept && plan.kept() && name.is_none_or(name_is_taken) {
            let what = if name.is_none() {
                "The sides gave the column different names"
            } else {
                "The sides gave this name to different columns"
            };
            handler.stop(
                schema_conflict(&plan.name, what, names).in_column(name.unwrap_or(&own.name)),
            );
        }
        let rules = versions.map(|column| column?.rule);
        let rule = changed_side(rules, |a, b| a == b).map(|side| rules[side]);
        if rule.is_none() && kept && !matches!(handler.policy, ConflictPolicy::Base) {
            let shown = rules.map(|rule| rule.map(|rule| rule.to_string()));
            let what = "The sides gave the column different merge rules";
            handler.stop(
                schema_conflict(&plan.name, what, shown.each_ref().map(Option::as_deref))
                    .in_column(&own.name),
            );
        }
        let declares = |word: &str| {
            versions.iter().flatten().any(|column| column.declared_type.contains(word))
        };
        let refers = |version: usize| {
            let mut references = plan.versions[version].iter().flat_map(|table| &table.references);
            references.any(|reference| {
                index[version].is_some_and(|column| reference.columns.contains(&column))
            })
        };
        columns.push(ColumnPlan {
            name: name.unwrap_or(&own.name).to_owned(),
            base: index[BASE],
            source: index[SOURCE],
            target: index[TARGET],
            kept,
            generated: own.generated,
            rule: rule.flatten(),
            scale: declared_scale(&own.declared_type),
            precision: declared_precision(&own.declared_type)
                .filter(|_| own.definition.contains(KEEPS_PRECISION)),
            is_json: declares("JSON"),
            is_label: declares("BOOL") || refers(SOURCE) || refers(TARGET),
        });
    }
    columns
}
