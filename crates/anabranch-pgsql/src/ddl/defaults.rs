//! Defaults. One that calls `nextval` is stored with the engine's own function for that.

use super::Definer;
use crate::lexer::{Kind, Reader, Syntax, quote_name, tokens};
use crate::schema::{
    Attribute, NEXT_VALUE_STAND_IN as STAND_IN, Sequence, Table, next_value_call, path_in,
};
use crate::types::Declared;
use crate::{Error, Result, Type, translate};

/// The text around a call of `nextval`, and the string that it is given.
fn around_next_value(text: &str) -> Result<Option<(&str, String, &str)>> {
    let Some(call) = tokens(text, Syntax::Postgres).find(|it| it.is("nextval")) else {
        return Ok(None);
    };
    let words = &mut Reader::new(&text[call.end()..], Syntax::Postgres);
    let argument = words.group()?;
    let mut parts = tokens(argument, Syntax::Postgres).filter(|it| {
        !["(", ")", ":", "cast", "as", "regclass", "text"].iter().any(|word| it.is(word))
    });
    let (Some(name), None) = (parts.next().filter(|it| it.kind == Kind::String), parts.next())
    else {
        return Err(Error::unsupported(format!("nextval({argument}) in a default"))
            .with_hint("Name the sequence with a constant."));
    };
    let before = &text[..call.start];
    Ok(Some((before.strip_suffix("pg_catalog.").unwrap_or(before), name.content(), words.rest())))
}

impl Definer<'_> {
    /// `None` for NULL.
    pub(super) fn stored_default(&self, text: &str, declared: Declared) -> Result<Option<String>> {
        if text.eq_ignore_ascii_case("null") {
            return Ok(None);
        }
        let Some((before, name, after)) = around_next_value(text)? else {
            return translate::stored_default(text, declared).map(Some);
        };
        let Sequence { name, is_key, own_name, .. } =
            self.schema.find_sequence(&path_in(&name)?)?;
        if *is_key {
            return Err(Error::unsupported(format!("a default that draws from \"{own_name}\""))
                .with_hint(format!(
                    "It is a key's own. Run ALTER SEQUENCE {} OWNED BY NONE first.",
                    quote_name(own_name)
                )));
        }
        if declared.0.is_integer() && before.chars().chain(after.chars()).all(|c| "()".contains(c))
        {
            return Ok(Some(next_value_call(name, declared.0)));
        }
        let columns = vec![Attribute::of_type(STAND_IN, Declared(Type::Int8, -1))];
        let (text, table) = (
            format!("{before}{STAND_IN} {after}").trim_end().to_owned(),
            Table { columns, ..Table::default() },
        );
        let stored = translate::stored_expression(&text, &table, Some(declared))?;
        let mut uses = tokens(&stored, Syntax::Sqlite)
            .filter(|it| it.kind != Kind::String && it.content() == STAND_IN);
        let (Some(only), None) = (uses.next(), uses.next()) else {
            return Err(Error::unsupported("this use of nextval in a default"));
        };
        let call = next_value_call(name, Type::Int8);
        Ok(Some(format!("{}{call}{}", &stored[..only.start], &stored[only.end()..])))
    }
}
