//! The text of a definition: taking a `CREATE` statement apart, and comparing two spellings.

use crate::sql::lexer::{Token, tokens};

/// The comma-separated pieces between a statement's first parentheses, and what follows them.
pub(crate) fn pieces(sql: &str) -> (Vec<&str>, &str) {
    let (mut pieces, mut depth, mut piece) = (Vec::new(), 1, None::<(usize, usize)>);
    for token in tokens(sql).skip_while(|token| !token.is("(")).skip(1) {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        if depth == 0 || (depth == 1 && token.is(",")) {
            pieces.extend(piece.take().map(|(start, end)| &sql[start..end]));
        } else {
            piece = Some((piece.map_or(token.start, |(start, _)| start), token.end()));
        }
        if depth == 0 {
            return (pieces, sql[token.end()..].trim());
        }
    }
    (pieces, "")
}

/// A column's definition without its name.
pub(super) fn after_name(piece: &str) -> &str {
    let mut tokens = tokens(piece);
    let Some(first) = tokens.next() else { return "" };
    let mut end = first.end();
    // A doubled quote splits a name into tokens that touch.
    let continues = |token: &Token<'_>, end| {
        token.start == end && token.text.as_bytes()[0] == first.text.as_bytes()[0]
    };
    while let Some(token) = tokens.next().filter(|token| continues(token, end)) {
        end = token.end();
    }
    piece[end..].trim()
}

/// Whether two definitions differ only in spacing, comments, case and the quoting of names.
pub(crate) fn same(a: &str, b: &str) -> bool {
    let word = |token: Token<'_>| {
        if token.text.starts_with('\'') {
            token.text.to_owned()
        } else {
            token.name().to_ascii_lowercase()
        }
    };
    a == b || tokens(a).map(word).eq(tokens(b).map(word))
}

/// A virtual table's module, in lower case.
pub(super) fn module(sql: &str) -> Option<String> {
    Some(tokens(sql).skip_while(|token| !token.is("using")).nth(1)?.name().to_ascii_lowercase())
}

/// The value of `name=value` among a virtual table's arguments.
pub(super) fn argument<'a>(sql: &'a str, name: &str) -> Option<&'a str> {
    pieces(sql).0.into_iter().find_map(|piece| {
        let mut words = tokens(piece);
        (words.next()?.is(name) && words.next()?.is("="))
            .then(|| words.next().map_or("", |word| word.name()))
    })
}
