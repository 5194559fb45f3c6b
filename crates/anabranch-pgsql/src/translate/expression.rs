//! The kinds of expression, each sent to where it is translated.

use anabranch::budget::{self, Purpose};
use sqlparser::ast::{
    AccessExpr, CaseWhen, CastKind, CeilFloorKind, DateTimeField, Expr, Ident, ObjectName,
    TrimWhereField,
};

use super::Translator;
use super::parse::{name, path, unnested};
use super::term::{Form, Term};
use crate::functions::collation_of;
use crate::types::Declared;
use crate::{Error, Result, Type};

/// Some stock spellings repeat an operand, so nesting them could fill the memory.
const MAX_STOCK_BYTES: usize = 1 << 20;

impl Translator<'_> {
    pub(super) fn expression(&mut self, expr: &Expr) -> Result<Term> {
        match self.argument(expr)? {
            Term { form: Form::Record, .. } => Err(whole_row()),
            term => Ok(term),
        }
    }

    pub(super) fn expressions<'e>(
        &mut self,
        list: impl IntoIterator<Item = &'e Expr>,
    ) -> Result<Vec<Term>> {
        list.into_iter().map(|expr| self.expression(expr)).collect()
    }

    /// An expression that may also be a whole row.
    pub(super) fn argument(&mut self, expr: &Expr) -> Result<Term> {
        let (expr, ungrouped) = (unnested(expr), self.level().ungrouped.len());
        let level = self.level();
        if let Some((_, term)) = level.computed.iter().find(|(key, _)| key == expr)
            && (level.allows_aggregates() || level.clause == "GROUP BY")
        {
            return Ok(term.clone());
        }
        let mut term = self.deeper(|this| this.any_expression(expr))?;
        let level = self.level();
        if level.group_keys.iter().any(|(key, sql)| *sql == term.sql || key.as_ref() == Some(expr))
        {
            level.ungrouped.truncate(ungrouped);
        }
        // SQLite hands an operand's collation on to the result, even through a function.
        let is_stored_as_text = !term.kind.is_number() && term.kind != Type::Bool;
        if is_stored_as_text
            && collation_of(term.kind).is_none()
            && term.sql.contains(" COLLATE pg_")
        {
            term.sql = format!("({} COLLATE BINARY)", term.sql);
        }
        if term.sql.len() > if self.is_stock { MAX_STOCK_BYTES } else { anabranch::MAX_VALUE_BYTES }
        {
            return Err(Error::too_complex());
        }
        // An operand can appear several times in its translation, so nesting multiplies it.
        budget::require(Purpose::Work, 8 * term.sql.len())?;
        Ok(term)
    }

    fn any_expression(&mut self, expr: &Expr) -> Result<Term> {
        match expr {
            Expr::Identifier(word) => match name(word).as_str() {
                "default" if word.quote_style.is_none() => {
                    Err(Error::syntax("DEFAULT is not allowed in this context"))
                }
                bare @ ("current_schema" | "current_role") if word.quote_style.is_none() => {
                    self.named_call(bare, vec![])
                }
                _ => self.named_column(&[word]),
            },
            Expr::CompoundIdentifier(words) => self.named_column(&words.iter().collect::<Vec<_>>()),
            Expr::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            Expr::Value(value) => self.value(value, false),
            Expr::TypedString(typed) => {
                let mut to = self.named_type(&typed.data_type.to_string())?;
                // Unlike a cast, `char 'abc'` has no length of 1.
                to.1 = if typed.data_type.to_string().contains('(') { to.1 } else { -1 };
                let text = self.value(&typed.value, false)?;
                self.cast_term(text, to)
            }
            Expr::Interval(interval) => self.interval(interval),
            Expr::Array(array) if array.named => self.array(&array.elem, None),
            Expr::Cast {
                kind: CastKind::Cast | CastKind::DoubleColon,
                expr,
                data_type,
                format: None,
            } => self.cast(expr, data_type),
            Expr::Collate { expr, collation } => self.collate(expr, collation),
            Expr::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Expr::Function(function) => self.call(function),
            Expr::UnaryOp { op, expr } => self.unary(op, expr),
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right),
            Expr::Subquery(query) => self.scalar_subquery(query),
            Expr::Exists { subquery, negated } => self.exists(subquery, *negated),
            Expr::Tuple(_) => Err(Error::unsupported("a row outside a comparison")),
            _ => match keyword_function(expr) {
                Some((function, arguments)) => {
                    let arguments = self.expressions(arguments.into_iter().flatten())?;
                    self.apply(function, arguments)
                }
                None => self.extract_or_predicate(expr),
            },
        }
    }

    fn named_column(&mut self, path: &[&Ident]) -> Result<Term> {
        if self.environment.is_none() {
            self.definition.note_column(path);
        }
        self.column(&path.iter().copied().map(name).collect::<Vec<_>>())
    }

    fn extract_or_predicate(&mut self, expr: &Expr) -> Result<Term> {
        let Expr::Extract { field, expr, .. } = expr else { return self.predicate(expr) };
        let unit = if let DateTimeField::Custom(word) = field {
            word.value.clone()
        } else {
            field.to_string()
        };
        let arguments = vec![self.text(&unit)?, self.expression(expr)?];
        self.apply("extract", arguments)
    }

    fn collate(&mut self, expr: &Expr, collation: &ObjectName) -> Result<Term> {
        match path(collation).last().map(String::as_str) {
            Some("C" | "POSIX" | "default" | "ucs_basic") => self.expression(expr),
            _ => Err(Error::unsupported(format!("COLLATE {collation}"))
                .with_hint("Text sorts by its bytes.")),
        }
    }

    fn case(
        &mut self,
        operand: Option<&Expr>,
        branches: &[CaseWhen],
        otherwise: Option<&Expr>,
    ) -> Result<Term> {
        let conditions = branches.iter().map(|branch| &branch.condition);
        let (mut sql, tests) = match operand {
            Some(operand) => {
                let terms = self.expressions([operand].into_iter().chain(conditions))?;
                let mut keys = self.comparable(terms, "=")?;
                (format!("CASE {}", keys.remove(0)), keys)
            }
            None => {
                let tests = conditions.map(|it| Ok(self.expect(it, Type::Bool, "CASE/WHEN")?.sql));
                ("CASE".to_owned(), tests.collect::<Result<_>>()?)
            }
        };
        // The `ELSE` has the first say in the type.
        let results =
            self.expressions(otherwise.into_iter().chain(branches.iter().map(|it| &it.result)))?;
        let (mut results, Declared(kind, modifier)) = self.unify(results, "CASE")?;
        let ending = otherwise.map(|_| format!(" ELSE {}", results.remove(0).sql));
        for (test, result) in tests.iter().zip(results) {
            sql += &format!(" WHEN {test} THEN {}", result.sql);
        }
        let modifier = if ending.is_some() { modifier } else { -1 };
        Ok(Term {
            modifier,
            ..Term::new(format!("({sql}{} END)", ending.unwrap_or_default()), kind)
        })
    }

    /// The parser also gives `t.a[1]` this form, with `.a` as the first step.
    fn access(&mut self, root: &Expr, chain: &[AccessExpr]) -> Result<Term> {
        let dotted = chain
            .iter()
            .map_while(|step| if let AccessExpr::Dot(word) = step { Some(word) } else { None });
        fn word(expr: &Expr) -> Option<&Ident> {
            if let Expr::Identifier(word) = expr { Some(word) } else { None }
        }
        let (term, steps) =
            match [root].into_iter().chain(dotted).map(word).collect::<Option<Vec<_>>>() {
                Some(path) => (self.named_column(&path)?, &chain[path.len() - 1..]),
                None => (self.expression(root)?, chain),
            };
        if let [AccessExpr::Dot(Expr::Identifier(field))] = steps {
            return self.field_of(term, &name(field));
        }
        let subscripts = steps.iter().map(|step| match step {
            AccessExpr::Subscript(subscript) => Ok(subscript),
            AccessExpr::Dot(_) => Err(Error::unsupported("a field of a composite value")),
        });
        self.subscripts(term, &subscripts.collect::<Result<Vec<_>>>()?)
    }
}

/// The functions that SQL's standard spells with keywords, and their arguments.
pub(super) fn keyword_function(expr: &Expr) -> Option<(&'static str, [Option<&Expr>; 4])> {
    const WHOLE: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
    static ONE: std::sync::LazyLock<Expr> =
        std::sync::LazyLock::new(|| Expr::value(sqlparser::ast::Value::Number("1".into(), false)));
    Some(match expr {
        Expr::Ceil { expr, field } if *field == WHOLE => ("ceil", [Some(expr), None, None, None]),
        Expr::Floor { expr, field } if *field == WHOLE => ("floor", [Some(expr), None, None, None]),
        Expr::Position { expr, r#in } => ("strpos", [Some(r#in), Some(expr), None, None]),
        Expr::AtTimeZone { timestamp, time_zone } => {
            ("timezone", [Some(time_zone), Some(timestamp), None, None])
        }
        Expr::Overlay { expr, overlay_what, overlay_from, overlay_for } => (
            "overlay",
            [Some(expr), Some(overlay_what), Some(overlay_from), overlay_for.as_deref()],
        ),
        Expr::Substring { expr, substring_from, substring_for, shorthand, .. } => {
            let from = substring_from.as_deref().or(substring_for.as_ref().map(|_| &*ONE));
            (
                if *shorthand { "substr" } else { "substring" },
                [Some(expr), from, substring_for.as_deref(), None],
            )
        }
        Expr::Trim { trim_where, trim_what, expr, trim_characters } => {
            let function = match trim_where {
                Some(TrimWhereField::Leading) => "ltrim",
                Some(TrimWhereField::Trailing) => "rtrim",
                _ => "btrim",
            };
            let listed = |index| trim_characters.as_ref()?.get(index);
            (function, [Some(expr), trim_what.as_deref(), listed(0), listed(1)])
        }
        _ => return None,
    })
}

pub(super) fn whole_row() -> Error {
    Error::unsupported("a whole row as a value")
        .with_hint("Only the JSON functions take one, such as to_jsonb.")
}
