//! `COPY` and its options, in both of their spellings.

use super::{Command, CopySubject, value};
use crate::lexer::Reader;
use crate::{Copy, CopyFormat, Error, Result};

pub(super) fn parse(words: &mut Reader<'_>) -> Result<Command> {
    let subject = if words.sees("(") {
        CopySubject::Query(words.group()?.to_owned())
    } else {
        let (table, mut columns) = (words.path()?, Vec::new());
        if words.sees("(") {
            columns = words.names()?;
        }
        CopySubject::Table(table, columns)
    };
    let is_in = match (words.eat_any(&["from stdin", "to stdout"]), &subject) {
        (Some("to stdout"), _) => false,
        (Some(_), CopySubject::Table(..)) => true,
        (None, _) if words.sees("from") || words.sees("to") => {
            return Err(Error::unsupported("COPY with a file or a program of the server")
                .with_hint("Use STDIN or STDOUT, as psql's \\copy does."));
        }
        _ => return Err(words.unexpected()),
    };
    words.eat("with");
    let mut options = Vec::new();
    if words.eat("(") {
        options = words.list(",", |words| {
            let name = words.name()?;
            let is_bare = words.sees(",") || words.sees(")") || name.starts_with("force_");
            let given = if is_bare { "on".into() } else { value(words)? };
            if name.starts_with("force_") {
                words.until(|token| token.is(","));
            }
            Ok((name, given))
        })?;
        words.expect(")")?;
    }
    let old_style = ["binary", "csv", "header", "delimiter", "null", "quote", "escape"];
    while let Some(word) = words.eat_any(&old_style) {
        words.eat("as");
        options.push(match word {
            "binary" | "csv" => ("format".into(), word.into()),
            "header" => (word.into(), "on".into()),
            _ => (word.into(), value(words)?),
        });
    }
    Ok(Command::Copy(copy_options(is_in, &options)?, subject))
}

fn copy_options(is_in: bool, options: &[(String, String)]) -> Result<Copy> {
    let given = |name| options.iter().find(|option| option.0 == name).map(|it| it.1.as_str());
    let refused = |name, value| Error::unsupported(format!("the COPY option {name} '{value}'"));
    let format = match given("format").unwrap_or("text") {
        "text" => CopyFormat::Text,
        "csv" => CopyFormat::Csv,
        "binary" => CopyFormat::Binary,
        other => return Err(refused("format", other)),
    };
    let (is_csv, parse_bool) = (format == CopyFormat::Csv, crate::types::text::parse_bool);
    for (name, value) in options {
        let is_honoured = match name.as_str() {
            // Rows are never unfrozen here.
            "format" | "freeze" => true,
            "encoding" => value.replace('-', "").eq_ignore_ascii_case("utf8"),
            "header" => format != CopyFormat::Binary && parse_bool(value).is_some(),
            "null" => format != CopyFormat::Binary,
            "delimiter" => {
                format != CopyFormat::Binary && value.len() == 1 && !"\r\n\\".contains(value)
            }
            "quote" | "escape" => is_csv && value.len() == 1,
            _ => false,
        };
        if !is_honoured {
            return Err(refused(name, value));
        }
    }
    let byte = |name| given(name).and_then(|text| text.bytes().next());
    let quote = byte("quote").unwrap_or(b'"');
    Ok(Copy {
        is_in,
        format,
        delimiter: byte("delimiter").unwrap_or(if is_csv { b',' } else { b'\t' }),
        null: given("null").unwrap_or(if is_csv { "" } else { "\\N" }).to_owned(),
        header: given("header").and_then(parse_bool).unwrap_or(false),
        quote,
        escape: byte("escape").unwrap_or(quote),
        columns: Vec::new(),
    })
}
