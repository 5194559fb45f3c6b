//! Subqueries in expressions, and `ANY` and `ALL`.

use sqlparser::ast::{Expr, Query};

use super::compare::{COMPARISONS, not, row};
use super::rows::Rows;
use super::term::Term;
use super::{Translator, commas};
use crate::{Error, Result, Type};

impl Translator<'_> {
    fn one_column(&mut self, query: &Query) -> Result<Rows> {
        let rows = self.settled_query(query)?;
        if rows.outputs.len() != 1 {
            return Err(Error::syntax("subquery must return only one column"));
        }
        Ok(rows)
    }

    pub(super) fn scalar_subquery(&mut self, query: &Query) -> Result<Term> {
        let rows = self.one_column(query)?;
        let sql = match rows.has_one_row_at_most || self.is_stock {
            true => format!("({})", rows.sql()),
            false => format!("(SELECT pg_only(c1) FROM ({}))", rows.sql()),
        };
        Ok(Term { is_never_null: false, ..rows.outputs[0].term.read_as(sql) })
    }

    pub(super) fn exists(&mut self, query: &Query, is_negated: bool) -> Result<Term> {
        Ok(Term::boolean(format!(
            "({}EXISTS ({}))",
            not(is_negated),
            self.settled_query(query)?.sql()
        )))
    }

    /// `ARRAY(query)`
    pub(super) fn array_subquery(&mut self, query: &Query) -> Result<Term> {
        let rows = self.one_column(query)?;
        let (mut sql, kind) =
            (self.collect("c1", &format!("({})", rows.ordered_sql()))?, rows.outputs[0].term.kind);
        if let Some(element) = kind.element() {
            sql = self.internal("#accumulate", element, &[sql])?;
        }
        Ok(Term::new(sql, kind.array()))
    }

    /// The array of a value from each row of something in `FROM`.
    pub(super) fn collect(&self, value: &str, from: &str) -> Result<String> {
        if self.is_stock {
            return Err(super::stock::lacks("an array from a query"));
        }
        Ok(format!("(SELECT coalesce(pg_collect({value}), '[]') FROM {from})"))
    }

    pub(super) fn in_subquery(
        &mut self,
        left: &Expr,
        query: &Query,
        is_negated: bool,
    ) -> Result<Term> {
        let (terms, rows) = (self.expressions(row(left))?, self.settled_query(query)?);
        if terms.len() != rows.outputs.len() {
            let amount = if terms.len() < rows.outputs.len() { "many" } else { "few" };
            return Err(Error::syntax(format!("subquery has too {amount} columns")));
        }
        let mut keys = Vec::new();
        let rows = self.retype(rows, |this, index, term| {
            let mut pair = this.comparable(vec![terms[index].clone(), term.clone()], "=")?;
            keys.push(pair.remove(0));
            Ok(term.read_as(pair.remove(0)))
        })?;
        Ok(Term::boolean(format!("(({}) {}IN ({}))", commas(keys), not(is_negated), rows.sql())))
    }

    /// `left sign ANY (right)`, or `ALL`.
    pub(super) fn quantified(
        &mut self,
        left: &Expr,
        sign: &str,
        right: &Expr,
        is_any: bool,
    ) -> Result<Term> {
        let (is_membership, aggregates) =
            (sign == if is_any { "=" } else { "<>" }, self.level().aggregates);
        let array = match right {
            Expr::Subquery(query) if is_membership => {
                return self.in_subquery(left, query, !is_any);
            }
            Expr::Array(list)
                if is_membership
                    && !list.elem.is_empty()
                    && !list.elem.iter().any(|it| matches!(it, Expr::Array(_))) =>
            {
                return self.in_list(left, &list.elem, !is_any);
            }
            Expr::Subquery(query) => self.array_subquery(query)?,
            _ => self.expression(right)?,
        };
        // In a subquery of ours, an aggregate or a window would be that query's.
        let can_move = self.level().aggregates == aggregates && !self.level().has_windows;
        let left = self.expression(left)?;
        let element = match array.known() {
            Some(Type::Array(element)) => *element,
            Some(_) => {
                return Err(Error::new("42809", "op ANY/ALL (array) requires array on right side"));
            }
            None if left.kind == Type::Varchar => Type::Text,
            None => left.kind,
        };
        let array = self.convert(array, element.array())?;
        if is_membership && can_move {
            let alias = self.new_alias()?;
            let keys =
                self.comparable(vec![left, Term::new(format!("{alias}.a"), element)], sign)?;
            let members = self.internal("#members", element, &[array.sql])?;
            let list = format!("SELECT {} FROM {members} AS {alias}", keys[1]);
            return Ok(Term::boolean(format!("({} {}IN ({list}))", keys[0], not(!is_any))));
        }
        let operator = self.resolve(sign, vec![left, Term::new("NULL", element)])?;
        if operator.result != Type::Bool {
            return Err(Error::new(
                "42809",
                "op ANY/ALL (array) requires operator to yield boolean",
            ));
        }
        let element =
            if COMPARISONS.contains(&sign) { operator.kind } else { operator.arguments[1].kind };
        let arguments = [
            operator.function.id.to_string(),
            operator.kind.to_argument(),
            operator.arguments[0].sql.clone(),
            self.convert(array, element.array())?.sql,
            u8::from(is_any).to_string(),
        ];
        Ok(Term::boolean(self.internal("#quantified", element, &arguments)?))
    }
}
