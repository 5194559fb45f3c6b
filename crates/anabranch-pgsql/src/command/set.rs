//! `SET`, and the modes of a transaction, which are settings too.

use super::{Assignments, Command};
use crate::lexer::{Kind, Reader, quote_names};
use crate::settings::ISOLATION_LEVELS;
use crate::{Error, Result};

pub(super) fn modes(words: &mut Reader<'_>, prefix: &str) -> Result<Assignments> {
    let mut modes = Vec::new();
    while !words.is_done() {
        let openings =
            ["isolation level", "read only", "read write", "deferrable", "not deferrable"];
        let (name, value) = match words.eat_any(&openings).ok_or_else(|| words.unexpected())? {
            "read only" => ("read_only", "on"),
            "read write" => ("read_only", "off"),
            "deferrable" => ("deferrable", "on"),
            "not deferrable" => ("deferrable", "off"),
            _ => ("isolation", words.eat_any(ISOLATION_LEVELS).ok_or_else(|| words.unexpected())?),
        };
        modes.push((format!("{prefix}transaction_{name}"), Some(value.to_owned())));
        words.eat(",");
    }
    Ok(modes)
}

pub(super) fn setting(words: &mut Reader<'_>) -> Result<String> {
    Ok(
        match words.eat_any(&["time zone", "transaction isolation level", "session authorization"])
        {
            Some("time zone") => "timezone".into(),
            Some("session authorization") => "session_authorization".into(),
            Some(_) => "transaction_isolation".into(),
            None => words.path()?.join("."),
        },
    )
}

pub(super) fn value(words: &mut Reader<'_>) -> Result<String> {
    let sign = words.eat_any(&["-", "+"]).unwrap_or("");
    match words.peek().map(|token| token.kind) {
        Some(Kind::String | Kind::Number) => Ok(sign.to_owned() + &words.take()?.content()),
        Some(Kind::OtherString) => crate::translate::string_content(words.take()?.text),
        _ => words.name(),
    }
}

pub(super) fn set(words: &mut Reader<'_>) -> Result<Command> {
    let command = |assignments, is_local| Ok(Command::Set { tag: "SET", assignments, is_local });
    if words.eat("session characteristics as transaction") {
        return command(modes(words, "default_")?, false);
    }
    if words.eat("constraints") {
        let names = if words.eat("all") { Vec::new() } else { words.list(",", Reader::path)? };
        let timing = words.eat_any(&["immediate", "deferred"]).ok_or_else(|| words.unexpected())?;
        return Ok(Command::SetConstraints { names, is_immediate: timing == "immediate" });
    }
    let refused = ["role", "session authorization", "transaction snapshot"];
    if let Some(what) = words.eat_any(&refused) {
        return Err(Error::unsupported(format!("SET {}", what.to_ascii_uppercase())));
    }
    let is_local = words.eat_any(&["local", "session"]) == Some("local");
    if words.eat("transaction") {
        return command(modes(words, "")?, true);
    }
    let name = match words.eat_any(&["time zone", "names", "schema"]) {
        Some("time zone") => "timezone".into(),
        Some("names") => "client_encoding".into(),
        Some(_) => "search_path".into(),
        None => {
            let name = setting(words)?;
            words.eat_any(&["to", "="]).ok_or_else(|| words.unexpected())?;
            name
        }
    };
    let is_default = words.eat("default") || (name == "timezone" && words.eat("local"));
    let is_offset = name == "timezone" && words.eat("interval");
    let values = (!is_default).then(|| words.list(",", value)).transpose()?;
    if is_offset {
        words.eat_any(&["hour to minute", "hour"]);
    }
    let join = |all: Vec<_>| if name == "search_path" { quote_names(&all) } else { all.join(", ") };
    let value = values.map(join);
    command(vec![(name, value)], is_local)
}
