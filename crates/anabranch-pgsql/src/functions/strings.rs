//! Text and bytes. Positions count characters, from 1.

use std::collections::HashMap;

use anabranch::Value;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::Md5;
use sha2::{Digest, Sha256};

use super::call::{require_items, require_room};
use super::{Call, Library};
use crate::Type::{self, Bytea, Int4, Int8, Text};
use crate::lexer::{quote_name, quote_text};
use crate::types::text::{hex, plain};
use crate::{Error, Result};

pub(super) fn define(library: &mut Library) {
    library.sql(&[], "||(text, text) text", "({0} || {1})");
    library.sql(&[], "length char_length character_length(text) int4", "length({0})");
    library.sql(&[], "length(bytea) int4", "length({0})");
    library.sql(&[Text, Bytea], "octet_length(T) int4", "octet_length({0})");
    library.sql(&[Text, Bytea], "strpos(T, T) int4", "instr({*})");
    library.sql(&[], "btrim(text, text?) text", "trim({*})");
    library.sql(&[], "ltrim(text, text?) text", "ltrim({*})");
    library.sql(&[], "rtrim(text, text?) text", "rtrim({*})");
    library.sql(&[], "replace(text, text, text) text", "replace({*})");
    library.sql(&[], "starts_with ^@(text, text) bool", "(instr({*}) = 1)");
    library
        .scalar("ascii(text) int4", |c| {
            Ok(c.text(0).chars().next().map_or(0, |it| it as i64).into())
        })
        .stock("(unicode({0} || char(1)) * (length({0}) > 0))");
    library.scalar("lower(text) text", |c| Ok(recase(&c.text(0), |_| false))).stock("lower({0})");
    library.scalar("upper(text) text", |c| Ok(recase(&c.text(0), |_| true))).stock("upper({0})");
    library.scalar("initcap(text) text", |c| {
        Ok(recase(&c.text(0), |before| !before.is_alphanumeric()))
    });
    library
        .scalar("reverse(text) text", |c| Ok(c.text(0).chars().rev().collect::<String>().into()));
    library
        .scalar("substr substring(text, int4) text", substring)
        .stock("substr({0}, max({1}, 1))");
    library
        .each(&[Text, Bytea], "substr substring(T, int4, int4) T", substring)
        .stock("substr({0}, max({1}, 1), max({2} + min({1} - 1, 0), 0))");
    library
        .scalar("left(text, int4) text", |c| Ok(ends(c)?.0.into()))
        .stock("substr({0}, 1, iif({1} < 0, max(length({0}) + {1}, 0), {1}))");
    library.scalar("right(text, int4) text", |c| Ok(ends(c)?.1.into()));
    library.scalar("overlay(text, text, int4, int4?) text", overlay);
    library.scalar("lpad(text, int4, text?) text", |c| {
        pad(c).map(|(text, fill)| (fill + &text).into())
    });
    library.scalar("rpad(text, int4, text?) text", |c| {
        pad(c).map(|(text, fill)| (text + &fill).into())
    });
    library.scalar("repeat(text, int4) text", |c| {
        let (text, times) = (c.text(0), c.int(1)?.max(0) as usize);
        require_room(text.len().saturating_mul(times)).map(|()| text.repeat(times).into())
    });
    library.scalar("split_part(text, text, int4) text", split_part);
    library.scalar("translate(text, text, text) text", |c| {
        let (from, to) = (c.text(1), c.text(2));
        let mut changes = HashMap::new();
        for (old, new) in from.chars().zip(to.chars().map(Some).chain(std::iter::repeat(None))) {
            changes.entry(old).or_insert(new);
        }
        let change = |c| changes.get(&c).copied().unwrap_or(Some(c));
        Ok(c.text(0).chars().filter_map(change).collect::<String>().into())
    });
    library.scalar("chr(int4) text", |c| {
        let found = u32::try_from(c.int(0)?).ok().and_then(char::from_u32).filter(|&it| it != '\0');
        Ok(found
            .ok_or_else(|| Error::new("54000", "requested character is not valid"))?
            .to_string()
            .into())
    });
    library.each(&[Int4, Int8], "to_hex(T) text", |c| {
        let mask = if c.kind == Int4 { u32::MAX.into() } else { u64::MAX };
        Ok(format!("{:x}", c.int(0)? as u64 & mask).into())
    });
    library
        .scalar("concat(shown...) text", |c| Ok(join(c.values, "")))
        .takes_null()
        .stock("concat({*})");
    library
        .scalar("concat_ws(text, shown...) text", |c| {
            require_room(c.values.len().saturating_sub(2) * c.text(0).len())?;
            Ok(if c.has(0) { join(&c.values[1..], &c.text(0)) } else { Value::Null })
        })
        .takes_null()
        .stock("concat_ws({*})");
    library.scalar("format(text, shown?...) text", format).takes_null();
    library.scalar("quote_ident(text) text", |c| Ok(quote_name(&c.text(0)).into()));
    library.scalar("quote_literal(shown) text", |c| Ok(quote_text(&c.text(0)).into()));
    library.scalar("quote_nullable(shown) text", |c| Ok(nullable(c.value(0)).into())).takes_null();

    library.scalar("||(bytea, bytea) bytea", |c| Ok([c.bytes(0), c.bytes(1)].concat().into()));
    library.each(&[Text, Bytea], "md5(T) text", |c| Ok(hex(&Md5::digest(c.bytes(0))).into()));
    library.scalar("sha256(bytea) bytea", |c| Ok(Sha256::digest(c.bytes(0)).to_vec().into()));
    library.scalar("encode(bytea, text) text", encode);
    library.scalar("decode(text, text) bytea", decode);
    library.scalar("convert_to(text, text) bytea", |c| {
        utf8(c).map(|()| c.bytes(0).into_owned().into())
    });
    library.scalar("convert_from(bytea, text) text", |c| {
        let invalid = |_| Error::new("22021", "invalid byte sequence for encoding \"UTF8\"");
        utf8(c).and_then(|()| Text.parse_text(str::from_utf8(&c.bytes(0)).map_err(invalid)?))
    });
}

/// A stored value as SQLite's text.
pub(crate) fn literal(value: &Value) -> String {
    match value {
        Value::Null => "NULL".into(),
        Value::Integer(number) => number.to_string(),
        Value::Real(number) => format!("{number:?}").replace("inf", "9e999"),
        Value::Text(text) => quote_text(text),
        Value::Blob(bytes) => format!("x'{}'", hex(bytes)),
    }
}

/// One character for one, as in PostgreSQL: `ß` has no upper case. `is_upper` sees the one before.
pub(super) fn recase(text: &str, is_upper: fn(char) -> bool) -> Value {
    let change = |(c, before): (char, char)| match is_upper(before) {
        true => c.to_uppercase().next().filter(|_| c.to_uppercase().len() == 1).unwrap_or(c),
        false => c.to_lowercase().next().unwrap_or(c),
    };
    text.chars().zip(" ".chars().chain(text.chars())).map(change).collect::<String>().into()
}

fn substring(call: &Call<'_>) -> Result<Value> {
    let (start, length) = (call.int(1)?.saturating_sub(1), call.int_or(2, i64::MAX)?);
    if length < 0 {
        return Err(Error::new("22011", "negative substring length not allowed"));
    }
    let (skip, take) = (start.max(0) as usize, length.saturating_add(start.min(0)).max(0) as usize);
    Ok(match call.kind {
        Bytea => call.bytes(0).iter().copied().skip(skip).take(take).collect::<Vec<_>>().into(),
        _ => call.text(0).chars().skip(skip).take(take).collect::<String>().into(),
    })
}

/// So many characters from each end or, for a negative count, all but so many.
fn ends(call: &Call<'_>) -> Result<(String, String)> {
    let (text, count) = (call.text(0), call.int(1)?);
    let length = text.chars().count() as i64;
    let count = if count < 0 { length + count } else { count }.clamp(0, length);
    Ok((
        text.chars().take(count as usize).collect(),
        text.chars().skip((length - count) as usize).collect(),
    ))
}

fn overlay(call: &Call<'_>) -> Result<Value> {
    let (text, new) = (call.text(0), call.text(1));
    let start = usize::try_from(call.int(2)?.saturating_sub(1))
        .map_err(|_| Error::new("22011", "negative substring length not allowed"))?;
    let end = start.saturating_add_signed(call.int_or(3, new.chars().count() as i64)? as isize);
    Ok(text
        .chars()
        .take(start)
        .chain(new.chars())
        .chain(text.chars().skip(end))
        .collect::<String>()
        .into())
}

/// The text, cut to the length, and what fills it up.
fn pad(call: &Call<'_>) -> Result<(String, String)> {
    let length = call.int(1)?.max(0) as usize;
    require_room(length.saturating_mul(4))?;
    let text: String = call.text(0).chars().take(length).collect();
    let fill = call.text_or(2, " ").chars().cycle().take(length - text.chars().count()).collect();
    Ok((text, fill))
}

fn split_part(call: &Call<'_>) -> Result<Value> {
    let (text, separator) = (call.text(0), call.text(1));
    if !separator.is_empty() {
        require_items(text.matches(&*separator).count() / 4, text.len())?;
    }
    let parts: Vec<_> =
        if separator.is_empty() { vec![&*text] } else { text.split(&*separator).collect() };
    let index = match call.int(2)? {
        0 => return Err(Error::invalid("field position must not be zero")),
        from_end @ ..0 => parts.len() as i64 + from_end,
        position => position - 1,
    };
    Ok(parts.get(index as usize).copied().unwrap_or("").into())
}

fn join(values: &[Value], separator: &str) -> Value {
    values
        .iter()
        .filter(|it| **it != Value::Null)
        .map(plain)
        .collect::<Vec<_>>()
        .join(separator)
        .into()
}

fn nullable(value: &Value) -> String {
    if *value == Value::Null { "NULL".into() } else { quote_text(&plain(value)) }
}

fn format(call: &Call<'_>) -> Result<Value> {
    let (template, mut result, mut next) = (call.text(0), String::new(), 1);
    let mut rest = &*template;
    while let Some((before, after)) = rest.split_once('%') {
        (result, rest) = (result + before, after);
        let (position, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        if let Some(after) = after.strip_prefix('$')
            && let Ok(position @ 1..) = position.parse()
        {
            (next, rest) = (position, after);
        }
        let value =
            call.values.get(next).ok_or_else(|| Error::invalid("too few arguments for format()"));
        result += &match rest.chars().next() {
            Some('%') => "%".into(),
            Some('s') => plain(value?).into_owned(),
            Some('L') => nullable(value?),
            Some('I') => match value? {
                Value::Null => {
                    return Err(Error::new(
                        "22004",
                        "NULL cannot be formatted as an SQL identifier",
                    ));
                }
                name => quote_name(&plain(name)),
            },
            Some('-' | '*' | '0'..='9') => return Err(Error::unsupported("a width in format()")),
            _ => return Err(Error::invalid("unrecognized format() type specifier")),
        };
        require_room(result.len())?;
        (next, rest) = (next + usize::from(!rest.starts_with('%')), &rest[1..]);
    }
    Ok(call.has(0).then(|| result + rest).into())
}

fn unknown_encoding(name: &str) -> Error {
    Error::unsupported(format!("the encoding \"{name}\""))
}

fn utf8(call: &Call<'_>) -> Result<()> {
    let name = call.text(1);
    if name.replace('-', "").eq_ignore_ascii_case("utf8") {
        Ok(())
    } else {
        Err(unknown_encoding(&name))
    }
}

fn encode(call: &Call<'_>) -> Result<Value> {
    const BYTES_PER_LINE: usize = 57;
    let bytes = call.bytes(0);
    let line = |line: &[u8]| {
        BASE64_STANDARD.encode(line) + if line.len() == BYTES_PER_LINE { "\n" } else { "" }
    };
    let escape = |&byte: &u8| match byte {
        b'\\' => "\\\\".into(),
        1..128 => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    Ok(Value::Text(match &*call.text(1).to_ascii_lowercase() {
        "hex" => hex(&bytes),
        "base64" => bytes.chunks(BYTES_PER_LINE).map(line).collect(),
        "escape" => bytes.iter().map(escape).collect(),
        other => return Err(unknown_encoding(other)),
    }))
}

fn decode(call: &Call<'_>) -> Result<Value> {
    let (text, name) = (call.text(0), call.text(1).to_ascii_lowercase());
    let bytes = match &*name {
        "hex" => Type::Bytea.parse_text(&format!("\\x{text}")).ok(),
        "base64" => {
            BASE64_STANDARD.decode(text.replace(char::is_whitespace, "")).ok().map(Value::Blob)
        }
        "escape" => return Type::Bytea.parse_text(&text),
        other => return Err(unknown_encoding(other)),
    };
    bytes.ok_or_else(|| Error::invalid(format!("invalid {name} data")))
}
