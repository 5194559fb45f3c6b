//! The kind of a statement. SQLite's grammar fixes it by the first keyword, so it needs no tree.

use sqlite3_parser::dialect::TokenType::*;

use super::tokens::{Token, tokens};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum StatementKind {
    /// `SELECT` or `VALUES`.
    Query,
    Explain,
    Insert,
    /// `UPDATE` or `DELETE`.
    Modify,
    /// `CREATE`, `DROP` or `ALTER`.
    Define,
    Pragma,
    Begin,
    /// `COMMIT`, `END`, or a `ROLLBACK` of everything.
    End,
    Savepoint,
    Release,
    RollbackTo,
    Vacuum,
    /// `GRANT`, `REVOKE`, `CREATE ROLE` or `DROP ROLE`, which SQLite does not have.
    Administration,
    #[default]
    Other,
}

/// Most statements start so, which takes no tokenizer to see.
fn starts_with_select(sql: &str) -> bool {
    sql.as_bytes().first_chunk::<7>().is_some_and(|it| it.eq_ignore_ascii_case(b"select "))
}

impl StatementKind {
    pub fn of(sql: &str) -> Self {
        if starts_with_select(sql) {
            return Self::Query;
        }
        let mut tokens = tokens(sql).skip_while(|token| token.kind == TK_SEMI);
        let keyword = match tokens.next() {
            Some(first) if first.kind == TK_WITH => after_common_tables(&mut tokens),
            first => first,
        };
        let Some(keyword) = keyword else { return Self::Other };
        match keyword.kind {
            TK_SELECT | TK_VALUES => Self::Query,
            TK_EXPLAIN => Self::Explain,
            TK_INSERT | TK_REPLACE => Self::Insert,
            TK_UPDATE | TK_DELETE => Self::Modify,
            TK_CREATE | TK_DROP if tokens.next().is_some_and(|it| it.is("role")) => {
                Self::Administration
            }
            TK_CREATE | TK_DROP | TK_ALTER => Self::Define,
            TK_PRAGMA => Self::Pragma,
            TK_BEGIN => Self::Begin,
            TK_ROLLBACK if tokens.any(|token| token.kind == TK_TO) => Self::RollbackTo,
            TK_COMMIT | TK_END | TK_ROLLBACK => Self::End,
            TK_SAVEPOINT => Self::Savepoint,
            TK_RELEASE => Self::Release,
            TK_VACUUM => Self::Vacuum,
            _ if keyword.is_any(&["grant", "revoke"]) => Self::Administration,
            _ => Self::Other,
        }
    }

    pub fn changes_rows(self) -> bool {
        matches!(self, Self::Insert | Self::Modify)
    }

    pub fn controls_transaction(self) -> bool {
        matches!(self, Self::Begin | Self::End | Self::Savepoint | Self::Release | Self::RollbackTo)
    }
}

/// The token after a list of `name [(columns)] AS (query)`, whose names may be keywords.
fn after_common_tables<'a>(tokens: &mut impl Iterator<Item = Token<'a>>) -> Option<Token<'a>> {
    let (mut depth, mut previous) = (0isize, TK_WITH);
    tokens.find(|token| {
        let is_next = depth == 0 && previous == TK_RP && !matches!(token.kind, TK_AS | TK_COMMA);
        depth += isize::from(token.kind == TK_LP) - isize::from(token.kind == TK_RP);
        previous = token.kind;
        is_next
    })
}

/// Whether it is `GRANT`, `REVOKE`, `CREATE ROLE` or `DROP ROLE`. Each commits by itself.
pub fn is_administration(sql: &str) -> bool {
    let first = || tokens(sql).find(|token| token.kind != TK_SEMI);
    !starts_with_select(sql)
        && first().is_some_and(|token| matches!(token.kind, TK_ID | TK_CREATE | TK_DROP))
        && StatementKind::of(sql) == StatementKind::Administration
}

/// Whether it is a pragma, which takes effect as it is compiled, even under `EXPLAIN`.
pub(crate) fn is_pragma(sql: &str) -> bool {
    let mut kinds = tokens(sql).map(|token| token.kind);
    kinds.find(|kind| !matches!(kind, TK_SEMI | TK_EXPLAIN | TK_QUERY | TK_PLAN)) == Some(TK_PRAGMA)
}
