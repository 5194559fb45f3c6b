//! `LIKE`, `SIMILAR TO` and regular expressions.

use std::rc::Rc;

use anabranch::dialect::Pairs;
use anabranch::{Value, interrupt};

use super::call::{require_items, require_room};
use super::expression::{Expression, Match};
use super::sets::column;
use super::strings::recase;
use super::{Body, Call, Library};
use crate::types::array;
use crate::types::text::plain;
use crate::{Error, Result};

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
        Ok(first(c, "")?.map(|mut groups| groups.remove(0)).into())
    });
    library.scalar("regexp_match(text, text, text?) text[]", |c| {
        Ok(first(c, &c.text(2))?.map(|groups| array::store(&groups)).into())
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
    require_items(pattern.len() / 16, 0)?;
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
                interrupt::spend(1 + at - *start)?;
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
fn compile(call: &Call<'_>, flags: &str) -> Result<Rc<Expression>> {
    Expression::compile(&call.text(1), flags)
}

fn finds(call: &Call<'_>, flags: &str) -> Result<bool> {
    compile(call, flags)?.is_match(&call.text(0))
}

/// The whole match, if the expression has no groups.
fn groups(found: &Match<'_>) -> Result<Vec<Value>> {
    let indexes = usize::from(found.group_count() > 1)..found.group_count();
    require_room(indexes.clone().filter_map(|index| found.group(index)).map(str::len).sum())?;
    Ok(indexes.map(|index| found.group(index).into()).collect())
}

/// The groups of the first match.
fn first(call: &Call<'_>, flags: &str) -> Result<Option<Vec<Value>>> {
    let (text, expression) = (call.text(0), compile(call, flags)?);
    expression.matches(&text).next().map(|found| groups(&found?)).transpose()
}

fn how_many(flags: &str) -> usize {
    if flags.contains('g') { usize::MAX } else { 1 }
}

fn matches(call: &Call<'_>) -> Result<Pairs> {
    let (text, flags, mut rows, mut bytes) = (call.text(0), call.text(2), Vec::new(), 0);
    for found in compile(call, &flags)?.matches(&text).take(how_many(&flags)) {
        let row = array::store(&groups(&found?)?);
        bytes += row.bytes();
        rows.push(row);
        require_items(rows.len(), bytes)?;
    }
    Ok(column(rows))
}

fn replace(call: &Call<'_>) -> Result<Value> {
    let (text, template, flags) = (call.text(0), call.text(2), call.text(3));
    let (mut result, mut copied) = (String::new(), 0);
    for found in compile(call, &flags)?.matches(&text).take(how_many(&flags)) {
        let found = found?;
        interrupt::spend(template.len())?;
        result += &text[copied..found.range().start];
        let mut chars = template.chars().peekable();
        while let Some(next) = chars.next() {
            match chars.next_if(|it| next == '\\' && matches!(it, '1'..='9' | '&' | '\\')) {
                Some('\\') | None => result.push(next),
                Some(which) => {
                    result += found.group(which.to_digit(10).unwrap_or(0) as usize).unwrap_or("")
                }
            }
            require_room(result.len())?;
        }
        copied = found.range().end;
    }
    Ok((result + &text[copied..]).into())
}

fn split(call: &Call<'_>) -> Result<Vec<Value>> {
    let (text, mut parts, mut start) = (call.text(0), Vec::new(), 0);
    for found in compile(call, &call.text(2))?.matches(&text) {
        let found = found?.range();
        if !found.is_empty() || (start < found.start && found.end < text.len()) {
            require_items(parts.len(), text.len())?;
            parts.push(text[start..found.start].into());
            start = found.end;
        }
    }
    parts.push(text[start..].into());
    Ok(parts)
}
