//! JSON Lines: an object on each line. A first pass finds the columns, and a second loads them.

use std::borrow::Cow;
use std::fs::File;
use std::io::{BufRead, BufReader};

use anabranch::{Error, ErrorKind, Result, Value, interrupt};
use foldhash::HashMap;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::Target;
use super::text::{Text, unreadable};
use crate::excerpt;
use crate::loading::Column;
use crate::numbers::{Number, exact_float, exactly};

/// Its values stay as they were written, so that no number is rounded, and no key is lost to a twin.
struct Object<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Deserialize<'a> for Object<'a> {
    fn deserialize<D: Deserializer<'a>>(input: D) -> Result<Self, D::Error> {
        struct Entries;
        impl<'a> Visitor<'a> for Entries {
            type Value = Object<'a>;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Object<'a>, M::Error> {
                std::iter::from_fn(|| map.next_entry().transpose())
                    .collect::<Result<_, _>>()
                    .map(Object)
            }
        }
        input.deserialize_map(Entries)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Seen {
    Flag,
    Integer,
    /// One that a float cannot hold.
    LargeInteger,
    Real,
    Inexact,
    Text,
    Nested,
    Blob,
}

/// `None` for null.
fn read(raw: &RawValue) -> serde_json::Result<Option<(Seen, Value)>> {
    let text = raw.get();
    Ok(Some(match text.as_bytes()[0] {
        b'n' => return Ok(None),
        b't' | b'f' => (Seen::Flag, (text == "true").into()),
        b'"' => (Seen::Text, serde_json::from_str::<String>(text)?.into()),
        b'{' | b'[' => {
            let is_tagged = text.starts_with("{\"$") && !text.contains(',');
            match is_tagged.then(|| Value::from_json(&text.parse().ok()?).ok()).flatten() {
                Some(blob @ Value::Blob(_)) => (Seen::Blob, blob),
                Some(infinity) => (Seen::Real, infinity),
                None => (Seen::Nested, compact(text).into()),
            }
        }
        _ => match exactly(text) {
            Number::Integer(whole) if exact_float(whole).is_none() => {
                (Seen::LargeInteger, whole.into())
            }
            Number::Integer(whole) => (Seen::Integer, whole.into()),
            Number::Real(real) => (Seen::Real, real.into()),
            Number::Inexact => (Seen::Inexact, text.into()),
        },
    }))
}

/// The same text whatever spaces and escapes its writer preferred.
fn compact(json: &str) -> String {
    let (mut out, mut rest) = (String::with_capacity(json.len()), json);
    while let Some(start) = rest.find('"') {
        out.extend(rest[..start].split_whitespace());
        let mut strings = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<String>();
        let Some(Ok(text)) = strings.next() else { return json.to_owned() };
        out.push_str(&serde_json::Value::from(text).to_string());
        rest = &rest[start + strings.byte_offset()..];
    }
    out.extend(rest.split_whitespace());
    out
}

fn each_object(
    input: impl std::io::Read,
    mut visit: impl FnMut(Object<'_>, u64, u64) -> Result<()>,
) -> Result<()> {
    let (mut input, mut text, mut bytes) = (BufReader::new(input), String::new(), 0);
    for line in 1.. {
        text.clear();
        bytes += input.read_line(&mut text).map_err(unreadable)? as u64;
        if text.is_empty() {
            break;
        }
        let bare = text.trim_matches(|c: char| c.is_whitespace() || "\u{feff}\u{1a}".contains(c));
        if !bare.is_empty() {
            visit(serde_json::from_str(bare).map_err(|error| at_line(line, &error))?, line, bytes)?;
        }
    }
    Ok(())
}

fn at_line(line: u64, error: &serde_json::Error) -> Error {
    let why = error.to_string().replace(" at line 1 column", " at column");
    Error::new(ErrorKind::Format, format!("line {line}: {why}; each line must be one JSON object"))
}

struct Field {
    name: String,
    seen: Vec<Seen>,
    last_line: u64,
}

impl Field {
    fn declared(&self) -> &'static str {
        use Seen::{Blob, Flag, Inexact, Integer, LargeInteger, Nested, Real, Text};
        let types: [(&[Seen], &str); 7] = [
            (&[Text], "TEXT"),
            (&[Flag], "BOOLEAN"),
            (&[Integer, LargeInteger], "INTEGER"),
            (&[Integer, Real], "REAL"),
            (&[Nested], "JSON TEXT"),
            (&[Blob], "BLOB"),
            (&[Inexact], "TEXT"),
        ];
        let fits = |(kinds, _): &(&[Seen], &str)| self.seen.iter().all(|it| kinds.contains(it));
        types.into_iter().find(fits).map_or("", |it| it.1)
    }
}

pub(super) fn import(file: &File, target: &mut Target<'_>) -> Result<u64> {
    target.refuse_csv_options()?;
    let text = Text::open(file, target.options.encoding.as_deref(), &mut target.notes)?;
    let (mut fields, mut places) = (Vec::<Field>::new(), HashMap::<String, usize>::default());
    each_object(text.read(), |Object(entries), line, bytes| {
        for (name, raw) in entries {
            if !places.contains_key(&*name) {
                places.insert(name.to_string(), fields.len());
                fields.push(Field { name: name.to_string(), seen: Vec::new(), last_line: 0 });
            }
            let field = &mut fields[places[&*name]];
            if std::mem::replace(&mut field.last_line, line) == line {
                return Err(Error::new(
                    ErrorKind::Format,
                    format!("line {line}: {name:?} is given twice"),
                ));
            }
            let seen = read(raw).map_err(|error| at_line(line, &error))?.map(|it| it.0);
            let seen = seen.filter(|it| !field.seen.contains(it));
            field.seen.extend(seen);
            target.notes.extend((seen == Some(Seen::Inexact)).then(|| {
                let number = excerpt(raw.get());
                format!("in column {name:?}, {number} on line {line} and its like have too many digits for a number, and are kept as text")
            }));
        }
        if line % 4096 == 0 {
            (target.progress)(bytes / 2, text.bytes)?;
        }
        interrupt::check()
    })?;
    let column = |it: &Field| Column { name: it.name.clone(), declared: it.declared().to_owned() };
    let (input, total) = (text.read(), text.bytes);
    target.load(fields.iter().map(column).collect(), ("line", total), |hopper| {
        each_object(input, |Object(entries), line, bytes| {
            let mut row = vec![Value::Null; fields.len()];
            for (name, raw) in entries {
                let at = places
                    .get(&*name)
                    .ok_or_else(|| Error::busy("it changed while it was read"))?;
                row[*at] = read(raw).map_err(|error| at_line(line, &error))?.map(|it| it.1).into();
            }
            row.into_iter().for_each(|value| hopper.push(value));
            hopper.end_row(line, (total + bytes) / 2)
        })
    })
}
