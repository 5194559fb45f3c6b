//! Changes to the tokens, for where `sqlparser` reads PostgreSQL's dialect otherwise than PostgreSQL does.

use sqlparser::keywords::Keyword::{self, *};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::{Error, Result};

/// Keywords of other dialects, which are ordinary names here.
const FOREIGN_WORDS: &[Keyword] = &[
    ANTI,
    ASOF,
    CONNECT,
    FORMAT,
    MATCH_CONDITION,
    MATCH_RECOGNIZE,
    OPEN,
    OUTPUT,
    PIVOT,
    PREWHERE,
    QUALIFY,
    SEMI,
    SETTINGS,
    TOP,
    UNPIVOT,
];

fn keyword(token: Option<&TokenWithSpan>) -> Keyword {
    match token.map(|token| &token.token) {
        Some(Token::Word(word)) => word.keyword,
        _ => NoKeyword,
    }
}

fn words(text: &str) -> impl Iterator<Item = TokenWithSpan> {
    let token = |word| if word == "*" { Token::Mul } else { Token::make_keyword(word) };
    text.split(' ').map(token).map(TokenWithSpan::wrap)
}

pub(super) fn respell(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let mut result: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let mut rest =
        tokens.into_iter().filter(|it| !matches!(it.token, Token::Whitespace(_))).peekable();
    let (mut depth, mut is_in_select_list) = (0, false);
    while let Some(mut token) = rest.next() {
        let (before, own, after) =
            (keyword(result.last()), keyword(Some(&token)), keyword(rest.peek()));
        let is_label = before == AS || result.last().is_some_and(|it| it.token == Token::Period);
        let next = rest.peek().map(|it| &it.token);
        let is_name = match own {
            EXISTS if result.iter().rev().take(2).any(|it| keyword(Some(it)) == IF) => false,
            CUBE | EXISTS | ROLLUP | TRIM | UNNEST => next != Some(&Token::LParen),
            INTERVAL => !matches!(
                next,
                Some(
                    Token::LParen
                        | Token::SingleQuotedString(_)
                        | Token::EscapedStringLiteral(_)
                        | Token::Placeholder(_)
                )
            ),
            _ => FOREIGN_WORDS.contains(&own),
        };
        if is_name && let Token::Word(word) = &mut token.token {
            word.keyword = NoKeyword;
        }
        depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
        if depth == 0
            && matches!(own, SELECT | FROM | WHERE | GROUP | HAVING | ORDER | LIMIT | VALUES)
        {
            is_in_select_list = own == SELECT;
        }
        match (before, own, after) {
            _ if is_label => result.push(token),
            (_, SYMMETRIC | VARIADIC, _) => {
                return Err(Error::unsupported(token.to_string().to_uppercase()));
            }
            (PRECEDING | FOLLOWING | ROW, EXCLUDE, _) => {
                return Err(Error::unsupported("EXCLUDE in a frame"));
            }
            (_, TABLE, _) if result.is_empty() => result.extend(words("SELECT * FROM")),
            _ if is_word(&token, "isnull") => result.extend(words("IS NULL")),
            (BETWEEN, ASYMMETRIC, _) | (ON, ONLY, _) => {}
            // The parser would take `ON` for the last column's name.
            (_, ON, CONFLICT) if is_in_select_list => result.extend(words("WHERE TRUE ON")),
            _ => result.push(token),
        }
        super::catalog_calls::respell(&mut result);
    }
    Ok(result)
}

pub(super) fn is_word(token: &TokenWithSpan, text: &str) -> bool {
    let Token::Word(word) = &token.token else { return false };
    word.quote_style.is_none() && word.value.eq_ignore_ascii_case(text)
}
