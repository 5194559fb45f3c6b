//! Operators with signs. Most are functions whose names are those signs.

use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, Value};

use super::Translator;
use super::compare::COMPARISONS;
use super::parse::unnested;
use super::term::{Form, Term};
use crate::{Result, Type};

/// A guard is written twice, so nesting multiplies it.
const MAX_GUARD_BYTES: usize = 4096;

pub(super) fn sign(operator: &BinaryOperator) -> String {
    match operator {
        BinaryOperator::PGCustomBinaryOperator(path) => match &path[..] {
            [sign] => sign.replace("!=", "<>"),
            [schema, sign] if schema == "pg_catalog" => sign.replace("!=", "<>"),
            _ => operator.to_string(),
        },
        _ => operator.to_string(),
    }
}

impl Translator<'_> {
    pub(super) fn unary(&mut self, operator: &UnaryOperator, operand: &Expr) -> Result<Term> {
        match (operator, operand) {
            (UnaryOperator::Not, _) => {
                Ok(Term::boolean(format!("(NOT {})", self.expect(operand, Type::Bool, "NOT")?.sql)))
            }
            (UnaryOperator::Minus, Expr::Value(value))
                if matches!(value.value, Value::Number(..)) =>
            {
                self.value(value, true)
            }
            // In PostgreSQL the sign binds more tightly than the power, but not in the parser.
            (UnaryOperator::Minus, Expr::BinaryOp { left, op: BinaryOperator::PGExp, right }) => {
                let operands =
                    vec![self.deeper(|this| this.unary(operator, left))?, self.expression(right)?];
                self.apply("^", operands)
            }
            _ => {
                let operand = self.expression(operand)?;
                self.apply(&operator.to_string(), vec![operand])
            }
        }
    }

    pub(super) fn binary(
        &mut self,
        left: &Expr,
        operator: &BinaryOperator,
        right: &Expr,
    ) -> Result<Term> {
        let sign = sign(operator);
        match sign.as_str() {
            "AND" | "OR" => self.junction(left, operator, right),
            _ if COMPARISONS.contains(&sign.as_str()) => self.compare(left, &sign, right),
            "+" | "-" if let Some(regrouped) = under_prefix(left, operator, right) => {
                self.expression(&regrouped)
            }
            _ => {
                let (left, right) = (self.expression(left)?, self.expression(right)?);
                self.operate(left, &sign, right)
            }
        }
    }

    /// A chain of `AND` or of `OR` is walked in a loop, since programs write long ones.
    fn junction(
        &mut self,
        mut first: &Expr,
        operator: &BinaryOperator,
        last: &Expr,
    ) -> Result<Term> {
        let (word, mut operands) = (operator.to_string(), vec![last]);
        while let Expr::BinaryOp { left, op, right } = unnested(first)
            && op == operator
        {
            operands.push(right);
            first = left;
        }
        let volatile_calls = self.volatile_calls;
        let operands = [first].into_iter().chain(operands.into_iter().rev());
        let parts: Result<Vec<_>> =
            operands.map(|it| Ok(self.expect(it, Type::Bool, &word)?.sql)).collect();
        let (parts, word) = (parts?, format!(" {word} "));
        let (sql, last) = (balanced(&parts, &word), parts.len() - 1);
        let guards = balanced(&parts[..last], &word);
        // Outside a condition SQLite computes every operand, so `b = 0 OR a / b > 1` would fail.
        let needs_guard = !matches!(self.level().clause, "WHERE" | "JOIN/ON" | "HAVING")
            && parts[1..].iter().any(|part| part.contains("pg_call("))
            && guards.len() <= MAX_GUARD_BYTES
            && self.volatile_calls == volatile_calls;
        Ok(Term::boolean(match operator {
            _ if !needs_guard => sql,
            BinaryOperator::Or => format!("(CASE WHEN {guards} THEN 1 ELSE {sql} END)"),
            _ => format!("(CASE WHEN NOT {guards} THEN 0 ELSE {sql} END)"),
        }))
    }

    pub(super) fn operate(&mut self, left: Term, sign: &str, right: Term) -> Result<Term> {
        let operands = [left, right];
        let has = |test: fn(&Term) -> bool| operands.iter().any(test);
        let wanted: fn(&Term) -> Option<Type> = match sign {
            "@@" | "MATCH" => return self.search(operands),
            "||" if joins_as_text(&operands) => |_| Some(Type::Text),
            "+" | "-" | "*" | "/" | "%" if has(|it| it.form == Form::Untyped) => {
                |it| (it.form == Form::Untyped).then_some(Type::Numeric)
            }
            // A `real` stays one only beside another.
            "+" | "-" | "*" | "/"
                if has(|it| it.known().is_some_and(|kind| kind != Type::Float4)) =>
            {
                |it| (it.kind == Type::Float4).then_some(Type::Float8)
            }
            _ => |_| None,
        };
        let convert = |term: Term| match wanted(&term) {
            Some(kind) => self.convert(term, kind),
            None => Ok(term),
        };
        let operands = operands.into_iter().map(convert).collect::<Result<_>>()?;
        self.apply(sign, operands)
    }

    /// SQLite's `MATCH`, for full-text and vector tables.
    fn search(&mut self, [column, query]: [Term; 2]) -> Result<Term> {
        Ok(Term::boolean(format!("({} MATCH {})", column.sql, self.settle(query)?.sql)))
    }
}

fn is_loose_prefix(operator: &UnaryOperator) -> bool {
    use UnaryOperator::{BitwiseNot, PGAbs, PGCubeRoot, PGSquareRoot};
    matches!(operator, BitwiseNot | PGAbs | PGCubeRoot | PGSquareRoot)
}

/// The expression, its last operand, the last operand of that, and so on.
fn right_edge(expr: &Expr) -> impl Iterator<Item = &Expr> {
    std::iter::successors(Some(expr), |expr| match expr {
        Expr::BinaryOp { right: last, .. } | Expr::UnaryOp { expr: last, .. } => Some(last),
        _ => None,
    })
}

/// In PostgreSQL `~1 + 2` is `~(1 + 2)`, but the parser ends such an operator's operand before the sum.
/// `None` if the chain of sums and differences has no such operator.
fn under_prefix<'e>(
    mut left: &'e Expr,
    operator: &'e BinaryOperator,
    right: &'e Expr,
) -> Option<Expr> {
    let is_prefix = |expr: &Expr| matches!(expr, Expr::UnaryOp { op, .. } if is_loose_prefix(op));
    let mut following = vec![(operator, right)];
    let depth = loop {
        let prefixes = right_edge(left).enumerate().filter(|(_, expr)| is_prefix(expr));
        match (prefixes.last(), left) {
            (Some((depth, _)), _) => break depth,
            (
                _,
                Expr::BinaryOp {
                    left: before,
                    op: op @ (BinaryOperator::Plus | BinaryOperator::Minus),
                    right,
                },
            ) => {
                following.push((op, right));
                left = before;
            }
            _ => return None,
        }
    };
    let mut regrouped = left.clone();
    let operand = (0..=depth).try_fold(&mut regrouped, |expr, _| match expr {
        Expr::BinaryOp { right: last, .. } | Expr::UnaryOp { expr: last, .. } => Some(&mut **last),
        _ => None,
    })?;
    *operand = following.into_iter().rev().fold(operand.clone(), |sum, (op, right)| {
        Expr::BinaryOp { left: Box::new(sum), op: op.clone(), right: Box::new(right.clone()) }
    });
    Some(regrouped)
}

/// SQLite limits the depth of an expression, and a flat chain is as deep as it is long.
fn balanced(parts: &[String], word: &str) -> String {
    const MAX_CHAIN: usize = 64;
    if parts.len() <= MAX_CHAIN {
        return format!("({})", parts.join(word));
    }
    balanced(&parts.chunks(MAX_CHAIN).map(|chunk| balanced(chunk, word)).collect::<Vec<_>>(), word)
}

fn joins_as_text(operands: &[Term; 2]) -> bool {
    match operands.each_ref().map(Term::known) {
        [Some(Type::Array(_)), _] | [_, Some(Type::Array(_))] => false,
        [Some(Type::Jsonb | Type::Bytea), None] | [None, Some(Type::Jsonb | Type::Bytea)] => false,
        kinds => kinds.iter().any(|kind| kind.is_none_or(Type::is_text)),
    }
}
