//! Two things that JDBC's driver asks of the catalog, spelled without the types that they would need.

use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::respell::is_word;

/// Changes the end of a statement's tokens so far, each time that one is added.
pub(super) fn respell(tokens: &mut Vec<TokenWithSpan>) {
    let [.., first, second, third] = &mut tokens[..] else { return };
    match (&mut first.token, &second.token) {
        // The catalog names a type's input function with text.
        (Token::SingleQuotedString(name), Token::DoubleColon) if is_word(third, "regproc") => {
            *name = name.trim_start_matches("pg_catalog.").to_owned();
            third.token = Token::make_keyword("text");
        }
        // The catalog has it as a relation.
        (Token::Word(name), Token::LParen)
            if name.value.eq_ignore_ascii_case("pg_get_keywords")
                && third.token == Token::RParen =>
        {
            tokens.truncate(tokens.len() - 2);
        }
        _ => {}
    }
}
