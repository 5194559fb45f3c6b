//! Rewriting a statement or a trigger, and above all its inserts.

use std::fmt::Write as _;

use sqlite3_parser::dialect::TokenType::*;

use super::tokens::{Token, outermost_tokens, quote_identifier, tokens};

/// The part of an `INSERT` between its table and its conflict clauses.
pub(crate) struct Insert<'a> {
    /// In lower case, as the columns are.
    pub table: String,
    /// `None` if it names none.
    pub columns: Option<Vec<String>>,
    /// The `VALUES` or the query. `None` for `DEFAULT VALUES`.
    pub source: Option<&'a str>,
}

impl Insert<'_> {
    pub fn with_columns(&self, columns: &[String]) -> String {
        format!("({}) {}", quoted(columns), self.source.unwrap_or_default())
    }

    /// With each row's value for `key`, or NULL, passed through `wrap`.
    pub fn with_key(
        &self,
        columns: &[String],
        (key, is_virtual): (&str, bool),
        wrap: impl Fn(&str) -> String,
    ) -> String {
        let Some(source) = self.source else {
            // With `VALUES`, a table with a `BEFORE` trigger would have its key computed twice.
            return format!("({}) SELECT {}", quote_identifier(key), wrap("NULL"));
        };
        let is_key = |name: &String| [key, "rowid", "oid", "_rowid_"].contains(&name.as_str());
        let position = columns.iter().position(|name| name == key);
        let position = position.or(columns.iter().position(is_key));
        let keyed = |mut values: Vec<String>| {
            match position.and_then(|index| values.get_mut(index)) {
                Some(given) => *given = wrap(given),
                None => values.push(wrap("NULL")),
            }
            values.join(", ")
        };
        let added = position.is_none().then(|| key.to_owned());
        let listed = quoted(&[columns, added.as_slice()].concat());
        // A subquery would lose what marks a value as a vector of some type. But without one, a table
        // with a `BEFORE` trigger has its key computed twice.
        if let Some(values) = single_row(source).filter(|_| is_virtual) {
            return format!("({listed}) VALUES ({})", keyed(values));
        }
        format!("({listed}) {}", through_rows(source, columns.len(), keyed))
    }
}

/// A query for the rows of `source`, whose select list `select` makes from names for their values.
pub(super) fn through_rows(
    source: &str,
    width: usize,
    select: impl FnOnce(Vec<String>) -> String,
) -> String {
    let names: Vec<_> = (0..width).map(|index| format!("c{index}")).collect();
    let listed = names.join(", ");
    // Without a `WHERE`, the `ON` of a conflict clause would be read as a join's.
    format!(
        "SELECT {} FROM (WITH anabranch_rows({listed}) AS ({source}\n) SELECT * FROM anabranch_rows) WHERE true",
        select(names),
    )
}

/// Whether an insert has a `VALUES` of more than one row.
pub(crate) fn lists_several_rows(sql: &str) -> bool {
    let mut from_values = outermost_tokens(sql).skip_while(|token| token.kind != TK_VALUES);
    from_values.nth(3).is_some_and(|token| token.kind == TK_COMMA)
}

/// The expressions of a `VALUES` that has one row.
fn single_row(source: &str) -> Option<Vec<String>> {
    let [keyword, open, close] = &outermost_tokens(source).take(4).collect::<Vec<_>>()[..] else {
        return None;
    };
    let row = source.get(open.end()..close.start).filter(|_| keyword.kind == TK_VALUES)?;
    let commas = outermost_tokens(row).filter(|token| token.kind == TK_COMMA);
    let mut start = 0;
    let expression = |end: usize| row[std::mem::replace(&mut start, end + 1)..end].to_owned();
    Some(commas.map(|comma| comma.start).chain([row.len()]).map(expression).collect())
}

fn quoted(columns: &[String]) -> String {
    columns.iter().map(|name| quote_identifier(name)).collect::<Vec<_>>().join(", ")
}

fn lower(token: &Token<'_>) -> String {
    token.name().to_ascii_lowercase()
}

/// `sql`, which SQLite has accepted, with that part of each insert replaced as `rewrite` says.
pub(crate) fn rewrite_inserts(
    sql: &str,
    rewrite: &mut dyn FnMut(&Insert<'_>) -> Option<String>,
) -> String {
    let outer: Vec<_> = outermost_tokens(sql).collect();
    let kind = |index: usize| outer.get(index).map(|token| token.kind);
    let start = |index: usize| outer.get(index).map_or(sql.len(), |token| token.start);
    let (mut result, mut copied) = (String::new(), 0);
    for into in (0..outer.len()).filter(|index| kind(*index) == Some(TK_INTO)) {
        let name = into + if kind(into + 2) == Some(TK_DOT) { 3 } else { 1 };
        let list = name + if kind(name + 1) == Some(TK_AS) { 3 } else { 1 };
        let has_list = kind(list) == Some(TK_LP);
        let source = list + if has_list { 2 } else { 0 };
        let is_end = |index: &usize| match kind(*index) {
            Some(TK_ON) => kind(index + 1) == Some(TK_CONFLICT),
            other => matches!(other, None | Some(TK_SEMI | TK_RETURNING)),
        };
        let (Some(table), Some(end)) = (outer.get(name), (source..).find(is_end)) else { break };
        let listed = tokens(&sql[start(list)..start(source)]);
        let names = listed.filter(|token| !matches!(token.kind, TK_LP | TK_RP | TK_COMMA));
        let insert = Insert {
            table: lower(table),
            columns: has_list.then(|| names.map(|token| lower(&token)).collect()),
            source: (kind(source) != Some(TK_DEFAULT)).then(|| &sql[start(source)..start(end)]),
        };
        if let Some(new) = rewrite(&insert) {
            let _ = write!(result, "{} {new} ", &sql[copied..start(list)]);
            copied = start(end);
        }
    }
    result + &sql[copied..]
}

/// `sql` with these first in its `WITH` clause.
pub(crate) fn with_common_tables(sql: &str, tables: &[String]) -> String {
    let keywords = tokens(sql).take_while(|token| matches!(token.kind, TK_WITH | TK_RECURSIVE));
    match (keywords.last().map(|token| sql.split_at(token.end())), tables.join(", ")) {
        _ if tables.is_empty() => sql.to_owned(),
        (Some((keywords, rest)), tables) => format!("{keywords} {tables}, {rest}"),
        (None, tables) => format!("WITH {tables} {sql}"),
    }
}

#[test]
fn a_rewritten_insert_adds_the_same_rows_under_the_given_key() {
    let all = ["id", "a b"].map(str::to_owned);
    for sql in [
        "insert into t values (null, 1), (null, 2) -- end",
        "insert into main.\"T\" as x (\"a b\") values (1), (2) on conflict do nothing returning id",
        "with w(n) as (values (1), (2)) replace into t ([a b], rowid) select n, null from w;",
        "create trigger g after insert on u begin select 1; insert into t (`a b`) select new.n; end;
         insert into u values (1), (2)",
    ] {
        let db = rusqlite::Connection::open_in_memory().unwrap();
        db.execute_batch("create table t (id integer primary key, \"a b\"); create table u (n)").unwrap();
        let rewritten = rewrite_inserts(sql, &mut |insert| {
            let columns = insert.columns.as_deref().unwrap_or(&all);
            let value = columns.iter().position(|name| name == "a b")?;
            (insert.table == "t").then(|| insert.with_key(columns, ("id", false), |id| format!("ifnull({id}, c{value} * 10)")))
        });
        match sql.contains("returning") {
            true => db.query_row(&rewritten, [], |_| Ok(())).unwrap(),
            false => db.execute_batch(&rewritten).unwrap(),
        }
        let rows = "select group_concat(id || ':' || \"a b\") from t";
        assert_eq!(db.query_row(rows, [], |row| row.get::<_, String>(0)).unwrap(), "10:1,20:2", "{rewritten}");
    }
}
