//! Writing the changes of a stream to the tables here.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch::{Branch, Connection, Error, ErrorKind, Result, Value, quote_identifier as quote};
use anabranch_pgsql::Type;

use super::layout::Table;
use super::pgoutput::{Attribute, Cell, Message};
use super::spool::Spool;
use super::{needs_rebuild, unexpected, values};

/// By table, the last message that described it.
pub(super) type Relations = HashMap<u32, Arc<[u8]>>;

/// The source has checked its rows, and a transaction's rows need not be in an order that we could.
pub(crate) fn connect(branch: &Branch) -> Result<Connection> {
    let mut connection = branch.connect()?;
    trust_rows(&mut connection).map(|()| connection)
}

pub(super) fn trust_rows(connection: &mut Connection) -> Result<()> {
    connection.execute("PRAGMA foreign_keys = OFF", ())?;
    connection.execute("PRAGMA ignore_check_constraints = ON", ()).map(drop)
}

/// Inside a transaction. It skips the rows of other tables than `tables`, and gives the number of rows.
pub(super) fn apply(
    connection: &mut Connection,
    messages: &Spool,
    tables: &[Table],
    relations: &mut Relations,
) -> Result<u64> {
    let (mut writers, mut rows) = (foldhash::HashMap::<u32, Option<Writer<'_>>>::default(), 0);
    let find = |oid| tables.iter().find(|it| it.oid == oid);
    messages.each(&mut |bytes| {
        match Message::parse(bytes)? {
            Message::Relation { oid, .. } => {
                _ = (relations.insert(oid, bytes.into()), writers.remove(&oid))
            }
            Message::Truncate(oids) => {
                for table in oids.into_iter().filter_map(find) {
                    let delete = format!("DELETE FROM main.{}", quote(&table.name));
                    rows += connection.execute(&delete, ())?.changed.unwrap_or(0);
                }
            }
            Message::Row { oid, is_insert, old, new } => {
                let writer = match writers.get(&oid) {
                    Some(writer) => writer,
                    None => {
                        let writer = find(oid).map(|it| Writer::new(it, relations)).transpose()?;
                        writers.entry(oid).or_insert(writer)
                    }
                };
                if let Some(writer) = writer {
                    rows += writer.write(connection, is_insert, old.as_deref(), new.as_deref())?;
                }
            }
            _ => {}
        }
        Ok(())
    })?;
    Ok(rows)
}

/// A column, with its place in the source's rows.
#[derive(Clone, Copy)]
struct Field<'a> {
    name: &'a str,
    at: usize,
    kind: Type,
}

/// The statements for one table, as the source has last described it.
struct Writer<'a> {
    table: &'a Table,
    all: Vec<Field<'a>>,
    /// Those by which a row is found, and the rest.
    identity: Vec<Field<'a>>,
    others: Vec<Field<'a>>,
    /// Whether rows can be equal in all of `identity`.
    has_twins: bool,
    condition: String,
    insert: String,
    update_others: String,
    delete: String,
}

impl<'a> Writer<'a> {
    fn new(table: &'a Table, relations: &Relations) -> Result<Self> {
        let described = relations.get(&table.oid).map(|it| Message::parse(it)).transpose()?;
        let Some(Message::Relation { columns: attributes, .. }) = described else {
            return Err(unexpected("a row of a table that it has not described"));
        };
        let mut all = Vec::new();
        for column in table.columns.iter().filter(|it| !it.is_generated) {
            let at = attributes.iter().position(|it| it.name == column.name);
            let at = at.ok_or_else(|| table.lost_column(column, "dropped or renamed"))?;
            if attributes[at].source_type != column.source_type {
                return Err(table.lost_column(column, "given another type"));
            }
            all.push(Field { name: &column.name, at, kind: column.kind()? });
        }
        let is_sent = |name: &str| {
            attributes.iter().any(|it: &Attribute<'_>| it.is_in_identity && it.name == name)
        };
        let has_key = !table.key.is_empty() && table.key.iter().all(|it| is_sent(it));
        let (identity, others): (Vec<Field<'_>>, Vec<_>) =
            all.iter().partition(|it| match has_key {
                true => table.key.iter().any(|name| name == it.name),
                false => is_sent(it.name),
            });
        let name = format!("main.{}", quote(&table.name));
        let mut condition = format!("({}) IS ({})", names(&identity), marks(&identity));
        let has_twins = table.key.is_empty();
        if has_twins {
            let is_free = |id: &&str| all.iter().all(|it| !it.name.eq_ignore_ascii_case(id));
            let id = ["rowid", "_rowid_", "oid"].into_iter().find(is_free).unwrap_or("rowid");
            condition = format!("{id} = (SELECT {id} FROM {name} WHERE {condition} LIMIT 1)");
        }
        let insert = format!("INSERT INTO {name} ({}) VALUES ({})", names(&all), marks(&all));
        let update_others = update(table, &others, &condition);
        let delete = format!("DELETE FROM {name} WHERE {condition}");
        Ok(Self {
            table,
            all,
            identity,
            others,
            has_twins,
            condition,
            insert,
            update_others,
            delete,
        })
    }

    fn write(
        &self,
        connection: &mut Connection,
        is_insert: bool,
        old: Option<&[Cell<'_>]>,
        new: Option<&[Cell<'_>]>,
    ) -> Result<u64> {
        let mut run = |sql: &str, parts: &[(&[Field<'_>], &[Cell<'_>])]| {
            let mut params = Vec::with_capacity(self.all.len());
            for (fields, cells) in parts {
                fields.iter().try_for_each(|it| self.value(it, cells).map(|it| params.push(it)))?;
            }
            let done = connection.execute(sql, params).map_err(|error| self.explain(error))?;
            Ok::<_, Error>(done.changed.unwrap_or(0))
        };
        let (found_by, new) = match (old, new) {
            (_, Some(new)) if is_insert => return run(&self.insert, &[(&self.all, new)]),
            // An erasure may have taken the row already.
            (Some(old), None) => return run(&self.delete, &[(&self.identity, old)]),
            (old, Some(new)) => ((&self.identity[..], old.unwrap_or(new)), new),
            (None, None) => return Err(unexpected("a change without a row")),
        };
        let is_sent = |field: &Field<'_>| new.get(field.at) != Some(&Cell::Unchanged);
        let is_whole = self.all.iter().all(is_sent);
        let changed = if is_whole && old.is_none() && !self.others.is_empty() {
            run(&self.update_others, &[(&self.others, new), found_by])?
        } else {
            let sent: Vec<_> = self.all.iter().copied().filter(is_sent).collect();
            if sent.is_empty() {
                return Ok(0);
            }
            run(&update(self.table, &sent, &self.condition), &[(&sent, new), found_by])?
        };
        match changed {
            0 if is_whole && !self.has_twins => run(&self.insert, &[(&self.all, new)]),
            0 => Err(needs_rebuild(format_args!(
                "PostgreSQL has updated a row of {} that is not here, as after an erasure",
                self.table.source
            ))),
            changed => Ok(changed),
        }
    }

    fn value(&self, field: &Field<'_>, cells: &[Cell<'_>]) -> Result<Value> {
        match cells.get(field.at) {
            Some(Cell::Null) => Ok(Value::Null),
            Some(Cell::Text(text)) => {
                values::read(text, field.kind).map_err(|why| inexact(self.table, field.name, &why))
            }
            _ => Err(needs_rebuild(format_args!(
                "PostgreSQL has sent a row of {} without its {:?}",
                self.table.source, field.name
            ))),
        }
    }

    fn explain(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::Constraint => {
                needs_rebuild(format_args!("a row of {} does not fit: {error}", self.table.source))
            }
            ErrorKind::Sql if self.table.columns.iter().any(|it| it.is_generated) => {
                needs_rebuild(format_args!(
                    "a generated column of {} cannot be computed here: {error}",
                    self.table.source
                ))
            }
            _ => error,
        }
    }
}

pub(super) fn inexact(table: &Table, column: &str, why: &str) -> Error {
    let message = format!(
        "column {column:?} of {}: {why}; sync with rebuild to keep the column as text",
        table.source
    );
    Error::new(ErrorKind::Constraint, message)
}

fn names(fields: &[Field<'_>]) -> String {
    fields.iter().map(|it| quote(it.name)).collect::<Vec<_>>().join(", ")
}

fn marks(fields: &[Field<'_>]) -> String {
    vec!["?"; fields.len()].join(", ")
}

fn update(table: &Table, fields: &[Field<'_>], condition: &str) -> String {
    let each: Vec<_> = fields.iter().map(|it| format!("{} = ?", quote(it.name))).collect();
    format!("UPDATE main.{} SET {} WHERE {condition}", quote(&table.name), each.join(", "))
}
