//! Rewriting the defaults and the generated columns of a `CREATE TABLE` or an `ADD COLUMN`.

use sqlite3_parser::dialect::TokenType::*;

use super::table_definition::ColumnDefinition;
use super::tokens::{Token, outermost_tokens, tokens};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ColumnValue {
    Default,
    /// SQLite takes only a constant here, if the table has rows.
    AddedDefault,
    Generated,
}

/// `rewrite` is given a column's type and an expression. `None` if it changes none.
pub(crate) fn rewrite_column_values(
    sql: &str,
    rewrite: impl Fn(&str, ColumnValue, &str) -> Option<String>,
) -> Option<String> {
    let default = match tokens(sql).next()?.kind {
        TK_ALTER => ColumnValue::AddedDefault,
        _ => ColumnValue::Default,
    };
    let (mut result, mut copied) = (String::new(), 0);
    for column in ColumnDefinition::all_in(sql) {
        let offset = column.text.as_ptr().addr() - sql.as_ptr().addr();
        let outer: Vec<_> = outermost_tokens(column.text).collect();
        for at in 1..outer.len() {
            let kind = match (outer[at - 1].kind, outer[at].kind) {
                (TK_SET, _) => continue,
                (_, TK_DEFAULT) => default,
                (_, TK_AS) => ColumnValue::Generated,
                _ => continue,
            };
            let (first, last) = match &outer[at + 1..] {
                [first, last, ..] if matches!(first.kind, TK_LP | TK_PLUS | TK_MINUS) => {
                    (first, last)
                }
                [only, ..] => (only, only),
                [] => continue,
            };
            let value = match first.kind {
                TK_LP => &column.text[first.end()..last.start],
                _ => &column.text[first.start..last.end()],
            };
            // A comment at its end would swallow what is put after it.
            let value = value[..tokens(value).last().map_or(0, |it| it.end())].trim_start();
            if let Some(new) = rewrite(column.type_name, kind, value) {
                result.extend([&sql[copied..offset + first.start], "(", &new, ")"]);
                copied = offset + last.end();
            }
        }
    }
    (copied > 0).then(|| result + &sql[copied..])
}

/// The value of an expression that is one token, with its sign, as text. As a default, a name is text.
pub(crate) fn literal_text(expression: &str) -> Option<String> {
    let text = |token: &Token<'_>| match token.is_quoted() {
        true => token.name().into_owned(),
        false => token.text.replace('_', ""),
    };
    let bare = tokens(expression).filter(|token| !matches!(token.kind, TK_LP | TK_RP));
    match &bare.take(3).collect::<Vec<_>>()[..] {
        [only] if !expression.ends_with(')') || expression.starts_with('(') => Some(text(only)),
        [sign, only] if matches!(sign.kind, TK_PLUS | TK_MINUS) && only.kind != TK_ID => {
            Some(format!("{}{}", sign.text, text(only)))
        }
        _ => None,
    }
}

/// The function and the arguments of an expression that is one call.
pub(crate) fn whole_call(expression: &str) -> Option<(&str, Vec<&str>)> {
    let [name, open, close] = &outermost_tokens(expression).take(4).collect::<Vec<_>>()[..] else {
        return None;
    };
    let list = expression.get(open.end()..close.start).filter(|_| open.kind == TK_LP)?;
    let commas = outermost_tokens(list).filter(|token| token.kind == TK_COMMA);
    let mut start = 0;
    let argument = |end: usize| list[std::mem::replace(&mut start, end + 1)..end].trim();
    Some((name.text, commas.map(|it| it.start).chain([list.len()]).map(argument).collect()))
}
