//! A query that has been translated, with its select list still open to change.

use super::term::Term;
use super::volatile::{FENCE, is_volatile};
use super::{Translator, commas};
use crate::{Column, Result};

#[derive(Clone)]
pub(super) struct Output {
    pub name: String,
    pub term: Term,
}

impl Output {
    pub fn column(&self) -> Column {
        Column { kind: self.term.kind, modifier: self.term.modifier, ..Column::text(&self.name) }
    }
}

#[derive(Clone, Default)]
pub(super) struct Rows {
    pub with: String,
    pub is_distinct: bool,
    pub outputs: Vec<Output>,
    /// Everything after the select list.
    pub tail: String,
    /// The `UNION` or the like that `tail` reads, as long as this adds nothing to it.
    pub compound: Option<String>,
    pub is_sorted: bool,
    pub is_limited: bool,
    pub has_one_row_at_most: bool,
}

impl Rows {
    pub fn sql(&self) -> String {
        if let Some(compound) = &self.compound {
            return format!("{}{compound}", self.with);
        }
        let list =
            (1..).zip(&self.outputs).map(|(number, it)| format!("{} AS c{number}", it.term.sql));
        let list = if self.outputs.is_empty() { "NULL".into() } else { commas(list) };
        format!(
            "{}SELECT {}{list}{}",
            self.with,
            if self.is_distinct { "DISTINCT " } else { "" },
            self.tail
        )
    }

    /// In a form that SQLite cannot flatten, if it has a volatile call.
    pub fn fenced_sql(&self) -> String {
        match self.sql() {
            sql if !is_volatile(&sql) => sql,
            sql if self.is_limited => format!("SELECT * FROM ({sql}){FENCE}"),
            sql => sql + FENCE,
        }
    }

    /// For a subquery. Without a limit, SQLite feels free to drop its order.
    pub fn ordered_sql(&self) -> String {
        let sql = self.fenced_sql();
        let needs_limit = self.is_sorted && !self.is_limited && !is_volatile(&sql);
        sql + if needs_limit { " LIMIT -1" } else { "" }
    }

    /// Its columns, for a query that has it in `FROM` under this alias.
    pub fn outputs_under(&self, alias: &str) -> Vec<Output> {
        let read = |(number, Output { name, term }): (usize, &Output)| Output {
            name: name.clone(),
            term: if term.is_unknown() {
                term.clone()
            } else {
                term.read_as(format!("{alias}.c{number}"))
            },
        };
        (1..).zip(&self.outputs).map(read).collect()
    }
}

impl Translator<'_> {
    /// `SELECT * FROM (rows)`
    pub(super) fn wrap(&mut self, rows: &Rows) -> Result<Rows> {
        let alias = self.new_alias()?;
        let (outputs, tail) =
            (rows.outputs_under(&alias), format!(" FROM ({}) AS {alias}", rows.ordered_sql()));
        Ok(Rows { outputs, tail, has_one_row_at_most: rows.has_one_row_at_most, ..Rows::default() })
    }

    /// Replaces each term of the select list, given its index.
    pub(super) fn retype(
        &mut self,
        rows: Rows,
        mut change: impl FnMut(&mut Self, usize, Term) -> Result<Term>,
    ) -> Result<Rows> {
        // What `DISTINCT` compares must stay as it is.
        let mut rows = if rows.is_distinct { self.wrap(&rows)? } else { rows };
        for (index, output) in rows.outputs.iter_mut().enumerate() {
            let term = change(self, index, output.term.clone())?;
            rows.compound.take_if(|_| term.sql != output.term.sql);
            output.term = term;
        }
        Ok(rows)
    }

    pub(super) fn settle_rows(&mut self, mut rows: Rows) -> Result<Rows> {
        for output in rows.outputs.iter_mut().filter(|output| output.term.is_unknown()) {
            output.term = self.settle(output.term.clone())?;
        }
        Ok(rows)
    }

    /// Makes the select list fit for `DISTINCT` or `UNION`.
    pub(super) fn make_sortable(&mut self, rows: &mut Rows) -> Result<()> {
        for Output { term, .. } in rows.outputs.iter_mut().filter(|it| !it.term.is_unknown()) {
            let sql = self.sortable(term)?;
            if sql != term.sql {
                (*term, rows.compound) = (term.read_as(sql), None);
            }
        }
        Ok(())
    }
}
