//! The tables in SQLite's dialect. They are made in a scratch database by the translator that serves
//! the Postgres protocol, piece by piece, so that a piece it refuses becomes a note.

use std::collections::HashMap;

use anabranch::{Connection, Database, Error, ErrorKind, Result, Value, quote_identifier as quote};
use anabranch_pgsql::{Session, Type, parse};

use super::catalog::{Column, Enumeration, Table};
use crate::columns::plain;

/// By table and column, why it has to be text.
pub(crate) type AsText = HashMap<(String, String), String>;

/// A row of `sqlite_schema`.
#[derive(PartialEq)]
pub(crate) struct Object {
    pub kind: String,
    pub name: String,
    pub table: String,
    pub sql: String,
}

pub(crate) struct Schema {
    pub tables: Vec<Object>,
    /// What is made after the rows are in.
    pub indexes: Vec<Object>,
    /// By table, the columns that take values.
    pub stored: Vec<Vec<(String, Type)>>,
    pub notes: Vec<String>,
}

struct Scratch {
    session: Session,
    notes: Vec<String>,
    enums: Vec<Enumeration>,
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

impl Scratch {
    /// Makes it in `public`, where the tables go too.
    fn enumeration(&mut self, wanted: &Enumeration) -> Result<Type, String> {
        let Enumeration { name, labels, .. } = wanted;
        if !self.enums.contains(wanted) {
            let list = labels.iter().map(|label| literal(label)).collect::<Vec<_>>().join(", ");
            self.run(&format!("CREATE TYPE {} AS ENUM ({list})", quote(name)))?;
            self.enums.push(wanted.clone());
        }
        Type::enumeration("public", name, labels).map_err(|error| error.message.clone())
    }

    fn run(&mut self, sql: &str) -> Result<(), String> {
        let local = |sql: String, it: &Enumeration| match it.source.contains('.') {
            true => sql.replace(&format!("::{}", it.source), &format!("::{}", quote(&it.name))),
            false => sql,
        };
        let (sql, session) = (self.enums.iter().fold(sql.to_owned(), local), &mut self.session);
        let done = parse(&sql).and_then(|statements| {
            statements.iter().try_for_each(|statement| {
                let prepared = session.prepare(statement, &[])?;
                session.execute(&prepared, Vec::new(), true, &mut |_| Ok(())).map(drop)
            })
        });
        done.inspect_err(|_| session.fail())
            .and(session.sync())
            .map_err(|error| error.message.clone())
    }

    /// Whether a table with these columns can be made.
    fn probe(&mut self, columns: &str) -> Result<(), String> {
        self.run(&format!("CREATE TABLE anabranch_probe ({columns}); DROP TABLE anabranch_probe"))
    }

    /// Its name and type, and the type that reads its values.
    fn typed(&mut self, table: &Table, column: &Column, as_text: &AsText) -> (String, Type) {
        let Column { name, declared, base, .. } = column;
        let (place, mut own) =
            (format!("{}.{name}", table.name), format!("{} {base}", quote(name)));
        let kind = match as_text.get(&(table.name.clone(), name.clone())) {
            Some(why) => Err(why.clone()),
            None if let Some(enumeration) = &column.enumeration => {
                let brackets = if base.ends_with("[]") { "[]" } else { "" };
                own = format!("{} public.{}{brackets}", quote(name), quote(&enumeration.name));
                self.enumeration(enumeration)
                    .map(|it| if brackets.is_empty() { it } else { it.array() })
            }
            None => Type::from_oid(column.base_oid)
                .filter(|_| self.probe(&own).is_ok())
                .ok_or_else(|| "there is no such type here".to_owned()),
        };
        self.notes.extend(match &kind {
            Err(why) => Some(format!("{place} is kept as text instead of {declared}: {why}. Cast it to compute with it")),
            Ok(_) if declared != base => Some(format!("{place} is {base}, without the checks of the domain {declared}")),
            Ok(Type::Numeric) if !is_narrow(base) => Some(format!(
                "{place} is {declared}: each value fits, but a new one can have only 15 significant digits"
            )),
            Ok(_) => None,
        });
        self.notes.extend(
            column
                .collation
                .iter()
                .map(|it| format!("{place} sorts by code point, not by the collation {it}")),
        );
        kind.map_or_else(|_| (format!("{} text", quote(name)), Type::Text), |kind| (own, kind))
    }

    /// For a default such as `'INV-' || nextval('invoices')`. It makes the column a sequence of its own.
    fn computed_default(&mut self, table: &Table, column: &Column) -> Option<String> {
        let (last, (before, after)) = column.sequence.zip(column.around_next_value())?;
        let name = quote(&format!("{}_{}_seq", table.name, column.name));
        self.run(&format!("CREATE SEQUENCE {name} START {}", last.saturating_add(1).max(1)))
            .ok()?;
        Some(format!(" DEFAULT {before}nextval({}){after}", literal(&name)))
    }

    /// Gives the columns that take values.
    fn create(&mut self, table: &Table, as_text: &AsText) -> Result<Vec<(String, Type)>> {
        let (mut parts, kinds): (Vec<_>, Vec<_>) =
            table.columns.iter().map(|it| self.typed(table, it, as_text)).unzip();
        let key = table.constraints.first().filter(|it| it.1.starts_with("PRIMARY KEY"));
        parts.extend(key.map(|(name, key)| format!("CONSTRAINT {} {key}", quote(name))));
        let mut stored = Vec::new();
        for (at, (column, kind)) in table.columns.iter().zip(kinds).enumerate() {
            let extra = match (&column.expression, column.is_generated) {
                _ if column.is_serial() => Some(" GENERATED BY DEFAULT AS IDENTITY".to_owned()),
                _ if let Some(default) = self.computed_default(table, column) => Some(default),
                (Some(formula), true) => Some(format!(" GENERATED ALWAYS AS ({formula}) STORED")),
                (default, _) => default.as_ref().map(|it| format!(" DEFAULT {it}")),
            };
            parts[at].push_str(if column.is_required { " NOT NULL" } else { "" });
            let mut is_computed = false;
            if let Some(extra) = extra {
                let length = parts[at].len();
                parts[at].push_str(&extra);
                match self.probe(&parts.join(", ")) {
                    Ok(()) => is_computed = column.is_generated,
                    Err(why) => {
                        parts[at].truncate(length);
                        self.notes.push(format!(
                            "{}.{} has its values, but not its{extra}: {why}",
                            table.name, column.name
                        ));
                    }
                }
            }
            stored.extend((!is_computed).then(|| (column.name.clone(), kind)));
        }
        let created =
            self.run(&format!("CREATE TABLE {} ({})", quote(&table.name), parts.join(", ")));
        created.map_err(|why| {
            Error::new(ErrorKind::Sql, format!("cannot make table {:?}: {why}", table.name))
        })?;
        for column in &table.columns {
            let is_key = key.is_some_and(|it| {
                it.1.replace('"', "") == format!("PRIMARY KEY ({})", column.name)
            });
            if let Some(last @ 1..) = column.sequence.filter(|_| !is_key && column.is_serial()) {
                let (own, name) = (literal(&quote(&table.name)), literal(&column.name));
                let refused = self
                    .run(&format!("SELECT setval(pg_get_serial_sequence({own}, {name}), {last})"));
                self.notes.extend(refused.err().map(|why| {
                    format!("the sequence of {}.{} starts anew: {why}", table.name, column.name)
                }));
            }
        }
        Ok(stored)
    }

    fn add(&mut self, table: &Table, what: &str, name: &str, sql: &str) {
        let refused = if sql.ends_with("NOT VALID") {
            Some("it is not valid".to_owned())
        } else {
            self.run(sql).err()
        };
        self.notes.extend(
            refused.map(|why| format!("the {what} {name:?} of {} is left out: {why}", table.name)),
        );
    }
}

fn is_narrow(numeric: &str) -> bool {
    let digits = numeric.split(['(', ',', ')']).nth(1).and_then(|it| it.parse::<u32>().ok());
    digits.is_some_and(|digits| digits <= 15)
}

pub(crate) fn objects(connection: &mut Connection) -> Result<Vec<Object>> {
    let select = "SELECT type, name, tbl_name, sql FROM main.sqlite_schema
        WHERE sql NOT NULL AND name NOT GLOB 'sqlite_*' ORDER BY rowid";
    let object = |row: &Vec<Value>| {
        let [kind, name, table, sql] = [0, 1, 2, 3].map(|at| plain(&row[at]).into_owned());
        Object { kind, name, table, sql }
    };
    Ok(connection.execute(select, ())?.rows.iter().map(object).collect())
}

pub(crate) fn translate(tables: &[Table], as_text: &AsText) -> Result<Schema> {
    let db = Database::open(":memory:")?;
    let session = Session::open(db.clone(), "main", &[]);
    let session = session.map_err(|error| Error::new(ErrorKind::Internal, &error.message))?;
    let mut scratch = Scratch { session, notes: Vec::new(), enums: Vec::new() };
    let stored =
        tables.iter().map(|table| scratch.create(table, as_text)).collect::<Result<_>>()?;
    // A foreign key needs the index of what it refers to.
    for wants_references in [false, true] {
        for table in tables {
            let own = quote(&table.name);
            for (name, rule) in
                table.constraints.iter().filter(|it| !it.1.starts_with("PRIMARY KEY"))
            {
                if rule.starts_with("FOREIGN KEY") == wants_references {
                    let unqualified = |rule: String, it: &Table| {
                        let source = it.source.trim_start_matches("ONLY ");
                        rule.replace(
                            &format!("REFERENCES {source}("),
                            &format!("REFERENCES {}(", quote(&it.name)),
                        )
                    };
                    let rule = tables.iter().fold(rule.clone(), unqualified);
                    scratch.add(
                        table,
                        "constraint",
                        name,
                        &format!("ALTER TABLE {own} ADD CONSTRAINT {} {rule}", quote(name)),
                    );
                }
            }
            for (name, is_unique, rest) in table.indexes.iter().filter(|_| !wants_references) {
                let unique = if *is_unique { "UNIQUE " } else { "" };
                scratch.add(
                    table,
                    "index",
                    name,
                    &format!("CREATE {unique}INDEX {} ON {own}{rest}", quote(name)),
                );
            }
        }
    }
    for table in tables {
        scratch.notes.extend(
            table
                .triggers
                .iter()
                .map(|it| format!("the trigger {it:?} of {} is left out", table.name)),
        );
    }
    let (tables, indexes) =
        objects(&mut db.main().connect()?)?.into_iter().partition(|it| it.kind == "table");
    Ok(Schema { tables, indexes, stored, notes: scratch.notes })
}
