//! Reading tokens from left to right.

use super::tokens::{Token, tokens};

pub(super) struct Cursor<'a> {
    sql: &'a str,
    tokens: Vec<Token<'a>>,
    next: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(sql: &'a str) -> Self {
        Self { sql, tokens: tokens(sql).collect(), next: 0 }
    }

    pub fn peek(&self) -> Option<Token<'a>> {
        self.tokens.get(self.next).copied()
    }

    pub fn take(&mut self) -> Option<Token<'a>> {
        self.peek().inspect(|_| self.next += 1)
    }

    /// Takes a token as a name. It is empty at the end of the text.
    pub fn name(&mut self) -> String {
        self.take().map(|token| token.name().into_owned()).unwrap_or_default()
    }

    /// Whether the tokens of `phrase`, which spaces separate, come next.
    pub fn sees(&self, phrase: &str) -> bool {
        (self.next..)
            .zip(phrase.split(' '))
            .all(|(at, word)| self.tokens.get(at).is_some_and(|token| token.is(word)))
    }

    pub fn sees_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.sees(phrase))
    }

    /// Takes the phrase, if all of it comes next.
    pub fn eat(&mut self, phrase: &str) -> bool {
        self.sees(phrase).then(|| self.next += phrase.split(' ').count()).is_some()
    }

    pub fn eat_any(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.eat(phrase))
    }

    /// Takes the text before any of `stops`, or before the parenthesis that closes the present ones.
    /// What is in further parentheses stops nothing.
    pub fn until(&mut self, stops: &[&str]) -> &'a str {
        let (first, mut depth) = (self.next, 0);
        while let Some(token) = self.peek()
            && (depth > 0 || !(token.is(")") || self.sees_any(stops)))
        {
            depth += i32::from(token.is("(")) - i32::from(token.is(")"));
            self.next += 1;
        }
        if first == self.next { "" } else { &self.sql[self.tokens[first].start..self.end()] }
    }

    /// Takes a pair of parentheses, and gives the text in them.
    pub fn parenthesized(&mut self) -> &'a str {
        self.eat("(");
        let inside = self.until(&[]);
        self.eat(")");
        inside
    }

    /// Takes a list in parentheses, if one comes next. What `item` leaves of an item is skipped.
    pub fn list(&mut self, mut item: impl FnMut(&mut Self)) {
        let mut has_more = self.eat("(");
        while has_more {
            item(self);
            self.until(&[","]);
            has_more = self.take().is_some_and(|token| token.is(","));
        }
    }

    /// Where the last token that was taken ends.
    pub fn end(&self) -> usize {
        self.next.checked_sub(1).map_or(0, |last| self.tokens[last].end())
    }

    /// Where the next token starts.
    pub fn start(&self) -> usize {
        self.peek().map_or(self.sql.len(), |token| token.start)
    }
}
