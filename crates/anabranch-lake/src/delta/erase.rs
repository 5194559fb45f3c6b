//! Removing rows from a job's mirrors and histories, and from all their old versions.

use std::collections::HashSet;

use anabranch::lake::{Erasing, Link};
use anabranch::{Result, SyncJob, Value};
use delta_kernel::arrow::array::{BooleanArray, RecordBatch};
use delta_kernel::arrow::compute::{filter_record_batch, not, nullif};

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
        Erasing::Row { table: name, table_ids, key, ignores_case, .. }
            if is_copy_of(table, name) || id.is_some_and(|id| table_ids.contains(&id)) =>
        {
            let mut wanted = Key::new();
            for (column, value) in key.iter() {
                let Some(field) =
                    table.fields.iter().find(|it| it.name.eq_ignore_ascii_case(column))
                else {
                    unreached
                        .push(format!("{}, which lacks the key's column {column}", table.folder));
                    return Ok(None);
                };
                let stored = build(field.kind, std::slice::from_ref(value))
                    .ok()
                    .map(|it| values_of(&it))
                    .transpose()?;
                wanted.extend(comparable(stored.as_ref().map_or(value, |it| &it[0])));
            }
            let lower = wanted.iter().map(|it| it.to_ascii_lowercase()).collect();
            rule(
                &key.columns,
                if *ignores_case { Test::AnyCase(lower) } else { Test::AnyOf([wanted].into()) },
            )
        }
        _ => None,
    })
}

/// Adds the rules for the rows that refer to those that go. Mirrors lead to mirrors, and histories to
/// histories.
fn spread(tables: &[Table], rules: &mut Vec<Rule>, links: &[Link]) -> Result<()> {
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
                not(&hits).and_then(|kept| filter_record_batch(&batch, &kept))
            };
        table.replace(file, &cleaned.map_err(unusable)?)?;
    }
    Ok(())
}

pub(super) fn erase(job: &SyncJob, erasing: &Erasing) -> Result<Vec<String>> {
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
    let rules =
        tables.iter().enumerate().map(|(at, table)| first_rule(at, table, erasing, &mut unreached));
    let mut rules: Vec<_> = rules.filter_map(Result::transpose).collect::<Result<_>>()?;
    let mut affected: HashSet<_> = rules.iter().map(|it| it.table).collect();
    if let Erasing::Row { links, .. } = erasing {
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
