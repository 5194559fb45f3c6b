//! How a function is declared.
//!
//! A signature reads `left(text, int4) text`. Several names may come before the parenthesis. `T` is any
//! one type, `?` marks an optional parameter and `...` one that repeats.

use anabranch::Value;
use anabranch::dialect::Pairs;

use super::Call;
use crate::types::SCALARS;
use crate::{Result, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parameter {
    Of(Type),
    /// `T`
    Element,
    /// `T[]`
    Array,
    /// `shown`: anything, passed as the text that a client would see.
    Shown,
    /// `tojson`: anything, even a whole row, passed as JSON.
    ToJson,
    /// `any`: anything, passed as it is stored.
    Any,
}

pub(super) type Code = fn(&Call<'_>) -> Result<Value>;

#[derive(Clone, Copy)]
pub(crate) enum Body {
    Scalar(Code),
    /// SQLite's text, in which `{0}` is the first argument and `{*}` is all of them.
    Sql(&'static str),
    /// SQLite's aggregate, and what to make of its result.
    Aggregate(&'static str, Option<Code>),
    /// SQLite's window function of the same name.
    Window,
    Set(fn(&Call<'_>) -> Result<Pairs>),
}

pub(crate) struct Function {
    pub id: usize,
    pub names: &'static str,
    pub parameters: Vec<Parameter>,
    pub required: usize,
    pub is_variadic: bool,
    pub result: Parameter,
    /// What `T` stood for, if it was declared once for each of several types.
    pub kind: Option<Type>,
    pub body: Body,
    /// The same for stock SQLite, as in [`Body::Sql`]. For an aggregate, its name.
    pub stock: Option<&'static str>,
    /// Whether a NULL argument makes the result NULL.
    pub is_strict: bool,
    pub is_volatile: bool,
    pub signature: &'static str,
}

impl Function {
    pub fn takes(&self, count: usize) -> bool {
        count >= self.required && (self.is_variadic || count <= self.parameters.len())
    }

    pub fn parameter(&self, index: usize) -> Parameter {
        self.parameters[index.min(self.parameters.len() - 1)]
    }
}

#[derive(Default)]
pub(super) struct Library(pub Vec<Function>);

/// The overloads that were just declared.
pub(super) struct Added<'a>(&'a mut [Function]);

impl Library {
    pub fn scalar(&mut self, signature: &'static str, code: Code) -> Added<'_> {
        self.add(&[], signature, Body::Scalar(code))
    }

    /// One overload for each of `kinds` as `T`.
    pub fn each(&mut self, kinds: &[Type], signature: &'static str, code: Code) -> Added<'_> {
        self.add(kinds, signature, Body::Scalar(code))
    }

    /// For what stock SQLite does just as PostgreSQL does.
    pub fn sql(&mut self, kinds: &[Type], signature: &'static str, sql: &'static str) {
        self.add(kinds, signature, Body::Sql(sql)).stock(sql);
    }

    pub fn add(&mut self, kinds: &[Type], signature: &'static str, body: Body) -> Added<'_> {
        let (names, rest) = signature.split_once('(').expect("a signature has parameters");
        let (list, result) = rest.split_once(") ").expect("a signature has a result");
        let (start, words) = (self.0.len(), list.split_terminator(", "));
        for kind in (0..kinds.len().max(1)).map(|index| kinds.get(index).copied()) {
            self.0.push(Function {
                id: self.0.len(),
                signature,
                names,
                parameters: words.clone().map(|word| parameter(word, kind)).collect(),
                required: words.clone().filter(|word| !word.contains('?')).count(),
                is_variadic: list.ends_with("..."),
                result: parameter(result, kind),
                kind,
                body,
                stock: None,
                is_strict: true,
                is_volatile: false,
            });
        }
        Added(&mut self.0[start..])
    }
}

fn parameter(word: &str, bound: Option<Type>) -> Parameter {
    let named = |name| SCALARS.iter().find(|it| it.name == name).expect("the type exists").kind;
    match word.trim_end_matches(['?', '.']) {
        "T" => bound.map_or(Parameter::Element, Parameter::Of),
        "T[]" => bound.map_or(Parameter::Array, |kind| Parameter::Of(kind.array())),
        "shown" => Parameter::Shown,
        "tojson" => Parameter::ToJson,
        "any" => Parameter::Any,
        name => Parameter::Of(
            name.strip_suffix("[]").map_or_else(|| named(name), |it| named(it).array()),
        ),
    }
}

impl Added<'_> {
    pub fn stock(self, sql: &'static str) -> Self {
        self.0.iter_mut().for_each(|function| function.stock = Some(sql));
        self
    }

    pub fn takes_null(self) -> Self {
        self.0.iter_mut().for_each(|function| function.is_strict = false);
        self
    }

    pub fn volatile(self) -> Self {
        self.0.iter_mut().for_each(|function| function.is_volatile = true);
        self
    }
}
