//! `LIKE`, `SIMILAR TO` and regular expressions.

use std::cell::RefCell;
use std::rc::Rc;

use anabranch::dialect::Pairs;
use anabranch::{Value, interrupt};
use regex::{Captures, Regex, RegexBuilder};

use super::call::require_room;
use super::sets::column;
use super::strings::recase;
use super::{Body, Call, Library};
use crate::types::array;
use crate::types::text::plain;
use crate::{Error, Result};

const CACHED_EXPRESSIONS: usize = 8;
/// Room for `\w{255}`, PostgreSQL's longest repetition of a class that spans all of Unicode.
const MAX_COMPILED_BYTES: usize = 32 << 20;

pub(super) fn define(library: &mut Library) {
    library.scalar("~~(text, text) bool", |c| Ok(like(&c.text(0), &c.text(1))?.into()));
    library.scalar("!~~(text, text) bool", |c| Ok((!like(&c.text(0), &c.text(1))?).into()));
    library
        .scalar("~~*(text, text) bool", |c| Ok(ilike(c)?.into()))
        .stock(r"({0} LIKE {1} ESCAPE '\')");
    library
        .scalar("!~~*(text, text) bool", |c| Ok((!ilike(c)?).into()))
        .stock(r"({0} NOT LIKE {1} ESCAPE '\')");
    library.scalar("like_escape(text, text) text", |c| Ok(with_backslashes(c)?.into()));
    library.scalar("similar_to_escape(text, text?) text", similar);

    library.scalar("~(text, text) bool", |c| Ok(finds(c, "")?.into()));
    library.scalar("!~(text, text) bool", |c| Ok((!finds(c, "")?).into()));
    library.scalar("~*(text, text) bool", |c| Ok(finds(c, "i")?.into()));
    library.scalar("!~*(text, text) bool", |c| Ok((!finds(c, "i")?).into()));
    library.scalar("regexp_like(text, text, text?) bool", |c| Ok(finds(c, &c.text(2))?.into()));
    library.scalar("substring(text, text) text", |c| {
        let text = c.text(0);
        Ok(compile(c, "")?.captures(&text).map_or(Value::Null, |found| groups(&found).remove(0)))
    });
    library.scalar("regexp_match(text, text, text?) text[]", |c| {
        let text = c.text(0);
        Ok(compile(c, &c.text(2))?
            .captures(&text)
            .map(|found| array::store(&groups(&found)))
            .into())
    });
    library.scalar("regexp_replace(text, text, text, text?) text", replace);
    library.scalar("regexp_split_to_array(text, text, text?) text[]", |c| {
        Ok(array::store(&split(c)?))
    });
    library.add(
        &[],
        "regexp_split_to_table(text, text, text?) text",
        Body::Set(|c| Ok(column(split(c)?))),
    );
    library.add(&[], "regexp_matches(text, text, text?) text[]", Body::Set(matches));
}

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    Any,
    One,
    Just(char),
}

fn pieces(pattern: &str) -> Result<Vec<Piece>> {
    let (mut chars, mut pieces) = (pattern.chars(), Vec::new());
    let unfinished = || Error::new("22025", "LIKE pattern must not end with escape character");
    while let Some(next) = chars.next() {
        pieces.push(match next {
            '%' => Piece::Any,
            '_' => Piece::One,
            '\\' => Piece::Just(chars.next().ok_or_else(unfinished)?),
            other => Piece::Just(other),
        });
    }
    Ok(pieces)
}

/// On a mismatch only the last `%` needs to take one more character.
fn like(text: &str, pattern: &str) -> Result<bool> {
    let pieces = pieces(pattern)?;
    let (mut rest, mut at, mut retry) = (text.chars(), 0, None);
    loop {
        if pieces.get(at) == Some(&Piece::Any) {
            at += 1;
            retry = Some((rest.clone(), at));
            continue;
        }
        match (pieces.get(at), rest.next(), &mut retry) {
            (piece, None, _) => return Ok(piece.is_none()),
            (Some(&piece), Some(next), _) if piece == Piece::One || piece == Piece::Just(next) => {
                at += 1
            }
            (_, _, None) => return Ok(false),
            (_, _, Some((from, start))) => {
                if at - *start > 1000 {
                    interrupt::check()?;
                }
                from.next();
                (rest, at) = (from.clone(), *start);
            }
        }
    }
}

fn ilike(call: &Call<'_>) -> Result<bool> {
    let [text, pattern] = [0, 1].map(|index| recase(&call.text(index), |_| false));
    like(&plain(&text), &plain(&pattern))
}

/// The same pattern for SQLite's `GLOB`, which minds case as `LIKE` should.
pub(crate) fn like_as_glob(pattern: &str) -> Result<String> {
    let glob = |piece| match piece {
        Piece::Any => "*".into(),
        Piece::One => "?".into(),
        Piece::Just(special @ ('*' | '?' | '[')) => format!("[{special}]"),
        Piece::Just(other) => other.to_string(),
    };
    Ok(pieces(pattern)?.into_iter().map(glob).collect())
}

/// The pattern, with a backslash in place of its own escape character.
fn with_backslashes(call: &Call<'_>) -> Result<String> {
    let (escape, mut result, mut is_escaped) = (call.text_or(1, "\\"), String::new(), false);
    if escape.chars().count() > 1 {
        return Err(Error::new("22025", "invalid escape string"));
    }
    for next in call.text(0).chars() {
        let escapes = !is_escaped && escape.starts_with(next);
        result.extend((escapes || (next == '\\' && !is_escaped)).then_some('\\'));
        result.extend((!escapes).then_some(next));
        is_escaped = escapes;
    }
    Ok(result)
}

fn similar(call: &Call<'_>) -> Result<Value> {
    let (pattern, mut result, mut in_class) = (with_backslashes(call)?, String::new(), false);
    let mut chars = pattern.chars();
    while let Some(next) = chars.next() {
        in_class = (in_class || next == '[') && next != ']';
        match next {
            '\\' => result.extend(['\\'].into_iter().chain(chars.next())),
            '%' if !in_class => result += ".*",
            '_' if !in_class => result += ".",
            '.' | '^' | '$' if !in_class => result.extend(['\\', next]),
            other => result.push(other),
        }
    }
    Ok(format!("^(?:{result})$").into())
}

/// The expression in the second argument.
fn compile(call: &Call<'_>, flags: &str) -> Result<Rc<Regex>> {
    thread_local!(static RECENT: RefCell<Vec<(String, Rc<Regex>)>> = RefCell::default());
    if let Some(flag) = flags.chars().find(|flag| !"gicnms".contains(*flag)) {
        return Err(Error::unsupported(format!("the regular expression flag \"{flag}\"")));
    }
    let (pattern, has_lines) = (call.text(1), flags.contains(['n', 'm']));
    let key = format!("{flags}/{pattern}");
    RECENT.with_borrow_mut(|recent| {
        if let Some((_, found)) = recent.iter().find(|(other, _)| *other == key) {
            return Ok(found.clone());
        }
        let regex = RegexBuilder::new(&respell(&pattern))
            .case_insensitive(flags.contains('i'))
            .multi_line(has_lines)
            .dot_matches_new_line(!has_lines)
            .size_limit(MAX_COMPILED_BYTES)
            .build()
            .map(Rc::new)
            .map_err(invalid_expression)?;
        recent.truncate(CACHED_EXPRESSIONS - 1);
        recent.insert(0, (key, regex.clone()));
        Ok(regex)
    })
}

/// The library's lines before the last quote the expression as it was respelled.
fn invalid_expression(error: regex::Error) -> Error {
    let text = error.to_string();
    let why = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
    Error::new("2201B", format!("invalid regular expression: {why}"))
}

/// PostgreSQL has its own letters for the edges of a word and of the text, and only ten digits.
fn respell(pattern: &str) -> String {
    let (mut result, mut chars) = (String::new(), pattern.chars());
    while let Some(next) = chars.next() {
        match (next == '\\').then(|| chars.next()).flatten() {
            Some('y') => result += r"\b",
            Some('Y') => result += r"\B",
            Some('m') => result += r"\b{start}",
            Some('M') => result += r"\b{end}",
            Some('Z') => result += r"\z",
            Some('b') => result += r"\x08",
            Some('B') => result += r"\\",
            Some('d') => result += "[0-9]",
            Some('D') => result += "[^0-9]",
            Some(sign @ ('<' | '>')) => result += &format!(r"\x{:x}", sign as u8),
            other => result.extend([next].into_iter().chain(other)),
        }
    }
    result
}

fn finds(call: &Call<'_>, flags: &str) -> Result<bool> {
    Ok(compile(call, flags)?.is_match(&call.text(0)))
}

/// The whole match, if the expression has no groups.
fn groups(found: &Captures<'_>) -> Vec<Value> {
    let groups = found.iter().skip(usize::from(found.len() > 1));
    groups.map(|group| group.map(|group| group.as_str()).into()).collect()
}

fn how_many(flags: &str) -> usize {
    if flags.contains('g') { usize::MAX } else { 1 }
}

fn matches(call: &Call<'_>) -> Result<Pairs> {
    let (text, flags) = (call.text(0), call.text(2));
    let regex = compile(call, &flags)?;
    let found = regex.captures_iter(&text).take(how_many(&flags));
    Ok(column(found.map(|found| array::store(&groups(&found))).collect()))
}

fn replace(call: &Call<'_>) -> Result<Value> {
    let (text, template, flags) = (call.text(0), call.text(2), call.text(3));
    let (mut result, mut copied) = (String::new(), 0);
    for found in compile(call, &flags)?.captures_iter(&text).take(how_many(&flags)) {
        let group = |index| found.get(index).map_or("", |group| group.as_str());
        let whole = found.get(0).map_or(copied..copied, |whole| whole.range());
        result += &text[copied..whole.start];
        let mut chars = template.chars().peekable();
        while let Some(next) = chars.next() {
            match chars.next_if(|it| next == '\\' && matches!(it, '1'..='9' | '&' | '\\')) {
                Some('\\') | None => result.push(next),
                Some(which) => result += group(which.to_digit(10).unwrap_or(0) as usize),
            }
            require_room(result.len())?;
        }
        copied = whole.end;
    }
    Ok((result + &text[copied..]).into())
}

fn split(call: &Call<'_>) -> Result<Vec<Value>> {
    let (text, mut parts, mut start) = (call.text(0), Vec::new(), 0);
    for found in compile(call, &call.text(2))?.find_iter(&text) {
        if !found.is_empty() || (start < found.start() && found.end() < text.len()) {
            parts.push(text[start..found.start()].into());
            start = found.end();
        }
    }
    parts.push(text[start..].into());
    Ok(parts)
}
