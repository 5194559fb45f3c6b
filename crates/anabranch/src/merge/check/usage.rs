//! Whether the target has changed the tables and columns that statements use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anabranch_store::{CommitId, ErrorKind, Result, Volume};

use super::ReadCheck;
use super::finding::Finding;
use super::history::Program;
use crate::diff::Comparison;
use crate::diff::reading::Readers;
use crate::diff::schema::{Content, Schema, Table};
use crate::sql::Footprint;
use crate::sql::script::Step;

/// How many of the target's newest commits are asked what they wrote, which is quicker than a diff.
const COMMITS_ASKED: usize = 16;

/// What statements may call the table: as they found it, or as their own fork has renamed it.
fn names_of(table: &Table, source: Option<&Schema>) -> Vec<String> {
    let own = source.and_then(|schema| schema.tables.iter().find(|it| it.id == table.id));
    own.map(|it| &it.name)
        .into_iter()
        .chain([&table.name])
        .map(|it| it.to_ascii_lowercase())
        .collect()
}

/// The pairs that are among `tables`, and may differ.
fn touched<'a>(
    comparison: &'a Comparison,
    tables: &'a BTreeSet<String>,
    source: Option<&'a Schema>,
) -> impl Iterator<Item = usize> + 'a {
    let may_differ = |index: usize| comparison.may_differ(index);
    (0..comparison.pairs.len()).filter(move |&index| {
        let table =
            comparison.pairs[index].from.as_ref().unwrap_or(comparison.pairs[index].table());
        // Such a virtual table shows what is stored elsewhere.
        let is_derived =
            matches!(table.content(), Some(Content::External(_) | Content::Unreadable));
        (may_differ(index) || (is_derived && (0..comparison.pairs.len()).any(may_differ)))
            && names_of(table, source).iter().any(|name| tables.contains(name))
    })
}

/// False if statements on `tables` certainly give the same on both.
pub(in crate::merge) fn has_touched(
    readers: &Arc<Readers>,
    [from, to]: [&Volume; 2],
    tables: &BTreeSet<String>,
    source: Option<&Volume>,
) -> Result<bool> {
    if from.id() == to.id() || tables.is_empty() {
        return Ok(false);
    }
    let comparison = Comparison::new(readers, from, to)?;
    let renamer = source.filter(|it| it.schema_id() != from.schema_id());
    let renamer = renamer.map(|it| readers.open(it).map(|it| it.schema.clone())).transpose()?;
    let is_touched = touched(&comparison, tables, renamer.as_deref()).next().is_some();
    Ok(is_touched || has_other_rules(&comparison, tables))
}

/// Whether a view has changed, or a trigger of one of `tables`.
fn has_other_rules(comparison: &Comparison, tables: &BTreeSet<String>) -> bool {
    let [from, to] = comparison.sides.each_ref().map(|side| &side.schema);
    let lacks = |schema: &Schema, sql: &str| schema.objects.iter().all(|it| it.sql != sql);
    let has_more = |one: &Schema, other: &Schema, kind: &str| {
        let mut objects = one.objects.iter().filter(|it| it.kind == kind);
        objects.any(|it| {
            (kind == "view" || tables.contains(&it.table.to_ascii_lowercase()))
                && lacks(other, &it.sql)
        })
    };
    !Arc::ptr_eq(from, to)
        && (has_more(from, to, "view")
            || has_more(from, to, "trigger")
            || has_more(to, from, "trigger"))
}

impl ReadCheck<'_> {
    /// `None` if it has expired.
    pub(super) fn data_of(&self, commit: CommitId) -> Result<Option<Volume>> {
        match self.context.store.snapshot(commit) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => Ok(Some(found?.volume)),
        }
    }

    /// Whether the target's newest commits say that they have written to one of `tables`.
    fn has_lately_written(&self, since: CommitId, tables: &BTreeSet<String>) -> Result<bool> {
        let store = &self.context.store;
        let since = store.commit(since)?.time;
        for head in self.heads.iter().rev().take(2) {
            for commit in store.line(*head).take(COMMITS_ASKED) {
                let commit = commit?;
                if commit.time <= since {
                    break;
                }
                if commit.info.writes.iter().any(|it| tables.contains(&it.to_ascii_lowercase())) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

pub(super) fn needs_replay(
    check: &ReadCheck<'_>,
    program: &Program,
    target: &Volume,
) -> Result<bool> {
    let mut by_commit = BTreeMap::<_, BTreeSet<String>>::new();
    for placed in program.placed() {
        let runs = placed
            .block
            .steps
            .iter()
            .filter_map(Step::run)
            .filter(|it| !it.statement.is_definition);
        let named: BTreeSet<_> = runs.flat_map(|run| run.statement.footprint.tables()).collect();
        by_commit.entry(placed.stands_on).or_default().extend(named.into_iter().cloned());
    }
    for (commit, tables) in by_commit.iter().filter(|it| !it.1.is_empty()) {
        let is_touched = |seen| {
            has_touched(&check.context.readers, [&seen, target], tables, Some(&check.source.volume))
        };
        if !check.written.is_disjoint(tables)
            || check.has_lately_written(*commit, tables)?
            || check.data_of(*commit)?.map_or(Ok(true), is_touched)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The columns of `tables` that the target has changed since `seen`, by table.
fn changes(
    check: &ReadCheck<'_>,
    seen: CommitId,
    target: &Volume,
    tables: &BTreeSet<String>,
) -> Result<Footprint> {
    let (readers, mut changes) = (&check.context.readers, Footprint::default());
    let comparison =
        check.data_of(seen)?.map(|seen| Comparison::new(readers, &seen, target)).transpose()?;
    let Some(comparison) = comparison.filter(|it| !has_other_rules(it, tables)) else {
        tables.iter().for_each(|table| _ = changes.read(table).insert(Footprint::ALL.to_owned()));
        return Ok(changes);
    };
    let source = readers.open(&check.source.volume)?.schema.clone();
    for index in touched(&comparison, tables, Some(&source)) {
        let pair = &comparison.pairs[index];
        let Some(from) = &pair.from else { continue };
        let (mut is_all, mut columns) =
            (pair.to.is_none() || from.content().is_some(), BTreeSet::new());
        for change in comparison.rows(index)? {
            let change = change?;
            let Some((old, new)) = change.before.zip(change.after).filter(|_| !is_all) else {
                is_all = true;
                break;
            };
            let differs = |column: &usize| {
                pair.successor(*column)
                    .is_none_or(|at| !old.values[*column].is_same(&new.values[at]))
            };
            columns.extend((0..from.columns.len()).filter(differs));
        }
        let own = source.tables.iter().find(|it| it.id == from.id);
        let mut names = BTreeSet::from_iter(is_all.then(|| Footprint::ALL.to_owned()));
        for column in columns.into_iter().map(|at| &from.columns[at]) {
            let renamed = own.and_then(|table| table.columns.iter().find(|it| it.id == column.id));
            names
                .extend(renamed.into_iter().chain([column]).map(|it| it.name.to_ascii_lowercase()));
        }
        if !names.is_empty() {
            names_of(from, Some(&source))
                .iter()
                .for_each(|table| changes.read(table).extend(names.clone()));
        }
    }
    Ok(changes)
}

/// The tables on which the target has gained a trigger since `seen`.
fn with_new_triggers(
    check: &ReadCheck<'_>,
    seen: CommitId,
    target: &Volume,
) -> Result<Vec<String>> {
    let Some(seen) = check.data_of(seen)?.filter(|it| it.schema_id() != target.schema_id()) else {
        return Ok(Vec::new());
    };
    let (then, now) = (check.context.readers.open(&seen)?, check.context.readers.open(target)?);
    let triggers = now.schema.objects.iter().filter(|it| it.kind == "trigger");
    let new = triggers.filter(|it| then.schema.objects.iter().all(|old| old.sql != it.sql));
    Ok(new.map(|it| it.table.to_ascii_lowercase()).collect())
}

/// Judges the summaries, or with `is_all` every step, by the tables and columns that they used.
pub(super) fn judge(
    check: &ReadCheck<'_>,
    program: &Program,
    target: &Volume,
    is_all: bool,
) -> Result<Vec<Finding>> {
    let mut by_commit = BTreeMap::<_, Vec<_>>::new();
    for placed in program.placed() {
        let judged = placed.checked_steps().filter(|step| is_all || step.run().is_none());
        for (step, summary) in judged.filter_map(|step| Some((step, step.summary()?))) {
            by_commit.entry(placed.stands_on).or_default().push((placed, step, summary));
        }
    }
    let mut findings = Vec::new();
    for (commit, mut steps) in by_commit {
        // A bulk load reads nothing, but would set off a trigger.
        for table in with_new_triggers(check, commit, target)? {
            for (.., summary) in steps.iter_mut().filter(|it| it.2.writes.contains(&table)) {
                summary.read(&table);
            }
        }
        let tables: BTreeSet<_> = steps.iter().flat_map(|it| it.2.reads.keys().cloned()).collect();
        if tables.is_empty() {
            continue;
        }
        let changes = changes(check, commit, target, &tables)?;
        for (placed, step, summary) in steps {
            let hit = summary.reads.iter().find_map(|(table, used)| {
                let changed = changes.reads.get(table)?;
                let is_all = changed.contains(Footprint::ALL) || used.contains(Footprint::ALL);
                let column = changed.intersection(used).next().filter(|_| !is_all);
                (is_all || column.is_some()).then_some((table, column))
            });
            findings
                .extend(hit.map(|(table, column)| Finding::of_usage(placed, step, table, column)));
        }
    }
    Ok(findings)
}
