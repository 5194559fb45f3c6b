//! The tree of a statement, from `sqlite3-parser`, which is generated from SQLite's own grammar.
//!
//! The parser has no limits of its own: it drops nested parentheses by recursion, takes quadratic
//! time or memory for some lists, and can panic on a NUL. So the text is checked first.

use std::borrow::Cow;
use std::fmt;

use anabranch_store::budget::{self, Purpose};
use sqlite3_parser::ast::Cmd;
use sqlite3_parser::dialect::TokenType::{self, *};
use sqlite3_parser::lexer::sql::{Error, Parser};
use sqlite3_parser::{Bump, FallibleIterator};

use super::tokens::{TK_ILLEGAL, Token, tokens};

/// As deep as SQLite's own parser goes.
const MAX_DEPTH: usize = 2500;
/// Four times SQLite's limit on columns. The values of `IN` and the rows of `VALUES` do not count.
const MAX_LIST_ITEMS: usize = 8000;
/// Only the name of a type can go on for ever.
const MAX_WORDS_IN_A_ROW: usize = 32;
/// Of the tree, at most.
const BYTES_PER_TOKEN: usize = 128;
const MAX_REASON_BYTES: usize = 200;

/// Why a statement has no tree. SQLite may still accept it.
#[derive(Clone, Debug)]
pub(crate) struct ParseError(String);

impl ParseError {
    fn new(reason: impl fmt::Display) -> Self {
        let mut reason = reason.to_string();
        reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
        Self(reason)
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Parses one statement, and gives its tree to `read`.
pub(crate) fn parse<T>(sql: &str, read: impl FnOnce(&Cmd<'_>) -> T) -> Result<T, ParseError> {
    let (text, arena) = (checked_text(sql)?, Bump::new());
    let mut parser = Parser::new(&arena, text.as_bytes());
    let mut next = || {
        parser.next().map_err(|error| match error {
            Error::ParserError(cause, _) => ParseError::new(cause),
            other => ParseError::new(other),
        })
    };
    match (next()?, next()?) {
        (Some(command), None) => Ok(read(&command)),
        _ => Err(ParseError::new("it is not one statement")),
    }
}

/// `sql` as the parser must be given it to see SQLite's tokens, if it is within the limits.
fn checked_text(sql: &str) -> Result<Cow<'_, str>, ParseError> {
    if sql.contains('\0') {
        return Err(ParseError::new("it holds a NUL character"));
    }
    let (mut limits, mut end, mut is_plain) = (Limits::default(), 0, true);
    let is_blank = |gap: &str| gap.bytes().all(|byte| byte.is_ascii_whitespace());
    for (count, token) in tokens(sql).enumerate() {
        budget::require(Purpose::Work, count * BYTES_PER_TOKEN).map_err(ParseError::new)?;
        if token.kind == TK_ILLEGAL {
            return Err(ParseError::new(format_args!("unrecognized token: {:?}", token.text)));
        }
        if token.is_tcl_parameter() {
            return Err(ParseError::new(format_args!(
                "the parameter {} is written as in Tcl; use a plain name",
                token.text
            )));
        }
        limits.count(token)?;
        is_plain &= is_blank(&sql[end..token.start]);
        end = token.end();
    }
    if is_plain {
        return Ok(sql[..end].into());
    }
    Ok(tokens(sql).flat_map(|token| [token.text, " "]).collect())
}

#[derive(Default)]
struct Limits {
    list: List,
    /// The lists around the present parentheses.
    outer_lists: Vec<List>,
    open_cases: usize,
    words_in_a_row: usize,
    previous: Option<TokenType>,
}

#[derive(Default)]
struct List {
    items: usize,
    is_data: bool,
}

impl Limits {
    fn count(&mut self, token: Token<'_>) -> Result<(), ParseError> {
        match token.kind {
            TK_LP => {
                let inner = List { items: 0, is_data: self.previous == Some(TK_IN) };
                self.outer_lists.push(std::mem::replace(&mut self.list, inner));
            }
            TK_RP => self.list = self.outer_lists.pop().unwrap_or_default(),
            TK_COMMA if !self.list.is_data => self.list.items += 1,
            TK_VALUES => self.list.is_data = true,
            TK_SELECT | TK_SEMI => self.list = List::default(),
            TK_WITH => self.list.is_data = false,
            _ => {}
        }
        let is_word = match token.kind {
            TK_AND | TK_AS | TK_CONSTRAINT | TK_DEFAULT | TK_FROM | TK_JOIN | TK_NOT | TK_NULL
            | TK_ON | TK_OR | TK_REFERENCES | TK_SELECT | TK_THEN | TK_WHEN => false,
            TK_CASE => {
                self.open_cases += 1;
                false
            }
            // Outside a `CASE`, it can be a name.
            TK_END if self.open_cases > 0 => {
                self.open_cases -= 1;
                false
            }
            TK_ID | TK_STRING => true,
            _ => token.text.as_bytes()[0].is_ascii_alphabetic(),
        };
        self.words_in_a_row = if is_word { self.words_in_a_row + 1 } else { 0 };
        self.previous = Some(token.kind);
        let (limit, what) = match () {
            () if self.outer_lists.len() > MAX_DEPTH => (MAX_DEPTH, "levels of parentheses"),
            () if self.open_cases > MAX_DEPTH => (MAX_DEPTH, "levels of CASE"),
            () if self.list.items > MAX_LIST_ITEMS => (MAX_LIST_ITEMS, "items in one list"),
            () if self.words_in_a_row > MAX_WORDS_IN_A_ROW => {
                (MAX_WORDS_IN_A_ROW, "words in a row")
            }
            () => return Ok(()),
        };
        Err(ParseError::new(format_args!("it has more than {limit} {what}")))
    }
}
