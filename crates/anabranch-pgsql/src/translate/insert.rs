//! `INSERT`, with `ON CONFLICT`.

use sqlparser::ast::{
    ConflictTarget, Insert, InsertOverriding, OnConflict, OnConflictAction, OnInsert, Query,
    SetExpr, TableAlias, TableObject, Values,
};

use super::change::{Target, generated};
use super::from::Source;
use super::parse::{is_default, name, path};
use super::rows::Output;
use super::term::Term;
use super::{Draft, Translator, Verb, commas, definition, refuse};
use crate::lexer::{quote_name, quote_names};
use crate::schema::{Attribute, Identity, Table};
use crate::{Error, Result};

fn refuse_other_dialects(insert: &Insert) -> Result<()> {
    let is_partitioned = insert.partitioned.is_some() || !insert.after_columns.is_empty();
    refuse(&[
        (
            insert.or.is_some() || insert.replace_into || insert.ignore,
            "INSERT OR, INSERT IGNORE or REPLACE",
        ),
        (
            insert.overwrite || insert.has_table_keyword || is_partitioned,
            "OVERWRITE, TABLE or PARTITION in INSERT",
        ),
        (insert.by_name, "BY NAME"),
        (!insert.assignments.is_empty(), "INSERT ... SET"),
        (insert.overriding == Some(InsertOverriding::User), "OVERRIDING USER VALUE"),
        (insert.output.is_some(), "OUTPUT"),
        (
            insert.priority.is_some() || insert.insert_alias.is_some(),
            "a priority or a row alias in INSERT",
        ),
        (insert.settings.is_some() || insert.format_clause.is_some(), "SETTINGS or FORMAT"),
        (insert.multi_table_insert_type.is_some(), "INSERT into several tables"),
    ])
}

/// Only here can `VALUES` hold `DEFAULT`, and each cell take the type of its column.
fn bare_values(query: &Query) -> Option<&Values> {
    let is_bare = query.with.is_none()
        && query.order_by.is_none()
        && query.limit_clause.is_none()
        && query.fetch.is_none();
    if let SetExpr::Values(values) = &*query.body { is_bare.then_some(values) } else { None }
}

/// The columns that are given, and what may be given for them.
struct Layout<'a> {
    table: &'a Table,
    columns: Vec<Attribute>,
    are_listed: bool,
    overrides_identity: bool,
}

impl Layout<'_> {
    fn fit(&mut self, width: usize) -> Result<()> {
        if width > self.columns.len() {
            return Err(Error::syntax("INSERT has more expressions than target columns"));
        }
        if width < self.columns.len() && self.are_listed {
            return Err(Error::syntax("INSERT has more target columns than expressions"));
        }
        self.columns.truncate(width);
        Ok(())
    }
}

impl Translator<'_> {
    pub(super) fn insert(&mut self, insert: &Insert) -> Result<Draft> {
        refuse_other_dialects(insert)?;
        let TableObject::TableName(table) = &insert.table else {
            return Err(Error::unsupported(&insert.table));
        };
        let alias = (insert.table_alias.as_ref()).map(|it| TableAlias {
            explicit: true,
            name: it.alias.clone(),
            columns: Vec::new(),
            at: None,
        });
        let target = self.target(&path(table), alias.as_ref())?;
        let are_listed = !insert.columns.is_empty();
        let columns = match are_listed {
            true => target.columns(&insert.columns)?,
            false => {
                target.table.columns.iter().filter(|column| !column.is_hidden).cloned().collect()
            }
        };
        let mut layout = Layout {
            table: target.table,
            columns,
            are_listed,
            overrides_identity: insert.overriding.is_some(),
        };
        let rows = self.inside(Vec::new(), |this| {
            match insert.source.as_deref().map(|it| (it, bare_values(it))) {
                Some((query, None)) => this.inserted_query(query, &mut layout),
                Some((_, Some(values))) => this.inserted_values(
                    &values.rows.iter().map(|row| &row.content[..]).collect::<Vec<_>>(),
                    &mut layout,
                ),
                None => this.inserted_values(&[&[]], &mut layout),
            }
        })?;
        let names = commas(layout.columns.iter().map(|column| quote_name(&column.name)));
        // To SQLite, this table's own name would mean the row that could not be inserted.
        let own = if target.table.name.eq_ignore_ascii_case("excluded") { "_target" } else { "" };
        let mut sql = format!(
            "INSERT INTO {}{}{own} ({names}) {rows}",
            target.sql,
            if own.is_empty() { "" } else { " AS " }
        );
        let mut may_repeat = false;
        match &insert.on {
            Some(OnInsert::OnConflict(clause)) => {
                let values = insert.source.as_deref().map(bare_values);
                may_repeat = matches!(clause.action, OnConflictAction::DoUpdate(_))
                    && values.is_some_and(|values| values.is_none_or(|it| it.rows.len() > 1));
                sql += &match own {
                    "" => self.on_conflict(&target, clause)?,
                    _ => {
                        let source = Source {
                            sql: own.into(),
                            fields: self.fields(target.table, "_target.")?,
                        };
                        let Source { sql, fields } = source.named("excluded", alias.as_ref())?;
                        self.on_conflict(&Target { table: target.table, sql, fields }, clause)?
                    }
                };
            }
            Some(_) => return Err(Error::unsupported("ON DUPLICATE KEY UPDATE")),
            None => {}
        }
        let draft =
            self.returning(sql, Verb::Insert, (target, Vec::new()), insert.returning.as_deref())?;
        Ok(Draft { may_repeat, ..draft })
    }

    fn inserted_cell(&mut self, layout: &Layout<'_>, index: usize, term: Term) -> Result<Term> {
        let column = &layout.columns[index];
        if column.generated.is_some()
            || (column.identity == Some(Identity::Always) && !layout.overrides_identity)
        {
            return Err(generated(column));
        }
        self.cell(layout.table, column, term)
    }

    fn inserted_values(
        &mut self,
        rows: &[&[sqlparser::ast::Expr]],
        layout: &mut Layout<'_>,
    ) -> Result<String> {
        if rows.iter().any(|row| row.len() != rows[0].len()) {
            return Err(Error::syntax("VALUES lists must all be the same length"));
        }
        layout.fit(rows[0].len())?;
        // The defaults come last, since how they are written depends on what the values call.
        let mut given = Vec::new();
        for row in rows {
            let mut cells = Vec::new();
            for (index, (value, column)) in row.iter().zip(&layout.columns).enumerate() {
                if !is_default(value) {
                    let term = self.in_clause("VALUES", |this| this.expression(value))?;
                    cells.push(Some(self.inserted_cell(layout, index, term)?.sql));
                } else if column.generated.is_none() {
                    cells.push(None);
                }
            }
            given.push(cells);
        }
        let table = layout.table;
        layout.columns.retain(|column| column.generated.is_none());
        layout.columns.extend(self.written_out(layout));
        if layout.columns.is_empty() {
            // SQLite needs a column, unless it is told `DEFAULT VALUES`, which takes no `ON CONFLICT`.
            layout.columns.extend(table.columns.iter().find(|it| it.generated.is_none()).cloned());
        }
        let mut texts = Vec::new();
        for cells in given {
            let cells = cells.into_iter().chain(std::iter::repeat(None)).zip(&layout.columns);
            let cells =
                cells.map(|(sql, it)| sql.map_or_else(|| self.inserted_default(table, it), Ok));
            texts.push(cells.collect::<Result<Vec<_>>>()?);
        }
        if texts.len() == 1 && layout.columns.iter().any(|it| self.shares_sequence(table, it)) {
            // PostgreSQL computes a single row in the table's order. SQLite's `VALUES` has the key last.
            let mut cells: Vec<_> = layout.columns.drain(..).zip(texts.remove(0)).collect();
            cells.sort_by_key(|(column, _)| table.position(&column.name));
            let sql = format!("SELECT {} WHERE true", commas(cells.iter().map(|cell| &cell.1)));
            layout.columns.extend(cells.into_iter().map(|cell| cell.0));
            return Ok(sql);
        }
        Ok(format!("VALUES {}", commas(texts.iter().map(|cells| format!("({})", commas(cells))))))
    }

    /// The columns that are left out, and whose defaults SQLite cannot be left to: its time would not
    /// be the transaction's, and it would draw from a sequence out of turn.
    fn written_out(&self, layout: &Layout<'_>) -> Vec<Attribute> {
        let is_written_out = |column: &&Attribute| {
            (column.default.as_deref().is_some_and(definition::is_written_out)
                || self.shares_sequence(layout.table, column))
                && layout.columns.iter().all(|it| it.name != column.name)
        };
        layout.table.columns.iter().filter(is_written_out).cloned().collect()
    }

    fn inserted_query(&mut self, query: &Query, layout: &mut Layout<'_>) -> Result<String> {
        // Wrapped, so that it ends in a `WHERE`, without which SQLite takes `ON CONFLICT` for a join's `ON`.
        let rows = self.query(query).and_then(|rows| self.wrap(&rows))?;
        layout.fit(rows.outputs.len())?;
        let mut rows =
            self.retype(rows, |this, index, term| this.inserted_cell(layout, index, term))?;
        for column in self.written_out(layout) {
            rows.outputs.push(Output {
                name: String::new(),
                term: Term::new(self.inserted_default(layout.table, &column)?, column.shown().0),
            });
            layout.columns.push(column);
        }
        Ok(rows.sql() + " WHERE true")
    }

    fn on_conflict(&mut self, target: &Target<'_>, clause: &OnConflict) -> Result<String> {
        let key = clause
            .conflict_target
            .as_ref()
            .map(|key| self.conflict_key(target, key))
            .transpose()?;
        let OnConflictAction::DoUpdate(update) = &clause.action else {
            return Ok(format!(" ON CONFLICT {} DO NOTHING", key.unwrap_or_default()));
        };
        let key = key.ok_or_else(|| {
            Error::syntax(
                "ON CONFLICT DO UPDATE requires inference specification or constraint name",
            )
        })?;
        let excluded =
            Source { sql: String::new(), fields: self.fields(target.table, "excluded.")? }
                .named("excluded", None)?;
        self.inside([&target.fields[..], &excluded.fields].concat(), |this| {
            let mut sql = format!(
                " ON CONFLICT {key} DO UPDATE SET {}",
                this.assignments(target, &update.assignments)?
            );
            let filter =
                update.selection.as_ref().map(|it| this.condition(it, "WHERE")).transpose()?;
            sql.extend(filter.map(|filter| format!(" WHERE {filter}")));
            Ok(sql)
        })
    }

    fn conflict_key(&mut self, target: &Target<'_>, key: &ConflictTarget) -> Result<String> {
        let table = target.table;
        match key {
            ConflictTarget::Columns { columns, predicate } => {
                let names: Vec<_> = columns.iter().map(name).collect();
                names.iter().try_for_each(|name| table.require(name).map(drop))?;
                // SQLite finds a partial index by its text, so this must be spelled as that was.
                let filter =
                    predicate.as_ref().map(|it| definition::predicate(it, table)).transpose()?;
                Ok(format!(
                    "({}){}",
                    quote_names(&names),
                    filter.map(|it| format!(" WHERE {it}")).unwrap_or_default()
                ))
            }
            ConflictTarget::OnConstraint(constraint) => {
                let name = path(constraint).join(".");
                let key = table
                    .constraints
                    .iter()
                    .find(|it| it.name == name)
                    .and_then(|it| it.rule.key());
                let missing = || {
                    Error::new(
                        "42704",
                        format!(
                            "constraint \"{name}\" for table \"{}\" does not exist",
                            table.name
                        ),
                    )
                };
                Ok(format!("({})", quote_names(key.ok_or_else(missing)?)))
            }
        }
    }
}
