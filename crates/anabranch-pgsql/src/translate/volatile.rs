//! Calls such as `nextval` and `random`, which must run once for each row.
//!
//! SQLite copies a subquery's expression to each place that reads its column, and our own text repeats
//! an expression that is also a key. So such a call is computed in a subquery that SQLite cannot flatten.

use std::collections::HashSet;

use sqlparser::ast::TableFactor;

use super::order::SortKey;
use super::rows::{Output, Rows};
use super::scope::Field;
use super::select::Item;
use super::term::Term;
use super::{Translator, commas};
use crate::{Error, Result, Type};

/// Comes before each such call, so any text shows whether it has one.
pub(super) const MARK: &str = "/* volatile */";

/// SQLite neither flattens a subquery that has an offset, nor moves a condition into it.
pub(super) const FENCE: &str = " LIMIT -1 OFFSET 0";

/// SQLite moves no table of a join from after this to before it.
const JOIN_BARRIER: &str = " CROSS JOIN (SELECT 1)";

/// Those among the catalog's functions.
pub(super) const SESSION_FUNCTIONS: &[&str] =
    &["nextval", "setval", "currval", "lastval", "set_config"];

pub(super) fn is_volatile(sql: &str) -> bool {
    sql.contains(MARK)
}

/// What must follow an item of `FROM` in its join. One that can read the items before it is computed
/// each time that its loop starts, so no later table may become a loop around it.
pub(super) fn after_item(item: &TableFactor, sql: &str) -> &'static str {
    let is_lateral = matches!(
        item,
        TableFactor::Derived { lateral: true, .. }
            | TableFactor::Table { args: Some(_), .. }
            | TableFactor::Function { .. }
            | TableFactor::UNNEST { .. }
    );
    if is_lateral && is_volatile(sql) { JOIN_BARRIER } else { "" }
}

/// For a function in `FROM`. SQLite runs a subquery once, unless it reads the tables before it.
pub(super) fn computed_once(term: Term) -> Term {
    if is_volatile(&term.sql) {
        Term { sql: format!("(SELECT {})", term.sql), ..term }
    } else {
        term
    }
}

/// SQLite would compute a key once, to look it up in an index. A plus hides the test from its planner.
/// A subquery runs only once in PostgreSQL too, and so keeps the index.
pub(super) fn tested_per_row(test: String, keys: &[String]) -> Term {
    let has_call = keys.iter().any(|key| is_volatile(key) && !key.contains("(SELECT "));
    Term::boolean(if has_call { format!("(+{test})") } else { test })
}

/// For an aggregate that sorts its argument. SQLite computes that once only if it is its own key.
pub(super) fn require_one_call(name: &str, argument: &str, keys: &[SortKey]) -> Result<()> {
    if !is_volatile(argument) || matches!(keys, [key] if key.sql == argument) {
        return Ok(());
    }
    Err(Error::unsupported(format!("sorting this volatile argument of {name}()"))
        .with_hint("Compute the argument in a subquery."))
}

/// A key finds its column by its text, and two calls that read alike have different values.
pub(super) fn tell_apart(outputs: &mut [Output]) {
    let mut seen = HashSet::new();
    for (at, Output { term, .. }) in outputs.iter_mut().enumerate() {
        if is_volatile(&term.sql) && !seen.insert(term.sql.clone()) {
            term.sql.insert_str(0, &format!("/* {at} */"));
        }
    }
}

/// Adds a column to a subquery's list, and gives it as read from outside.
fn pass(outputs: &mut Vec<Output>, alias: &str, term: &Term) -> Term {
    outputs.push(Output { name: String::new(), term: term.clone() });
    term.read_as(format!("{alias}.c{}", outputs.len()))
}

impl Translator<'_> {
    /// Counts a call, and marks it unless it is for a table's definition.
    pub(super) fn volatile(&mut self, sql: String) -> String {
        self.volatile_calls += 1;
        if self.environment.is_some() { format!("{MARK}{sql}") } else { sql }
    }

    /// Whether SQLite may run an item of the present `FROM` many times: in a join, or for an outer row.
    pub(super) fn may_rescan(&self) -> bool {
        self.levels.iter().any(|level| !level.has_one_source || !level.clause.is_empty())
    }

    /// Moves `FROM` and `WHERE` into a subquery that also computes the volatile keys of `GROUP BY`.
    pub(super) fn before_grouping(
        &mut self,
        from: &[String],
        filter: Option<String>,
    ) -> Result<String> {
        let (alias, mut rows) = (self.new_alias()?, Rows::default());
        let mut fields = std::mem::take(&mut self.level().fields);
        let old: Vec<_> = fields.iter().map(|field| field.term.sql.clone()).collect();
        let moved = |sql: &String| {
            old.iter().position(|it| it == sql).map(|at| format!("{alias}.c{}", at + 1))
        };
        for field in &mut fields {
            field.term = pass(&mut rows.outputs, &alias, &field.term);
            field.primary_key = field.primary_key.iter().filter_map(moved).collect();
        }
        self.level().fields = fields;
        for (expr, sql) in std::mem::take(&mut self.level().group_keys) {
            let Some(expr) = expr.filter(|_| is_volatile(&sql)) else { continue };
            let term = self.expression(&expr)?;
            let term = pass(&mut rows.outputs, &alias, &term);
            self.level().computed.push((expr, term));
        }
        rows.tail.extend((!from.is_empty()).then(|| format!(" FROM {}", commas(from))));
        rows.tail.extend(filter.map(|filter| format!(" WHERE {filter}")));
        Ok(format!("({}{FENCE}) AS {alias}", rows.sql()))
    }

    /// PostgreSQL computes a volatile column after the sort, and only for the rows within the limit.
    /// This takes such columns out of `rows`, and gives the select list of a query around it.
    pub(super) fn after_sorting(
        &mut self,
        rows: &mut Rows,
        items: &[Item<'_>],
        sorted_by: &[Term],
    ) -> Result<(Vec<Output>, String)> {
        let alias = self.new_alias()?;
        let mut outputs = rows.outputs_under(&alias);
        for (at, item) in items.iter().enumerate() {
            let sql = rows.outputs[at].term.sql.clone();
            if !is_volatile(&sql) || sorted_by.iter().any(|key| key.sql == sql) {
                continue;
            }
            let mut fields: Vec<Field> = self.level().fields.clone();
            for Field { term, .. } in &mut fields {
                if sql.contains(term.key.as_ref().unwrap_or(&term.sql)) {
                    *term = pass(&mut rows.outputs, &alias, term);
                }
            }
            // This fails for a column with an aggregate or a window, which stays where it is.
            if let Ok(term) = self.inside(fields, |this| this.item(item)) {
                outputs[at].term = term;
                rows.outputs[at].term = Term::new("NULL", Type::Text);
            }
        }
        Ok((outputs, alias))
    }
}
