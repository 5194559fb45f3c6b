//! Forks, diffs and merges for a client that has only SQL.

use anabranch_store::{CommitInfo, Error, ErrorKind, NewBranch, Point, Result, random_u64};
use serde_json::{Value as Json, json};

use super::{Columns, Source, cells, text, unknown_column};
use crate::branching::{Branches, Differ, RestoreOptions};
use crate::diff::{Change, ItemChange, Op, Row, SchemaChange, ThreadChange, all_pages};
use crate::merge::{MergeOptions, Merger, parent_of};
use crate::points::Points;
use crate::rights::{STORE, THREADS};
use crate::sql::{Cells, Scan, Value};
use crate::units::parse_duration;

pub(super) const DIFF: Columns = &[
    ("table_name", "TEXT"),
    ("op", "TEXT"),
    ("key", "TEXT"),
    ("before", "TEXT"),
    ("after", "TEXT"),
    ("from_point", "HIDDEN"),
    ("to_point", "HIDDEN"),
];

pub(super) const RULES: Columns =
    &[("table_name", "TEXT"), ("column_name", "TEXT"), ("rule", "TEXT")];

/// Every argument is text, and NULL or a missing one is `None`.
fn arguments<const N: usize>(usage: &str, values: &[Value]) -> Result<[Option<String>; N]> {
    let misused = || Error::invalid(format!("the arguments are text: {usage}"));
    let mut texts = [const { None }; N];
    for (index, value) in values.iter().enumerate() {
        *texts.get_mut(index).ok_or_else(misused)? = match value {
            Value::Text(text) => Some(text.clone()),
            Value::Null => None,
            _ => return Err(misused()),
        };
    }
    Ok(texts)
}

fn required(usage: &str, argument: Option<String>) -> Result<String> {
    argument.ok_or_else(|| Error::invalid(format!("an argument is missing: {usage}")))
}

pub(super) fn diff(source: &Source, values: &[Value]) -> Result<Scan> {
    const USAGE: &str =
        "anabranch_diff(from, to), or anabranch_diff(branch) for its changes since its merge base";
    let context = &source.context;
    let diff = match arguments(USAGE, values)? {
        [from, Some(to)] => {
            let [from, to] = [required(USAGE, from)?, to]
                .map(|point| Points(context).resolve(&source.branch, &point.as_str().into()));
            Differ(context).compare(&source.branch.name, from?, to?)
        }
        [branch, None] => {
            Differ(context).diff(&source.context.store.branch(&required(USAGE, branch)?)?, None)?
        }
    };
    let schema =
        diff.schema()?.into_iter().map(|SchemaChange { op, kind, table, name, before, after }| {
            Ok(cells(move |column| match column {
                "table_name" => Ok(text(&table)),
                "op" => Ok(text(op.as_str())),
                "key" => Ok(text(json!({ &kind: name }))),
                "before" => Ok(before.clone().into()),
                "after" => Ok(after.clone().into()),
                _ => Ok(Value::Null),
            }))
        });
    let rows = diff.rows()?.map(|change| {
        let Change { table, op, key, before, after } = change?;
        let json = |row: &Option<Row>| row.as_ref().map(|row| text(row.to_json())).into();
        Ok(cells(move |column| match column {
            "table_name" => Ok(text(&table)),
            "op" => Ok(text(op.as_str())),
            "key" => Ok(json(&key)),
            "before" => Ok(json(&before)),
            "after" => Ok(json(&after)),
            _ => Ok(Value::Null),
        }))
    });
    let of_threads = diff.clone();
    let threads = all_pages(move |last: Option<ThreadChange>| {
        of_threads.threads_after(last.as_ref().map(|it| it.id.as_str()))
    });
    let threads = threads.map(|change| {
        let ThreadChange { id, op, before, after } = change?;
        let sides = [before, after].map(|side| side.map(|summary| summary.to_json()));
        Ok(agent_change(THREADS, op, json!({"thread_id": id}), sides))
    });
    let items = all_pages(move |last: Option<ItemChange>| {
        diff.items_after(last.as_ref().map(|it| &it.key))
    });
    let items = items.map(|change| {
        let ItemChange { key, op, before, after } = change?;
        let sides = [before, after].map(|side| side.map(|value| value.to_json()));
        Ok(agent_change(STORE, op, json!({"namespace": key.namespace, "key": key.key}), sides))
    });
    Ok(Box::new(schema.chain(rows).chain(threads).chain(items)))
}

fn agent_change(table: &'static str, op: Op, key: Json, sides: [Option<Json>; 2]) -> Cells {
    cells(move |column| match column {
        "table_name" => Ok(text(table)),
        "op" => Ok(text(op.as_str())),
        "key" => Ok(text(&key)),
        "before" => Ok(sides[0].as_ref().map(text).into()),
        "after" => Ok(sides[1].as_ref().map(text).into()),
        _ => Ok(Value::Null),
    })
}

pub(super) fn rules(source: &Source, _: &[Value]) -> Result<Scan> {
    let (schema, mut rows) =
        (source.context.readers.open(&source.branch.main()?.volume)?.schema.clone(), Vec::new());
    for table in schema
        .tables
        .iter()
        .filter(|it| it.names.iter().any(|name| schema.is_readable(&source.rights, it, name)))
    {
        for (column, rule) in
            table.columns.iter().filter_map(|column| Some((column.name.clone(), column.rule?)))
        {
            let table = table.name.clone();
            rows.push(Ok(cells(move |name| match name {
                "table_name" => Ok(text(&table)),
                "column_name" => Ok(text(&column)),
                "rule" => Ok(text(rule)),
                other => Err(unknown_column(other)),
            })));
        }
    }
    Ok(Box::new(rows.into_iter()))
}

/// Returns the fork's name. A branch as the point becomes its parent.
pub(super) fn fork(source: &Source, values: &[Value], _: &CommitInfo) -> Result<Value> {
    let [name, point, ttl] = arguments("anabranch_fork([name [, point [, ttl]]])", values)?;
    let point = point.as_deref().map(Point::from);
    let named = match &point {
        Some(Point::Name(name)) => match source.context.store.branch(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            found => Some(found?),
        },
        _ => None,
    };
    let parent = named.map_or_else(|| source.context.store.branch(&source.branch.name), Ok)?;
    let context = &source.context;
    let (start, rights_source) = point.map_or_else(
        || Points(context).present(&parent),
        |point| Points(context).resolve(&parent, &point),
    )?;
    let ttl = ttl.as_deref().map(parse_duration).transpose()?;
    let new =
        NewBranch { name: name.as_deref(), id: random_u64(), start: &start, ttl, agent: None };
    Branches(context).fork(&parent, new, &rights_source).map(Value::Text)
}

/// Returns the merge's commit, or NULL if it needed none.
pub(super) fn merge(source: &Source, values: &[Value], info: &CommitInfo) -> Result<Value> {
    const USAGE: &str = "anabranch_merge(branch [, into [, on_conflict [, stale]]])";
    let [name, into, policy, stale] = arguments(USAGE, values)?;
    let name = required(USAGE, name)?;
    let into = into.map_or_else(|| parent_of(&source.context.open(&name)?.0), Ok)?;
    let options = merge_options(policy, stale)?;
    Ok(Merger(&source.context)
        .merge((&into, None), &[&name], &options, None, info.clone())?
        .commit
        .map(text)
        .into())
}

/// Returns the fork's new commit, or NULL if it needed none.
pub(super) fn refresh(source: &Source, values: &[Value], info: &CommitInfo) -> Result<Value> {
    const USAGE: &str = "anabranch_refresh(branch [, on_conflict [, stale]])";
    let [name, policy, stale] = arguments(USAGE, values)?;
    let (name, options) = (required(USAGE, name)?, merge_options(policy, stale)?);
    let (merger, watcher) = (Merger(&source.context), source.watcher.as_ref());
    Ok(merger.refresh(&name, watcher, &options, info.clone())?.commit.map(text).into())
}

fn merge_options(policy: Option<String>, stale: Option<String>) -> Result<MergeOptions> {
    Ok(MergeOptions {
        on_conflict: policy.as_deref().unwrap_or("fail").parse()?,
        stale: stale.as_deref().map(str::parse).transpose()?,
        ..MergeOptions::default()
    })
}

/// Returns the branch's name.
pub(super) fn discard(source: &Source, values: &[Value], _: &CommitInfo) -> Result<Value> {
    const USAGE: &str = "anabranch_discard(branch) or anabranch_discard(branch, 'purge')";
    let [name, how] = arguments(USAGE, values)?;
    let name = required(USAGE, name)?;
    if how.as_ref().is_some_and(|how| how != "purge") {
        return Err(Error::invalid(format!("the second argument is unknown: {USAGE}")));
    }
    Branches(&source.context).discard(&name, how.is_some()).map(|()| name.into())
}

/// Returns the name that the branch has now.
pub(super) fn restore(source: &Source, values: &[Value], _: &CommitInfo) -> Result<Value> {
    const USAGE: &str = "anabranch_restore(branch [, new_name [, id]])";
    let [name, new_name, id] = arguments(USAGE, values)?;
    let (name, options) = (required(USAGE, name)?, RestoreOptions { id, new_name });
    Branches(&source.context).restore(&name, options).map(Value::Text)
}
