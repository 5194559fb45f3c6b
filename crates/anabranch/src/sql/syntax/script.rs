//! Where the statements of a script end.
//!
//! Tokens are enough for that, so a script is not parsed twice, and a statement with a syntax error
//! still has an end and reaches SQLite, whose message the user sees.

use anabranch_store::{Error, ErrorKind, Result};
use sqlite3_parser::dialect::TokenType::*;

use super::tokens::tokens;

pub(crate) struct ScriptStatement<'a> {
    /// From its first token to its last, without the semicolon.
    pub text: &'a str,
    pub start: usize,
    pub has_semicolon: bool,
}

pub(crate) fn split(script: &str) -> impl Iterator<Item = ScriptStatement<'_>> {
    let mut tokens = tokens(script);
    std::iter::from_fn(move || {
        let first = tokens.find(|token| token.kind != TK_SEMI)?;
        let mut kinds = tokens.clone().map(|token| token.kind);
        let created = matches!(first.kind, TK_CREATE | TK_EXPLAIN)
            .then(|| kinds.find(|kind| !matches!(kind, TK_QUERY | TK_PLAN | TK_CREATE | TK_TEMP)))
            .flatten();
        let (mut before_last, mut last, mut depth) = (first.kind, first, 0isize);
        let has_semicolon = tokens.by_ref().any(|token| {
            let ends = token.kind == TK_SEMI
                && match created {
                    // A trigger's body has semicolons of its own, and ends with `; END`.
                    Some(TK_TRIGGER) => (before_last, last.kind) == (TK_SEMI, TK_END),
                    // A module's arguments can be any tokens.
                    Some(TK_VIRTUAL) => depth <= 0,
                    _ => true,
                };
            if !ends {
                depth += isize::from(token.kind == TK_LP) - isize::from(token.kind == TK_RP);
                (before_last, last) = (last.kind, token);
            }
            ends
        });
        let text = &script[first.start..last.end()];
        Some(ScriptStatement { text, start: first.start, has_semicolon })
    })
}

/// The statements of a script, without their final semicolons.
pub fn statements(script: &str) -> impl Iterator<Item = &str> {
    split(script).map(|statement| statement.text)
}

/// Whether a shell should run `script` now, or wait for more lines.
pub fn is_complete(script: &str) -> bool {
    split(script).last().is_none_or(|statement| statement.has_semicolon)
}

/// The one statement in `sql`, without what surrounds it.
pub(crate) fn single_statement(sql: &str) -> Result<&str> {
    let mut statements = statements(sql);
    let refusal = match (statements.next(), statements.next()) {
        // SQLite would stop reading there.
        _ if sql.contains('\0') => "the SQL holds a NUL character; pass such text as a parameter",
        (Some(text), None) => return Ok(text),
        (None, _) => "there is no statement in the SQL",
        _ => "this call takes one statement; run several as a script",
    };
    Err(Error::new(ErrorKind::Sql, refusal))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn semicolons_in_quotes_comments_and_triggers_end_nothing() {
        let trigger =
            "CREATE TEMP TRIGGER t AFTER INSERT ON a BEGIN select case 1 when 1 then 2 end; END";
        let script = format!("\u{feff};select ';''', \"a;\", [b;] -- ;\n, 1;; /* ; */ {trigger};é");
        let found: Vec<_> = statements(&script).collect();
        assert_eq!(found, ["select ';''', \"a;\", [b;] -- ;\n, 1", trigger, "é"]);
    }

    #[test]
    fn a_script_is_complete_at_a_final_semicolon() {
        for complete in ["", "-- note", "select 1; -- note", "drop trigger t;", "select $a(');"] {
            assert!(is_complete(complete), "{complete}");
        }
        for open in ["select 1", "select ';", "create trigger t after insert on a begin select 1;"]
        {
            assert!(!is_complete(open), "{open}");
        }
    }
}
