//! Whole queries: `WITH`, `VALUES` and the set operations.

use sqlparser::ast::{
    Cte, CteAsMaterialized, OrderByExpr, Query, SetExpr, SetOperator, SetQuantifier, Values, With,
};

use super::from::rename;
use super::order::{SortKey, order_of, output};
use super::parse::name;
use super::rows::{Output, Rows};
use super::scope::Field;
use super::term::Term;
use super::volatile::{MARK, is_volatile};
use super::{Translator, commas, refuse};
use crate::types::Declared;
use crate::types::cast::Coercion;
use crate::{Error, Result};

pub(super) struct CommonTable {
    pub name: String,
    pub alias: String,
    /// Only its outputs are set.
    pub rows: Rows,
    pub is_read: bool,
    pub is_volatile: bool,
    pub is_rescanned: bool,
}

fn keeps_duplicates(quantifier: &SetQuantifier) -> Result<bool> {
    match quantifier {
        SetQuantifier::All => Ok(true),
        SetQuantifier::Distinct | SetQuantifier::None => Ok(false),
        other => Err(Error::unsupported(other)),
    }
}

fn require_same_width(left: &Rows, right: &Rows, word: &str) -> Result<()> {
    if left.outputs.len() != right.outputs.len() {
        return Err(Error::syntax(format!(
            "each {word} query must have the same number of columns"
        )));
    }
    Ok(())
}

impl Translator<'_> {
    pub(super) fn query(&mut self, query: &Query) -> Result<Rows> {
        refuse(&[
            (query.for_clause.is_some(), "FOR XML, FOR JSON or FOR BROWSE"),
            (query.settings.is_some() || query.format_clause.is_some(), "SETTINGS or FORMAT"),
            (!query.pipe_operators.is_empty(), "a pipe operator"),
        ])?;
        if self.environment.is_none() {
            return Err(Error::unsupported("a subquery in a table's definition"));
        }
        let outer_tables = self.common_tables.len();
        let mut with = self.with(query.with.as_ref())?;
        let (mut rows, locked) = match &*query.body {
            SetExpr::Select(select) => {
                self.deeper(|this| this.select(select, order_of(query)?, &query.locks))?
            }
            body => {
                self.lock_branch(&query.locks)?;
                (self.body(body, order_of(query)?)?, Vec::new())
            }
        };
        let (limit, is_one) = self.limit(query)?;
        for CommonTable { alias, is_rescanned, .. } in self.common_tables.drain(outer_tables..) {
            // Storing all its rows would make volatile calls for those beyond the limit.
            if !limit.is_empty() && !is_rescanned {
                with =
                    with.replace(&format!("{alias} AS {MARK}MATERIALIZED"), &format!("{alias} AS"));
            }
        }
        // SQLite computes nothing for the rows that it skips, unless a subquery gives them.
        let skips_calls = limit.contains(" OFFSET ") && is_volatile(&rows.sql());
        if (!with.is_empty() && !rows.with.is_empty())
            || (!limit.is_empty() && rows.is_limited)
            || skips_calls
        {
            rows = self.wrap(&rows)?;
        }
        rows.compound.take_if(|_| !limit.is_empty());
        rows.with += &with;
        rows.tail += &limit;
        rows.is_limited |= !limit.is_empty();
        rows.has_one_row_at_most |= is_one;
        self.lock_rows(rows, &locked)
    }

    /// A query whose columns all have their types.
    pub(super) fn settled_query(&mut self, query: &Query) -> Result<Rows> {
        self.query(query).and_then(|rows| self.settle_rows(rows))
    }

    fn body(&mut self, body: &SetExpr, order: &[OrderByExpr]) -> Result<Rows> {
        let rows = self.deeper(|this| match body {
            SetExpr::Select(select) => Ok(this.select(select, order, &[])?.0),
            SetExpr::Query(query) => this.query(query),
            SetExpr::Values(values) => this.values(values),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let (left, right) = (this.body(left, &[])?, this.body(right, &[])?);
                this.combine(left, op, keeps_duplicates(set_quantifier)?, right)
            }
            SetExpr::Table(_) => Err(Error::unsupported("TABLE inside a query")),
            SetExpr::Merge(_) => Err(Error::unsupported("MERGE")),
            _ => {
                Err(Error::unsupported("a change of rows inside a WITH that is not the outermost"))
            }
        })?;
        if order.is_empty() || matches!(body, SetExpr::Select(_)) {
            Ok(rows)
        } else {
            self.sort(rows, order)
        }
    }

    /// For a query that has only its result to sort by.
    fn sort(&mut self, rows: Rows, order: &[OrderByExpr]) -> Result<Rows> {
        let mut rows = self.settle_rows(rows).and_then(|rows| self.wrap(&rows))?;
        let fields = rows.outputs.iter().map(|it| Field::new(&it.name, it.term.clone())).collect();
        let keys = self.inside(fields, |this| {
            let key = |order: &OrderByExpr| {
                let term = match output(&order.expr, &rows.outputs, "ORDER BY")? {
                    Some(term) => term.clone(),
                    None => this.in_clause("this ORDER BY", |this| this.expression(&order.expr))?,
                };
                this.sort_key(&term, Some(order))
            };
            order.iter().map(key).collect::<Result<Vec<_>>>()
        })?;
        rows.tail += &SortKey::clause(&keys);
        Ok(Rows { is_sorted: true, ..rows })
    }

    fn values(&mut self, values: &Values) -> Result<Rows> {
        let (alias, width) =
            (self.new_alias()?, values.rows.first().map_or(0, |row| row.content.len()));
        if values.rows.iter().any(|row| row.content.len() != width) || width == 0 {
            return Err(Error::syntax("VALUES lists must all be the same length"));
        }
        let (mut cells, mut outputs) = (vec![Vec::new(); values.rows.len()], Vec::new());
        for index in 0..width {
            let column = values.rows.iter().map(|row| &row.content[index]);
            let terms = self.inside(Vec::new(), |this| {
                this.in_clause("VALUES", |this| this.expressions(column))
            })?;
            let (terms, Declared(kind, modifier)) = self.unify(terms, "VALUES")?;
            cells.iter_mut().zip(terms).for_each(|(row, term)| row.push(term.sql));
            let name = format!("column{}", index + 1);
            outputs.push(Output {
                term: Term { modifier, ..Term::new(format!("{alias}.{name}"), kind) },
                name,
            });
        }
        // SQLite would name a column after a first cell that is an outer query's column.
        cells[0].iter_mut().for_each(|cell| cell.insert(0, '+'));
        let list = commas(cells.iter().map(|row| format!("({})", commas(row))));
        Ok(Rows { outputs, tail: format!(" FROM (VALUES {list}) AS {alias}"), ..Rows::default() })
    }

    /// The text of one side of a set operation. SQLite takes no parentheses there, and goes from left to right.
    fn operand(&mut self, mut rows: Rows, is_left: bool, is_compared: bool) -> Result<String> {
        if !rows.with.is_empty() || rows.is_sorted || rows.is_limited {
            rows = self.wrap(&rows)?;
        }
        rows.compound.take_if(|_| !is_left);
        if is_compared {
            self.make_sortable(&mut rows)?;
        }
        Ok(rows.sql())
    }

    fn combine(
        &mut self,
        left: Rows,
        operator: &SetOperator,
        is_all: bool,
        right: Rows,
    ) -> Result<Rows> {
        let word = operator.to_string();
        refuse(&[(*operator == SetOperator::Minus, "MINUS")])?;
        require_same_width(&left, &right, &word)?;
        let mut outputs = left.outputs.clone();
        for (Output { term, .. }, other) in outputs.iter_mut().zip(&right.outputs) {
            let (_, Declared(kind, modifier)) =
                self.unify(vec![term.clone(), other.term.clone()], &word)?;
            *term = Term { modifier, ..Term::new("", kind) };
        }
        let is_union = *operator == SetOperator::Union;
        let mut side = |rows, is_left| {
            let mut rows = self
                .retype(rows, |this, index, term| this.convert(term, outputs[index].term.kind))?;
            if is_all && !is_union {
                rows = self.number_duplicates(&rows)?;
            }
            self.operand(rows, is_left, !(is_all && is_union))
        };
        let all = if is_all && is_union { " ALL" } else { "" };
        let compound = Some(format!("{} {word}{all} {}", side(left, true)?, side(right, false)?));
        let rows = self.wrap(&Rows { outputs, compound: compound.clone(), ..Rows::default() })?;
        Ok(Rows { compound: compound.filter(|_| is_union || !is_all), ..rows })
    }

    /// SQLite lacks `INTERSECT ALL` and `EXCEPT ALL`, but with its copies numbered a row is distinct.
    fn number_duplicates(&mut self, rows: &Rows) -> Result<Rows> {
        let mut rows = self.wrap(rows)?;
        let keys: Result<Vec<_>> =
            rows.outputs.iter().map(|output| self.key(&output.term)).collect();
        let term = Term::new(
            format!("row_number() OVER (PARTITION BY {})", commas(keys?)),
            crate::Type::Int8,
        );
        rows.outputs.push(Output { name: String::new(), term });
        Ok(rows)
    }

    /// The clause's text. Its tables stay in reach until the caller takes them away.
    pub(super) fn with(&mut self, with: Option<&With>) -> Result<String> {
        let Some(with) = with else { return Ok(String::new()) };
        let (first, mut definitions) = (self.common_tables.len(), Vec::new());
        for table in &with.cte_tables {
            let name = name(&table.alias.name);
            if self.common_tables[first..].iter().any(|other| other.name == name) {
                return Err(Error::new(
                    "42712",
                    format!("WITH query name \"{name}\" specified more than once"),
                ));
            }
            refuse(&[(table.from.is_some(), "FROM after a WITH query")])?;
            let alias = format!("_with{}", self.new_alias()?);
            let recursion =
                with.recursive.then(|| self.recursion(table, &alias)).transpose()?.flatten();
            let rows = match recursion {
                Some(rows) => rows,
                None => self.settled_query(&table.query)?,
            };
            let sql = rows.ordered_sql();
            let hint = match table.materialized {
                Some(CteAsMaterialized::Materialized) => "MATERIALIZED ",
                _ if is_volatile(&sql) => &format!("{MARK}MATERIALIZED "),
                _ => "",
            };
            definitions.push(format!("{alias} AS {hint}({sql})"));
            self.declare(table, &alias, rows.outputs)?;
            self.common_tables
                .last_mut()
                .into_iter()
                .for_each(|it| it.is_volatile = is_volatile(&sql));
        }
        Ok(format!("WITH {} ", commas(definitions)))
    }

    pub(super) fn declare(
        &mut self,
        table: &Cte,
        alias: &str,
        mut outputs: Vec<Output>,
    ) -> Result<()> {
        rename(outputs.iter_mut().map(|output| &mut output.name), &table.alias)?;
        let (name, rows) = (name(&table.alias.name), Rows { outputs, ..Rows::default() });
        self.common_tables.push(CommonTable {
            name,
            alias: alias.to_owned(),
            rows,
            is_read: false,
            is_volatile: false,
            is_rescanned: false,
        });
        Ok(())
    }

    /// `None` if it does not have the form of a recursion. The first part gives the types.
    fn recursion(&mut self, table: &Cte, alias: &str) -> Result<Option<Rows>> {
        let query = &table.query;
        let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } =
            &*query.body
        else {
            return Ok(None);
        };
        if query.with.is_some()
            || query.order_by.is_some()
            || query.limit_clause.is_some()
            || query.fetch.is_some()
        {
            return Ok(None);
        }
        let (is_all, start) = (keeps_duplicates(set_quantifier)?, self.body(left, &[])?);
        let mut outputs = start.outputs.clone();
        for Output { term, .. } in &mut outputs {
            *term = Term { is_never_null: false, ..term.read_as(String::new()) };
        }
        self.declare(table, alias, outputs.clone())?;
        let mut step = self.body(right, &[])?;
        if !self.common_tables.pop().is_some_and(|own| own.is_read) {
            return self.combine(start, &SetOperator::Union, is_all, step).map(Some);
        }
        require_same_width(&start, &step, "UNION")?;
        for (Output { term, .. }, first) in step.outputs.iter_mut().zip(&outputs) {
            let (Output { name, .. }, kind) = (first, first.term.kind);
            if first.term.known().is_none() {
                continue;
            }
            if !super::coerce::allows(term, kind, Coercion::Implicit) {
                let message = format!(
                    "column \"{name}\" of a recursive query has type {kind} at first, then {}",
                    term.kind
                );
                return Err(Error::new("42804", message).with_hint("Cast it in the first part."));
            }
            *term = self.convert(term.clone(), kind)?;
        }
        let start = self.settle_rows(start)?;
        let (start, step) =
            (self.operand(start, true, !is_all)?, self.operand(step, false, !is_all)?);
        let compound = Some(format!("{start} UNION {}{step}", if is_all { "ALL " } else { "" }));
        Ok(Some(Rows { outputs, compound, ..Rows::default() }))
    }
}
