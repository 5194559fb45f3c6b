//! JSON Lines, or an array of objects. A first pass finds the columns, and a second loads them.

use std::borrow::Cow;
use std::fs::File;

use anabranch::{Error, ErrorKind, Result, Value, interrupt};
use foldhash::HashMap;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::Target;
use super::json_objects::{NOT_FINITE, Place, each_item};
use super::text::Text;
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
        b'"' if let Some((word, _, number)) = NOT_FINITE.iter().find(|it| it.1 == text) => {
            // SQLite would make NULL of NaN.
            (Seen::Real, if number.is_nan() { (*word).into() } else { (*number).into() })
        }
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
    text: &Text<'_>,
    mut visit: impl FnMut(Object<'_>, Place) -> Result<()>,
) -> Result<()> {
    each_item(text, &mut |item, place| {
        if !item.starts_with('{') {
            let why = format!("{place}: expected an object, and found {}", excerpt(item));
            return Err(Error::new(ErrorKind::Format, why));
        }
        visit(serde_json::from_str(item).map_err(|error| malformed(place, &error))?, place)
    })
}

fn malformed(place: Place, error: &serde_json::Error) -> Error {
    let why = error
        .to_string()
        .replace(" at line 1 column", " at column")
        .replace(" at line", " at its line");
    Error::new(
        ErrorKind::Format,
        format!("{place}: {why}; each {} must be one JSON object", place.unit),
    )
}

struct Field {
    name: String,
    seen: Vec<Seen>,
    /// The number of the last object that has it.
    last_place: u64,
    /// The first field with this name in any case, which may be itself.
    twin: usize,
    /// Whether an object has two fields of this first twin.
    has_twins_together: bool,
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

/// Names of columns ignore case. So keys that differ only in case share a column, unless an object
/// has both. Also gives the column of each field.
fn columns(fields: &[Field], notes: &mut Vec<String>) -> (Vec<Column>, Vec<usize>) {
    let (mut merged, mut places) = (Vec::<Field>::new(), Vec::<usize>::new());
    for (at, field) in fields.iter().enumerate() {
        let (own, twin, mut name) = (&field.name, &fields[field.twin], field.name.clone());
        if field.twin != at && !twin.has_twins_together {
            notes.push(format!("the key {own:?} is read as {:?}", twin.name));
            merged[places[field.twin]].seen.extend(&field.seen);
            places.push(places[field.twin]);
            continue;
        }
        if field.twin != at {
            let is_free = |name: &String| {
                !fields.iter().chain(&merged).any(|it| it.name.eq_ignore_ascii_case(name))
            };
            name = (2..).map(|number| format!("{own}_{number}")).find(is_free).unwrap_or(name);
            notes.push(format!(
                "an object has the key {:?} in two cases, so {own:?} is the column {name:?}",
                twin.name
            ));
        }
        places.push(merged.len());
        merged.push(Field { name, seen: field.seen.clone(), ..*field });
    }
    let column = |it: Field| Column { declared: it.declared().to_owned(), name: it.name };
    (merged.into_iter().map(column).collect(), places)
}

pub(super) fn import(file: &File, target: &mut Target<'_>) -> Result<u64> {
    target.refuse_csv_options()?;
    let text = Text::open(file, target.options.encoding.as_deref(), &mut target.notes)?;
    let (mut fields, mut by_key) = (Vec::<Field>::new(), HashMap::<String, usize>::default());
    // By each name in small letters, its first field. By that field, the last object with the name.
    let (mut twins, mut last_places, mut unit) = (HashMap::default(), Vec::new(), "line");
    each_object(&text, |Object(entries), place| {
        for (name, raw) in entries {
            if !by_key.contains_key(&*name) {
                let twin = *twins.entry(name.to_ascii_lowercase()).or_insert(fields.len());
                by_key.insert(name.to_string(), fields.len());
                let (seen, last_place, has_twins_together) = Default::default();
                fields.push(Field {
                    name: name.to_string(),
                    seen,
                    last_place,
                    twin,
                    has_twins_together,
                });
                last_places.push(0);
            }
            let field = &mut fields[by_key[&*name]];
            if std::mem::replace(&mut field.last_place, place.number) == place.number {
                return Err(Error::new(
                    ErrorKind::Format,
                    format!("{place}: {name:?} is given twice"),
                ));
            }
            let seen = read(raw).map_err(|error| malformed(place, &error))?.map(|it| it.0);
            let (seen, twin) = (seen.filter(|it| !field.seen.contains(it)), field.twin);
            field.seen.extend(seen);
            fields[twin].has_twins_together |=
                std::mem::replace(&mut last_places[twin], place.number) == place.number;
            target.notes.extend((seen == Some(Seen::Inexact)).then(|| {
                let number = excerpt(raw.get());
                format!("in column {name:?}, {number} on {place} and its like have too many digits for a number, and are kept as text")
            }));
        }
        if place.number % 4096 == 0 {
            (target.progress)(text.position() / 2, text.bytes)?;
        }
        unit = place.unit;
        interrupt::check()
    })?;
    if fields.is_empty() {
        return Err(Error::invalid("it is empty, or its objects have no keys"));
    }
    let (columns, places) = columns(&fields, &mut target.notes);
    let width = columns.len();
    target.load(columns, (unit, text.bytes), |hopper| {
        each_object(&text, |Object(entries), place| {
            let mut row = vec![Value::Null; width];
            for (name, raw) in entries {
                let at = by_key
                    .get(&*name)
                    .ok_or_else(|| Error::busy("it changed while it was read"))?;
                row[places[*at]] =
                    read(raw).map_err(|error| malformed(place, &error))?.map(|it| it.1).into();
            }
            row.into_iter().for_each(|value| hopper.push(value));
            hopper.end_row(place.number, (text.bytes + text.position()) / 2)
        })
    })
}
