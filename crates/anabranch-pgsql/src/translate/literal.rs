//! Literals, parameters, and the time of the transaction.

use anabranch::Value;
use sqlparser::ast::{self, Expr, Interval, ValueWithSpan};

use super::slots::{Slot, read_literal};
use super::term::{Form, Literal, Term};
use super::{Translator, stock};
use crate::functions::literal;
use crate::statement::type_of_number;
use crate::types::{Declared, cast, datetime};
use crate::{Error, Result, Type};

/// The protocol counts them in 16 bits.
const MAX_PARAMETERS: usize = 65_535;

pub(super) fn no_parameter(name: &str) -> Error {
    Error::new("42P02", format!("there is no parameter {name}"))
}

impl Translator<'_> {
    pub(super) fn value(&mut self, value: &ValueWithSpan, is_negated: bool) -> Result<Term> {
        let place = self.slots.places.get(&value.span.start);
        let literal = |text: &String| {
            let index = place.filter(|(_, found)| found == text).map(|(index, _)| *index);
            Literal { text: text.clone(), index, is_negated }
        };
        match &value.value {
            ast::Value::Null => Ok(Term::new("NULL", Type::Text).with_form(Form::Null)),
            ast::Value::Boolean(truth) => self.constant((*truth).into(), Type::Bool),
            ast::Value::Number(text, false) => {
                let (literal, mut kind) = (literal(text), type_of_number(text));
                if is_negated && kind != type_of_number(&format!("-{text}")) {
                    self.slots.pin(literal.index);
                    kind = type_of_number(&format!("-{text}"));
                }
                Ok(self.literal(&literal, kind)?.with_form(Form::Number(literal)))
            }
            ast::Value::SingleQuotedString(text)
            | ast::Value::EscapedStringLiteral(text)
            | ast::Value::UnicodeStringLiteral(text)
            | ast::Value::NationalStringLiteral(text)
            | ast::Value::DollarQuotedString(ast::DollarQuotedString { value: text, .. }) => {
                let literal = literal(text);
                Ok(self.literal(&literal, Type::Text)?.with_form(Form::String(literal)))
            }
            ast::Value::Placeholder(name) => self.parameter(name),
            other => Err(Error::unsupported(format!("the literal {other}"))),
        }
    }

    pub(super) fn literal(&mut self, literal: &Literal, kind: Type) -> Result<Term> {
        let Literal { ref text, index, is_negated } = *literal;
        let value = read_literal(text, kind, is_negated);
        if let Some(index) = index.filter(|_| !self.slots.inlines) {
            // One such as `'today'` gets its value each time the statement runs.
            datetime::relative(kind, text, datetime::UNIX_EPOCH).unwrap_or(value)?;
            let sql = self.slots.mark(Slot::Literal { index, kind, is_negated });
            return Ok(Term { is_never_null: true, ..Term::new(sql, kind) });
        }
        self.slots.pin(index);
        self.constant(value?, kind)
    }

    pub(super) fn constant(&self, value: Value, kind: Type) -> Result<Term> {
        let sql = match kind {
            Type::Bool if self.is_stock => (value == Value::Integer(1)).to_string(),
            Type::Numeric if self.is_stock => literal(&cast::store(&value, Declared(kind, -1))?),
            _ => literal(&value),
        };
        let sql = if sql.starts_with('-') { format!("({sql})") } else { sql };
        Ok(Term { is_never_null: true, ..Term::new(sql, kind).with_form(Form::Constant(value)) })
    }

    pub(super) fn text(&self, text: &str) -> Result<Term> {
        self.constant(text.into(), Type::Text)
    }

    pub(super) fn integer(&self, number: i32) -> Result<Term> {
        self.constant(number.into(), Type::Int4)
    }

    /// Translates with the literals written out.
    pub(super) fn inlining<T>(&mut self, inlines: bool, work: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.slots.inlines;
        self.slots.inlines |= inlines;
        let result = work(self);
        self.slots.inlines = before;
        result
    }

    fn parameter(&mut self, name: &str) -> Result<Term> {
        let number = name.strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok());
        let Some(number) = number else {
            return Err(Error::syntax(format!("syntax error at or near \"{name}\"")));
        };
        if let Some(column) = self.definition.inputs.get(number.wrapping_sub(1)) {
            return Ok(column.clone());
        }
        if self.is_stock || self.environment.is_none() || !(1..=MAX_PARAMETERS).contains(&number) {
            return Err(no_parameter(name));
        }
        self.parameters.resize(self.parameters.len().max(number), None);
        let (index, sql) = (number - 1, self.slots.mark(Slot::Parameter(number - 1)));
        if let Some(kind) = self.parameters[index].filter(|kind| kind.definition().is_some()) {
            self.parameters[index] = Some(self.named_type(&kind.to_string())?.0);
        }
        Ok(match self.parameters[index] {
            Some(kind) => Term::new(sql, kind),
            None => Term::new(sql, Type::Text).with_form(Form::Parameter(index)),
        })
    }

    pub(super) fn now(&mut self, kind: Type) -> Term {
        self.definition.reads_clock = true;
        let has_slots = !self.is_stock && self.environment.is_some();
        let sql =
            if has_slots { self.slots.mark(Slot::Now(kind)) } else { stock::now(kind).into() };
        Term::new(sql, kind).with_form(Form::Now)
    }

    /// `INTERVAL '1 day'`, or `INTERVAL '1' DAY`.
    pub(super) fn interval(&mut self, interval: &Interval) -> Result<Term> {
        let unsupported = || Error::unsupported(interval);
        let has_precision =
            interval.leading_precision.or(interval.fractional_seconds_precision).is_some();
        let Expr::Value(value) = &*interval.value else { return Err(unsupported()) };
        match (self.value(value, false)?, &interval.leading_field) {
            _ if has_precision || interval.last_field.is_some() => Err(unsupported()),
            (term, None) if term.is_unknown() => self.convert(term, Type::Interval),
            (Term { form: Form::String(count), .. }, Some(unit))
                if count.text.parse::<i32>().is_ok() =>
            {
                self.slots.pin(count.index);
                self.constant(
                    Type::Interval.parse_text(&format!("{} {unit}", count.text))?,
                    Type::Interval,
                )
            }
            _ => Err(unsupported()),
        }
    }
}
