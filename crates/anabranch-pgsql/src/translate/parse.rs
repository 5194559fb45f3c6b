//! `sqlparser`, and the names in its trees.

use sqlparser::ast::{Expr, Ident, ObjectName, Query, Statement};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::respell::respell;
use super::slots::Places;
use crate::error::excerpt;
use crate::statement::Source;
use crate::{Error, Result};

const DIALECT: &PostgreSqlDialect = &PostgreSqlDialect {};

fn syntax(detail: &str) -> Error {
    // This one shows the parser's own structures.
    if let Some(token) = detail.strip_prefix("No infix parser for token ") {
        let near = token.split('"').nth(1).unwrap_or(token);
        return Error::syntax(format!("syntax error at or near \"{}\"", excerpt(near)));
    }
    Error::syntax(format!("syntax error: {}", excerpt(detail)))
}

fn tokens(text: &str) -> Result<Vec<TokenWithSpan>> {
    let tokens = Tokenizer::new(DIALECT, text).tokenize_with_location();
    let tokens = tokens.map_err(|error| syntax(&error.to_string()))?;
    respell(super::locking::respell(tokens.into_iter().flat_map(without_sign).collect()))
}

/// In `a->-1` the sign belongs to the number.
fn without_sign(token: TokenWithSpan) -> impl Iterator<Item = TokenWithSpan> {
    let arrow = match &token.token {
        Token::CustomBinaryOperator(text) if text == "->-" => Some(Token::Arrow),
        Token::CustomBinaryOperator(text) if text == "->>-" => Some(Token::LongArrow),
        _ => None,
    };
    let sign = arrow.is_some().then(|| TokenWithSpan::wrap(Token::Minus));
    [arrow.map_or(token, TokenWithSpan::wrap)].into_iter().chain(sign)
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        match error {
            ParserError::RecursionLimitExceeded => Self::too_complex(),
            ParserError::ParserError(detail) | ParserError::TokenizerError(detail) => {
                syntax(&detail)
            }
        }
    }
}

fn parser(tokens: Vec<TokenWithSpan>) -> Parser<'static> {
    let parser = Parser::new(DIALECT).with_recursion_limit(anabranch::MAX_NESTING);
    parser.with_tokens_with_locations(tokens)
}

fn whole<T>(
    tokens: Vec<TokenWithSpan>,
    read: fn(&mut Parser<'_>) -> Result<T, ParserError>,
) -> Result<T> {
    let parser = &mut parser(tokens);
    Ok(read(parser).and_then(|tree| parser.expect_token(&Token::EOF).map(|_| tree))?)
}

/// For a statement whose expressions are printed, and passed on as text.
pub(crate) fn definition_parser(text: &str) -> Result<Parser<'static>> {
    let mut tokens = tokens(text)?;
    // A tree prints a plain string wrongly if it has two quotes in a row, or one after a backslash.
    for TokenWithSpan { token, .. } in &mut tokens {
        if let Token::SingleQuotedString(text) = token
            && (text.contains("''") || text.contains("\\'"))
        {
            *token = Token::EscapedStringLiteral(std::mem::take(text));
        }
    }
    Ok(parser(tokens))
}

/// Also where each of the shape's literals is. It has none if the two lexers disagree about them.
pub(super) fn statement(source: &Source) -> Result<(Statement, Places)> {
    let tokens = tokens(&source.text)?;
    let found = tokens.iter().filter_map(|token| match &token.token {
        Token::Number(text, _) | Token::SingleQuotedString(text) => Some((token.span.start, text)),
        _ => None,
    });
    let agree = found.clone().map(|(_, text)| text).eq(&source.literals);
    let places =
        found.filter(|_| agree).enumerate().map(|(index, (at, text))| (at, (index, text.clone())));
    let places = places.collect();
    Ok((whole(tokens, |parser| parser.parse_statement())?, places))
}

pub(super) fn query(text: &str) -> Result<Box<Query>> {
    whole(tokens(text)?, |parser| parser.parse_query())
}

pub(super) fn expression(text: &str) -> Result<Expr> {
    whole(tokens(text)?, |parser| parser.parse_expr())
}

/// What a string in any kind of quotes says.
pub(crate) fn string_content(token: &str) -> Result<String> {
    let value = whole(tokens(token)?, |parser| parser.parse_value())?;
    value.into_string().ok_or_else(|| syntax(token))
}

/// In lower case, unless it is quoted.
pub(crate) fn name(ident: &Ident) -> String {
    if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_ascii_lowercase() }
}

pub(crate) fn path(object: &ObjectName) -> Vec<String> {
    object.0.iter().map(|part| part.as_ident().map_or_else(|| part.to_string(), name)).collect()
}

pub(crate) fn unnested(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

pub(super) fn is_default(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(word) if word.quote_style.is_none() && name(word) == "default")
}
