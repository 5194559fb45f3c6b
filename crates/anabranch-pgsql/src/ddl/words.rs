//! `sqlparser`'s parser, for statements that it reads clause by clause. Its own readers of whole
//! statements take the clauses of every dialect, and lack some of PostgreSQL's.

use std::ops::{Deref, DerefMut};

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::lexer::{Reader, Syntax};
use crate::translate::parse;
use crate::{Error, Result};

pub(super) struct Words<'a> {
    sql: &'a str,
    parser: Parser<'static>,
}

impl Deref for Words<'_> {
    type Target = Parser<'static>;

    fn deref(&self) -> &Self::Target {
        &self.parser
    }
}

impl DerefMut for Words<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.parser
    }
}

impl<'a> Words<'a> {
    pub fn new(sql: &'a str) -> Result<Self> {
        Ok(Self { sql, parser: parse::definition_parser(sql)? })
    }

    pub fn is_done(&self) -> bool {
        self.peek_token_ref().token == Token::EOF
    }

    /// Whether these words and signs come next, after `skipped` tokens. Spaces separate them.
    pub fn sees_after(&self, skipped: usize, words: &str) -> bool {
        words.split(' ').zip(skipped..).all(|(word, at)| match &self.peek_nth_token_ref(at).token {
            Token::Word(own) => own.quote_style.is_none() && own.value.eq_ignore_ascii_case(word),
            Token::LParen => word == "(",
            Token::RParen => word == ")",
            Token::Comma => word == ",",
            _ => false,
        })
    }

    pub fn sees(&self, words: &str) -> bool {
        self.sees_after(0, words)
    }

    /// Takes the words, if they all come next.
    pub fn eat(&mut self, words: &str) -> bool {
        let found = self.sees(words);
        words.split(' ').filter(|_| found).for_each(|_| self.advance_token());
        found
    }

    pub fn eat_any(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|words| self.eat(words))
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.eat(words) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub fn name(&mut self) -> Result<String> {
        match &self.peek_token_ref().token {
            Token::Word(word) if !word.value.is_empty() => {
                Ok(parse::name(&self.parse_identifier()?))
            }
            _ => Err(self.unexpected()),
        }
    }

    /// A name, perhaps with its schema.
    pub fn path(&mut self) -> Result<Vec<String>> {
        let mut path = vec![self.name()?];
        while self.consume_token(&Token::Period) {
            path.push(self.name()?);
        }
        Ok(path)
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list of names in parentheses, if one comes next.
    pub fn names(&mut self) -> Result<Vec<String>> {
        if !self.eat("(") {
            return Ok(Vec::new());
        }
        let names = self.list(Self::name)?;
        self.expect(")").map(|()| names)
    }

    /// What a string in any kind of quotes says.
    pub fn string(&mut self) -> Result<String> {
        let unexpected = self.unexpected();
        self.parse_value().ok().and_then(|value| value.into_string()).ok_or(unexpected)
    }

    pub fn cascades(&mut self) -> bool {
        self.eat_any(&["cascade", "restrict"]) == Some("cascade")
    }

    /// `OWNER TO` changes nothing: rights come from a role's grants alone.
    pub fn eat_owner(&mut self) -> Result<bool> {
        Ok(self.eat("owner to") && self.parse_owner().map(|_| true)?)
    }

    /// A query, as it was written.
    pub fn query(&mut self) -> Result<&'a str> {
        let text = self.rest();
        self.parse_query()?;
        // Without a comment at its end, which would swallow what is put after it.
        let text = &text[..text.len() - self.rest().len()];
        let last = crate::lexer::tokens(text, Syntax::Postgres).last();
        Ok(&text[..last.map_or(0, |token| token.end())])
    }

    /// The text from the next token on.
    pub fn rest(&self) -> &'a str {
        let start = self.peek_token_ref().span.start;
        let Some(lines) = (start.line as usize).checked_sub(1) else { return "" };
        let before: usize = self.sql.split_inclusive('\n').take(lines).map(str::len).sum();
        let line = &self.sql[before..];
        line.char_indices().nth(start.column as usize - 1).map_or("", |(at, _)| &line[at..])
    }

    pub fn unexpected(&self) -> Error {
        Error::syntax(match &self.peek_token_ref().token {
            Token::EOF => "syntax error at end of input".into(),
            token => {
                format!("syntax error at or near \"{}\"", crate::error::excerpt(&token.to_string()))
            }
        })
    }

    /// Refuses whatever comes next, by its own words.
    pub fn refusal(&self, context: &str) -> Error {
        match Reader::new(self.rest(), Syntax::Postgres).until(|token| token.is(",")) {
            "" => self.unexpected(),
            clause => Error::unsupported(format!("{context} ... {clause}")),
        }
    }

    pub fn require_end(&self, context: &str) -> Result<()> {
        if self.is_done() { Ok(()) } else { Err(self.refusal(context)) }
    }

    /// `WITH (fillfactor = n)` is about room for old versions of rows, and SQLite keeps none.
    pub fn storage_options(&mut self) -> Result<()> {
        if !self.eat("with (") {
            return Ok(());
        }
        self.list(|words| match words.name()?.as_str() {
            "fillfactor" => Ok(words.expect_token(&Token::Eq).and_then(|_| words.parse_value())?),
            other => Err(Error::unsupported(format!("the storage parameter {other}"))),
        })?;
        self.expect(")")
    }
}

/// Refuses the first clause that is present.
pub(super) fn refuse(clauses: &[(bool, &str)]) -> Result<()> {
    clauses.iter().find(|it| it.0).map_or(Ok(()), |it| Err(Error::unsupported(it.1)))
}
