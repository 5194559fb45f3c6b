//! Trying a statement without its external tables, to see whether its other tables exist.

use crate::sql::syntax::tokens;

/// `sql` with a table that always exists in place of each external one. Its columns may no longer
/// resolve, but SQLite looks for all tables first.
pub(super) fn with_stand_ins(sql: &str, is_external: impl Fn(&str) -> bool) -> String {
    let (mut result, mut copied) = (String::new(), 0);
    for [first, dot, last] in tokens(sql).collect::<Vec<_>>().array_windows() {
        let external = || is_external(&format!("{}.{}", first.name(), last.name()));
        if dot.is(".") && first.start >= copied && (last.is("*") || external()) {
            result += &sql[copied..first.start];
            result += if last.is("*") { " * " } else { " sqlite_schema " };
            copied = last.end();
        }
    }
    result + &sql[copied..]
}
