//! `ORDER BY` and `LIMIT`.

use sqlparser::ast::{Expr, LimitClause, OrderByExpr, OrderByKind, OrderBySort, Query, Value};

use super::parse::{name, unnested};
use super::rows::Output;
use super::term::{Form, Term};
use super::{Translator, commas, refuse};
use crate::{Error, Result, Type};

pub(super) struct SortKey {
    pub sql: String,
    pub kind: Type,
    /// Such as ` DESC NULLS FIRST`.
    pub direction: String,
}

impl SortKey {
    /// Empty if there are no keys.
    pub fn clause(keys: &[Self]) -> String {
        let list = commas(keys.iter().map(|key| not_a_position(&key.sql) + &key.direction));
        if keys.is_empty() { list } else { format!(" ORDER BY {list}") }
    }
}

/// SQLite would take a bare integer for the position of a column.
pub(super) fn not_a_position(sql: &str) -> String {
    let is_integer = sql.trim_matches(['(', ')']).parse::<i64>().is_ok();
    if is_integer { format!("({sql} + 0)") } else { sql.to_owned() }
}

pub(super) fn order_of(query: &Query) -> Result<&[OrderByExpr]> {
    match query.order_by.as_ref().map(|order| (&order.kind, &order.interpolate)) {
        None => Ok(&[]),
        Some((OrderByKind::Expressions(keys), None)) => Ok(keys),
        Some(_) => Err(Error::unsupported("ORDER BY ALL or INTERPOLATE")),
    }
}

/// The position that a bare integer names, among so many columns.
pub(super) fn position(expr: &Expr, count: usize, clause: &str) -> Result<Option<usize>> {
    let Expr::Value(value) = unnested(expr) else { return Ok(None) };
    match &value.value {
        Value::Placeholder(_) => Ok(None),
        Value::Number(digits, _) if let Ok(number) = digits.parse::<usize>() => {
            match (1..=count).contains(&number) {
                true => Ok(Some(number - 1)),
                false => Err(Error::new(
                    "42P10",
                    format!("{clause} position {number} is not in select list"),
                )),
            }
        }
        _ => Err(Error::syntax(format!("non-integer constant in {clause}"))),
    }
}

/// The column of the select list that the expression names, by its position or its name.
pub(super) fn output<'o>(
    expr: &Expr,
    outputs: &'o [Output],
    clause: &str,
) -> Result<Option<&'o Term>> {
    let Expr::Identifier(word) = unnested(expr) else {
        return Ok(position(expr, outputs.len(), clause)?.map(|index| &outputs[index].term));
    };
    let name = name(word);
    let mut named = outputs.iter().filter(|output| output.name == name).map(|output| &output.term);
    let first = named.next();
    if named.any(|other| first.is_some_and(|first| first.sql != other.sql)) {
        return Err(Error::new("42702", format!("{clause} \"{name}\" is ambiguous")));
    }
    Ok(first)
}

impl Translator<'_> {
    /// In PostgreSQL NULL is the largest value, and in SQLite the smallest.
    pub(super) fn sort_key(&mut self, term: &Term, order: Option<&OrderByExpr>) -> Result<SortKey> {
        let sort = order.and_then(|order| order.options.sort.as_ref());
        refuse(&[
            (matches!(sort, Some(OrderBySort::Using(_))), "ORDER BY ... USING"),
            (order.is_some_and(|order| order.with_fill.is_some()), "WITH FILL"),
        ])?;
        let descends = matches!(sort, Some(OrderBySort::Desc));
        let nulls = match order.and_then(|order| order.options.nulls_first).unwrap_or(descends) {
            _ if term.is_never_null => "",
            true => " NULLS FIRST",
            false => " NULLS LAST",
        };
        let direction = format!("{}{nulls}", if descends { " DESC" } else { "" });
        Ok(SortKey { sql: self.key(term)?, kind: term.kind, direction })
    }

    /// For an aggregate or a window, which do not see the select list.
    pub(super) fn sort_keys(&mut self, order: &[OrderByExpr]) -> Result<Vec<SortKey>> {
        order
            .iter()
            .map(|it| self.expression(&it.expr).and_then(|term| self.sort_key(&term, Some(it))))
            .collect()
    }

    /// The clause, and whether it lets one row through at most.
    pub(super) fn limit(&mut self, query: &Query) -> Result<(String, bool)> {
        let (mut limit, offset) = match &query.limit_clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(other) => return Err(Error::unsupported(other.to_string().trim())),
        };
        let one = Expr::value(Value::Number("1".into(), false));
        if let Some(fetch) = &query.fetch {
            refuse(&[
                (fetch.with_ties, "FETCH ... WITH TIES"),
                (fetch.percent, "FETCH ... PERCENT"),
            ])?;
            if limit.replace(fetch.quantity.as_ref().unwrap_or(&one)).is_some() {
                return Err(Error::syntax("multiple LIMIT clauses not allowed"));
            }
        }
        if limit.or(offset).is_none() {
            return Ok((String::new(), false));
        }
        // The planner uses a limit that it can see. An offset changes from page to page.
        let count = self.inlining(true, |this| {
            limit.map_or(Ok("-1".into()), |it| this.count(it, "LIMIT", "#limit"))
        })?;
        let skip = offset.map(|it| self.count(it, "OFFSET", "#offset")).transpose()?;
        Ok((
            format!(" LIMIT {count}{}", skip.map(|it| format!(" OFFSET {it}")).unwrap_or_default()),
            count == "1",
        ))
    }

    fn count(&mut self, expr: &Expr, clause: &'static str, check: &str) -> Result<String> {
        let translate = |this: &mut Self| {
            this.inside(Vec::new(), |this| {
                this.in_clause(clause, |this| this.expect(expr, Type::Int8, clause))
            })
        };
        // SQLite lets it see no query around it.
        let outer = std::mem::take(&mut self.levels);
        let alone = translate(self);
        self.levels = outer;
        let term = alone.or_else(|_| {
            translate(self).and(Err(Error::unsupported(format!(
                "a column of an outer query in {clause} {expr}"
            ))))
        })?;
        match term.form {
            Form::Constant(anabranch::Value::Integer(0..)) => Ok(term.sql),
            _ => self.internal(check, Type::Int8, &[term.sql]),
        }
    }
}
