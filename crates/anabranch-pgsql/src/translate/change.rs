//! `UPDATE` and `DELETE`, and what they share with `INSERT`.
//!
//! SQLite's `RETURNING` cannot use an alias, so the table that is changed keeps its own name.

use sqlparser::ast::{
    Assignment, AssignmentTarget, Delete, Expr, FromTable, ObjectName, SelectItem, TableAlias,
    TableWithJoins, Update, UpdateTableFromKind,
};

use super::compare::row;
use super::from::Source;
use super::parse::{is_default, path, unnested};
use super::relation::{in_catalog, plain_table, typed};
use super::rows::Output;
use super::scope::Field;
use super::term::Term;
use super::{Draft, Translator, Verb, commas, refuse};
use crate::lexer::{quote_name, quote_text};
use crate::schema::{Attribute, Identity, Table, TableKind};
use crate::{Error, Result};

pub(super) struct Target<'a> {
    pub table: &'a Table,
    /// Its name for SQLite.
    pub sql: String,
    pub fields: Vec<Field>,
}

impl Target<'_> {
    /// The columns that a statement lists, each once.
    pub fn columns<'n>(
        &self,
        names: impl IntoIterator<Item = &'n ObjectName>,
    ) -> Result<Vec<Attribute>> {
        let mut columns: Vec<Attribute> = Vec::new();
        for name in names.into_iter().map(|name| path(name).join(".")) {
            if columns.iter().any(|column| column.name.eq_ignore_ascii_case(&name)) {
                return Err(Error::new(
                    "42701",
                    format!("column \"{name}\" specified more than once"),
                ));
            }
            columns.push(match self.table.require(&name) {
                Err(_) if name == "rowid" && self.table.kind == TableKind::Virtual => {
                    Attribute::new(&name, "INTEGER")
                }
                found => typed(self.table, &self.table.columns[found?]),
            });
        }
        Ok(columns)
    }
}

pub(super) fn generated(column: &Attribute) -> Error {
    Error::new(
        "428C9",
        format!("column \"{}\" is generated always, and can only be set to DEFAULT", column.name),
    )
}

impl<'a> Translator<'a> {
    pub(super) fn target(
        &mut self,
        path: &[String],
        alias: Option<&TableAlias>,
    ) -> Result<Target<'a>> {
        let schema = self.schema()?;
        let table = schema.find(path).map_err(|missing| {
            let is_ours = path.len() == 2 && ["agent", "system"].contains(&path[0].as_str());
            match is_ours || in_catalog(schema, path).is_some() {
                true => Error::new("42501", format!("{} is read-only", path.join("."))),
                false => missing,
            }
        })?;
        refuse(&[(
            table.kind == TableKind::View && table.triggers.is_empty(),
            "changing the rows of a view",
        )])?;
        let sql = quote_name(&table.name);
        let fields = self.fields(table, &format!("{sql}."))?;
        let Source { sql, fields } = Source { sql, fields }.named(&path[path.len() - 1], alias)?;
        Ok(Target { table, sql, fields })
    }

    fn only_target(&mut self, item: &TableWithJoins) -> Result<Target<'a>> {
        refuse(&[(!item.joins.is_empty(), "a join as the table to change")])?;
        plain_table(&item.relation).and_then(|(path, alias)| self.target(&path, alias))
    }

    /// What SQLite should store in the column for this term.
    pub(super) fn cell(&mut self, table: &Table, column: &Attribute, term: Term) -> Result<Term> {
        let is_never_null = term.is_never_null;
        let term = self.assign(term, column.declared, &format!("column \"{}\"", column.name))?;
        // SQLite would take NULL as a request for the next id.
        if !is_never_null && column.identity.is_some_and(|identity| identity != Identity::Rowid) {
            let arguments = [term.sql, quote_text(&table.name), quote_text(&column.name)];
            return Ok(Term::new(self.internal("#required", term.kind, &arguments)?, term.kind));
        }
        Ok(term)
    }

    pub(super) fn assignments(
        &mut self,
        target: &Target<'_>,
        list: &[Assignment],
    ) -> Result<String> {
        let names = |assignment: &Assignment| match &assignment.target {
            AssignmentTarget::ColumnName(name) => vec![name.clone()],
            AssignmentTarget::Tuple(names) => names.clone(),
        };
        let all: Vec<_> = list.iter().flat_map(names).collect();
        target.columns(&all).map_err(|error| {
            if error.code == "42701" { error.edit(|it| it.code = "42601") } else { error }
        })?;
        let assignment = |assignment: &Assignment| {
            let columns = target.columns(&names(assignment))?;
            let is_row = matches!(assignment.target, AssignmentTarget::Tuple(_));
            let values = match unnested(&assignment.value) {
                Expr::Subquery(query) if is_row => {
                    let rows = self.query(query)?;
                    require_as_many(columns.len(), rows.outputs.len())?;
                    let rows = self.retype(rows, |this, at, term| {
                        this.new_value(target, &columns[at], term)
                    })?;
                    let values = (1..=columns.len()).map(|number| format!("pg_only(c{number})"));
                    format!("SELECT {} FROM ({})", commas(values), rows.sql())
                }
                value => {
                    let values = if is_row { row(value) } else { vec![value] };
                    require_as_many(columns.len(), values.len())?;
                    let cells = columns
                        .iter()
                        .zip(values)
                        .map(|(column, value)| self.new_cell(target, column, value));
                    commas(cells.collect::<Result<Vec<_>>>()?)
                }
            };
            Ok(format!(
                "({}) = ({values})",
                commas(columns.iter().map(|column| quote_name(&column.name)))
            ))
        };
        Ok(commas(list.iter().map(assignment).collect::<Result<Vec<_>>>()?))
    }

    fn new_cell(
        &mut self,
        target: &Target<'_>,
        column: &Attribute,
        value: &Expr,
    ) -> Result<String> {
        if is_default(value) {
            refuse(&[(column.generated.is_some(), "setting a generated column to DEFAULT")])?;
            return self.drawn_default(target.table, column);
        }
        let term = self.in_clause("UPDATE", |this| this.expression(value))?;
        Ok(self.new_value(target, column, term)?.sql)
    }

    fn new_value(&mut self, target: &Target<'_>, column: &Attribute, term: Term) -> Result<Term> {
        if column.generated.is_some() || column.identity == Some(Identity::Always) {
            return Err(generated(column));
        }
        self.cell(target.table, column, term)
    }

    /// `others` are the columns of `FROM` or `USING`.
    pub(super) fn returning(
        &mut self,
        mut sql: String,
        verb: Verb,
        (target, others): (Target<'_>, Vec<Field>),
        list: Option<&[SelectItem]>,
    ) -> Result<Draft> {
        // No SQL holds a NUL, and no slot has this name.
        const OUT_OF_REACH: &str = "\0other\0";
        let others =
            others.into_iter().map(|it| Field { term: it.term.read_as(OUT_OF_REACH.into()), ..it });
        let fields = target.fields.into_iter().chain(others).collect();
        let first_read = self.tables_read.len();
        let mut outputs = list
            .map(|list| self.inside(fields, |this| this.select_list(list, "RETURNING")))
            .transpose()?;
        if self.tables_read[first_read..].contains(&target.table.name) {
            return Err(Error::unsupported(format!(
                "a subquery on \"{}\" in its own RETURNING",
                target.table.name
            ))
            .with_hint("Put the write in a WITH, and the subquery in the query that follows."));
        }
        for (index, Output { term, .. }) in outputs.iter_mut().flatten().enumerate() {
            *term = self.present(term.clone())?;
            refuse(&[(term.sql.contains(OUT_OF_REACH), "RETURNING a column of FROM or USING")])?;
            sql = sql + if index == 0 { " RETURNING " } else { ", " } + &term.sql;
        }
        Ok(Draft { sql, outputs, verb, target: Some(target.table.name.clone()), may_repeat: false })
    }

    /// The text of `FROM` or `USING`, and its columns. The target's come before them in the query.
    fn beside(
        &mut self,
        target: &Target<'_>,
        items: &[TableWithJoins],
    ) -> Result<(Vec<String>, Vec<Field>)> {
        let texts = self.sources(items)?;
        let others = std::mem::take(&mut self.level().fields);
        super::from::require_new_names(&target.fields, &others)?;
        self.level().fields = [&target.fields[..], &others].concat();
        Ok((texts, others))
    }

    /// The `WHERE`, if there is one. One statement changes a row only once.
    fn filter(&mut self, target: &Target<'_>, condition: Option<&Expr>) -> Result<String> {
        let own = condition.map(|it| self.condition(it, "WHERE")).transpose()?;
        let is_unwritten = self.is_unwritten(target.table, &format!("{}.", target.sql))?;
        let all: Vec<_> = own.into_iter().chain(is_unwritten).collect();
        Ok(if all.is_empty() { String::new() } else { format!(" WHERE {}", all.join(" AND ")) })
    }

    pub(super) fn update(&mut self, update: &Update) -> Result<Draft> {
        refuse(&[
            (update.or.is_some(), "UPDATE OR"),
            (!update.order_by.is_empty() || update.limit.is_some(), "ORDER BY or LIMIT in UPDATE"),
            (update.output.is_some(), "OUTPUT"),
            (update.on_cluster.is_some() || update.settings.is_some(), "ON CLUSTER or SETTINGS"),
        ])?;
        let items = match &update.from {
            Some(UpdateTableFromKind::AfterSet(items)) => &items[..],
            Some(UpdateTableFromKind::BeforeSet(_)) => {
                return Err(Error::unsupported("FROM before SET"));
            }
            None => &[],
        };
        let target = self.only_target(&update.table)?;
        let (sql, others) = self.inside(Vec::new(), |this| {
            let (mut from, others) = this.beside(&target, items)?;
            let mut sql = format!(
                "UPDATE {} SET {}",
                target.sql,
                this.assignments(&target, &update.assignments)?
            );
            // With `FROM`, SQLite computes every row before it changes any. Without, a subquery sees the changes.
            if from.is_empty() && this.tables_read.contains(&target.table.name) {
                from.push("(SELECT 1)".into());
            }
            sql.extend((!from.is_empty()).then(|| format!(" FROM {}", commas(from))));
            sql += &this.filter(&target, update.selection.as_ref())?;
            Ok::<_, Error>((sql, others))
        })?;
        self.returning(sql, Verb::Update, (target, others), update.returning.as_deref())
    }

    pub(super) fn delete(&mut self, delete: &Delete) -> Result<Draft> {
        refuse(&[
            (!delete.order_by.is_empty() || delete.limit.is_some(), "ORDER BY or LIMIT in DELETE"),
            (delete.output.is_some(), "OUTPUT"),
            (delete.on_cluster.is_some() || delete.settings.is_some(), "ON CLUSTER or SETTINGS"),
        ])?;
        let target = match &delete.from {
            FromTable::WithFromKeyword(items) if items.len() == 1 && delete.tables.is_empty() => {
                self.only_target(&items[0])?
            }
            _ => return Err(Error::syntax("syntax error: DELETE takes FROM and one table")),
        };
        let (filter, others) = self.inside(Vec::new(), |this| {
            let (using, others) =
                this.beside(&target, delete.using.as_deref().unwrap_or_default())?;
            let filter = this.filter(&target, delete.selection.as_ref())?;
            Ok::<_, Error>(match using.is_empty() {
                true => (filter, others),
                false => {
                    (format!(" WHERE EXISTS (SELECT 1 FROM {}{filter})", commas(using)), others)
                }
            })
        })?;
        self.returning(
            format!("DELETE FROM {}{filter}", target.sql),
            Verb::Delete,
            (target, others),
            delete.returning.as_deref(),
        )
    }
}

fn require_as_many(columns: usize, values: usize) -> Result<()> {
    if columns == values {
        Ok(())
    } else {
        Err(Error::syntax("number of columns does not match number of values"))
    }
}
