//! Parameters as the protocol has them, `$1`, and as psycopg has them: `%s` and `%(name)s`.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use anabranch::{Error, Params, Result, TypedValue, Value};

use super::values::typed;
use crate::lexer::{Syntax, tokens};
use crate::{Statement, parse};

enum Places<'a> {
    /// With the highest number.
    Numbered(usize),
    /// Each with its number, which counts from 0.
    Named(HashMap<&'a str, usize>),
}

pub(super) struct Template<'a> {
    written: &'a str,
    /// With `$1` for each of psycopg's placeholders.
    sql: Cow<'a, str>,
    places: Places<'a>,
}

impl<'a> Template<'a> {
    /// `%` is an ordinary sign in a statement that has `$1`, or is given no parameters.
    pub fn read(written: &'a str, has_parameters: bool) -> Result<Self> {
        let numbers = tokens(written, Syntax::Postgres)
            .filter_map(|token| token.text.strip_prefix('$')?.parse().ok());
        let highest = written.contains('$').then(|| numbers.max()).flatten();
        if highest.is_some() || !has_parameters || !written.contains('%') {
            let places = Places::Numbered(highest.unwrap_or(0));
            return Ok(Self { written, sql: written.into(), places });
        }
        let (mut sql, mut rest, mut count, mut names) = (String::new(), written, 0, HashMap::new());
        while let Some((before, after)) = rest.split_once('%') {
            sql += before;
            if let Some(after) = after.strip_prefix('%') {
                sql.push('%');
                rest = after;
                continue;
            }
            let named = after.strip_prefix('(').and_then(|it| it.split_once(')'));
            rest = named.map_or(after, |it| it.1).strip_prefix(['s', 'b', 't']).ok_or_else(|| {
                Error::invalid(format!(
                    "a placeholder is %s or %(name)s, not %{after:.1}; write %% for a percent sign"
                ))
            })?;
            let next = count + names.len();
            count += usize::from(named.is_none());
            let index = named.map_or(next, |(name, _)| *names.entry(name).or_insert(next));
            sql += &format!("${}", index + 1);
        }
        let places = match (count, names.len()) {
            (_, 0) => Places::Numbered(count),
            (0, _) => Places::Named(names),
            _ => return Err(Error::invalid("a statement cannot have both %s and %(name)s")),
        };
        Ok(Self { written, sql: (sql + rest).into(), places })
    }

    pub fn statements(&self) -> crate::Result<Vec<Statement>> {
        let mut statements = parse(&self.sql)?;
        if let ([only], Cow::Owned(_)) = (&mut statements[..], &self.sql)
            && let Some(source) = Arc::get_mut(&mut only.0)
        {
            source.written = Some(self.written.to_owned());
        }
        Ok(statements)
    }

    /// The values of `$1` and so on, each with the OID of its type.
    pub fn arrange(&self, params: Params) -> Result<Vec<(u32, Value)>> {
        let given: Vec<TypedValue> = match params {
            Params::Positional(values) => values.into_iter().map(|it| typed(None, it)).collect(),
            Params::Named(values) => values.into_iter().map(|it| typed(Some(it.0), it.1)).collect(),
            Params::Typed(values) => values,
        };
        let is_mapping = given.iter().any(|it| it.name.is_some());
        match &self.places {
            Places::Numbered(0) if is_mapping => Ok(Vec::new()),
            Places::Numbered(_) if is_mapping => {
                Err(Error::invalid("the statement's parameters have no names; pass a sequence"))
            }
            Places::Numbered(count) if *count != given.len() => Err(Error::invalid(format!(
                "the statement takes {count} parameters, but got {}",
                given.len()
            ))),
            Places::Numbered(_) => Ok(given.into_iter().map(|it| (it.oid, it.value)).collect()),
            Places::Named(names) => {
                let mut values = vec![None; names.len()];
                for TypedValue { name, oid, value } in given {
                    if let Some(index) = name.and_then(|name| names.get(name.as_str())) {
                        values[*index] = Some((oid, value));
                    }
                }
                let missing =
                    names.iter().filter(|it| values[*it.1].is_none()).min_by_key(|it| it.1);
                match missing {
                    Some((name, _)) => {
                        Err(Error::invalid(format!("no value was given for %({name})s")))
                    }
                    None => Ok(values.into_iter().flatten().collect()),
                }
            }
        }
    }
}
