//! Choosing among the overloads of a function or an operator, and writing the call.

use super::coerce::{allows, common};
use super::expression::whole_row;
use super::term::{Form, Term};
use super::volatile::SESSION_FUNCTIONS;
use super::{Translator, commas, stock};
use crate::functions::{Body, Function, Parameter, overloads};
use crate::types::cast::Coercion;
use crate::{Error, Result, Type, catalog};

pub(super) struct Resolved {
    pub function: &'static Function,
    /// What `T` stands for.
    pub kind: Type,
    pub arguments: Vec<Term>,
    pub result: Type,
}

impl Resolved {
    pub fn texts(&self) -> Vec<&str> {
        self.arguments.iter().map(|term| term.sql.as_str()).collect()
    }
}

fn is_operator(name: &str) -> bool {
    !name.contains(char::is_alphabetic)
}

pub(super) fn undefined(name: &str, arguments: &[Term]) -> Error {
    let kinds: Vec<_> = arguments.iter().map(Term::type_name).collect();
    let message = match &kinds[..] {
        [left, right] if is_operator(name) => {
            format!("operator does not exist: {left} {name} {right}")
        }
        [only] if is_operator(name) => format!("operator does not exist: {name} {only}"),
        _ => format!("function {name}({}) does not exist", commas(kinds)),
    };
    Error::new("42883", message)
        .with_hint("It may need a cast, or be one of PostgreSQL's that Anabranch lacks.")
}

/// What `T` stands for with these arguments.
fn bind(function: &Function, arguments: &[Term]) -> Option<Type> {
    let mut elements = Vec::new();
    for (index, term) in arguments.iter().enumerate() {
        match (function.parameter(index), term.known()) {
            (Parameter::Array, Some(kind)) => elements.push(Term::new("", kind.element()?)),
            (Parameter::Element, Some(Type::Array(_)))
                if function.parameters.contains(&Parameter::Array)
                    || function.result == Parameter::Array =>
            {
                return None;
            }
            (Parameter::Element, _) => elements.push(term.clone()),
            _ => {}
        }
    }
    function.kind.or_else(|| common(&elements).ok())
}

/// As in PostgreSQL, the most exact matches win, and then the most conversions to a preferred type.
fn score(name: &str, function: &Function, arguments: &[Term]) -> Option<(usize, usize)> {
    let (mut exact, mut preferred) = (0, 0);
    let reads_json =
        name.starts_with("json") || ["->", "->>", "#>", "#>>", "@>", "?"].contains(&name);
    for (index, term) in arguments.iter().enumerate() {
        let Parameter::Of(wanted) = function.parameter(index) else { continue };
        // An operand without a type is first taken to have that of the other.
        let is_twin = is_operator(name) && function.parameters == [Parameter::Of(wanted); 2];
        match term.known() {
            Some(kind) if kind == wanted => exact += 1,
            None if is_twin && arguments[1 - index].known() == Some(wanted) => exact += 1,
            // SQLite's dialect keeps JSON in text columns, and so do the `agent` tables.
            Some(Type::Text) if reads_json && index == 0 && wanted.is_json() => {}
            _ if !allows(term, wanted, Coercion::Implicit) => return None,
            None if wanted == Type::Text => preferred += 3,
            None if wanted == Type::Numeric && term.form == Form::Untyped => preferred += 2,
            _ => {
                preferred += usize::from(matches!(
                    wanted,
                    Type::Text | Type::Float8 | Type::Timestamptz | Type::Interval
                ))
            }
        }
    }
    Some((exact, preferred))
}

impl Translator<'_> {
    pub(super) fn resolve(&mut self, name: &str, mut arguments: Vec<Term>) -> Result<Resolved> {
        if let [text @ Term { kind: Type::Bpchar, .. }] = &mut arguments[..]
            && name.starts_with("quote_")
        {
            *text = self.convert(text.clone(), Type::Text)?;
        }
        // These see the padding of a `char`.
        if let [text @ Term { kind: Type::Bpchar, .. }, ..] = &mut arguments[..]
            && (name.trim_start_matches('!').starts_with('~') || name == "octet_length")
        {
            *text = Term::new(text.sql.clone(), Type::Text);
        }
        let candidates = overloads(name).iter().rev().filter(|it| it.takes(arguments.len()));
        let scored = candidates
            .filter_map(|&it| Some((it, bind(it, &arguments)?, score(name, it, &arguments)?)));
        let (function, kind, _) =
            scored.max_by_key(|found| found.2).ok_or_else(|| undefined(name, &arguments))?;
        let pass = |(index, term)| self.pass(term, function.parameter(index), kind);
        let arguments = arguments.into_iter().enumerate().map(pass).collect::<Result<_>>()?;
        let result = match function.result {
            Parameter::Of(result) => result,
            Parameter::Array => kind.array(),
            _ => kind,
        };
        Ok(Resolved { function, kind, arguments, result })
    }

    fn pass(&mut self, term: Term, parameter: Parameter, kind: Type) -> Result<Term> {
        match parameter {
            Parameter::ToJson => self.json_of(term),
            _ if term.form == Form::Record => Err(whole_row()),
            Parameter::Of(wanted) => self.convert(term, wanted),
            Parameter::Element => self.convert(term, kind),
            Parameter::Array => self.convert(term, kind.array()),
            Parameter::Any => self.settle(term),
            // Its cast to text spells the word out.
            Parameter::Shown if term.kind == Type::Bool => {
                Ok(Term::new(self.internal("#show", term.kind, &[term.sql])?, Type::Text))
            }
            Parameter::Shown if term.kind == Type::Bpchar => Ok(Term::new(term.sql, Type::Text)),
            Parameter::Shown => self.convert(term, Type::Text),
        }
    }

    /// Calls a scalar function or an operator.
    pub(super) fn apply(&mut self, name: &str, arguments: Vec<Term>) -> Result<Term> {
        if overloads(name).is_empty() {
            return self.catalog_call(name, arguments);
        }
        let call = self.resolve(name, arguments)?;
        if self.is_stock
            && let Some(sql) = stock::with_constant(name, &call)?
        {
            return Ok(Term::new(sql, call.result));
        }
        let sql = self.write_call(name, call.function, call.kind, &call.texts())?;
        Ok(Term::new(if call.function.is_volatile { self.volatile(sql) } else { sql }, call.result))
    }

    fn catalog_call(&mut self, name: &str, arguments: Vec<Term>) -> Result<Term> {
        let fits = |(parameters, _): &(&[Type], Type)| {
            let pairs = arguments.iter().zip(*parameters);
            arguments.len() <= parameters.len()
                && pairs.into_iter().all(|(it, &to)| allows(it, to, Coercion::Assignment))
        };
        let (parameters, result) =
            catalog::function(name).filter(fits).ok_or_else(|| undefined(name, &arguments))?;
        if self.is_stock || self.environment.is_none() {
            return Err(stock::lacks(&format!("{name}()")));
        }
        self.note_sequence_call(name, &arguments);
        let pass = |(term, &to)| Ok(self.pass(term, Parameter::Of(to), to)?.sql);
        let texts: Vec<_> =
            arguments.into_iter().zip(parameters).map(pass).collect::<Result<_>>()?;
        let sql = format!("pg_catalog_{name}({})", commas(texts));
        Ok(Term::new(
            if SESSION_FUNCTIONS.contains(&name) { self.volatile(sql) } else { sql },
            result,
        ))
    }

    /// Calls a function that has one overload, with arguments that are known to suit it.
    pub(super) fn internal(
        &self,
        name: &str,
        kind: Type,
        arguments: &[impl AsRef<str>],
    ) -> Result<String> {
        self.write_call(
            name,
            overloads(name).first().ok_or_else(|| undefined(name, &[]))?,
            kind,
            arguments,
        )
    }

    pub(super) fn write_call(
        &self,
        name: &str,
        function: &Function,
        kind: Type,
        arguments: &[impl AsRef<str>],
    ) -> Result<String> {
        let callee = match (function.body, function.stock) {
            (_, Some(template)) if self.is_stock => return Ok(fill(template, arguments)),
            _ if self.is_stock && is_operator(name) => {
                return Err(stock::lacks(&format!("the operator {name}")));
            }
            _ if self.is_stock => {
                return Err(stock::lacks(&format!("{}()", name.trim_start_matches('#'))));
            }
            _ if self.environment.is_none() && name.starts_with("anabranch_") => {
                return Err(stock::lacks(&format!("{name}()")));
            }
            (Body::Sql(template), _) => return Ok(fill(template, arguments)),
            (Body::Set(_), _) => "pg_rows",
            _ if function.is_volatile => "pg_call_volatile",
            _ => "pg_call",
        };
        let comma = if arguments.is_empty() { "" } else { ", " };
        Ok(format!("{callee}({}, {}{comma}{})", function.id, kind.to_argument(), commas(arguments)))
    }
}

fn fill(template: &str, arguments: &[impl AsRef<str>]) -> String {
    let mut pieces = template.split(['{', '}']);
    let mut sql = String::new();
    while let Some(text) = pieces.next() {
        sql += text;
        match pieces.next().map(str::parse::<usize>) {
            Some(Ok(index)) => sql += arguments[index].as_ref(),
            Some(Err(_)) => sql += &commas(arguments),
            None => {}
        }
    }
    sql
}
