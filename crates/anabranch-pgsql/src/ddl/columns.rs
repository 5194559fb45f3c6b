//! Reading a column's definition.

use super::constraints::{self, Draft};
use super::refusal;
use crate::lexer::{Kind, Reader, Token};
use crate::schema::{Attribute, Identity, Table, largest_id};
use crate::types::Declared;
use crate::{Error, Result, Type, translate};

const MAX_COLUMNS: usize = 1600;
/// The words that can follow a type or a default.
const CLAUSES: &[&str] = &[
    ",",
    "check",
    "collate",
    "compression",
    "constraint",
    "default",
    "generated",
    "not",
    "null",
    "primary",
    "references",
    "storage",
    "unique",
    "using",
];

fn opens_clause(token: &Token<'_>) -> bool {
    CLAUSES.iter().any(|word| token.is(word))
}

/// With whether it is one of the serial types.
pub(super) fn read_type(words: &mut Reader<'_>) -> Result<(Declared, bool)> {
    let text = words.until(opens_clause);
    let serial = match text.to_ascii_lowercase().as_str() {
        "" => return Err(words.unexpected()),
        "smallserial" | "serial2" => Type::Int2,
        "serial" | "serial4" => Type::Int4,
        "bigserial" | "serial8" => Type::Int8,
        _ => return Ok((Declared::parse(text)?, false)),
    };
    Ok((Declared(serial, -1), true))
}

/// Text is compared by its bytes.
pub(super) fn read_collation(words: &mut Reader<'_>) -> Result<()> {
    match words.path()?.last().map(String::as_str) {
        Some("C" | "POSIX" | "default" | "ucs_basic") => Ok(()),
        other => Err(Error::unsupported(format!("COLLATE \"{}\"", other.unwrap_or_default()))),
    }
}

pub(super) fn stored_default(text: &str, declared: Declared) -> Result<Option<String>> {
    let is_null = text.eq_ignore_ascii_case("null");
    let translate = || translate::stored_default(text, declared);
    (!is_null).then(translate).transpose()
}

/// Reads what follows `GENERATED`, if that is an identity.
pub(super) fn read_identity(
    words: &mut Reader<'_>,
    declared: Declared,
) -> Result<Option<Identity>> {
    let identity = match words.eat_any(&["always as identity", "by default as identity"]) {
        None => return Ok(None),
        Some("always as identity") => Identity::Always,
        Some(_) => Identity::ByDefault,
    };
    require_integer(declared)?;
    if words.eat("(") {
        let usual = [
            "start with 1",
            "start 1",
            "increment by 1",
            "increment 1",
            "minvalue 1",
            "no minvalue",
            "no maxvalue",
            "cache 1",
            "no cycle",
        ];
        let most = format!("maxvalue {}", largest_id(declared.0));
        while words.eat_any(&usual).is_some() || words.eat(&most) {}
        if !words.eat(")") {
            return Err(refusal(words, "AS IDENTITY"));
        }
    }
    Ok(Some(identity))
}

pub(super) fn require_integer(declared: Declared) -> Result<()> {
    if matches!(declared.0, Type::Int2 | Type::Int4 | Type::Int8) {
        return Ok(());
    }
    Err(Error::invalid("identity column type must be smallint, integer, or bigint"))
}

pub(super) fn push(table: &mut Table, column: Attribute) -> Result<()> {
    if table.position(&column.name).is_some() {
        let message = format!("column \"{}\" specified more than once", column.name);
        return Err(Error::new("42701", message));
    }
    if table.columns.len() == MAX_COLUMNS {
        return Err(Error::new("54011", format!("tables can have at most {MAX_COLUMNS} columns")));
    }
    table.columns.push(column);
    Ok(())
}

/// Adds the column to the table, and what may name other columns to the draft.
pub(super) fn read<'a>(
    words: &mut Reader<'a>,
    table: &mut Table,
    draft: &mut Draft<'a>,
) -> Result<()> {
    let name = words.name()?;
    let (declared, is_serial) = read_type(words)?;
    let mut column = Attribute::of_type(&name, declared);
    column.identity = is_serial.then_some(Identity::Serial);
    // The ways in which it gets a value by itself.
    let mut sources = usize::from(is_serial);
    while !(words.is_done() || words.sees(",") || words.sees(")")) {
        let label = words.eat("constraint").then(|| words.name()).transpose()?;
        if words.eat("not null") {
            column.not_null = true;
        } else if words.eat("default") {
            sources += 1;
            column.default = stored_default(read_default(words), declared)?;
        } else if words.eat("collate") {
            read_collation(words)?;
        } else if words.eat("generated") {
            sources += 1;
            column.identity = read_identity(words, declared)?;
            if column.identity.is_none() {
                words.expect("always as")?;
                draft.generated.push((table.columns.len(), words.group()?));
                words.expect("stored")?;
            }
        } else if !words.eat("null") {
            draft.rules.push((label, constraints::read_rule(words, Some(&name))?));
        }
    }
    if sources > 1 {
        return Err(Error::syntax(format!(
            "multiple default values specified for column \"{name}\""
        )));
    }
    push(table, column)
}

/// `NULL` ends a default, unless it is the default or stands inside a `CASE`.
fn read_default<'a>(words: &mut Reader<'a>) -> &'a str {
    let (mut is_first, mut cases) = (true, 0);
    words.until(|token| {
        cases += i32::from(token.is("case")) - i32::from(token.is("end"));
        let opens = std::mem::take(&mut is_first) && token.kind == Kind::Word;
        cases == 0 && !opens && opens_clause(token)
    })
}
