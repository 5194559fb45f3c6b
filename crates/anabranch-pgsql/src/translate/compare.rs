//! Comparisons and the other predicates. SQLite does the comparing, so that its indexes serve.

use sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, FunctionArguments, InTarget};

use super::coerce::common;
use super::operator::sign;
use super::parse::{path, unnested};
use super::term::{Form, Term};
use super::{Translator, commas, stock};
use crate::functions::collation_of;
use crate::{Error, Result, Type};

pub(super) const COMPARISONS: &[&str] = &["=", "<>", "<", "<=", ">", ">="];

pub(super) fn not(is_negated: bool) -> &'static str {
    if is_negated { "NOT " } else { "" }
}

/// The fields of `(a, b)` or of `ROW(a, b)`. Anything else is a row of one.
pub(super) fn row(expr: &Expr) -> Vec<&Expr> {
    fn plain(argument: &FunctionArg) -> Option<&Expr> {
        if let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = argument {
            Some(expr)
        } else {
            None
        }
    }
    match unnested(expr) {
        Expr::Tuple(fields) => fields.iter().collect(),
        Expr::Function(call)
            if path(&call.name) == ["row"]
                && let FunctionArguments::List(list) = &call.args
                && let Some(fields @ [_, ..]) =
                    list.args.iter().map(plain).collect::<Option<Vec<_>>>().as_deref() =>
        {
            fields.to_vec()
        }
        _ => vec![expr],
    }
}

fn no_equality() -> Error {
    Error::new("42883", "could not identify an equality operator for type json")
        .with_hint("Cast it to jsonb.")
}

impl Translator<'_> {
    /// What SQLite should compare, sort and group the term by.
    pub(super) fn key(&mut self, term: &Term) -> Result<String> {
        match &term.key {
            Some(key) => Ok(key.clone()),
            None if term.kind == Type::Numeric && !self.is_stock => {
                self.internal("#number", term.kind, &[&term.sql])
            }
            None => self.sortable(term),
        }
    }

    /// The value itself, in a form that SQLite compares rightly. For `DISTINCT`, `UNION`, `min` and `max`.
    pub(super) fn sortable(&mut self, term: &Term) -> Result<String> {
        Ok(match (term.kind, collation_of(term.kind)) {
            (Type::Json, _) => return Err(no_equality()),
            (Type::Interval, _) if self.is_stock => {
                return Err(stock::lacks("comparing intervals"));
            }
            (_, None) => term.sql.clone(),
            _ if self.is_stock => term.sql.clone(),
            (Type::Numeric, Some(name)) => {
                format!("({} COLLATE {name})", self.internal("#show", term.kind, &[&term.sql])?)
            }
            (_, Some(name)) => format!("({} COLLATE {name})", term.sql),
        })
    }

    /// The keys of terms that are compared with one another.
    pub(super) fn comparable(&mut self, terms: Vec<Term>, sign: &str) -> Result<Vec<String>> {
        let mismatch = |(first, second)| {
            Error::new("42883", format!("operator does not exist: {first} {sign} {second}"))
        };
        let has = |kind| terms.iter().any(|term| term.known() == Some(kind));
        let kind = match common(&terms).map_err(mismatch)? {
            Type::Json => return Err(mismatch((Type::Json, Type::Json))),
            kind if kind.is_text() && has(Type::Bpchar) && !has(Type::Text) => Type::Bpchar,
            Type::Varchar | Type::Bpchar => Type::Text,
            kind => kind,
        };
        // The session is in UTC, so the other side can change its type, and a `timestamp` keep its index.
        let last =
            if kind == Type::Timestamptz && has(Type::Timestamp) { Type::Timestamp } else { kind };
        let are_all_untyped = terms.iter().all(|term| term.form == Form::Untyped);
        // With no column among them there is no index to lose, so every digit can count.
        let is_computed = |term: &Term| term.key.is_none() && term.known() == Some(Type::Numeric);
        let is_exact = terms.iter().all(is_computed);
        let key = |term: Term| {
            let is_ready = match term.known() {
                Some(own) => own == last || own.is_number(),
                None => term.form == Form::Untyped && (are_all_untyped || kind.is_number()),
            };
            let term = if is_ready {
                term
            } else {
                self.convert(term, kind).and_then(|it| self.convert(it, last))?
            };
            if is_exact { self.sortable(&term) } else { self.key(&term) }
        };
        terms.into_iter().map(key).collect()
    }

    /// Each operand's keys. They are rows of the same length, or plain expressions.
    fn comparable_rows(&mut self, operands: &[&Expr], sign: &str) -> Result<Vec<String>> {
        let rows: Vec<_> = operands.iter().map(|operand| row(operand)).collect();
        let mut keys = vec![Vec::new(); rows.len()];
        if rows.iter().any(|row| row.len() != rows[0].len()) {
            return Err(Error::syntax("unequal number of entries in row expressions"));
        }
        for field in 0..rows[0].len() {
            let terms = self.expressions(rows.iter().map(|row| row[field]))?;
            keys.iter_mut().zip(self.comparable(terms, sign)?).for_each(|(row, key)| row.push(key));
        }
        Ok(keys
            .into_iter()
            .map(
                |mut row| if row.len() == 1 { row.remove(0) } else { format!("({})", commas(row)) },
            )
            .collect())
    }

    pub(super) fn compare(&mut self, left: &Expr, sign: &str, right: &Expr) -> Result<Term> {
        let keys =
            self.comparable_rows(&[left, right], if sign.starts_with("IS") { "=" } else { sign })?;
        Ok(Term::boolean(format!("({} {sign} {})", keys[0], keys[1])))
    }

    pub(super) fn in_list(&mut self, left: &Expr, list: &[Expr], is_negated: bool) -> Result<Term> {
        let keys =
            self.comparable_rows(&[left].into_iter().chain(list).collect::<Vec<_>>(), "=")?;
        Ok(Term::boolean(format!("({} {}IN ({}))", keys[0], not(is_negated), commas(&keys[1..]))))
    }

    pub(super) fn predicate(&mut self, expr: &Expr) -> Result<Term> {
        let mut test = |operand: &Expr, words: &str| {
            Ok(Term::boolean(format!("({} {words})", self.expect(operand, Type::Bool, words)?.sql)))
        };
        match expr {
            Expr::IsTrue(operand) => test(operand, "IS TRUE"),
            Expr::IsNotTrue(operand) => test(operand, "IS NOT TRUE"),
            Expr::IsFalse(operand) => test(operand, "IS FALSE"),
            Expr::IsNotFalse(operand) => test(operand, "IS NOT FALSE"),
            Expr::IsUnknown(operand) => test(operand, "IS NULL"),
            Expr::IsNotUnknown(operand) => test(operand, "IS NOT NULL"),
            Expr::IsNull(operand) => self.null_test(operand, "IS NULL"),
            Expr::IsNotNull(operand) => self.null_test(operand, "IS NOT NULL"),
            Expr::IsDistinctFrom(left, right) => self.compare(left, "IS DISTINCT FROM", right),
            Expr::IsNotDistinctFrom(left, right) => {
                self.compare(left, "IS NOT DISTINCT FROM", right)
            }
            Expr::Between { expr, negated, low, high } => {
                let keys = self.comparable_rows(&[expr, low, high], ">=")?;
                Ok(Term::boolean(format!(
                    "({} {}BETWEEN {} AND {})",
                    keys[0],
                    not(*negated),
                    keys[1],
                    keys[2]
                )))
            }
            Expr::In { expr, target: InTarget::List(list), negated, global: false } => {
                self.in_list(expr, list, *negated)
            }
            Expr::In { expr, target: InTarget::Subquery(query), negated, global: false } => {
                self.in_subquery(expr, query, *negated)
            }
            Expr::AnyOp { left, compare_op, right, .. } => {
                self.quantified(left, &sign(compare_op), right, true)
            }
            Expr::AllOp { left, compare_op, right } => {
                self.quantified(left, &sign(compare_op), right, false)
            }
            Expr::Like { negated, any, expr, pattern, escape_char } => self.like(
                expr,
                if *negated { "!~~" } else { "~~" },
                pattern,
                escape_char.as_deref(),
                *any,
            ),
            Expr::ILike { negated, any, expr, pattern, escape_char } => self.like(
                expr,
                if *negated { "!~~*" } else { "~~*" },
                pattern,
                escape_char.as_deref(),
                *any,
            ),
            Expr::SimilarTo { negated, expr, pattern, escape_char } => {
                let (text, pattern) = (
                    self.expression(expr)?,
                    self.expressions([&**pattern].into_iter().chain(escape_char.as_deref()))?,
                );
                let pattern = self.apply("similar_to_escape", pattern)?;
                self.apply(if *negated { "!~" } else { "~" }, vec![text, pattern])
            }
            other => Err(Error::unsupported(other)),
        }
    }

    fn null_test(&mut self, operand: &Expr, words: &str) -> Result<Term> {
        let tests = self
            .expressions(row(operand))?
            .into_iter()
            .map(|it| format!("{} {words}", it.key.unwrap_or(it.sql)));
        Ok(Term::boolean(format!("({})", tests.collect::<Vec<_>>().join(" AND "))))
    }

    fn like(
        &mut self,
        text: &Expr,
        sign: &str,
        pattern: &Expr,
        escape: Option<&Expr>,
        is_any: bool,
    ) -> Result<Term> {
        // The parser reads `LIKE ALL (array)` as a call.
        let all = match pattern {
            Expr::Function(call) if path(&call.name) == ["all"] => {
                super::call::plain_arguments(&call.args).ok()
            }
            _ => None,
        };
        match (all.as_deref(), escape) {
            (Some([patterns]), None) => return self.quantified(text, sign, patterns, false),
            (None, None) if is_any => return self.quantified(text, sign, unnested(pattern), true),
            _ => {}
        }
        let (text, mut pattern) = (self.expression(text)?, self.expression(pattern)?);
        if let Some(escape) = escape {
            let arguments = vec![pattern, self.expression(escape)?];
            pattern = self.apply("like_escape", arguments)?;
        }
        self.apply(sign, vec![text, pattern])
    }
}
