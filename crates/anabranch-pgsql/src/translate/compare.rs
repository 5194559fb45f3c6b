//! Comparisons and the other predicates. SQLite does the comparing, so that its indexes serve.

use sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, FunctionArguments, InTarget};

use super::key::Test;
use super::operator::sign;
use super::parse::{path, unnested};
use super::term::Term;
use super::volatile::{is_volatile, tested_per_row};
use super::{Translator, commas};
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

impl Translator<'_> {
    /// Each operand's keys. They are rows of the same length, or plain expressions.
    fn comparable_rows(
        &mut self,
        operands: &[&Expr],
        sign: &str,
        test: Test,
    ) -> Result<Vec<String>> {
        let rows: Vec<_> = operands.iter().map(|operand| row(operand)).collect();
        let mut keys = vec![Vec::new(); rows.len()];
        if rows.iter().any(|row| row.len() != rows[0].len()) {
            return Err(Error::syntax("unequal number of entries in row expressions"));
        }
        for field in 0..rows[0].len() {
            let operand = |row: &Vec<&Expr>| {
                self.expression(row[field]).and_then(|term| self.as_indexed(row[field], term))
            };
            let terms = rows.iter().map(operand).collect::<Result<_>>()?;
            let is_leading = field + 1 < rows[0].len() && test != Test::Equality;
            let test = if is_leading { Test::LeadingField } else { test };
            keys.iter_mut().zip(self.keys(terms, sign, test)?).for_each(|(row, key)| row.push(key));
        }
        Ok(keys
            .into_iter()
            .map(
                |mut row| if row.len() == 1 { row.remove(0) } else { format!("({})", commas(row)) },
            )
            .collect())
    }

    pub(super) fn compare(&mut self, left: &Expr, sign: &str, right: &Expr) -> Result<Term> {
        let test = match sign {
            "<" | ">=" => Test::Below,
            ">" | "<=" => Test::Above,
            _ => Test::Equality,
        };
        let keys = self.comparable_rows(
            &[left, right],
            if sign.starts_with("IS") { "=" } else { sign },
            test,
        )?;
        Ok(tested_per_row(format!("({} {sign} {})", keys[0], keys[1]), &keys))
    }

    pub(super) fn in_list(&mut self, left: &Expr, list: &[Expr], is_negated: bool) -> Result<Term> {
        let keys = self.comparable_rows(
            &[left].into_iter().chain(list).collect::<Vec<_>>(),
            "=",
            Test::Equality,
        )?;
        let test = format!("({} {}IN ({}))", keys[0], not(is_negated), commas(&keys[1..]));
        Ok(tested_per_row(test, &keys))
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
                let keys = self.comparable_rows(&[expr, low, high], ">=", Test::Between)?;
                let (value, low, high, not) = (&keys[0], &keys[1], &keys[2], not(*negated));
                // PostgreSQL computes the value again for the second bound, unless the first decides.
                let test = match is_volatile(value) {
                    true => format!(
                        "({not}CASE {value} >= {low} WHEN 0 THEN 0 \
                         WHEN 1 THEN {value} <= {high} ELSE NULL AND {value} <= {high} END)"
                    ),
                    false => format!("({value} {not}BETWEEN {low} AND {high})"),
                };
                Ok(tested_per_row(test, &keys))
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
