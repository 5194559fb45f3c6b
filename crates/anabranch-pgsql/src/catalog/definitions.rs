//! Defaults, constraints and indexes as PostgreSQL would print them.

use crate::lexer::{Kind, Reader, Syntax, quote_name, quote_text, tokens};
use crate::schema::{
    Attribute, ForeignKey, Identity, Index, NEXT_VALUE_STAND_IN, Rule, Schema, Table,
    next_value_calls,
};
use crate::types::Declared;
use crate::types::text::plain;
use crate::{Type, translate};

/// As it was written, if that is kept, and without the quotes that a name does not need.
pub(super) fn expression(stored: &str) -> String {
    let sql = &translate::original_expression(stored);
    let syntax = if sql == anabranch::dialect::unrounded(stored) {
        Syntax::Sqlite
    } else {
        Syntax::Postgres
    };
    let (mut text, mut end) = (String::new(), 0);
    for token in tokens(sql, syntax).filter(|token| token.kind == Kind::QuotedName) {
        text.extend([&sql[end..token.start], &quote_name(&token.content())]);
        end = token.end();
    }
    text + &sql[end..]
}

fn next_value(schema: &Schema, sequence: &str) -> String {
    format!("nextval({}::regclass)", quote_text(&schema.shown_name(sequence)))
}

/// A column's default, or the expression that generates it. An identity has neither.
pub(super) fn default_text(schema: &Schema, table: &Table, column: &Attribute) -> Option<String> {
    match (column.identity, &column.generated) {
        (Some(Identity::Serial), _) => {
            Some(next_value(schema, &table.beside(&table.sequence_name(&column.name))))
        }
        (Some(_), _) => None,
        (_, Some((sql, _))) => Some(operand(table, sql)),
        _ => stored_default_text(schema, column),
    }
}

pub(crate) fn stored_default_text(schema: &Schema, column: &Attribute) -> Option<String> {
    let (stored, kind) = (column.default.as_ref()?, column.shown().0);
    // It is stored as a double, which has more digits than were written.
    if let (Type::Float4, Ok(number)) = (kind, stored.parse::<f64>()) {
        return kind.text(&number.into()).ok().map(String::from);
    }
    Some(match (kind, &tokens(stored, Syntax::Sqlite).collect::<Vec<_>>()[..]) {
        (Type::Bool, [only]) if only.kind == Kind::Number => (!only.is("0")).to_string(),
        (_, [only]) if only.kind == Kind::String => {
            let value = only.content().into();
            let text = kind.text(&value).unwrap_or_else(|_| plain(&value));
            // A cast to `character` would cut the text to one character.
            let name = match (kind, kind.element()) {
                (Type::Bpchar, _) => "bpchar".into(),
                (_, Some(Type::Bpchar)) => "bpchar[]".into(),
                _ => schema.shown_type(Declared(kind, -1)),
            };
            format!("{}::{name}", quote_text(&text))
        }
        (_, [mark, digits]) if mark.is("x") => format!("'\\x{}'::bytea", digits.content()),
        _ => {
            let Some((call, name)) = next_value_calls(stored).pop() else {
                return Some(translate::original_expression(stored));
            };
            let text = translate::original_expression(&stored.replace(call, NEXT_VALUE_STAND_IN));
            text.replace(NEXT_VALUE_STAND_IN, &next_value(schema, &name))
        }
    })
}

pub(super) fn constraint(schema: &Schema, rule: &Rule) -> String {
    match rule {
        Rule::Check(condition) => Rule::Check(expression(condition)).to_sql(),
        Rule::ForeignKey(key) => {
            let referred = schema.get(&key.table).map_or(&key.referred[..], |it| it.referred(key));
            ForeignKey { referred: referred.to_vec(), ..key.clone() }
                .to_sql(&schema.shown_name(&key.table))
        }
        _ => rule.to_sql(),
    }
}

/// `shown` is the table's name as SQL.
pub(super) fn index(name: &str, table: &Table, index: &Index, shown: &str) -> String {
    let key = |(at, (sql, descends)): (usize, &(String, bool))| {
        let class = index.note.class(at).map_or(String::new(), |class| format!(" {class}"));
        let order = match (descends, index.note.moved_nulls.contains(&at)) {
            (false, false) => "",
            (false, true) => " NULLS FIRST",
            (true, false) => " DESC",
            (true, true) => " DESC NULLS LAST",
        };
        format!("{}{class}{order}", operand(table, sql))
    };
    let keys = index.keys.iter().enumerate().map(key).collect::<Vec<_>>().join(", ");
    let condition = index.predicate.as_ref().map(|it| format!(" WHERE {}", operand(table, it)));
    let (name, method) = (quote_name(table.own_part(name)), super::indexes::method(index));
    let (unique, condition) = (index.uniqueness(), condition.unwrap_or_default());
    format!("CREATE {unique}INDEX {name} ON {shown} USING {method} ({keys}){condition}")
}

/// Anything but a column or a call needs parentheses.
pub(crate) fn operand(table: &Table, sql: &str) -> String {
    if let Some(at) = table.key_position(sql) {
        return quote_name(&table.columns[at].name);
    }
    let text = expression(sql);
    let words = &mut Reader::new(&text, Syntax::Postgres);
    let is_call = words.name().is_ok() && words.group().is_ok() && words.is_done();
    if is_call { text.clone() } else { format!("({text})") }
}

pub(super) fn view(view: &Table) -> String {
    let is_current = view.bound_tables.values().all(|table| !table.is_renamed);
    format!(" {};", view.original.as_ref().filter(|_| is_current).unwrap_or(&view.query))
}
