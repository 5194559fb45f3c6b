//! What can be told of a statement's effects without a schema, as by a client or before it is compiled.

use super::kind::{StatementKind, is_pragma};
use super::script::statements;
use super::summary::{Command, Summary};
use super::tokens::{mentions, tokens};

/// Each commits by itself. SQLite refuses them in views and triggers.
const BRANCH_FUNCTIONS: &[&str] = &[
    "anabranch_fork",
    "anabranch_merge",
    "anabranch_refresh",
    "anabranch_discard",
    "anabranch_restore",
];

/// Whether running it twice is the same as running it once. It errs on the side of no.
pub fn is_query(sql: &str) -> bool {
    matches!(StatementKind::of(sql), StatementKind::Query | StatementKind::Explain)
        && !is_pragma(sql)
        && !calls_branch_function(sql)
        && (!sql.contains(';') || statements(sql).count() == 1)
}

/// Whether it forks, merges, refreshes, discards or restores a branch. It errs on the side of yes.
pub fn calls_branch_function(sql: &str) -> bool {
    let calls = |it: Summary| BRANCH_FUNCTIONS.iter().any(|name| it.functions.contains(*name));
    matches!(StatementKind::of(sql), StatementKind::Query | StatementKind::Explain)
        && mentions(sql, BRANCH_FUNCTIONS)
        && Summary::of(sql).ok().is_none_or(calls)
}

/// Whether it leaves a pragma's value or a temporary object on its connection. It errs on the side
/// of yes.
pub(crate) fn leaves_settings(script: &str) -> bool {
    let may_leave = |sql: &&str| {
        is_pragma(sql)
            || (StatementKind::of(sql) == StatementKind::Define
                && mentions(sql, &["temp", "temporary"]))
    };
    // Most calls are one statement, which is then not read to its end.
    (script.contains(';') || may_leave(&script))
        && statements(script).filter(may_leave).any(|sql| {
            Summary::of(sql).ok().is_none_or(|summary| match summary.command {
                Command::Pragma(pragma) => pragma.leaves_setting(),
                command => command == Command::Create { is_temporary: true },
            })
        })
}

/// The words of a text whose grammar is not SQLite's, those in its quotes and comments too.
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

fn is_any(word: &str, words: &[&str]) -> bool {
    words.iter().any(|it| it.eq_ignore_ascii_case(word))
}

/// [`is_query`] for PostgreSQL's dialect, where a query can also write inside `WITH`.
pub(crate) fn is_query_in_postgres(sql: &str) -> bool {
    const EFFECTS: &[&str] = &["insert", "update", "delete", "into", "nextval", "setval"];
    is_query(sql)
        && !may_leave_settings_in_postgres(sql)
        && !sql.trim_end().trim_end_matches(';').contains(';')
        && !words(sql).any(|word| is_any(word, EFFECTS) || is_any(word, BRANCH_FUNCTIONS))
}

/// [`leaves_settings`] for PostgreSQL's dialect, where cursors and advisory locks stay too.
pub(crate) fn may_leave_settings_in_postgres(script: &str) -> bool {
    const LASTING: &[&str] = &[
        "temp",
        "temporary",
        "pg_temp",
        "set_config",
        "pg_advisory_lock",
        "pg_advisory_lock_shared",
        "pg_try_advisory_lock",
        "pg_try_advisory_lock_shared",
    ];
    let sets = |sql| tokens(sql).next().is_some_and(|first| first.is_any(&["set", "declare"]));
    script.split(';').any(sets) || words(script).any(|word| is_any(word, LASTING))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_is_told_by_its_grammar_and_not_by_its_words() {
        for sql in [
            "select 'update', \"delete\", 1 as anabranch_fork -- insert into",
            "with replace as (select 1) values (replace('a', 'b', 'c'));",
            "\u{feff}explain query plan select 1 /* open",
        ] {
            assert!(is_query(sql), "{sql}");
        }
        for sql in [
            "with x as (select $a(')) update t set v = 1 --'",
            "with x as (select 1) replace into t select * from x",
            "select (select 1 order by [Anabranch_Fork]('f'))",
            "select 1; delete from t",
            "explain pragma query_only = on",
            "",
        ] {
            assert!(!is_query(sql), "{sql}");
        }
    }

    #[test]
    fn a_query_of_postgres_is_repeated_only_if_it_has_no_effect() {
        assert!(is_query_in_postgres("select tags[1]::text from t where id = %s;"));
        for sql in [
            "with gone as (delete from t returning *) select * from gone",
            "select NEXTVAL('s')",
            "select E'\\''; drop table t",
            "select pg_advisory_lock(1)",
        ] {
            assert!(!is_query_in_postgres(sql), "{sql}");
        }
        assert!(may_leave_settings_in_postgres("select 1; /* so */ SET search_path = s"));
        assert!(!may_leave_settings_in_postgres("update t set a = 1"));
    }

    #[test]
    fn settings_are_found_however_they_are_spelled() {
        for script in [
            "pragma foreign_keys(0)",
            "select 1; explain pragma main.'query_only' = on",
            "create table \"TEMP\".t (a)",
            "create virtual table temp.t using fts5(a)",
            "select $a('); create temporary view v as select 1 --'",
        ] {
            assert!(leaves_settings(script), "{script}");
        }
        for script in ["pragma table_info(t)", "create table t (temp)", "create role temp", ""] {
            assert!(!leaves_settings(script), "{script}");
        }
    }
}
