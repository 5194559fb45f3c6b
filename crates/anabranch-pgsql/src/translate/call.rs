//! A call as it is written, and the functions that are more than a signature.

use sqlparser::ast::{Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, ObjectName};

use super::overload::undefined;
use super::parse::{name, path};
use super::term::{Form, Term};
use super::{Translator, commas, refuse, stock};
use crate::functions::{Body, overloads};
use crate::types::Declared;
use crate::{Error, Result, Type};

/// JDBC reads the columns of keys with it. Its rows are pairs of an element `x` and its position `n`.
pub(super) const EXPAND_ARRAY: &str = "_pg_expandarray";

pub(super) fn function_name(object: &ObjectName) -> Result<String> {
    match &path(object)[..] {
        [schema, name] if schema == "information_schema" && name == EXPAND_ARRAY => {
            Ok(name.clone())
        }
        [name] | [_, name] if !name.starts_with(char::is_alphabetic) => Err(undefined(name, &[])),
        [name] => Ok(name.clone()),
        [schema, name] if schema == "pg_catalog" || schema == "public" => Ok(name.clone()),
        _ => Err(Error::new("42883", format!("function {object} does not exist"))),
    }
}

pub(super) fn body_of(name: &str) -> Option<Body> {
    overloads(name).first().map(|function| function.body)
}

pub(super) fn listed(arguments: &FunctionArguments) -> Result<&[FunctionArg]> {
    match arguments {
        FunctionArguments::None => Ok(&[]),
        FunctionArguments::List(list) => Ok(&list.args),
        FunctionArguments::Subquery(_) => {
            Err(Error::syntax("a subquery as an argument needs its own parentheses"))
        }
    }
}

pub(super) fn plain_arguments(arguments: &FunctionArguments) -> Result<Vec<&Expr>> {
    fn plain(argument: &FunctionArg) -> Result<&Expr> {
        match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
            other => Err(Error::unsupported(format!("the argument {other}"))),
        }
    }
    listed(arguments)?.iter().map(plain).collect()
}

impl Translator<'_> {
    pub(super) fn arguments(&mut self, list: &[FunctionArg]) -> Result<Vec<Term>> {
        let translate = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.argument(expr),
            FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(relation)) => {
                self.record(&path(relation).pop().unwrap_or_default())
            }
            other => Err(Error::unsupported(format!("the argument {other}"))),
        };
        list.iter().map(translate).collect()
    }

    pub(super) fn call(&mut self, call: &Function) -> Result<Term> {
        let name = function_name(&call.name)?;
        refuse(&[
            (call.null_treatment.is_some(), "IGNORE NULLS or RESPECT NULLS"),
            (call.parameters != FunctionArguments::None, "a second list of arguments"),
            (name == "row", "a row outside a comparison"),
            (name == "current_time", "the type time with time zone"),
        ])?;
        match (body_of(&name), &call.args) {
            _ if !call.within_group.is_empty() => return self.ordered_set(&name, call),
            (Some(Body::Aggregate(..) | Body::Window), _) => return self.aggregate(&name, call),
            (_, FunctionArguments::Subquery(query)) if name == "array" => {
                return self.array_subquery(query);
            }
            _ => {}
        }
        let has_clauses = match &call.args {
            FunctionArguments::List(list) => {
                list.duplicate_treatment.is_some() || !list.clauses.is_empty()
            }
            _ => false,
        };
        if has_clauses || call.filter.is_some() || call.over.is_some() {
            let message = format!("{name} is not an aggregate or a window function");
            return Err(if body_of(&name).is_some() {
                Error::new("42809", message)
            } else {
                undefined(&name, &[])
            });
        }
        let list = listed(&call.args)?;
        match body_of(&name) {
            Some(Body::Set(_)) => self.set_in_select_list(&name, list),
            _ if name == "make_interval" => self.make_interval(list),
            _ => {
                let arguments = self.arguments(list)?;
                self.named_call(&name, arguments)
            }
        }
    }

    pub(super) fn named_call(&mut self, name: &str, mut arguments: Vec<Term>) -> Result<Term> {
        let has_row = arguments.iter().any(|term| term.form == Form::Record);
        match (name, &arguments[..]) {
            _ if has_row => self.apply(name, arguments),
            ("now" | "current_timestamp" | "transaction_timestamp", []) => {
                Ok(self.now(Type::Timestamptz))
            }
            // SQLite's clock stands still during a statement, but has only milliseconds.
            ("statement_timestamp", []) => {
                let (start, clock) = (self.now(Type::Timestamptz), stock::now(Type::Timestamptz));
                Ok(Term::new(format!("max({}, {clock})", start.sql), start.kind))
            }
            ("localtimestamp", []) => Ok(self.now(Type::Timestamp)),
            ("current_date", []) => Ok(self.now(Type::Date)),
            ("localtime", []) => Ok(self.now(Type::Time)),
            ("current_timestamp" | "localtimestamp", [Term { form: Form::Number(digits), .. }]) => {
                self.slots.pin(digits.index);
                let zone = if name == "localtimestamp" { "" } else { "tz" };
                let (to, now) = (
                    Declared::parse(&format!("timestamp{zone}({})", digits.text))?,
                    self.now(Type::Timestamptz),
                );
                self.cast_term(now, to)
            }
            ("user" | "current_role", []) => self.apply("current_user", arguments),
            ("current_catalog", []) => self.apply("current_database", arguments),
            ("age", [_]) => {
                arguments.insert(0, self.now(Type::Date));
                self.apply(name, arguments)
            }
            ("coalesce", [_, ..]) => {
                let (terms, Declared(kind, modifier)) = self.unify(arguments, "COALESCE")?;
                let padding = if terms.len() == 1 { ", NULL" } else { "" };
                let sql =
                    format!("coalesce({}{padding})", commas(terms.iter().map(|term| &term.sql)));
                Ok(Term { modifier, ..Term::new(sql, kind) })
            }
            ("greatest" | "least", [_, ..]) => {
                let (terms, Declared(_, modifier)) =
                    self.unify(arguments, &name.to_ascii_uppercase())?;
                Ok(Term { modifier, ..self.apply(name, terms)? })
            }
            ("nullif", [first, _]) => {
                self.comparable(arguments.clone(), "=")?;
                let (kind, result) = (first.known(), self.apply("#nullif", arguments.clone())?);
                // It has the type of the first, where an operator compares the two types as they are.
                let keeps = |kind: &Type| {
                    let family =
                        |kind: Type| (kind.is_integer(), kind.is_moment(), kind.is_float());
                    (kind.is_number() || kind.is_moment()) && family(*kind) == family(result.kind)
                };
                let own = if result.kind == Type::Varchar { Type::Text } else { result.kind };
                let to = kind.filter(keeps).unwrap_or(own);
                let modifier = if to == first.kind { first.modifier } else { -1 };
                Ok(Term { modifier, ..self.convert(result, to)? })
            }
            ("pg_typeof", [term]) if term.is_unknown() => self.text("unknown"),
            ("pg_typeof", [term]) => {
                self.constant(i64::from(term.kind.oid()).into(), Type::Regtype)
            }
            ("array_lower" | "array_upper", [Term { form: Form::Vector, .. }, _]) => {
                Ok(Term::new(format!("({} - 1)", self.apply(name, arguments)?.sql), Type::Int4))
            }
            ("date" | "text" | "int4" | "int8" | "float8" | "bool", [_]) => {
                self.cast_term(arguments.remove(0), Declared::parse(name)?)
            }
            _ => self.apply(name, arguments),
        }
    }

    /// The one function whose arguments are usually named.
    fn make_interval(&mut self, list: &[FunctionArg]) -> Result<Term> {
        const NAMES: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];
        let mut arguments = vec![self.integer(0)?; NAMES.len()];
        for (index, argument) in list.iter().enumerate() {
            let (place, value) = match argument {
                FunctionArg::Named { name: word, arg, .. }
                | FunctionArg::ExprNamed { name: Expr::Identifier(word), arg, .. } => {
                    (NAMES.iter().position(|it| *it == name(word)), arg)
                }
                FunctionArg::Unnamed(arg) => (Some(index), arg),
                FunctionArg::ExprNamed { arg, .. } => (None, arg),
            };
            let (Some(place @ ..7), FunctionArgExpr::Expr(value)) = (place, value) else {
                return Err(Error::new("42883", format!("make_interval does not take {argument}")));
            };
            arguments[place] = self.expression(value)?;
        }
        self.apply("make_interval", arguments)
    }
}
