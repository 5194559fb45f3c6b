//! Where a statement names the tables whose rows it goes through, so that its text can be edited.
//!
//! The tree has no positions, so this reads the tokens. Rights must not depend on it.

use std::ops::Range;

use sqlite3_parser::dialect::TokenType::{self, *};

use super::tokens::{Token, outermost_tokens, tokens};

/// What can follow a table and is not its alias.
const AFTER_A_TABLE: &[TokenType] = &[
    TK_COMMA,
    TK_EXCEPT,
    TK_GROUP,
    TK_HAVING,
    TK_INDEXED,
    TK_INTERSECT,
    TK_JOIN,
    TK_JOIN_KW,
    TK_LIMIT,
    TK_NOT,
    TK_ON,
    TK_ORDER,
    TK_RETURNING,
    TK_RP,
    TK_SEMI,
    TK_SET,
    TK_UNION,
    TK_USING,
    TK_WHERE,
    TK_WINDOW,
];

/// A table or a view in a `FROM` clause, or the target of an `UPDATE` or a `DELETE`.
pub(crate) struct TableReference {
    /// In lower case, as is `name`.
    pub schema: Option<String>,
    pub name: String,
    /// Of the schema and the name.
    pub place: Range<usize>,
    pub has_alias: bool,
    /// Of `INDEXED BY name` or `NOT INDEXED`. If it is empty, that is where one would go.
    pub hint: Range<usize>,
    /// Whether the statement also has a common table expression that the name could mean.
    pub may_be_common_table: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Clause {
    From,
    With,
    Other,
}

fn lower(token: &Token<'_>) -> String {
    token.name().to_ascii_lowercase()
}

/// In the order of the text.
pub(crate) fn table_references(sql: &str) -> Vec<TableReference> {
    let all: Vec<_> = tokens(sql).collect();
    let (mut found, mut common_tables) = (Vec::new(), Vec::new());
    let (mut clause, mut outer_clauses, mut expects_name) = (Clause::Other, Vec::new(), false);
    for (at, token) in all.iter().enumerate() {
        let follows = |kind| at > 0 && all[at - 1].kind == kind;
        let is_expected = std::mem::take(&mut expects_name);
        match token.kind {
            TK_LP => {
                outer_clauses.push(clause);
                expects_name = is_expected;
                clause = if is_expected { Clause::From } else { Clause::Other };
            }
            TK_RP => clause = outer_clauses.pop().unwrap_or(Clause::Other),
            TK_FROM if follows(TK_DISTINCT) => {}
            TK_FROM | TK_JOIN | TK_UPDATE => (clause, expects_name) = (Clause::From, true),
            TK_WITH => (clause, expects_name) = (Clause::With, true),
            TK_COMMA => expects_name = clause != Clause::Other,
            TK_GROUP | TK_INTO | TK_LIMIT | TK_ORDER | TK_RETURNING | TK_SELECT | TK_SET
            | TK_VALUES | TK_WHERE => clause = Clause::Other,
            _ if !is_expected => {}
            // As in `WITH RECURSIVE` and `UPDATE OR IGNORE`.
            _ if token.kind == TK_RECURSIVE || token.kind == TK_OR || follows(TK_OR) => {
                expects_name = true;
            }
            _ if clause == Clause::With => common_tables.push(lower(token)),
            _ => found.extend(TableReference::starting(&all[at..])),
        }
    }
    for it in &mut found {
        it.may_be_common_table = it.schema.is_none() && common_tables.contains(&it.name);
    }
    found
}

impl TableReference {
    /// `None` for a table-valued function.
    fn starting(all: &[Token<'_>]) -> Option<Self> {
        let kind = |at: usize| all.get(at).map_or(TK_SEMI, |token| token.kind);
        let name = if kind(1) == TK_DOT { 2 } else { 0 };
        let last = match kind(name + 1) {
            TK_LP => return None,
            TK_AS => name + 2,
            next if AFTER_A_TABLE.contains(&next) => name,
            _ => name + 1,
        };
        let hint_length = match kind(last + 1) {
            TK_INDEXED => 3,
            TK_NOT => 2,
            _ => 0,
        };
        Some(Self {
            schema: (name > 0).then(|| lower(&all[0])),
            name: lower(all.get(name)?),
            place: all[0].start..all[name].end(),
            has_alias: last > name,
            hint: all.get(last)?.end()..all.get(last + hint_length)?.end(),
            may_be_common_table: false,
        })
    }
}

/// The query of a `CREATE VIEW`, without a comment at its end.
pub(crate) fn query_of_view(sql: &str) -> Option<&str> {
    let start = outermost_tokens(sql).find(|token| token.kind == TK_AS)?.end();
    sql.get(start..tokens(sql).last()?.end())
}

/// `sql` without its `EXPLAIN` or `EXPLAIN QUERY PLAN`.
pub(crate) fn without_explain(sql: &str) -> &str {
    let first = tokens(sql).find(|token| !token.is_any(&["explain", "query", "plan"]));
    &sql[first.map_or(0, |token| token.start)..]
}
