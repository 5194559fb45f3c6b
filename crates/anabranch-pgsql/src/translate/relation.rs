//! What a name in `FROM` can mean: a `WITH` query, a table, a view, the catalog, or a system table.

use std::collections::HashMap;
use std::mem::{replace, take};
use std::rc::Rc;

use sqlparser::ast::{TableAlias, TableFactor};

use super::from::Source;
use super::parse::{self, path};
use super::scope::Field;
use super::term::{Form, Term};
use super::volatile::MARK;
use super::{Output, Translator, stock};
use crate::lexer::quote_name;
use crate::schema::{Attribute, Identity, Schema, Table, TableKind, no_relation};
use crate::types::Declared;
use crate::{Column, Error, Origin, Result, Type, catalog};

/// The catalog's columns of the types `int2vector` and `oidvector`.
const VECTORS: &[&str] = &["indkey", "indclass", "indoption", "indcollation"];

/// The columns of the tables that a statement reads, by their SQL.
#[derive(Default)]
pub(super) struct Origins(HashMap<String, Origin>);

impl Origins {
    pub fn column(&self, output: &Output) -> Column {
        let origin = self.0.get(&output.term.sql).copied().unwrap_or_default();
        Column { origin, ..output.column() }
    }
}

/// The name and the alias of a table that has no other clause. `ONLY` changes nothing: no table inherits.
pub(super) fn plain_table(factor: &TableFactor) -> Result<(Vec<String>, Option<&TableAlias>)> {
    match factor {
        TableFactor::Table {
            name,
            alias,
            args: None,
            with_hints,
            version: None,
            with_ordinality: false,
            partitions,
            json_path: None,
            sample: None,
            index_directives,
            inheritance: _,
        } if with_hints.is_empty() && partitions.is_empty() && index_directives.is_empty() => {
            Ok((path(name), alias.as_ref()))
        }
        other => Err(Error::unsupported(other)),
    }
}

/// Full-text and vector tables declare no types for the columns that they add.
pub(super) fn typed(table: &Table, column: &Attribute) -> Attribute {
    let kind = match (table.kind, column.name.as_str(), column.is_hidden) {
        (TableKind::Virtual, "rowid", _) | (TableKind::Virtual, "k", true) => Some(Type::Int8),
        (TableKind::Virtual, "rank" | "distance", true) => Some(Type::Float8),
        _ => None,
    };
    Attribute {
        declared: column.declared.or(kind.map(|kind| Declared(kind, -1))),
        ..column.clone()
    }
}

pub(super) fn in_catalog(schema: &Schema, path: &[String]) -> Option<catalog::Relation> {
    match path {
        [name] => catalog::relation("pg_catalog", name, schema),
        [namespace, name] => catalog::relation(namespace, name, schema),
        _ => None,
    }
    .or_else(|| schema.search(path, |name| schema.sequence(name)).map(catalog::sequence_state))
}

impl<'a> Translator<'a> {
    pub(super) fn schema(&self) -> Result<&'a Schema> {
        Ok(self.environment.as_ref().ok_or_else(|| stock::lacks("a table"))?.schema)
    }

    pub(super) fn relation(&mut self, path: &[String]) -> Result<Source> {
        let (schema, alias) = (self.schema()?, self.new_alias()?);
        let may_rescan = self.may_rescan();
        if let Some(table) = self.common_tables.iter_mut().rfind(|it| path == [it.name.as_str()]) {
            table.is_read = true;
            table.is_rescanned |= may_rescan;
            let mark = if table.is_volatile { MARK } else { "" };
            return Ok(Source::of_rows(&format!("{mark}{}", table.alias), &alias, &table.rows));
        }
        if let Some(table) = self.bound_table(path)? {
            self.tables_read.push(table.name.clone());
            let source = match &table.original {
                Some(query) => self.expand(table, query)?,
                None => {
                    let fields = self.fields(table, &format!("{alias}."))?;
                    Source { sql: format!("{} AS {alias}", quote_name(&table.name)), fields }
                }
            };
            return Ok(Source { fields: self.bound_fields(path, table, source.fields), ..source });
        }
        let source = match (path, in_catalog(schema, path)) {
            (_, Some(relation)) => {
                let field = |(name, kind): &(&str, Type)| {
                    let form = if VECTORS.contains(name) { Form::Vector } else { Form::Plain };
                    Field::new(
                        name,
                        Term::new(format!("{alias}.{}", quote_name(name)), *kind).with_form(form),
                    )
                };
                Source {
                    sql: format!("({}) AS {alias}", relation.sql),
                    fields: relation.columns.iter().map(field).collect(),
                }
            }
            ([schema, name], _) if schema == "agent" || schema == "system" => {
                let fields = self.external_fields(&path.join("."), &alias)?;
                Source { sql: format!("{schema}.{} AS {alias}", quote_name(name)), fields }
            }
            _ => return Err(no_relation(&path.join("."))),
        };
        if self.is_stock { Err(stock::lacks(&path.join("."))) } else { Ok(source) }
    }

    /// Those of a table such as `agent.threads`. Its times, which are text in SQLite, get their type here.
    pub(super) fn external_fields(&mut self, table: &str, alias: &str) -> Result<Vec<Field>> {
        let columns = self
            .environment
            .as_mut()
            .map(|it| (it.external)(table))
            .transpose()?
            .unwrap_or_default();
        let field = |&(name, declared): &(&str, &str)| {
            let kind = if declared == "INTEGER" { Type::Int8 } else { Type::Text };
            let term = Term::new(format!("{alias}.{}", quote_name(name)), kind);
            let is_time = name == "time" || name.ends_with("_at");
            Ok(Field::new(
                name,
                if is_time { self.convert(term, Type::Timestamptz)? } else { term },
            ))
        };
        columns.iter().filter(|(_, declared)| *declared != "HIDDEN").map(field).collect()
    }

    /// `prefix` is the table's alias with its dot, or nothing.
    pub(super) fn fields(&mut self, table: &Table, prefix: &str) -> Result<Vec<Field>> {
        let column = |it: &Attribute| {
            Ok(Field {
                is_hidden: it.is_hidden,
                ..Field::new(&it.name, self.stored(&typed(table, it), prefix)?)
            })
        };
        let mut fields: Vec<_> = table.columns.iter().map(column).collect::<Result<_>>()?;
        if let Some(object) =
            self.environment.as_ref().and_then(|it| it.schema.objects().relation(&table.name))
        {
            let origin = |(field, number): (&Field, i16)| {
                (field.term.sql.clone(), Origin(object.oid as u32, number))
            };
            self.origins.0.extend(fields.iter().zip(1..).map(origin));
        }
        let key = table.primary_key().iter().filter_map(|name| table.position(name));
        let key: Rc<[_]> = key.map(|index| fields[index].term.sql.clone()).collect();
        fields.iter_mut().for_each(|field| field.primary_key = key.clone());
        // The rows of a full-text or a vector table have no other id.
        if table.kind == TableKind::Virtual && table.position("rowid").is_none() {
            fields.push(Field {
                is_hidden: true,
                ..Field::new("rowid", Term::new(format!("{prefix}rowid"), Type::Int8))
            });
        }
        Ok(fields)
    }

    fn stored(&self, column: &Attribute, prefix: &str) -> Result<Term> {
        let sql = format!("{prefix}{}", quote_name(&column.name));
        let is_never_null = column.not_null || column.identity == Some(Identity::Rowid);
        Ok(Term { is_never_null, ..self.column_value(sql, column.declared)? })
    }

    /// A view that was made over the wire, from its own text. It sees nothing of the statement around it.
    fn expand(&mut self, view: &Table, query: &str) -> Result<Source> {
        let (query, is_joined) = (parse::query(query)?, !self.level().has_one_source);
        let outside =
            (take(&mut self.levels), take(&mut self.common_tables), take(&mut self.slots.places));
        let schema = self.schema()?;
        self.environment.iter_mut().for_each(|it| it.schema = schema.inside(view));
        let tables = (
            replace(&mut self.bound_tables, view.bound_tables.clone()),
            take(&mut self.found_tables),
        );
        let source = self.derived(&query, is_joined);
        (self.bound_tables, self.found_tables) = tables;
        self.environment.iter_mut().for_each(|it| it.schema = schema);
        (self.levels, self.common_tables, self.slots.places) = outside;
        let Source { sql, fields } = source?;
        // A `*` can have grown if the view has no record of its tables, and then only the names tell which it had.
        let has_grown = fields.len() != view.columns.len();
        let field = |(index, column): (usize, &Attribute)| {
            let by_name = fields.iter().find(|field| has_grown && field.name == column.name);
            let found = by_name.or(fields.get(index)).ok_or_else(|| {
                Error::new(
                    "42703",
                    format!(
                        "column \"{}\" of view \"{}\" no longer exists",
                        column.name, view.name
                    ),
                )
            });
            Ok(Field::new(&column.name, found?.term.clone()))
        };
        Ok(Source {
            sql,
            fields: view.columns.iter().enumerate().map(field).collect::<Result<_>>()?,
        })
    }
}
