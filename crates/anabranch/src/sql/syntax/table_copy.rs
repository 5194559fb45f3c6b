//! An `INSERT` that copies the rows of one table into another, as a rebuild does.

use sqlite3_parser::ast::{Cmd, Expr, InsertBody, OneSelect, ResultColumn, SelectTable, Stmt};

use super::parser::parse;
use super::tokens::unquote;
use super::walk::{Node, tables_of, walk_expr};

/// All names are in lower case, and without quotes.
pub(crate) struct TableCopy {
    pub from: String,
    pub into: String,
    /// `None` if it names none.
    pub columns: Option<Vec<String>>,
    pub values: Vec<CopiedValue>,
}

pub(crate) enum CopiedValue {
    /// `*`.
    AllColumns,
    /// One column, or an expression of nothing else, such as a cast.
    Column(String),
    /// An expression of no column.
    Constant,
    Other,
}

fn lower(name: &str) -> String {
    unquote(name).to_ascii_lowercase()
}

impl TableCopy {
    pub fn read(sql: &str) -> Option<Self> {
        parse(sql, |tree| {
            let Cmd::Stmt(Stmt::Insert {
                with: None,
                tbl_name,
                columns,
                body: InsertBody::Select(select, _),
                ..
            }) = tree
            else {
                return None;
            };
            let OneSelect::Select { columns: values, from: Some(from), .. } = &select.body.select
            else {
                return None;
            };
            let [SelectTable::Table(source, ..)] = tables_of(from).collect::<Vec<_>>()[..] else {
                return None;
            };
            (select.with.is_none() && select.body.compounds.is_none()).then(|| Self {
                from: lower(source.name.0),
                into: lower(tbl_name.name.0),
                columns: columns.as_ref().map(|all| all.iter().map(|it| lower(it.0)).collect()),
                values: values.iter().map(CopiedValue::of).collect(),
            })
        })
        .ok()?
    }
}

impl CopiedValue {
    fn of(value: &ResultColumn<'_>) -> Self {
        let ResultColumn::Expr(expr, _) = value else { return Self::AllColumns };
        let mut named = walk_expr(expr).filter_map(|node| match node {
            Node::Expr(Expr::Id(name)) => Some(lower(name.0)),
            Node::Expr(
                Expr::Name(name) | Expr::Qualified(_, name) | Expr::DoublyQualified(_, _, name),
            ) => Some(lower(name.0)),
            _ => None,
        });
        match named.next() {
            Some(first) if named.all(|other| other == first) => Self::Column(first),
            Some(_) => Self::Other,
            None => Self::Constant,
        }
    }
}
