//! Following a rename into a view's original text.
//!
//! SQLite rewrites only its own query of a view, whichever dialect renames, and in a merge too. The view
//! keeps the names that this query had at first, so the two together tell what has been renamed.

use std::collections::HashMap;

use super::BoundTables;
use crate::lexer::{Kind, Syntax, Token, tokens};

/// Where a translated query names a table or a column.
pub(crate) enum Named<'a> {
    Table { alias: &'a str },
    Column { alias: &'a str },
}

/// Such a query gives each table an alias that starts with an underscore, and reads each column through one.
pub(crate) fn names_in(query: &str) -> Vec<(Token<'_>, Named<'_>)> {
    let all: Vec<_> = tokens(query, Syntax::Sqlite).collect();
    let named = |at: usize| match (&all[..at], &all[at + 1..]) {
        ([.., alias, dot], _) if dot.is(".") => Some(Named::Column { alias: alias.text }),
        (_, [word, alias, ..]) if word.is("as") && alias.text.starts_with('_') => {
            Some(Named::Table { alias: alias.text })
        }
        _ => None,
    };
    let names = (0..all.len()).filter(|at| matches!(all[*at].kind, Kind::Word | Kind::QuotedName));
    names.filter_map(|at| Some((all[at], named(at)?))).collect()
}

/// As they are spelled.
pub(super) fn first_names(query: &str) -> Vec<String> {
    names_in(query).iter().map(|(token, _)| token.text.to_owned()).collect()
}

/// The query as it was at first.
pub(super) fn with_first_names(query: &str, first: &[String]) -> String {
    let (mut text, mut copied) = (String::new(), 0);
    for ((token, _), name) in names_in(query).iter().zip(first) {
        text.extend([&query[copied..token.start], name]);
        copied = token.end();
    }
    text + &query[copied..]
}

/// Gives the tables the names that they and their columns have in the query `now`.
pub(super) fn follow_renames(tables: &mut BoundTables, first: &str, now: &str) {
    let (mut aliases, mut new_tables, mut new_columns) =
        (HashMap::new(), HashMap::new(), Vec::new());
    for ((old, named), (new, _)) in names_in(first).into_iter().zip(names_in(now)) {
        let (old, new) = (old.content(), new.content());
        match named {
            Named::Table { alias } => {
                aliases.insert(alias, old.clone());
                new_tables.extend((old != new).then_some((old, new)));
            }
            Named::Column { alias } if old != new => new_columns.push((alias, old, new)),
            Named::Column { .. } => {}
        }
    }
    for table in tables.values_mut() {
        for (_, name) in &mut table.columns {
            let is_it = |(alias, old, _): &&(&str, String, String)| {
                old == name && aliases.get(alias) == Some(&table.name)
            };
            if let Some((.., new)) = new_columns.iter().find(is_it) {
                (*name, table.is_renamed) = (new.clone(), true);
            }
        }
        if let Some(new) = new_tables.get(&table.name) {
            (table.name, table.is_renamed) = (new.clone(), true);
        }
    }
}
