//! The name that PostgreSQL gives a column that has no `AS`.

use sqlparser::ast::{AccessExpr, ArrayElemTypeDef, DataType, Expr, SelectItem, SetExpr};

use super::expression::keyword_function;
use super::parse::{name, path};
use crate::types::Declared;

pub(super) fn label(expr: &Expr) -> String {
    own_name(expr).or_else(|| name_of_form(expr)).unwrap_or_else(|| "?column?".into())
}

/// That of a column or a function, which lasts through casts.
fn own_name(mut expr: &Expr) -> Option<String> {
    loop {
        expr = match expr {
            Expr::Nested(inner)
            | Expr::Cast { expr: inner, .. }
            | Expr::Collate { expr: inner, .. } => inner,
            Expr::Case { else_result, .. } => else_result.as_ref()?,
            Expr::CompoundFieldAccess { root, access_chain } => {
                let mut fields = access_chain.iter().filter_map(|it| {
                    if let AccessExpr::Dot(field) = it { Some(field) } else { None }
                });
                fields.next_back().unwrap_or(root)
            }
            Expr::Identifier(word) => return Some(name(word)),
            Expr::CompoundIdentifier(words) => return words.last().map(name),
            Expr::Function(call) => return path(&call.name).pop(),
            Expr::Subquery(query) => return first_column(&query.body),
            Expr::Exists { negated: false, .. } => return Some("exists".into()),
            Expr::Array(_) => return Some("array".into()),
            Expr::Extract { .. } => return Some("extract".into()),
            Expr::Position { .. } => return Some("position".into()),
            other => return keyword_function(other).map(|(name, _)| name.into()),
        };
    }
}

fn name_of_form(expr: &Expr) -> Option<String> {
    let data_type = match super::parse::unnested(expr) {
        Expr::Cast { data_type, .. } => data_type,
        Expr::TypedString(typed) => &typed.data_type,
        Expr::CompoundFieldAccess { root, .. } => return name_of_form(root),
        Expr::Interval(_) => return Some("interval".into()),
        Expr::Case { .. } => return Some("case".into()),
        _ => return None,
    };
    let mut element = data_type;
    while let DataType::Array(ArrayElemTypeDef::SquareBracket(inner, _)) = element {
        element = inner;
    }
    match (Declared::parse(&element.to_string()), element) {
        (Ok(declared), _) => Some(declared.0.facts().name.into()),
        (_, DataType::Custom(name, _)) => path(name).pop(),
        _ => None,
    }
}

fn first_column(mut body: &SetExpr) -> Option<String> {
    loop {
        body = match body {
            SetExpr::Query(query) => &query.body,
            SetExpr::SetOperation { left, .. } => left,
            SetExpr::Select(select) => {
                return match select.projection.first()? {
                    SelectItem::UnnamedExpr(expr) => Some(label(expr)),
                    SelectItem::ExprWithAlias { alias, .. } => Some(name(alias)),
                    _ => None,
                };
            }
            _ => return Some("column1".into()),
        };
    }
}
