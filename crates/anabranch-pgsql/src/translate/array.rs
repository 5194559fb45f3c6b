//! `ARRAY[...]`, and subscripts.

use sqlparser::ast::{Expr, Subscript};

use super::Translator;
use super::term::{Form, Term};
use crate::types::{Declared, array};
use crate::{Error, Result, Type};

impl Translator<'_> {
    /// `element` is that of a cast around it.
    pub(super) fn array(&mut self, items: &[Expr], element: Option<Type>) -> Result<Term> {
        let item = |item: &Expr| match item {
            Expr::Array(inner) => self.deeper(|this| this.array(&inner.elem, element)),
            _ => self.expression(item),
        };
        let terms: Vec<_> = items.iter().map(item).collect::<Result<_>>()?;
        let is_nested = terms.iter().any(|term| matches!(term.known(), Some(Type::Array(_))));
        let (terms, kind): (Vec<_>, _) = match element {
            Some(kind) => {
                let to = Declared(if is_nested { kind.array() } else { kind }, -1);
                let cast = terms.into_iter().map(|term| self.cast_term(term, to));
                (cast.collect::<Result<_>>()?, kind)
            }
            None if terms.is_empty() => {
                return Err(Error::new("42P18", "cannot determine type of empty array"));
            }
            None => self.unify(terms, "ARRAY").map(|(terms, declared)| (terms, declared.0))?,
        };
        let modifiers = terms.iter().map(|term| term.modifier);
        let modifier = modifiers.reduce(|a, b| if a == b { a } else { -1 }).unwrap_or(-1);
        let constant = |term: &Term| {
            if let Form::Constant(value) = &term.form { Some(value.clone()) } else { None }
        };
        if !is_nested && let Some(values) = terms.iter().map(constant).collect::<Option<Vec<_>>>() {
            return Ok(Term { modifier, ..self.constant(array::store(&values), kind.array())? });
        }
        let items: Vec<_> = terms.iter().map(|term: &Term| &term.sql).collect();
        let name = if is_nested { "#stack" } else { "#array" };
        Ok(Term {
            modifier,
            ..Term::new(self.internal(name, kind.facts().kind, &items)?, kind.array())
        })
    }

    /// One of the catalog's vectors, in its own type.
    pub(super) fn vector(&self, term: Term) -> Result<Term> {
        let element = term.kind.facts().kind;
        let kind = if element.is_oid() { Type::OidVector } else { Type::Int2Vector };
        Ok(Term::new(self.internal("array_to_string", element, &[&term.sql, "' '"])?, kind))
    }

    pub(super) fn subscripts(&mut self, term: Term, subscripts: &[&Subscript]) -> Result<Term> {
        match term.kind {
            _ if subscripts.is_empty() => Ok(term),
            Type::Jsonb if term.form != Form::Record => self.json_subscripts(term, subscripts),
            Type::Array(&element) => self.array_subscripts(term, element, subscripts),
            kind => Err(Error::new("42804", format!("cannot subscript type {kind}"))),
        }
    }

    /// Each is a step of a path: `'1'` also finds an array's element, and `1` an object's key.
    fn json_subscripts(&mut self, term: Term, subscripts: &[&Subscript]) -> Result<Term> {
        let mut arguments = vec![term];
        for subscript in subscripts {
            let Subscript::Index { index } = subscript else {
                return Err(Error::new("42804", "jsonb subscript does not support slices"));
            };
            let step = self.expression(index)?;
            if step.known().is_some_and(|kind| !kind.is_text() && !kind.is_integer()) {
                let message = format!("subscript type {} is not supported", step.kind);
                return Err(Error::new("42804", message));
            }
            arguments.push(self.convert(step, Type::Text)?);
        }
        self.apply("jsonb_extract_path", arguments)
    }

    fn array_subscripts(
        &mut self,
        term: Term,
        element: Type,
        subscripts: &[&Subscript],
    ) -> Result<Term> {
        let shift = if term.form == Form::Vector { " + 1" } else { "" };
        let mut position = |expr: Option<&Expr>, otherwise: i32| match expr {
            Some(expr) => Ok::<_, Error>(self.expect(expr, Type::Int4, "a subscript")?.sql + shift),
            None => Ok(otherwise.to_string()),
        };
        let is_slice = subscripts.iter().any(|it| matches!(it, Subscript::Slice { .. }));
        let mut arguments = vec![term.sql];
        for subscript in subscripts {
            match subscript {
                // Beside a slice, `[n]` means `[1:n]`.
                Subscript::Index { index } => {
                    arguments.extend(is_slice.then(|| "1".into()));
                    arguments.push(position(Some(index), 1)?);
                }
                Subscript::Slice { lower_bound, upper_bound, stride: None } => {
                    arguments.push(position(lower_bound.as_ref(), 1)?);
                    arguments.push(position(upper_bound.as_ref(), i32::MAX)?);
                }
                Subscript::Slice { .. } => return Err(Error::syntax("a slice takes no stride")),
            }
        }
        let (name, kind) = if is_slice { ("#slice", term.kind) } else { ("#element", element) };
        let sql = self.internal(name, element, &arguments)?;
        Ok(Term { modifier: term.modifier, ..Term::new(sql, kind) })
    }
}
