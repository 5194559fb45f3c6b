//! Which rows of each table a statement can depend on, as far as its `WHERE` spells that out.

use sqlite3_parser::ast::{
    As, Cmd, Expr, Literal, OneSelect, Operator, QualifiedName, SelectTable, Stmt, UnaryOperator,
};
use sqlite3_parser::dialect::TokenType::TK_VARIABLE;

use super::parser::parse;
use super::tokens::{tokens, unquote};
use super::walk::{Node, tables_of, walk};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Constant {
    Integer(i64),
    Text(String),
    /// Its number from 1, and its name without the first character.
    Parameter(usize, String),
}

/// One place at which a statement goes through a table's rows. Names are in lower case.
#[derive(Debug, PartialEq)]
pub(crate) struct RowFilter {
    pub table: String,
    /// Only rows count that have, in each of these columns, one of the values.
    pub columns: Vec<(String, Vec<Constant>)>,
}

/// The target of an `INSERT` is not among them. `None` if the statement cannot be read.
pub(crate) fn row_filters(sql: &str) -> Option<Vec<RowFilter>> {
    let (sql, names) = with_numbered_parameters(sql)?;
    let read = |command: &Cmd<'_>| match command {
        Cmd::Stmt(statement) => Some(filters_of(statement, &names)),
        _ => None,
    };
    parse(&sql, read).ok()?
}

/// The tree has no positions, so a plain `?` must say which it is. Also gives the names by number.
fn with_numbered_parameters(sql: &str) -> Option<(String, Vec<(usize, &str)>)> {
    let (mut text, mut names, mut highest) = (String::new(), Vec::new(), 0);
    for token in tokens(sql) {
        if token.kind != TK_VARIABLE {
            text.extend([token.text, " "]);
            continue;
        }
        let number = match token.text.strip_prefix('?') {
            Some("") => highest + 1,
            Some(digits) => digits.parse().ok()?,
            None => names.iter().find(|(_, it)| *it == token.text).map_or(highest + 1, |it| it.0),
        };
        names.extend((number > highest && token.text != "?").then_some((number, token.text)));
        highest = highest.max(number);
        text.push_str(&format!("?{number} "));
    }
    Some((text, names))
}

fn lower(name: &str) -> String {
    unquote(name).to_ascii_lowercase()
}

fn filters_of<'a>(statement: &'a Stmt<'a>, names: &[(usize, &str)]) -> Vec<RowFilter> {
    let filter = |table: &QualifiedName<'_>, alias: Option<&str>, is_alone, condition| {
        let scope = Scope { name: lower(alias.unwrap_or(table.name.0)), is_alone, names };
        RowFilter { table: lower(table.name.0), columns: scope.columns(condition) }
    };
    let mut filters = Vec::from_iter(match statement {
        Stmt::Update { tbl_name: table, from, where_clause, .. } => {
            let alias = table.alias.as_ref().map(|it| it.0);
            Some(filter(table, alias, from.is_none(), where_clause.as_ref()))
        }
        Stmt::Delete { tbl_name: table, where_clause, .. } => {
            Some(filter(table, table.alias.as_ref().map(|it| it.0), true, where_clause.as_ref()))
        }
        _ => None,
    });
    // A query comes before its tables, which leave this list as they are met.
    let mut conditions = Vec::new();
    for node in walk(statement) {
        match node {
            Node::Select(select) => {
                let others = select.body.compounds.iter().flatten().map(|it| &it.select);
                for one in [&select.body.select].into_iter().chain(others) {
                    if let OneSelect::Select { from: Some(from), where_clause, .. } = one {
                        let is_alone = tables_of(from).count() == 1;
                        conditions.extend(tables_of(from).map(|it| (it, is_alone, *where_clause)));
                    }
                }
            }
            Node::Table(place @ SelectTable::Table(table, alias, _)) => {
                let known = conditions.iter().rposition(|it| std::ptr::eq(it.0, place));
                let (_, is_alone, condition) =
                    known.map_or((place, false, None), |at| conditions.remove(at));
                let alias = alias.as_ref().map(|(As::As(name) | As::Elided(name))| name.0);
                filters.push(filter(table, alias, is_alone, condition));
            }
            Node::Table(SelectTable::TableCall(table, ..))
            | Node::Expr(Expr::InTable { rhs: table, .. }) => {
                filters.push(filter(table, None, false, None));
            }
            _ => {}
        }
    }
    filters
}

struct Scope<'a> {
    /// What the query calls the table.
    name: String,
    is_alone: bool,
    names: &'a [(usize, &'a str)],
}

fn bare<'a>(mut expr: &'a Expr<'a>) -> &'a Expr<'a> {
    while let Expr::Parenthesized(list) = expr
        && let [only] = &list[..]
    {
        expr = only;
    }
    expr
}

impl Scope<'_> {
    fn columns<'a>(&self, condition: Option<&'a Expr<'a>>) -> Vec<(String, Vec<Constant>)> {
        let (mut pending, mut columns) = (Vec::from_iter(condition), Vec::new());
        while let Some(expr) = pending.pop() {
            let one = |column, value| Some((self.column(column)?, vec![self.constant(value)?]));
            match bare(expr) {
                Expr::Binary(left, Operator::And, right) => pending.extend([*left, *right]),
                Expr::Binary(left, Operator::Equals, right) => {
                    columns.extend(one(left, right).or_else(|| one(right, left)));
                }
                Expr::InList { lhs, not: false, rhs: Some(list) } => {
                    let values = list.iter().map(|it| self.constant(it)).collect::<Option<_>>();
                    columns.extend(self.column(lhs).zip(values));
                }
                _ => {}
            }
        }
        columns
    }

    fn column<'a>(&self, expr: &'a Expr<'a>) -> Option<String> {
        match bare(expr) {
            Expr::Id(column) if self.is_alone => Some(lower(column.0)),
            Expr::Name(column) if self.is_alone => Some(lower(column.0)),
            Expr::Qualified(table, column) if lower(table.0) == self.name => Some(lower(column.0)),
            _ => None,
        }
    }

    fn constant<'a>(&self, expr: &'a Expr<'a>) -> Option<Constant> {
        match bare(expr) {
            Expr::Literal(Literal::Numeric(digits)) => digits.parse().ok().map(Constant::Integer),
            Expr::Unary(UnaryOperator::Negative, Expr::Literal(Literal::Numeric(digits))) => {
                format!("-{digits}").parse().ok().map(Constant::Integer)
            }
            Expr::Literal(Literal::String(text)) => Some(Constant::Text(unquote(text).into())),
            Expr::Variable(text) => {
                let number = text.trim_start_matches('?').parse().ok()?;
                let name = self.names.iter().find(|it| it.0 == number).map_or("", |it| &it.1[1..]);
                Some(Constant::Parameter(number, name.to_owned()))
            }
            _ => None,
        }
    }
}
