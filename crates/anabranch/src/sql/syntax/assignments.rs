//! Rewriting the values that a statement or a trigger gives to columns.

use std::ops::Range;

use sqlite3_parser::dialect::TokenType::*;

use super::insert::{Insert, rewrite_inserts, through_rows};
use super::tokens::{Token, outermost_tokens, tokens};

/// The columns whose values pass through a function. All names are in lower case.
pub(crate) trait Wrapper {
    /// Those that an insert without a list gives values for. `None` if none of them is wrapped.
    fn columns(&self, table: &str) -> Option<&[String]>;
    /// `None` to leave the value as it is.
    fn wrap(&self, table: &str, column: &str, value: &str) -> Option<String>;
    /// The columns whose defaults must pass through it too, each with its default.
    fn defaults(&self, table: &str) -> &[(String, String)];
}

type Edits = Vec<(Range<usize>, String)>;

/// `sql`, which SQLite has accepted, with the values of its `INSERT`, `SET` and upsert wrapped.
/// Its parameters keep their order.
pub(crate) fn wrap_assigned_values(sql: &str, wrapper: &dyn Wrapper) -> String {
    let sql = rewrite_inserts(sql, &mut |insert| wrap_insert(insert, wrapper));
    let outer: Vec<_> = outermost_tokens(&sql).collect();
    let kind = |index: usize| outer.get(index).map(|token| token.kind);
    let table_at = |index: usize| {
        let name = outer.get(index + if kind(index + 1) == Some(TK_DOT) { 2 } else { 0 });
        name.map(|token| token.name().to_ascii_lowercase()).unwrap_or_default()
    };
    let (mut table, mut edits) = (String::new(), Edits::new());
    for index in 0..outer.len() {
        match (outer[index].kind, kind(index + 1)) {
            (TK_UPDATE, Some(TK_SET)) => {}
            (TK_UPDATE, Some(TK_OR)) => table = table_at(index + 3),
            (TK_INTO | TK_UPDATE, _) => table = table_at(index + 1),
            (TK_SET, _) if wrapper.columns(&table).is_some() => {
                let rest = &outer[index + 1..];
                for assignment in rest[..end_of_set(rest)].split(|it| it.kind == TK_COMMA) {
                    edits.extend(wrap_assignment(&sql, assignment, &table, wrapper));
                }
            }
            _ => {}
        }
    }
    edited(&sql, edits)
}

fn edited(sql: &str, edits: Edits) -> String {
    let (mut text, mut copied) = (String::new(), 0);
    for (place, new) in edits {
        text.extend([&sql[copied..place.start], " ", &new, " "]);
        copied = place.end;
    }
    text + &sql[copied..]
}

fn place_of(tokens: &[Token<'_>]) -> Option<Range<usize>> {
    Some(tokens.first()?.start..tokens.last()?.end())
}

fn end_of_set(rest: &[Token<'_>]) -> usize {
    let ends = |index: &usize| match rest[*index].kind {
        TK_FROM => index.checked_sub(1).is_none_or(|before| rest[before].kind != TK_DISTINCT),
        kind => matches!(kind, TK_WHERE | TK_RETURNING | TK_ON | TK_ORDER | TK_LIMIT | TK_SEMI),
    };
    (0..rest.len()).find(ends).unwrap_or(rest.len())
}

fn wrap_assignment(
    sql: &str,
    assignment: &[Token<'_>],
    table: &str,
    wrapper: &dyn Wrapper,
) -> Option<(Range<usize>, String)> {
    let equals = assignment.iter().position(|token| token.kind == TK_EQ)?;
    let names = tokens(&sql[place_of(&assignment[..equals])?])
        .filter(|token| !matches!(token.kind, TK_LP | TK_RP | TK_COMMA));
    let columns: Vec<_> = names.map(|token| token.name().to_ascii_lowercase()).collect();
    let place = place_of(&assignment[equals + 1..])?;
    let mut value = &sql[place.clone()];
    if let [column] = &columns[..] {
        return Some((place, wrapper.wrap(table, column, value)?));
    }
    while let [open, close] = &outermost_tokens(value).take(3).collect::<Vec<_>>()[..]
        && open.kind == TK_LP
    {
        value = &value[open.end()..close.start];
    }
    let new = match tokens(value).next()?.kind {
        TK_SELECT | TK_VALUES | TK_WITH => wrap_query(value, table, &columns, wrapper)?,
        _ => wrap_row(value, table, &columns, wrapper),
    };
    Some((place, format!("({new})")))
}

/// `row` is a list of expressions, one for each column.
fn wrap_row(row: &str, table: &str, columns: &[String], wrapper: &dyn Wrapper) -> String {
    let outer: Vec<_> = outermost_tokens(row).collect();
    let edit = |(value, column): (&[Token<'_>], &String)| {
        let place = place_of(value)?;
        Some((place.clone(), wrapper.wrap(table, column, &row[place])?))
    };
    let values = outer.split(|token| token.kind == TK_COMMA);
    edited(row, values.zip(columns).filter_map(edit).collect())
}

fn wrap_query(
    query: &str,
    table: &str,
    columns: &[String],
    wrapper: &dyn Wrapper,
) -> Option<String> {
    columns.iter().find_map(|column| wrapper.wrap(table, column, "c"))?;
    Some(through_rows(query, columns.len(), |names| {
        wrap_row(&names.join(", "), table, columns, wrapper)
    }))
}

fn wrap_insert(insert: &Insert<'_>, wrapper: &dyn Wrapper) -> Option<String> {
    let (table, all) = (&insert.table, wrapper.columns(&insert.table)?);
    let given = insert.source.map_or(&[][..], |_| insert.columns.as_deref().unwrap_or(all));
    let (mut columns, mut defaults) = (given.to_vec(), String::new());
    for (column, default) in wrapper.defaults(table).iter().filter(|it| !given.contains(&it.0)) {
        defaults.extend([", ", &wrapper.wrap(table, column, default)?]);
        columns.push(column.clone());
    }
    let listed = |source: &str| {
        Insert { table: String::new(), columns: None, source: Some(source) }.with_columns(&columns)
    };
    let Some(source) = insert.source else {
        return Some(listed(&format!("VALUES ({})", defaults.strip_prefix(", ")?)));
    };
    let row = |values: &str| {
        let end = if defaults.is_empty() { "" } else { "\n" };
        wrap_row(values, table, given, wrapper) + end + &defaults
    };
    let outer: Vec<_> = outermost_tokens(source).filter(|it| it.kind != TK_COMMA).collect();
    let source = match &outer[..] {
        [keyword, rows @ ..]
            if keyword.kind == TK_VALUES
                && rows.iter().all(|token| matches!(token.kind, TK_LP | TK_RP)) =>
        {
            let edit = |[open, close]: &[Token<'_>; 2]| {
                let place = open.end()..close.start;
                (place.clone(), row(&source[place]))
            };
            edited(source, rows.as_chunks().0.iter().map(edit).collect())
        }
        _ if defaults.is_empty() => wrap_query(source, table, given, wrapper)?,
        _ => through_rows(source, given.len(), |names| row(&names.join(", "))),
    };
    Some(listed(&source))
}
