//! Arrays: `{{1,2},{3,4}}` for a client, `[[1,2],[3,4]]` in SQLite. Subscripts start at 1.

use std::iter::Peekable;
use std::str::Chars;

use anabranch::Value;
use anabranch::budget::{self, Purpose};
use serde_json::Value as Json;

use super::Type;
use super::text::plain;
use crate::error::excerpt;
use crate::{Error, Result};

/// As a value and as JSON, in lists that grow by doubling.
const BYTES_PER_ITEM: usize = 192;
const MAX_DIMENSIONS: usize = 6;

/// Call it before making a list of `count` items, whose text has `bytes` in all.
pub(crate) fn require_items(count: usize, bytes: usize) -> Result<()> {
    Ok(budget::require(Purpose::Work, count * BYTES_PER_ITEM + 4 * bytes)?)
}

/// [`require_items`], for all that an array or a JSON document in this text can hold.
pub(crate) fn require_items_in(text: &str) -> Result<()> {
    // A short text cannot hold enough to count.
    if text.len() < 1024 {
        return Ok(());
    }
    anabranch::interrupt::spend(text.len())?;
    require_items(anabranch::output::count_values(text.as_bytes()), text.len())
}

/// The stored form of an array of one dimension with these stored elements.
pub(crate) fn store<'a>(elements: impl IntoIterator<Item = &'a Value>) -> Value {
    Json::from_iter(elements.into_iter().map(to_json)).to_string().into()
}

fn to_json(element: &Value) -> Json {
    match element {
        Value::Null => Json::Null,
        Value::Integer(number) => (*number).into(),
        Value::Real(number) if number.is_finite() => (*number).into(),
        other => plain(other).into(),
    }
}

fn from_json(element: Type, item: Json) -> Result<Value> {
    match item {
        Json::Null => Ok(Value::Null),
        Json::Bool(truth) => Ok(truth.into()),
        Json::Number(number) => Ok(number.as_i64().map_or(number.as_f64().into(), Value::Integer)),
        Json::String(text) if element == Type::Bytea || element.is_float() => {
            element.parse_text(&text)
        }
        Json::String(text) => Ok(text.into()),
        nested => Ok(nested.to_string().into()),
    }
}

/// The stored elements of a stored array, for a caller that can handle only one dimension.
pub(crate) fn load(element: Type, array: &Value) -> Result<Vec<Value>> {
    let array = Array::load(element, array)?;
    if array.lengths.len() > 1 {
        return Err(Error::unsupported("this operation on an array of several dimensions"));
    }
    Ok(array.elements)
}

/// An array of the same shape.
pub(crate) fn each(
    element: Type,
    array: &Value,
    change: impl Fn(&Value) -> Result<Value>,
) -> Result<Value> {
    let array = Array::load(element, array)?;
    let elements = array.elements.iter().map(change).collect::<Result<_>>()?;
    Ok(Array { elements, ..array }.store())
}

fn malformed(text: &str) -> Error {
    Error::new("22P02", format!("malformed array literal: \"{}\"", excerpt(text)))
}

pub(crate) fn require_dimensions(count: usize) -> Result<()> {
    if count > MAX_DIMENSIONS {
        let message = format!("an array can have at most {MAX_DIMENSIONS} dimensions");
        return Err(Error::new("54000", message));
    }
    Ok(())
}

#[derive(Default)]
pub(crate) struct Array {
    /// Of each dimension. An empty array has none.
    pub lengths: Vec<usize>,
    /// With the last subscript changing fastest.
    pub elements: Vec<Value>,
}

impl Array {
    pub fn new(lengths: Vec<usize>, elements: Vec<Value>) -> Self {
        Self { lengths: if elements.is_empty() { Vec::new() } else { lengths }, elements }
    }

    /// With one more dimension than its parts.
    pub fn stack(parts: Vec<Self>) -> Result<Self> {
        let inner = parts.first().map_or(&[][..], |first| &first.lengths);
        if parts.iter().any(|part| part.lengths != inner) {
            let message = "the parts of a multidimensional array must have matching dimensions";
            return Err(Error::new("2202E", message));
        }
        require_dimensions(inner.len() + 1)?;
        let lengths = [&[parts.len()], inner].concat();
        Ok(Self::new(lengths, parts.into_iter().flat_map(|part| part.elements).collect()))
    }

    pub fn load(element: Type, array: &Value) -> Result<Self> {
        let text = plain(array);
        require_items_in(&text)?;
        let mut items: Vec<Json> = serde_json::from_str(&text).map_err(|_| malformed(&text))?;
        let mut lengths = vec![items.len()];
        // SQLite's dialect can store any JSON. Lists that form no rectangle are read as elements.
        while let Some(length) = items.first().and_then(Json::as_array).map(Vec::len)
            && lengths.len() < MAX_DIMENSIONS
            && items.iter().all(|item| item.as_array().is_some_and(|it| it.len() == length))
        {
            lengths.push(length);
            let rows = items.iter_mut().filter_map(Json::as_array_mut);
            items = rows.flat_map(std::mem::take).collect();
        }
        let elements = items.into_iter().map(|item| from_json(element, item));
        Ok(Self::new(lengths, elements.collect::<Result<_>>()?))
    }

    pub fn store(&self) -> Value {
        if self.lengths.len() < 2 {
            return store(&self.elements);
        }
        self.nest(self.elements.iter().map(|it| to_json(it).to_string()).collect(), "[", "]").into()
    }

    /// Joins the texts of the elements, with a pair of brackets for each dimension.
    pub fn nest(&self, mut texts: Vec<String>, open: &str, close: &str) -> String {
        let join = |row: &[String]| format!("{open}{}{close}", row.join(","));
        for &length in self.lengths.iter().skip(1).rev() {
            texts = texts.chunks(length).map(join).collect();
        }
        join(&texts)
    }

    pub fn parse(element: Type, text: &str) -> Result<Self> {
        require_items_in(text)?;
        if text.trim_start().starts_with('[') && text.contains("]=") {
            return Err(Error::unsupported("an array with explicit bounds"));
        }
        let mut reader = Reader { element, text, chars: text.trim().chars().peekable() };
        let array = reader.array(1)?;
        reader.chars.next().map_or(Ok(array), |_| Err(malformed(text)))
    }

    pub fn format(&self, element: Type) -> Result<String> {
        let item = |value: &Value| {
            if *value == Value::Null {
                return Ok("NULL".to_owned());
            }
            let text = element.text(value)?;
            let is_special = |c: char| c.is_ascii_whitespace() || "{},\"\\".contains(c);
            if text.is_empty() || text.eq_ignore_ascii_case("null") || text.contains(is_special) {
                return Ok(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")));
            }
            Ok(text.into_owned())
        };
        Ok(self.nest(self.elements.iter().map(item).collect::<Result<_>>()?, "{", "}"))
    }
}

/// What is left to read of a literal.
struct Reader<'a> {
    element: Type,
    text: &'a str,
    chars: Peekable<Chars<'a>>,
}

impl Reader<'_> {
    fn sees(&mut self, wanted: char) -> bool {
        while self.chars.next_if(char::is_ascii_whitespace).is_some() {}
        self.chars.peek() == Some(&wanted)
    }

    fn eat(&mut self, wanted: char) -> bool {
        self.sees(wanted) && self.chars.next().is_some()
    }

    fn array(&mut self, depth: usize) -> Result<Array> {
        require_dimensions(depth)?;
        if !self.eat('{') {
            return Err(malformed(self.text));
        }
        let (is_nested, mut parts, mut elements) = (self.sees('{'), Vec::new(), Vec::new());
        let mut more = !self.sees('}');
        while more {
            match is_nested {
                true => parts.push(self.array(depth + 1)?),
                false => elements.push(self.item()?),
            }
            more = self.eat(',');
        }
        match (self.eat('}'), is_nested) {
            (false, _) => Err(malformed(self.text)),
            (true, true) => Array::stack(parts).map_err(|_| malformed(self.text)),
            (true, false) => Ok(Array::new(vec![elements.len()], elements)),
        }
    }

    fn item(&mut self) -> Result<Value> {
        let (mut item, is_quoted) = (String::new(), self.eat('"'));
        let ends = if is_quoted { "\"" } else { ",}" };
        while let Some(next) = self.chars.next_if(|&next| !ends.contains(next)) {
            item.push(match next {
                '\\' => self.chars.next().ok_or_else(|| malformed(self.text))?,
                '{' | '"' if !is_quoted => return Err(malformed(self.text)),
                other => other,
            });
        }
        match item.trim_end() {
            _ if is_quoted && self.eat('"') => self.element.parse_text(&item),
            bare if is_quoted || bare.is_empty() => Err(malformed(self.text)),
            bare if bare.eq_ignore_ascii_case("null") => Ok(Value::Null),
            bare => self.element.parse_text(bare),
        }
    }
}
