//! Tokens, without a tree: enough to split a script, to find a statement's shape, and to read the
//! simple commands and SQLite's own definitions.

use std::rc::Rc;

use crate::error::excerpt;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Word,
    QuotedName,
    Number,
    /// In plain single quotes.
    String,
    /// With escapes, or in dollar quotes.
    OtherString,
    Sign,
    /// A quote or a comment without its end.
    Unfinished,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub start: usize,
}

impl Token<'_> {
    pub fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// Without its quotes, if it has any.
    pub fn content(&self) -> String {
        if !matches!(self.kind, Kind::QuotedName | Kind::String) {
            return self.text.to_owned();
        }
        let (inside, quote) = self.text[1..].split_at(self.text.len() - 2);
        if inside.contains(quote) { inside.replace(&quote.repeat(2), quote) } else { inside.into() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syntax {
    Postgres,
    Sqlite,
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

/// The length of the quoted text that opens `rest`.
fn quoted(rest: &[u8], close: u8, has_escapes: bool) -> Option<usize> {
    let mut at = 1;
    loop {
        at += match *rest.get(at)? {
            b'\\' if has_escapes => 2,
            byte if byte == close && rest.get(at + 1) == Some(&close) => 2,
            byte if byte == close => return Some(at + 1),
            _ => 1,
        };
    }
}

fn comment(rest: &[u8], nests: bool) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        (at, depth) = match rest.get(at..at + 2)? {
            b"*/" => (at + 2, depth - 1),
            b"/*" if nests => (at + 2, depth + 1),
            _ => (at + 1, depth),
        };
    }
    Some(at)
}

/// The kind and the length of what opens `text`. White space and comments have no kind.
fn scan(text: &str, syntax: Syntax) -> Option<(Option<Kind>, usize)> {
    let (rest, is_postgres) = (text.as_bytes(), syntax == Syntax::Postgres);
    let run = |from: usize, belongs: fn(u8) -> bool| {
        from + rest[from..].iter().take_while(|&&byte| belongs(byte)).count()
    };
    let (kind, length) = match *rest {
        [byte, ..] if byte.is_ascii_whitespace() => return Some((None, 1)),
        [b'-', b'-', ..] => return Some((None, run(2, |byte| byte != b'\n'))),
        [b'/', b'*', ..] => return Some((None, comment(rest, is_postgres)?)),
        [b'\'', ..] => (Kind::String, quoted(rest, b'\'', false)?),
        [b'"', ..] => (Kind::QuotedName, quoted(rest, b'"', false)?),
        [b'`', ..] if !is_postgres => (Kind::QuotedName, quoted(rest, b'`', false)?),
        [b'[', ..] if !is_postgres => (Kind::QuotedName, text.find(']')? + 1),
        [b'e' | b'E', b'\'', ..] if is_postgres => {
            (Kind::OtherString, 1 + quoted(&rest[1..], b'\'', true)?)
        }
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
            let end = run(0, |byte| byte == b'.' || is_word(byte));
            let is_signed = matches!(rest[end - 1..], [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..]);
            (Kind::Number, if is_signed { run(end + 1, is_word) } else { end })
        }
        [b'$', next, ..] if is_postgres && !next.is_ascii_digit() => {
            let end = run(1, |byte| byte != b'$' && is_word(byte));
            if rest.get(end) == Some(&b'$') {
                let (tag, body) = text.split_at(end + 1);
                (Kind::OtherString, body.find(tag)? + 2 * tag.len())
            } else {
                (Kind::Sign, 1)
            }
        }
        [byte, ..] if is_word(byte) => (Kind::Word, run(0, is_word)),
        _ => (Kind::Sign, 1),
    };
    Some((Some(kind), length))
}

pub(crate) fn tokens(sql: &str, syntax: Syntax) -> impl Iterator<Item = Token<'_>> {
    let mut position = 0;
    std::iter::from_fn(move || {
        while position < sql.len() {
            let (start, rest) = (position, &sql[position..]);
            let (kind, length) = scan(rest, syntax).unwrap_or((Some(Kind::Unfinished), rest.len()));
            position += length;
            if let Some(kind) = kind {
                return Some(Token { kind, text: &rest[..length], start });
            }
        }
        None
    })
}

/// Reads a statement from left to right.
#[derive(Clone)]
pub(crate) struct Reader<'a> {
    sql: &'a str,
    syntax: Syntax,
    tokens: Rc<[Token<'a>]>,
    next: usize,
}

impl<'a> Reader<'a> {
    pub fn new(sql: &'a str, syntax: Syntax) -> Self {
        Self { sql, syntax, tokens: tokens(sql, syntax).collect(), next: 0 }
    }

    pub fn peek(&self) -> Option<Token<'a>> {
        self.tokens.get(self.next).copied()
    }

    pub fn is_done(&self) -> bool {
        self.peek().is_none()
    }

    pub fn take(&mut self) -> Result<Token<'a>> {
        let token = self.peek().ok_or_else(|| self.unexpected())?;
        self.next += 1;
        Ok(token)
    }

    /// Whether these words come next. They are separated by spaces.
    pub fn sees(&self, words: &str) -> bool {
        let mut rest = self.tokens[self.next..].iter();
        words.split(' ').all(|word| rest.next().is_some_and(|token| token.is(word)))
    }

    /// Takes the words, if they all come next.
    pub fn eat(&mut self, words: &str) -> bool {
        let found = self.sees(words);
        self.next += if found { words.split(' ').count() } else { 0 };
        found
    }

    pub fn eat_any(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|words| self.eat(words))
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.eat(words) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub fn unexpected(&self) -> Error {
        Error::syntax(match self.peek() {
            Some(token) => format!("syntax error at or near \"{}\"", excerpt(token.text)),
            None => "syntax error at end of input".into(),
        })
    }

    /// In PostgreSQL's syntax it is in lower case, unless it is quoted.
    pub fn name(&mut self) -> Result<String> {
        match (self.peek().map(|token| token.kind), self.syntax) {
            (_, Syntax::Postgres) if self.sees("\"\"") => Err(self.unexpected()),
            (Some(Kind::Word), Syntax::Postgres) => Ok(self.take()?.text.to_ascii_lowercase()),
            (Some(Kind::Word | Kind::QuotedName), _) | (Some(Kind::String), Syntax::Sqlite) => {
                Ok(self.take()?.content())
            }
            _ => Err(self.unexpected()),
        }
    }

    /// A name, perhaps with its schema.
    pub fn path(&mut self) -> Result<Vec<String>> {
        self.list(".", Self::name)
    }

    /// A list of names in parentheses.
    pub fn names(&mut self) -> Result<Vec<String>> {
        self.expect("(")?;
        let names = self.list(",", Self::name)?;
        self.expect(")").map(|()| names)
    }

    /// One or more of something, with `separator` between them.
    pub fn list<T>(
        &mut self,
        separator: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Takes the text up to a token outside parentheses that `stops`, or that closes them.
    pub fn until(&mut self, mut stops: impl FnMut(&Token<'_>) -> bool) -> &'a str {
        let (first, mut depth) = (self.next, 0);
        while let Some(token) = self.peek().filter(|it| depth > 0 || !(stops(it) || it.is(")"))) {
            depth += i32::from(token.is("(") || token.is("["));
            depth -= i32::from(token.is(")") || token.is("]"));
            self.next += 1;
        }
        match &self.tokens[first..self.next] {
            [] => "",
            taken => &self.sql[taken[0].start..taken[taken.len() - 1].end()],
        }
    }

    /// Takes a pair of parentheses, and gives what is between them.
    pub fn group(&mut self) -> Result<&'a str> {
        self.expect("(")?;
        let inside = self.until(|_| false);
        self.expect(")").map(|()| inside)
    }

    /// The space and the comments before the next token.
    pub fn gap(&self) -> &'a str {
        let start = self.tokens[..self.next].last().map_or(0, Token::end);
        &self.sql[start..self.peek().map_or(self.sql.len(), |token| token.start)]
    }

    /// Takes everything that is left.
    pub fn rest(&mut self) -> &'a str {
        let start = self.peek().map_or(self.sql.len(), |token| token.start);
        self.next = self.tokens.len();
        &self.sql[start..]
    }
}

/// The words that one of the dialects does not take as a name.
pub(crate) const RESERVED: &str = "add all alter analyse analyze and any array as asc autoincrement between \
        both case cast check collate column commit constraint create cross current_date current_role \
        current_time current_timestamp current_user default deferrable delete desc distinct do drop \
        else end escape except exists false fetch for foreign from full glob grant group having if \
        ilike in index indexed initially inner insert intersect into is isnull join lateral leading \
        left like limit localtime localtimestamp match natural not nothing notnull null offset on \
        only or order outer primary raise references regexp returning right select session_user set \
        similar some table then to trailing transaction true union unique update user using values \
        when where window with";

/// A name for either dialect, in quotes unless it is plain.
pub(crate) fn quote_name(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && !RESERVED.split(' ').any(|word| word == name);
    if is_plain { name.to_owned() } else { anabranch::quote_identifier(name) }
}

pub(crate) fn quote_names(names: &[String]) -> String {
    names.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join(", ")
}

pub(crate) fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
