//! Tokens, from the tokenizer of `sqlite3-parser`.
//!
//! That tokenizer differs from SQLite's in four ways, which are made up for here. To SQLite, a byte
//! order mark and a vertical tab are spaces, a comment may lack its end, and a parameter may be
//! written as in Tcl: `$a::b(any'thing)`.

use std::borrow::Cow;

use sqlite3_parser::dialect::TokenType::{self, *};
use sqlite3_parser::lexer::Splitter;
use sqlite3_parser::lexer::sql::{Error, Tokenizer};

/// The kind of what SQLite would refuse. The tokenizer has none for that, and never gives this one.
pub(crate) const TK_ILLEGAL: TokenType = TK_ANY;
const VERTICAL_TAB: u8 = 0x0b;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub kind: TokenType,
    pub text: &'a str,
    pub start: usize,
}

impl<'a> Token<'a> {
    /// Quoted text keeps its quotes, so it never equals a keyword.
    pub fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }

    pub fn is_quoted(&self) -> bool {
        self.kind != TK_ILLEGAL && self.text.starts_with(['\'', '"', '`', '['])
    }

    /// The token as a name: without its quotes, if it has any.
    pub fn name(&self) -> Cow<'a, str> {
        if self.is_quoted() { unquote(self.text) } else { self.text.into() }
    }

    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub(super) fn is_tcl_parameter(&self) -> bool {
        self.kind == TK_VARIABLE && self.text[1..].contains(['(', ':'])
    }
}

/// `name` is the text of one token.
pub(super) fn unquote(name: &str) -> Cow<'_, str> {
    let inside = || name.get(1..name.len() - 1).unwrap_or_default();
    match name.get(..1) {
        Some(quote @ ("'" | "\"" | "`")) if inside().contains(quote) => {
            inside().replace(&quote.repeat(2), quote).into()
        }
        Some("'" | "\"" | "`" | "[") => inside().into(),
        _ => name.into(),
    }
}

/// Quotes a name, so that any text is safe as an identifier.
pub fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Leaves out spaces and comments.
pub(crate) fn tokens(sql: &str) -> impl Iterator<Item = Token<'_>> + Clone {
    let mut position = 0;
    std::iter::from_fn(move || {
        while position < sql.len() {
            let start = position;
            let (kind, length) = scan(&sql.as_bytes()[start..]);
            position += length;
            if let Some(kind) = kind {
                return Some(Token { kind, text: &sql[start..position], start });
            }
        }
        None
    })
}

/// Leaves out what is between parentheses too.
pub(super) fn outermost_tokens(sql: &str) -> impl Iterator<Item = Token<'_>> {
    let mut depth = 0isize;
    tokens(sql).filter(move |token| {
        depth -= isize::from(token.kind == TK_RP);
        let is_outermost = depth == 0;
        depth += isize::from(token.kind == TK_LP);
        is_outermost
    })
}

pub(crate) fn is_create_view(sql: &str) -> bool {
    tokens(sql).take(2).map(|token| token.kind).eq([TK_CREATE, TK_VIEW])
}

/// Whether a query says in which order its rows come.
pub(crate) fn is_ordered(sql: &str) -> bool {
    mentions(sql, &["order"]) && outermost_tokens(sql).any(|token| token.kind == TK_ORDER)
}

/// Whether one of `words` is a keyword or a name in `sql`. It spares a parse that would find nothing.
pub(crate) fn mentions(sql: &str, words: &[&str]) -> bool {
    let is_in_text = |word: &&str| {
        sql.as_bytes().windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()))
    };
    words.iter().any(is_in_text)
        && tokens(sql).any(|token| words.iter().any(|word| token.name().eq_ignore_ascii_case(word)))
}

/// Whether two texts differ only in spacing, comments, case and the quoting of names.
pub(crate) fn is_same_sql(a: &str, b: &str) -> bool {
    let normalize = |token: Token<'_>| match token.kind {
        TK_STRING => token.text.to_owned(),
        _ => token.name().to_ascii_lowercase(),
    };
    a == b || tokens(a).map(normalize).eq(tokens(b).map(normalize))
}

/// The kind and the length of what `rest` starts with. Spaces and comments have no kind.
fn scan(rest: &[u8]) -> (Option<TokenType>, usize) {
    let illegal_length = match rest {
        [VERTICAL_TAB, ..] => return (None, 1),
        [0xef, 0xbb, 0xbf, ..] => return (None, 3),
        [b'$' | b'@' | b':' | b'#', ..] => return scan_parameter(rest),
        _ => match Tokenizer::new().split(rest) {
            Ok((token, length)) => return (token.map(|(_, kind)| kind), length),
            Err(Error::UnterminatedBlockComment(_)) => return (None, rest.len()),
            Err(Error::UnterminatedLiteral(_) | Error::UnterminatedBracket(_)) => rest.len(),
            Err(Error::MalformedBlobLiteral(_)) => {
                rest[2..].iter().position(|byte| *byte == b'\'').map_or(rest.len(), |at| at + 3)
            }
            Err(_) => 1 + rest[1..].iter().take_while(|byte| is_name_byte(**byte)).count(),
        },
    };
    (Some(TK_ILLEGAL), illegal_length)
}

fn scan_parameter(rest: &[u8]) -> (Option<TokenType>, usize) {
    let (mut length, mut has_name) = (1, false);
    loop {
        match rest[length..] {
            [byte, ..] if is_name_byte(byte) => (length, has_name) = (length + 1, true),
            [b':', b':', ..] => length += 2,
            [b'(', ..] if has_name => break,
            _ => return (Some(if has_name { TK_VARIABLE } else { TK_ILLEGAL }), length),
        }
    }
    let ends = |byte: u8| byte == b')' || byte == VERTICAL_TAB || byte.is_ascii_whitespace();
    length += rest[length..].iter().take_while(|byte| !ends(**byte)).count();
    match rest.get(length) {
        Some(b')') => (Some(TK_VARIABLE), length + 1),
        _ => (Some(TK_ILLEGAL), length),
    }
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}
