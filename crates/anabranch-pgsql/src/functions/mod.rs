//! PostgreSQL's functions and operators: their signatures for the translator, and their code for SQLite.
//!
//! SQLite knows them all by one name. `pg_call(id, oid, ...)` runs the overload with that id, for the
//! type with that OID. So a new connection registers a handful of functions and not hundreds.
//! The names that start with `#` are for the translator alone.

mod aggregates;
mod arrays;
mod calendar;
mod call;
mod conversions;
mod enums;
mod expression;
mod expression_groups;
mod expression_syntax;
mod json;
mod jsonb;
mod locks;
mod maths;
mod number_format;
mod order;
mod patterns;
mod sets;
mod signature;
mod strings;
mod time;

use std::collections::HashMap;
use std::sync::LazyLock;

use anabranch::Value;
use anabranch::dialect::{Extension, Pairs, Scalar};
use call::Call;
pub(crate) use conversions::STOCK_UUID;
pub(crate) use locks::{ROW_LOCK_MODES, ROW_LOCK_OPTIONS};
pub(crate) use order::{collation_of, key_collation};
pub(crate) use patterns::like_as_glob;
use signature::Library;
pub(crate) use signature::{Body, Function, Parameter};
pub(crate) use strings::literal;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, Result, Type, catalog};

static FUNCTIONS: LazyLock<Vec<Function>> = LazyLock::new(|| {
    let mut library = Library::default();
    let modules = [
        aggregates::define,
        arrays::define,
        calendar::define,
        conversions::define,
        enums::define,
        json::define,
        jsonb::define,
        locks::define,
        maths::define,
        number_format::define,
        order::define,
        patterns::define,
        sets::define,
        strings::define,
        time::define,
    ];
    modules.iter().for_each(|define| define(&mut library));
    library.0
});

/// In the order of their definitions, which breaks ties.
pub(crate) fn overloads(name: &str) -> &'static [&'static Function] {
    static BY_NAME: LazyLock<HashMap<&str, Vec<&Function>>> = LazyLock::new(|| {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for function in FUNCTIONS.iter() {
            function
                .names
                .split(' ')
                .for_each(|name| by_name.entry(name).or_default().push(function));
        }
        by_name
    });
    BY_NAME.get(name).map_or(&[], Vec::as_slice)
}

/// What a table is called while it is made anew.
pub(crate) const SET_ASIDE_PREFIX: &str = "anabranch_old";

static EXTENSION: LazyLock<Extension> = LazyLock::new(|| {
    let own = [("pg_call", true), ("pg_call_volatile", false)].map(|(name, is_deterministic)| {
        Scalar { name: name.into(), is_deterministic, call: Box::new(|values| Ok(scalar(values)?)) }
    });
    // A translated statement names a function by its place in the list.
    let signatures: Vec<_> = FUNCTIONS
        .iter()
        .map(|it| format!("{} {}", it.signature, it.kind.map_or(0, Type::oid)))
        .collect();
    Extension {
        version: xxh3_64(signatures.join(";").as_bytes()),
        scalars: own.into_iter().chain(catalog::scalars()).collect(),
        aggregates: aggregates::ACCUMULATORS.into(),
        collations: order::COLLATIONS.into(),
        table: ("pg_rows", |values| Ok(rows(values)?)),
        stored_query: |call| Ok(crate::translate::stored_query(call)?),
        set_aside_prefix: SET_ASIDE_PREFIX,
        column_text: |declared, value| {
            Some(crate::types::Declared::of_column(declared)?.0.text(value).ok()?.into_owned())
        },
    }
});

/// Lets this process compute the expressions, and replay the statements, that were written in
/// PostgreSQL's dialect.
pub fn install() {
    anabranch::dialect::install(&EXTENSION);
}

pub(crate) fn extension() -> &'static Extension {
    install();
    &EXTENSION
}

fn misdirected() -> Error {
    Error::new("XX000", "a translated statement calls a function that does not exist")
}

/// Reads the id and the type that open the arguments.
fn dispatch(values: &[Value]) -> Result<(&'static Function, Call<'_>)> {
    let [Value::Integer(id), kind, values @ ..] = values else {
        return Err(misdirected());
    };
    let found = FUNCTIONS.get(*id as usize).zip(Type::from_argument(kind));
    found.map(|(function, kind)| (function, Call { kind, values })).ok_or_else(misdirected)
}

fn scalar(values: &[Value]) -> Result<Value> {
    let (function, call) = dispatch(values)?;
    run(function, &call)
}

/// Runs a function that has one overload.
pub(crate) fn evaluate(name: &str, kind: Type, values: &[Value]) -> Result<Value> {
    run(overloads(name).first().ok_or_else(misdirected)?, &Call { kind, values })
}

fn run(function: &Function, call: &Call<'_>) -> Result<Value> {
    match function.body {
        _ if function.is_strict && call.values.contains(&Value::Null) => Ok(Value::Null),
        Body::Scalar(code) | Body::Aggregate(_, Some(code)) => code(call),
        _ => Err(misdirected()),
    }
}

fn rows(values: &[Value]) -> Result<Pairs> {
    let (function, call) = dispatch(values)?;
    match function.body {
        _ if function.is_strict && call.values.contains(&Value::Null) => {
            Ok(Box::new(std::iter::empty()))
        }
        Body::Set(code) => code(&call),
        _ => Err(misdirected()),
    }
}
