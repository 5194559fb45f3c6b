//! Declaring generated keys `AUTOINCREMENT`, which is what lets `ids` steer them.

use super::lexer::tokens;

/// `sql` with the keyword added, if it creates a table with a primary key that lacks it.
/// Whether that key is an integer rowid is left to SQLite, which refuses the result otherwise.
pub(super) fn declare(sql: &str) -> Option<String> {
    let mut rest = tokens(sql).peekable();
    if !(rest.next()?.is("create") && rest.next()?.is("table")) {
        return None;
    }
    if rest.clone().any(|token| token.is("autoincrement")) {
        return None;
    }
    rest.find(|token| token.is("primary"))?;
    let mut end = rest.next_if(|token| token.is("key"))?.end();
    if rest.next_if(|token| token.is("(")).is_some() {
        let mut depth = 1;
        let closing = rest.find(|token| {
            depth += i32::from(token.is("(")) - i32::from(token.is(")"));
            depth == 0
        });
        end = closing?.start;
    } else {
        end = rest.next_if(|token| token.is("asc")).map_or(end, |token| token.end());
        if rest.next_if(|token| token.is("on")).is_some() {
            end = rest.nth(1)?.end();
        }
    }
    Some(format!("{} AUTOINCREMENT{}", &sql[..end], &sql[end..]))
}
