//! Defaults, constraints and indexes as PostgreSQL would print them.

use crate::lexer::{Kind, Reader, Syntax, quote_name, quote_text, tokens};
use crate::schema::{Attribute, ForeignKey, Identity, Index, Rule, Schema, Table};
use crate::types::text::plain;
use crate::{Type, translate};

/// SQLite's text, without the quotes that a name does not need.
pub(super) fn expression(sql: &str) -> String {
    let (mut text, mut end) = (String::new(), 0);
    for token in tokens(sql, Syntax::Sqlite).filter(|token| token.kind == Kind::QuotedName) {
        text.extend([&sql[end..token.start], &quote_name(&token.content())]);
        end = token.end();
    }
    text + &sql[end..]
}

/// A column's default, or the expression that generates it.
pub(crate) fn default_text(table: &Table, column: &Attribute) -> Option<String> {
    if column.identity == Some(Identity::Serial) {
        let sequence = quote_name(&format!("{}_{}_seq", table.name, column.name));
        return Some(format!("nextval({}::regclass)", quote_text(&sequence)));
    }
    if let Some((sql, _)) = &column.generated {
        return Some(expression(sql));
    }
    let (stored, kind) = (column.default.as_ref()?, column.shown().0);
    Some(match (kind, &tokens(stored, Syntax::Sqlite).collect::<Vec<_>>()[..]) {
        (Type::Bool, [only]) if only.kind == Kind::Number => (!only.is("0")).to_string(),
        (_, [only]) if only.kind == Kind::String => {
            let value = only.content().into();
            let text = kind.text(&value).unwrap_or_else(|_| plain(&value));
            format!("{}::{kind}", quote_text(&text))
        }
        (_, [mark, digits]) if mark.is("x") => format!("'\\x{}'::bytea", digits.content()),
        _ => {
            // The clock is wrapped like this for a column with fewer decimals.
            let inside = stored.strip_prefix("coalesce(").and_then(|it| it.strip_suffix(", NULL)"));
            let clock = inside.filter(|it| translate::original_default(it) != *it);
            translate::original_default(clock.unwrap_or(stored)).to_owned()
        }
    })
}

pub(super) fn constraint(schema: &Schema, rule: &Rule) -> String {
    match rule {
        Rule::Check(condition) => Rule::Check(expression(condition)).to_sql(),
        Rule::ForeignKey(key) => {
            let referred = schema.get(&key.table).map_or(&key.referred[..], |it| it.referred(key));
            Rule::ForeignKey(ForeignKey { referred: referred.to_vec(), ..key.clone() }).to_sql()
        }
        _ => rule.to_sql(),
    }
}

pub(super) fn index(name: &str, table: &Table, index: &Index, is_qualified: bool) -> String {
    let keys = index.keys.iter().map(|(sql, descends)| (index_key(sql), *descends)).collect();
    let (name, body) = (quote_name(name), expression(&Index { keys, ..index.clone() }.body()));
    let schema = if is_qualified { format!("{}.", schema_name(table)) } else { String::new() };
    let table = quote_name(&table.name);
    format!("CREATE {}INDEX {name} ON {schema}{table} USING btree {body}", index.uniqueness())
}

/// Anything but a column or a call needs parentheses.
pub(super) fn index_key(sql: &str) -> String {
    let words = &mut Reader::new(sql, Syntax::Sqlite);
    let is_bare =
        words.name().is_ok() && (words.is_done() || words.group().is_ok()) && words.is_done();
    if is_bare { expression(sql) } else { format!("({})", expression(sql)) }
}

pub(super) fn view(view: &Table) -> String {
    format!(" {};", view.original.as_ref().unwrap_or(&view.query))
}

pub(super) fn schema_name(table: &Table) -> &'static str {
    if table.is_temporary { "pg_temp" } else { "public" }
}
