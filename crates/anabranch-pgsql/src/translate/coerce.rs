//! Giving an expression the type that its place asks for.

use sqlparser::ast::{DataType, Expr};

use super::Translator;
use super::parse::unnested;
use super::term::{Form, Term};
use crate::types::Declared;
use crate::types::cast::{self, Coercion, coercion};
use crate::{Error, Result, Type};

pub(super) fn allows(term: &Term, to: Type, most: Coercion) -> bool {
    term.known().is_none_or(|from| {
        let names_object = from.is_text() && matches!(to, Type::Regclass | Type::Regtype);
        names_object || coercion(from, to).is_some_and(|needed| needed <= most)
    })
}

/// The one type that the branches of a `CASE` or a `UNION` take, or two that do not go together.
pub(super) fn common<'t>(terms: impl IntoIterator<Item = &'t Term>) -> Result<Type, (Type, Type)> {
    let (mut best, mut has_untyped) = (None, false);
    for term in terms {
        has_untyped |= term.form == Form::Untyped;
        best = match (best, term.known()) {
            (Some(best), Some(next)) => Some(wider(best, next).ok_or((best, next))?),
            _ => best.or(term.known()),
        };
    }
    Ok(match best {
        Some(kind) if has_untyped && kind.is_integer() => Type::Numeric,
        _ => best.unwrap_or(Type::Text),
    })
}

pub(super) fn wider(first: Type, second: Type) -> Option<Type> {
    let widens = |from, to| coercion(from, to) == Some(Coercion::Implicit);
    if widens(second, first) { Some(first) } else { widens(first, second).then_some(second) }
}

/// Whether a stored value of the one type is also the same value of the other.
fn is_free(from: Type, to: Type) -> bool {
    match (from, to) {
        _ if from == to || (from.is_oid() && to.is_oid()) => true,
        (Type::Array(from), Type::Array(to)) => is_free(*from, *to),
        (Type::Bpchar, _) => false,
        (Type::Int2, Type::Int4) | (Type::Float4, Type::Float8) | (Type::Jsonb, Type::Json) => true,
        (_, Type::Int8 | Type::Numeric) => from.is_integer(),
        (_, Type::Text | Type::Varchar | Type::Name | Type::Char) => {
            from.is_text() || from.is_json() || matches!(from, Type::Uuid | Type::Enum(_))
        }
        _ => false,
    }
}

impl Translator<'_> {
    /// For two types that [`allows`] has passed.
    pub(super) fn convert(&mut self, term: Term, to: Type) -> Result<Term> {
        let from = term.kind;
        let sql = match &term.form {
            Form::Null => "NULL".into(),
            _ if matches!(to, Type::Regclass | Type::Regtype) && from.is_text() => {
                let name = self.convert(term, Type::Text)?;
                return self.apply(&format!("{}in", to.facts().name), vec![name]);
            }
            _ if matches!(from, Type::Regclass | Type::Regtype) && to.is_text() => {
                let name = self.apply(&format!("{}out", from.facts().name), vec![term])?;
                return self.convert(name, to);
            }
            Form::Parameter(index) => {
                let kind = *self.parameters[*index].get_or_insert(to);
                if coercion(kind, to).is_none() {
                    let message =
                        format!("inconsistent types deduced for parameter ${}", index + 1);
                    return Err(Error::new("42P08", message));
                }
                return self.convert(Term::new(term.sql, kind), to);
            }
            Form::String(literal) => return self.literal(literal, to),
            Form::Number(literal) if coercion(from, to) == Some(Coercion::Implicit) => {
                return self.literal(literal, to);
            }
            Form::Number(literal) if self.slots.inlines => {
                let constant = self.literal(literal, from)?;
                return self.convert(constant, to);
            }
            Form::Vector if to.is_text() => self.vector(term)?.sql,
            Form::Untyped if self.is_stock => term.sql,
            Form::Untyped => self.internal("#cast", Type::Text, &[term.sql, to.to_argument()])?,
            _ if from == to => return Ok(term),
            Form::Constant(value) => return self.constant(cast::convert(value, from, to)?, to),
            Form::Now if from != Type::Date && to.is_moment() => return Ok(self.now(to)),
            _ if from == Type::Bpchar && to.is_text() => self.key(&term)?,
            // A unique column has a collation of its own, which a bare reference would keep.
            _ if from == Type::Jsonb && is_free(from, to) => format!("({} || '')", term.sql),
            _ if is_free(from, to) => {
                let key = (from.is_integer() && to == Type::Numeric).then(|| term.sql.clone());
                return Ok(Term {
                    key,
                    is_never_null: term.is_never_null,
                    ..Term::new(term.sql, to)
                });
            }
            _ if self.is_stock => super::stock::cast(&term.sql, from, to)?,
            _ => self.internal("#cast", from, &[term.sql, to.to_argument()])?,
        };
        Ok(Term::new(sql, to))
    }

    /// What has not found a type is text.
    pub(super) fn settle(&mut self, term: Term) -> Result<Term> {
        let kind = match term.form {
            Form::Parameter(index) => self.parameters[index].unwrap_or(Type::Text),
            _ => term.kind,
        };
        if term.is_unknown() { self.convert(term, kind) } else { Ok(term) }
    }

    /// `place` is such as `WHERE`.
    pub(super) fn expect(&mut self, expr: &Expr, kind: Type, place: &str) -> Result<Term> {
        let term = self.expression(expr)?;
        if !allows(&term, kind, Coercion::Assignment) {
            let message =
                format!("argument of {place} must be type {kind}, not type {}", term.kind);
            return Err(Error::new("42804", message));
        }
        self.convert(term, kind)
    }

    pub(super) fn condition(&mut self, expr: &Expr, clause: &'static str) -> Result<String> {
        Ok(self.in_clause(clause, |this| this.expect(expr, Type::Bool, clause))?.sql)
    }

    /// Brings them all to their [`common`] type.
    pub(super) fn unify(&mut self, terms: Vec<Term>, place: &str) -> Result<(Vec<Term>, Declared)> {
        let kind = common(&terms).map_err(|(first, second)| {
            Error::new("42804", format!("{place} types {first} and {second} cannot be matched"))
        })?;
        let terms: Vec<_> =
            terms.into_iter().map(|it| self.convert(it, kind)).collect::<Result<_>>()?;
        let modifier =
            terms.iter().map(|it| it.modifier).reduce(|a, b| if a == b { a } else { -1 });
        Ok((terms, Declared(kind, modifier.unwrap_or(-1))))
    }

    /// A table's definition is translated without the schema, and knows the enums of its columns.
    pub(super) fn named_type(&mut self, written: &str) -> Result<Declared> {
        match &self.environment {
            Some(environment) => environment.schema.find_type(written),
            None => self.definition.find_type(written),
        }
    }

    pub(super) fn cast(&mut self, expr: &Expr, data_type: &DataType) -> Result<Term> {
        let written = data_type.to_string();
        if written.to_ascii_lowercase().trim_start_matches("pg_catalog.") == "regnamespace" {
            let term = self.expression(expr)?;
            if term.known().is_some_and(Type::is_integer) {
                return self.apply("regnamespaceout", vec![term]);
            }
        }
        let to = self.named_type(&written)?;
        let term = match (unnested(expr), to.0.element()) {
            (Expr::Array(array), Some(element)) => self.array(&array.elem, Some(element))?,
            _ => self.expression(expr)?,
        };
        self.cast_term(term, to)
    }

    pub(super) fn cast_term(&mut self, term: Term, to: Declared) -> Result<Term> {
        if !allows(&term, to.0, Coercion::Explicit) {
            return Err(Error::new("42846", format!("cannot cast type {} to {}", term.kind, to.0)));
        }
        let term = self.convert(term, to.0)?;
        if to.1 < 0 || to.1 == term.modifier {
            let form = if term.form == Form::Vector { Form::Plain } else { term.form };
            return Ok(Term { modifier: to.1, form, ..term });
        }
        self.fit(term, to, true)
    }

    /// As a column of this type stores it. `None` is a column that has no type.
    pub(super) fn assign(
        &mut self,
        term: Term,
        to: Option<Declared>,
        column: &str,
    ) -> Result<Term> {
        let to = match to {
            None if term.form == Form::Untyped => return Ok(term),
            _ => to.unwrap_or(Declared(term.kind, -1)),
        };
        if !allows(&term, to.0, Coercion::Assignment) {
            let message =
                format!("{column} is of type {} but expression is of type {}", to.0, term.kind);
            return Err(Error::new("42804", message).with_hint("Cast the expression."));
        }
        let term = self.convert(term, to.0)?;
        let has_own_form = matches!(to.0, Type::Numeric | Type::Bpchar);
        if to.1 < 0 && !has_own_form { Ok(term) } else { self.fit(term, to, false) }
    }

    fn fit(&mut self, term: Term, to: Declared, is_cast: bool) -> Result<Term> {
        let fitted = match &term.form {
            Form::Constant(value) if is_cast => self.constant(cast::fit(value, to, true)?, to.0)?,
            Form::Constant(value) => self.constant(cast::store(value, to)?, to.0)?,
            _ if to.0.is_moment() && to.1 == 6 => term,
            _ if self.is_stock => Term::new(super::stock::fit(&term.sql, to, is_cast)?, to.0),
            _ => {
                let name = if is_cast { "#fit" } else { "#store" };
                Term::new(self.internal(name, to.0, &[term.sql, to.1.to_string()])?, to.0)
            }
        };
        Ok(Term { modifier: to.1, ..fitted })
    }

    /// A column's value, with what it does not store: the zeros of a `numeric`, or the spaces of a `char`.
    pub(super) fn column_value(&self, sql: String, declared: Option<Declared>) -> Result<Term> {
        let Some(Declared(kind, modifier)) = declared else {
            return Ok(Term::new(sql, Type::Text).with_form(Form::Untyped));
        };
        let key = matches!(kind, Type::Numeric | Type::Bpchar).then(|| sql.clone());
        let is_padded = key.is_some() || kind == Type::Bpchar.array();
        let sql = match is_padded && modifier >= 0 && !self.is_stock {
            true => self.internal("#pad", kind, &[sql, modifier.to_string()])?,
            false => sql,
        };
        Ok(Term { modifier, key, ..Term::new(sql, kind) })
    }

    pub(super) fn json_of(&mut self, term: Term) -> Result<Term> {
        let term = self.settle(term)?;
        let sql = match term.kind {
            Type::Json | Type::Jsonb => term.sql,
            _ if term.form == Form::Untyped => format!("json_quote({})", term.sql),
            kind => self.internal("#json", kind, &[term.sql])?,
        };
        Ok(Term::new(sql, Type::Json))
    }
}
