//! A `WITH` that changes rows. SQLite has none, so each of its queries runs as a statement of its
//! own, and hands its rows to the later ones in a parameter.
//!
//! In PostgreSQL all the parts see the tables as they were before. So those that need no write's rows
//! run first, and the others read a written table with its changed rows put back.

use sqlparser::ast::{Cte, Query, SetExpr, With};

use super::locking::identity;
use super::parse::name;
use super::query::CommonTable;
use super::rows::{Output, Rows};
use super::slots::Slot;
use super::{Draft, Translator, Verb, commas};
use crate::lexer::{Syntax, quote_name, tokens};
use crate::schema::Table;
use crate::{Error, Result, Type};

/// A table that an earlier step may have changed.
#[derive(Clone, Debug)]
pub(crate) struct Written {
    pub table: String,
    /// The places of the columns that identify a row.
    pub key: Vec<usize>,
}

fn changes_rows(query: &Query) -> bool {
    matches!(*query.body, SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_))
}

pub(super) fn writing_with(query: &Query) -> Option<&With> {
    query.with.as_ref().filter(|with| with.cte_tables.iter().any(|it| changes_rows(&it.query)))
}

fn mentions_any(query: &Query, names: &[String]) -> bool {
    let is_named = |word: &str| names.iter().any(|name| name.eq_ignore_ascii_case(word));
    tokens(&query.to_string(), Syntax::Postgres).any(|token| is_named(&token.content()))
}

impl Translator<'_> {
    /// Gives the statement's own part. It and the others are in `self.steps`, in the order to run them.
    pub(super) fn in_steps(&mut self, query: &Query, with: &With) -> Result<Draft> {
        let (mut definitions, mut late_names) = (Vec::new(), Vec::new());
        let (mut early, mut late) = (Vec::new(), Vec::new());
        for (place, table) in with.cte_tables.iter().enumerate() {
            let own_name = name(&table.alias.name);
            if with.cte_tables[..place].iter().any(|other| name(&other.alias.name) == own_name) {
                let message = format!("WITH query name \"{own_name}\" specified more than once");
                return Err(Error::new("42712", message));
            }
            let is_late = changes_rows(&table.query) || mentions_any(&table.query, &late_names);
            self.sees_writes = is_late;
            let (draft, alias) = self.step(table, with, &definitions)?;
            let outputs = draft.outputs.as_deref().unwrap_or_default();
            let (rows, kinds) =
                (self.slots.mark(Slot::Rows(place)), outputs.iter().map(|it| it.term.kind));
            let names: Vec<_> = (1..=outputs.len()).map(|number| format!("c{number}")).collect();
            definitions.push(format!(
                "{alias} AS MATERIALIZED ({})",
                self.unpacked(&rows, kinds.zip(names))?
            ));
            draft.target.iter().try_for_each(|target| self.note_written(target))?;
            late_names.extend(is_late.then_some(own_name));
            if is_late { &mut late } else { &mut early }.push((Some(place), draft));
        }
        let own = Query { with: None, ..query.clone() };
        self.sees_writes = changes_rows(&own) || mentions_any(&own, &late_names);
        let draft = self.outermost_query(&own)?.after(&definitions);
        if self.sees_writes { &mut late } else { &mut early }.push((None, draft.clone()));
        self.steps = early.into_iter().chain(late).collect();
        Ok(draft)
    }

    /// Translates one query of the `WITH`, and puts it in reach under the alias that is returned.
    fn step(
        &mut self,
        table: &Cte,
        with: &With,
        definitions: &[String],
    ) -> Result<(Draft, String)> {
        if changes_rows(&table.query) {
            if writing_with(&table.query).is_some() {
                return Err(Error::unsupported("a WITH that changes rows inside another"));
            }
            let (reach, alias) = (self.common_tables.len(), format!("_with{}", self.new_alias()?));
            let draft = self.outermost_query(&table.query)?.after(definitions);
            self.common_tables.truncate(reach);
            self.declare(table, &alias, draft.outputs.clone().unwrap_or_default())?;
            return Ok((draft, alias));
        }
        let own = self.with(Some(&With { cte_tables: vec![table.clone()], ..with.clone() }))?;
        let Some(CommonTable { alias, rows: Rows { outputs, .. }, .. }) = self.common_tables.last()
        else {
            unreachable!("it was declared above");
        };
        let draft = Draft::query(format!("{own}SELECT * FROM {alias}"), outputs.clone());
        Ok((draft.after(definitions), alias.clone()))
    }

    /// A query of the rows in a parameter, with these types and names.
    fn unpacked(
        &self,
        rows: &str,
        columns: impl Iterator<Item = (Type, String)>,
    ) -> Result<String> {
        let column = |(at, (kind, name)): (usize, (Type, String))| {
            Ok(format!(
                "{} AS {name}",
                self.internal("#field", kind, &["a", &(at + 1).to_string()])?
            ))
        };
        let list: Vec<_> = columns.enumerate().map(column).collect::<Result<_>>()?;
        let list = if list.is_empty() { "NULL".into() } else { commas(list) };
        Ok(format!("SELECT {list} FROM {}", self.internal("unnest", Type::Text, &[rows])?))
    }

    /// With the tables that its changes can cascade to.
    fn note_written(&mut self, target: &str) -> Result<()> {
        let (schema, mut left) = (self.schema()?, vec![target]);
        while let Some(table) = left.pop().and_then(|name| schema.get(name)) {
            if self.written.iter().all(|it| it.table != table.name) {
                self.written.push(Written { table: table.name.clone(), key: identity(table) });
                let children = schema.references_to(&table.name).into_iter();
                let cascading =
                    children.filter(|it| it.2.on_delete.is_some() || it.2.on_update.is_some());
                left.extend(cascading.map(|it| it.0.name.as_str()));
            }
        }
        Ok(())
    }

    /// The condition that no earlier step has written this row of the table, if one may have.
    pub(super) fn is_unwritten(&mut self, table: &Table, prefix: &str) -> Result<Option<String>> {
        let place = self.written.iter().position(|it| it.table == table.name);
        let Some(place) = place.filter(|_| self.sees_writes) else { return Ok(None) };
        if table.primary_key().is_empty() {
            let what = format!("using \"{}\" again after a write to it inside WITH", table.name);
            return Err(Error::unsupported(what).with_hint("Give the table a primary key."));
        }
        let key = self.written[place].key.iter().map(|at| &table.columns[*at]);
        let key: Vec<_> = key.map(|it| (it.shown().0, quote_name(&it.name))).collect();
        let own = commas(key.iter().map(|it| format!("{prefix}{}", it.1)));
        let written = self.slots.mark(Slot::WrittenKeys(place));
        Ok(Some(format!("({own}) NOT IN ({})", self.unpacked(&written, key.into_iter())?)))
    }

    /// A query of the table as it was before the earlier steps, if they may have changed it.
    pub(super) fn as_it_was(&mut self, table: &Table) -> Result<Option<String>> {
        let Some(condition) = self.is_unwritten(table, "")? else { return Ok(None) };
        let place = self.written.iter().position(|it| it.table == table.name).unwrap_or(0);
        let columns = table.columns.iter().map(|it| (it.shown().0, quote_name(&it.name)));
        let (old, name) = (self.slots.mark(Slot::OldRows(place)), quote_name(&table.name));
        Ok(Some(format!(
            "SELECT * FROM {name} WHERE {condition} UNION ALL {}",
            self.unpacked(&old, columns)?
        )))
    }
}

impl Draft {
    pub(super) fn query(sql: String, outputs: Vec<Output>) -> Self {
        Self { sql, outputs: Some(outputs), verb: Verb::Select, target: None, may_repeat: false }
    }

    /// With these first in its `WITH`.
    fn after(self, definitions: &[String]) -> Self {
        let sql = match (self.sql.strip_prefix("WITH "), commas(definitions)) {
            _ if definitions.is_empty() => return self,
            (Some(rest), list) => format!("WITH {list}, {rest}"),
            (None, list) => format!("WITH {list} {}", self.sql),
        };
        Self { sql, ..self }
    }
}
