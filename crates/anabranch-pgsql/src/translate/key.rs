//! Keys: what SQLite compares, sorts and groups a value by, where its stored form will not do.

use super::coerce::common;
use super::term::{Form, Term};
use super::{Translator, stock};
use crate::functions::{collation_of, evaluate};
use crate::{Error, Result, Type};

/// What is asked of the terms that are compared.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Test {
    Equality,
    /// Whether the first is below the second: `<`, or its opposite `>=`.
    Below,
    /// `>`, or its opposite `<=`.
    Above,
    Between,
    /// Both order and equality, as for a row's field that has another after it.
    LeadingField,
}

/// Whether its key is an integer or a double that is exactly its value.
fn is_storable(term: &Term) -> bool {
    term.kind != Type::Numeric || term.key.is_some()
}

/// The function that gives each term's key. See `types::numeric_key`.
fn numeric_keys(
    terms: &[Term],
    test: Test,
) -> impl Fn(usize, &Term) -> Option<&'static str> + use<> {
    let (has_storable, leads) =
        (terms.iter().any(is_storable), terms.first().is_some_and(is_storable));
    let is_given = |term: &Term| term.sql.starts_with('\0') || term.form != Form::Plain;
    let (are_storable, are_given) = (
        terms.iter().all(is_storable),
        terms.iter().all(|term| is_storable(term) || is_given(term)),
    );
    move |index, term| {
        let name = match (test, index) {
            (Test::Equality, _) => "#equal",
            _ if are_storable => return None,
            (Test::Below, 0) | (Test::Above, 1) if has_storable => "#below",
            (Test::Below | Test::Above, _) if has_storable => "#above",
            (Test::Between, 1) if leads => "#above",
            (Test::Between, _) if leads => "#below",
            // Paging by a key needs its index, and its bounds were read from the column.
            (Test::LeadingField, _) if has_storable && are_given => "#store",
            _ => return Some("#order"),
        };
        (!is_storable(term)).then_some(name)
    }
}

impl Translator<'_> {
    /// What SQLite should sort and group the term by.
    pub(super) fn key(&mut self, term: &Term) -> Result<String> {
        match (&term.key, term.kind) {
            (Some(key), _) => Ok(key.clone()),
            (_, Type::Numeric) if !self.is_stock => {
                self.internal("#order", term.kind, &[&term.sql])
            }
            (_, Type::Bpchar) if !self.is_stock => Ok(format!("rtrim({})", term.sql)),
            (_, Type::Enum(_)) => self.internal("#rank", term.kind, &[&term.sql]),
            (_, Type::Array(Type::Enum(_))) => {
                let ranks = self.internal("#rank", term.kind, &[&term.sql])?;
                self.sortable(&Term::new(ranks, Type::Int4.array()))
            }
            _ => self.sortable(term),
        }
    }

    /// The value itself, in a form that SQLite compares rightly. For `DISTINCT`, `UNION`, `min` and `max`.
    pub(super) fn sortable(&mut self, term: &Term) -> Result<String> {
        Ok(match (term.kind, collation_of(term.kind)) {
            (Type::Json, _) => {
                return Err(Error::new(
                    "42883",
                    "could not identify an equality operator for type json",
                )
                .with_hint("Cast it to jsonb."));
            }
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

    /// The keys of terms that are tested for equality.
    pub(super) fn comparable(&mut self, terms: Vec<Term>, sign: &str) -> Result<Vec<String>> {
        self.keys(terms, sign, Test::Equality)
    }

    /// The keys of terms that are compared with one another. `sign` is for an error's message.
    pub(super) fn keys(&mut self, terms: Vec<Term>, sign: &str, test: Test) -> Result<Vec<String>> {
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
        let convert = |term: Term| match term.known() {
            Some(_) if kind.is_float() && !is_storable(&term) => self.convert(term, Type::Float8),
            Some(own) if own == last || own.is_number() => Ok(term),
            None if term.form == Form::Untyped && (are_all_untyped || kind.is_number()) => Ok(term),
            _ => self.convert(term, kind).and_then(|it| self.convert(it, last)),
        };
        let terms: Vec<_> = terms.into_iter().map(convert).collect::<Result<_>>()?;
        let numeric = (kind == Type::Numeric && !self.is_stock).then(|| numeric_keys(&terms, test));
        let key = |(index, term): (usize, Term)| match numeric
            .as_ref()
            .and_then(|it| it(index, &term))
        {
            Some(name) => self.numeric_key(name, term),
            // Equal labels are equal texts, which an index can find.
            None if test == Test::Equality && kind.definition().is_some() => self.sortable(&term),
            None => self.key(&term),
        };
        terms.into_iter().enumerate().map(key).collect()
    }

    /// That of a constant is computed here, so that a check such as `price > 0.5` stays plain SQLite.
    pub(super) fn numeric_key(&mut self, name: &str, term: Term) -> Result<String> {
        let term = if matches!(term.form, Form::Number(_)) {
            self.convert(term, Type::Numeric)?
        } else {
            term
        };
        match term.form {
            _ if name == "#store" => Ok(self.assign(term, None, "a bound")?.sql),
            Form::Constant(value) => {
                Ok(self.constant(evaluate(name, Type::Numeric, &[value])?, Type::Float8)?.sql)
            }
            _ => self.internal(name, Type::Numeric, &[term.sql]),
        }
    }
}
