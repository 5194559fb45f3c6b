//! `system.*` for governance: the audit trail, lineage, and the policy.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use anabranch_store::{AuditEntry, Result};
use serde_json::Value as Json;

use super::system::commit_cell;
use super::{Columns, Source, cells, text, unknown_column};
use crate::diff::Row;
use crate::lineage::{Blame, Blamer};
use crate::rights::{Object, Privilege};
use crate::sql::{Cells, Narrowing, Scan, Value};

pub(super) const AUDIT: Columns = &[
    ("seq", "INTEGER"),
    ("time", "TEXT"),
    ("actor", "TEXT"),
    ("action", "TEXT"),
    ("branch", "TEXT"),
    ("object", "TEXT"),
    ("outcome", "TEXT"),
    ("thread_id", "TEXT"),
    ("commit_id", "TEXT"),
    ("count", "INTEGER"),
    ("anchor", "TEXT"),
];

pub(super) const LINEAGE: Columns = &[
    ("table_name", "TEXT"),
    ("key", "TEXT"),
    ("commit_id", "TEXT"),
    ("time", "TEXT"),
    ("branch", "TEXT"),
    ("actor", "TEXT"),
    ("thread_id", "TEXT"),
    ("checkpoint_id", "TEXT"),
    ("node", "TEXT"),
    ("reads", "TEXT"),
    ("columns", "TEXT"),
    ("merge_id", "TEXT"),
    ("exact", "INTEGER"),
];

pub(super) const ROLES: Columns =
    &[("name", "TEXT"), ("max_forks", "INTEGER"), ("max_bytes", "INTEGER")];

pub(super) const GRANTS: Columns = &[
    ("role", "TEXT"),
    ("privilege", "TEXT"),
    ("branch", "TEXT"),
    ("table_name", "TEXT"),
    ("columns", "TEXT"),
    ("threads", "TEXT"),
    ("namespace", "TEXT"),
];

pub(super) const HOLDS: Columns = &[("name", "TEXT"), ("threads", "TEXT"), ("namespace", "TEXT")];

fn list(texts: &Option<Vec<String>>) -> Value {
    texts.as_deref().map(|texts| text(Json::from(texts))).into()
}

fn number(count: u64) -> Value {
    i64::try_from(count).unwrap_or(i64::MAX).into()
}

/// Rows whose values are at hand, in the order of `columns`.
fn listing(columns: Columns, rows: Vec<Vec<Value>>) -> Result<Scan> {
    Ok(Box::new(rows.into_iter().map(move |row| {
        Ok(cells(move |name| {
            let at = columns.iter().position(|column| column.0 == name);
            Ok(row[at.ok_or_else(|| unknown_column(name))?].clone())
        }))
    })))
}

/// An entry goes by the rights on its branch's name, since that branch may be gone.
pub(super) fn audit(source: &Source, given: &[Value]) -> Result<Scan> {
    let (rights, Narrowing { lowest, highest, is_reversed, .. }) =
        (source.rights.clone(), &source.narrowing);
    let bound = |value: &Option<Value>| match given.first().or(value.as_ref()) {
        Some(&Value::Integer(number)) => Some(number.max(0) as u64),
        _ => None,
    };
    let numbers = bound(lowest).unwrap_or(0)..=bound(highest).unwrap_or(u64::MAX);
    let entries = source.context.store.audit_range(numbers, *is_reversed)?;
    let shown = entries.filter(move |entry| {
        entry.as_ref().map_or(true, |it| rights.may_audit(it.event.branch.as_deref()))
    });
    Ok(Box::new(shown.map(|entry| entry.map(audit_cells))))
}

pub(crate) fn audit_cells(AuditEntry { anchor, event }: AuditEntry) -> Cells {
    cells(move |column| {
        Ok(match column {
            "seq" => number(anchor.number()),
            "time" => event.time.into(),
            "actor" => text(&event.actor),
            "action" => text(&event.action),
            "branch" => event.branch.clone().into(),
            "object" => event.object.clone().into(),
            "outcome" => text(event.outcome.as_deref().unwrap_or("ok")),
            "thread_id" => event.thread.clone().into(),
            "commit_id" => event.commit.map(text).into(),
            "count" => number(u64::from(event.repeats) + 1),
            "anchor" => text(anchor),
            other => return Err(unknown_column(other)),
        })
    })
}

/// A row is followed only when a column beyond its key is read.
pub(super) fn lineage(source: &Source, given: &[Value]) -> Result<Scan> {
    let schema = source.context.readers.open(&source.branch.main()?.volume)?.schema.clone();
    let (name, key) = match given {
        [Value::Text(name), Value::Text(key)] => (Some(name), parse_key(key)),
        [Value::Text(name), ..] => (Some(name), None),
        _ => (None, None),
    };
    let tables = schema.tables.iter().filter(|table| match name {
        Some(name) => table.name == *name,
        None => {
            !table.key.is_empty()
                && table
                    .key
                    .iter()
                    .all(|it| schema.is_readable(&source.rights, table, &table.names[it.0]))
        }
    });
    let groups: Vec<_> = tables.map(|table| (table.name.clone(), key.clone())).collect();
    Ok(source.by_group(groups, |source, (table, only): (String, Option<Row>)| {
        let blamer = Blamer::new(&source.context, &source.branch, &table)?;
        let (keys, blamer) = (blamer.keys(only.as_ref())?, Rc::new(RefCell::new(blamer)));
        let row = |key: Row| {
            let (table, blamer, found) = (table.clone(), blamer.clone(), OnceCell::new());
            cells(move |column| {
                let find = || Ok(blamer.borrow_mut().blame(&key, None)?.swap_remove(0));
                let blame =
                    || -> Result<&Blame> { found.get_or_init(find).as_ref().map_err(Clone::clone) };
                Ok(match column {
                    "table_name" => text(&table),
                    "key" => text(key.to_json()),
                    "commit_id" => text(blame()?.commit.id),
                    "columns" => text(Json::from(&blame()?.columns[..])),
                    "merge_id" => blame()?.merge.map(text).into(),
                    "exact" => blame()?.is_exact.into(),
                    other => commit_cell(&blame()?.commit, other)?,
                })
            })
        };
        Ok(keys.into_iter().map(row).collect())
    }))
}

fn parse_key(json: &str) -> Option<Row> {
    let cells: serde_json::Map<String, Json> = serde_json::from_str(json).ok()?;
    cells.into_iter().map(|(name, value)| Some((name, Value::from_json(&value).ok()?))).collect()
}

/// A role that is no admin sees only itself.
fn visible_roles(source: &Source) -> impl Iterator<Item = (&String, &crate::rights::Role)> {
    let is_shown =
        |name: &str| source.rights.is_full() || source.context.caller.role() == Some(name);
    source.rights.policy.roles.iter().filter(move |(name, _)| is_shown(name))
}

pub(super) fn roles(source: &Source, _: &[Value]) -> Result<Scan> {
    let rows = visible_roles(source).map(|(name, role)| {
        vec![text(name), role.quota.forks.map(number).into(), role.quota.bytes.map(number).into()]
    });
    listing(ROLES, rows.collect())
}

pub(super) fn grants(source: &Source, _: &[Value]) -> Result<Scan> {
    let rows = visible_roles(source).flat_map(|(name, role)| {
        role.grants.iter().map(move |it| {
            let [branch, table, threads] =
                [&it.branch, &it.table, &it.threads].map(|it| it.clone().into());
            vec![
                text(name),
                text(it.privilege.as_str()),
                branch,
                table,
                list(&it.columns),
                threads,
                list(&it.namespace),
            ]
        })
    });
    listing(GRANTS, rows.collect())
}

pub(super) fn holds(source: &Source, _: &[Value]) -> Result<Scan> {
    source.rights.require(Privilege::Admin, Object::Anything)?;
    let holds = source.rights.policy.holds.iter();
    listing(
        HOLDS,
        holds
            .map(|(name, it)| vec![text(name), it.threads.clone().into(), list(&it.namespace)])
            .collect(),
    )
}
