//! Removing rows from a job's mirrors and histories, and from all their old versions.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use anabranch::lake::{ErasedRow, Erasing, Link};
use anabranch::{Error, Result, SyncJob, Value};
use delta_kernel::arrow::array::{AsArray, BooleanArray, RecordBatch, StringArray};
use delta_kernel::arrow::compute::{filter_record_batch, not, nullif};

use super::fields::Field;
use super::sink::{JOB, SOURCE, SOURCE_ID};
use super::storage::{Folder, unusable};
use super::table::{Table, snapshot_of};
use crate::columns::{build, plain, values_of};

type Key = Vec<String>;

enum Test {
    AnyOf(HashSet<Key>),
    /// In lower case.
    AnyCase(Key),
    /// The first column is a namespace that starts with these segments.
    Under(Vec<String>),
}

/// Which rows of one table go, or have their `columns` made null.
struct Rule {
    table: usize,
    columns: Vec<String>,
    test: Test,
    sets_null: bool,
}

/// The same for values that SQL finds equal once a column has converted them.
fn comparable(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::Real(number) => Some(number.to_string()),
        other => Some(plain(other).into_owned()),
    }
}

/// `None` for a row with a null in one of them.
fn keys(batch: &RecordBatch, columns: &[String]) -> Result<Vec<Option<Key>>> {
    let find = |name: &String| {
        batch.schema_ref().fields().iter().position(|it| it.name().eq_ignore_ascii_case(name))
    };
    let Some(places) = columns.iter().map(find).collect::<Option<Vec<_>>>() else {
        return Ok(vec![None; batch.num_rows()]);
    };
    let columns =
        places.iter().map(|at| values_of(batch.column(*at))).collect::<Result<Vec<_>>>()?;
    Ok((0..batch.num_rows())
        .map(|row| columns.iter().map(|it| comparable(&it[row])).collect())
        .collect())
}

impl Rule {
    fn hits(&self, batch: &RecordBatch) -> Result<Vec<bool>> {
        let is_hit = |key: Key| match &self.test {
            Test::AnyOf(all) => all.contains(&key),
            Test::AnyCase(wanted) => {
                key.iter().map(|it| it.to_ascii_lowercase()).eq(wanted.iter().cloned())
            }
            Test::Under(path) => {
                serde_json::from_str::<Key>(&key[0]).is_ok_and(|it| it.starts_with(path))
            }
        };
        Ok(keys(batch, &self.columns)?.into_iter().map(|key| key.is_some_and(is_hit)).collect())
    }
}

fn is_copy_of(table: &Table, name: &str) -> bool {
    table.property(SOURCE).is_some_and(|it| it.eq_ignore_ascii_case(name))
}

fn is_history(table: &Table) -> bool {
    table.fields.first().is_some_and(|it| it.name == "_op")
}

/// As the field has it.
fn stored(field: &Field, value: &Value) -> Result<Option<String>> {
    let array = build(field.kind, std::slice::from_ref(value)).ok();
    Ok(comparable(array.map(|it| values_of(&it)).transpose()?.as_ref().map_or(value, |it| &it[0])))
}

fn field_named<'a>(table: &'a Table, name: &str) -> Option<&'a Field> {
    table.fields.iter().find(|it| it.name.eq_ignore_ascii_case(name))
}

/// For the rows that the erasure has followed foreign keys to in the database.
fn followed_rules(tables: &[Table], row: &ErasedRow) -> Result<Vec<Rule>> {
    let mut rules = Vec::new();
    for (link, keys) in &row.reach {
        for (at, table) in tables.iter().enumerate().filter(|it| is_copy_of(it.1, &link.child)) {
            let fields = || link.columns.iter().filter_map(|name| field_named(table, name));
            let key = |values: &Vec<Value>| {
                fields()
                    .zip(values)
                    .filter_map(|(field, it)| stored(field, it).transpose())
                    .collect()
            };
            let test = Test::AnyOf(keys.iter().map(key).collect::<Result<_>>()?);
            rules.push(Rule {
                table: at,
                columns: link.columns.clone(),
                test,
                sets_null: link.sets_null,
            });
        }
    }
    Ok(rules)
}

fn first_rule(
    at: usize,
    table: &Table,
    erasing: &Erasing,
    unreached: &mut Vec<String>,
) -> Result<Option<Rule>> {
    let rule = |columns: &[String], test| {
        Some(Rule { table: at, columns: columns.to_vec(), test, sets_null: false })
    };
    let is_agents =
        table.property(SOURCE).is_some_and(|it| it.starts_with("agent.") && it != "agent.store");
    let id = table.property(SOURCE_ID).and_then(|it| u64::from_str_radix(it, 16).ok());
    Ok(match erasing {
        Erasing::Thread(thread) if is_agents => {
            rule(&["thread_id".into()], Test::AnyOf([vec![thread.clone()]].into()))
        }
        Erasing::Namespace(path) if is_copy_of(table, "agent.store") => {
            rule(&["namespace".into()], Test::Under(path.clone()))
        }
        Erasing::Row(ErasedRow { table: name, table_ids, key, ignores_case, .. })
            if is_copy_of(table, name) || id.is_some_and(|id| table_ids.contains(&id)) =>
        {
            let (mut columns, mut wanted) = (Vec::new(), Key::new());
            for (column, id, value) in key {
                let by_id =
                    table.fields.iter().find(|it| it.source.as_ref().is_some_and(|it| it.0 == *id));
                let Some(field) = by_id.or_else(|| field_named(table, column)) else {
                    unreached
                        .push(format!("{}, which lacks the key's column {column}", table.folder));
                    return Ok(None);
                };
                columns.push(field.name.clone());
                wanted.extend(stored(field, value)?);
            }
            let lower = wanted.iter().map(|it| it.to_ascii_lowercase()).collect();
            rule(
                &columns,
                if *ignores_case { Test::AnyCase(lower) } else { Test::AnyOf([wanted].into()) },
            )
        }
        _ => None,
    })
}

/// Adds the rules for the rows that refer to those that go. Mirrors lead to mirrors, and histories to
/// histories.
fn spread(tables: &[Table], rules: &mut Vec<Rule>, links: &BTreeSet<Link>) -> Result<()> {
    let (mut next, mut seen) = (0, HashSet::new());
    while let Some(rule) = rules.get(next) {
        let (parent, mut more) = (&tables[rule.table], Vec::new());
        for (number, link) in links
            .iter()
            .enumerate()
            .filter(|it| !rule.sets_null && is_copy_of(parent, &it.1.parent))
        {
            let mut found = HashSet::new();
            // Rows may still refer to a key whose own row is gone.
            if let (Test::AnyOf(all), true) = (&rule.test, rule.columns == link.parent_columns) {
                found.extend(all.iter().cloned());
            }
            for file in 0..parent.files.len() {
                let batch = parent.read(file)?;
                let referred =
                    keys(&batch, &link.parent_columns)?.into_iter().zip(rule.hits(&batch)?);
                found.extend(referred.filter_map(|(key, is_hit)| key.filter(|_| is_hit)));
            }
            found.retain(|key| seen.insert((number, is_history(parent), key.clone())));
            let is_child =
                |it: &Table| is_copy_of(it, &link.child) && is_history(it) == is_history(parent);
            for table in (0..tables.len()).filter(|at| is_child(&tables[*at]) && !found.is_empty())
            {
                let (columns, test) = (link.columns.clone(), Test::AnyOf(found.clone()));
                more.push(Rule { table, columns, test, sets_null: link.sets_null });
            }
        }
        rules.extend(more);
        next += 1;
    }
    Ok(())
}

/// An update that loses one of its images becomes an insert or a delete, as it does in the database.
fn unpaired(history: &RecordBatch, hits: &BooleanArray) -> Result<RecordBatch> {
    let is_hit = |row: usize| row < hits.len() && hits.value(row);
    let ops = history.column(0).as_string::<i32>().iter().enumerate().map(|(row, op)| match op {
        Some("update_preimage") if is_hit(row + 1) => Some("delete"),
        Some("update_postimage") if is_hit(row.wrapping_sub(1)) => Some("insert"),
        other => other,
    });
    let mut columns = history.columns().to_vec();
    columns[0] = Arc::new(ops.collect::<StringArray>());
    RecordBatch::try_new(history.schema(), columns).map_err(unusable)
}

fn apply(table: &mut Table, rule: &Rule) -> Result<()> {
    for file in (0..table.files.len()).rev() {
        let batch = table.read(file)?;
        let hits = BooleanArray::from(rule.hits(&batch)?);
        if hits.true_count() == 0 {
            continue;
        }
        let cleaned =
            if rule.sets_null {
                let is_named =
                    |name: &str| rule.columns.iter().any(|it| it.eq_ignore_ascii_case(name));
                let columns = table.fields.iter().zip(batch.columns());
                let columns = columns.map(|(field, it)| {
                    if is_named(&field.name) { nullif(it, &hits) } else { Ok(it.clone()) }
                });
                columns
                    .collect::<Result<_, _>>()
                    .and_then(|columns| RecordBatch::try_new(batch.schema(), columns))
            } else {
                let batch = if is_history(table) { unpaired(&batch, &hits)? } else { batch };
                not(&hits).and_then(|kept| filter_record_batch(&batch, &kept))
            };
        table.replace(file, &cleaned.map_err(unusable)?)?;
    }
    Ok(())
}

/// `written` are the folders that the job has made.
pub(super) fn erase(job: &SyncJob, written: &[String], erasing: &Erasing) -> Result<Vec<String>> {
    let (root, id) = (Folder::open(&job.location, None)?, format!("{:016x}", job.id));
    let (mut tables, mut unreached) = (Vec::new(), Vec::new());
    for child in root.list()?.common_prefixes {
        let folder = root.child(child.filename().unwrap_or_default());
        match snapshot_of(&folder) {
            Ok(Some(snapshot)) if snapshot.metadata_configuration().get(JOB) == Some(&id) => {
                tables.push(
                    Table::of(folder.clone(), &snapshot).map_err(|error| error.context(folder))?,
                );
            }
            Ok(None) if !folder.list()?.objects.is_empty() => {
                unreached.push(format!(
                    "{folder}, which is no Delta table, but may be one that a sync began"
                ));
            }
            // Somebody else's table may have any feature.
            Err(error) if error.kind() == anabranch::ErrorKind::Format => {
                unreached.push(format!("{folder}: {error}"))
            }
            other => _ = other?,
        }
    }
    if tables.is_empty() && !written.is_empty() {
        return Err(Error::not_found(format!(
            "the tables of sync job {:?} are not there; bring them back or, if they are gone for good, run or drop the job",
            job.name
        )));
    }
    let is_found = |folder: &Folder| tables.iter().any(|it| it.folder.url == folder.url);
    let missing = written.iter().map(|name| root.child(name)).filter(|it| !is_found(it));
    unreached.extend(missing.map(|it| {
        format!("{it}, which the job wrote, and which has been moved, deleted or taken over")
    }));
    let rules =
        tables.iter().enumerate().map(|(at, table)| first_rule(at, table, erasing, &mut unreached));
    let mut rules: Vec<_> = rules.filter_map(Result::transpose).collect::<Result<_>>()?;
    let mut affected: HashSet<_> = rules.iter().map(|it| it.table).collect();
    if let Erasing::Row(row @ ErasedRow { links, known_tables, .. }) = erasing {
        let is_forgotten = |source: &str| {
            !source.contains('.') && !known_tables.contains(&source.to_ascii_lowercase())
        };
        let forgotten = tables
            .iter()
            .filter(|it| is_history(it) && it.property(SOURCE).is_some_and(is_forgotten));
        unreached.extend(forgotten.map(|it| {
            format!(
                "rows that referred to it in {}, whose table and foreign keys are gone",
                it.folder
            )
        }));
        rules.extend(followed_rules(&tables, row)?);
        affected.extend(rules.iter().map(|it| it.table));
        spread(&tables, &mut rules, links)?;
        // An attempt that was cut short may have cleaned a child, and not yet its old versions.
        let is_child = |at: &usize| links.iter().any(|link| is_copy_of(&tables[*at], &link.child));
        affected.extend((0..tables.len()).filter(is_child));
    }
    // Children first, since only their parents lead to them.
    for rule in rules.iter().rev() {
        let table = &mut tables[rule.table];
        apply(table, rule)?;
        table.commit("DELETE", &[], true)?;
    }
    affected.into_iter().try_for_each(|at| tables[at].forget_the_past())?;
    if root.url.scheme() != "file" {
        unreached.push(format!("old versions of objects under {root}, if its bucket keeps those"));
    }
    Ok(unreached)
}
