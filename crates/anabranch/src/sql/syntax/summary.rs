//! What a statement's tree says that SQLite does not report as it compiles the statement.
//! All names are in lower case, and without quotes.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use sqlite3_parser::ast::{
    AlterTableBody, Cmd, ColumnConstraint, ColumnDefinition, CreateTableBody, Expr, FromClause,
    InsertBody, JoinConstraint, JoinOperator, JoinType, Literal, OneSelect, PragmaBody,
    QualifiedName, ResolveType, Select, SelectBody, SelectTable, Set, Stmt, TableConstraint,
    TriggerCmd, UnaryOperator, UpsertDo,
};

use super::kind::StatementKind;
use super::parser::{ParseError, parse};
use super::pragma::Pragma;
use super::tokens::unquote;
use super::walk::{Node, tables_of, walk, walk_expr};

/// The text of one statement. It is parsed at most once, and only if something asks.
pub(crate) struct StatementText {
    text: String,
    summary: OnceLock<Result<Summary, ParseError>>,
}

impl StatementText {
    pub fn new(text: String) -> Self {
        Self { text, summary: OnceLock::new() }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn summary(&self) -> Result<&Summary, &ParseError> {
        self.summary.get_or_init(|| Summary::of(&self.text)).as_ref()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Summary {
    pub kind: StatementKind,
    /// Under `EXPLAIN`, this and the rest describe the statement that is explained.
    pub command: Command,
    /// Whatever it names where a table can stand: also views and common table expressions.
    pub tables: BTreeSet<TableName>,
    pub functions: BTreeSet<String>,
    pub implicit_joins: Vec<ImplicitJoin>,
    /// Its own write or, in a trigger, that of each step.
    pub writes: Vec<Write>,
    /// The tables that the foreign keys that it declares refer to.
    pub parent_tables: Vec<String>,
    /// The columns that it sets to an expression of their own values, as in `n = n - 1`.
    pub self_computed: BTreeSet<String>,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) enum Command {
    /// `INSERT INTO table [(columns)] VALUES (?, ...)`, and no more.
    InsertParameters,
    /// Of a table, a view or a trigger.
    Create {
        is_temporary: bool,
    },
    CreateIndex {
        is_unique: bool,
    },
    Drop,
    DropIndex,
    RenameTable {
        new: String,
    },
    RenameColumn {
        old: String,
        new: String,
    },
    /// Any other `ALTER TABLE`.
    Alter,
    Analyze,
    Pragma(Pragma),
    #[default]
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TableName {
    pub schema: Option<String>,
    pub name: String,
}

#[derive(Debug)]
pub(crate) struct Write {
    pub table: String,
    pub conflict_clause: ConflictClause,
}

/// One that is given overrides those of the table's keys, and of the triggers that are fired.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ConflictClause {
    None,
    Replace,
    Other,
}

/// A `FROM` clause that compares columns by `USING` or `NATURAL`.
#[derive(Debug)]
pub(crate) struct ImplicitJoin {
    pub tables: Vec<TableName>,
    pub using: BTreeSet<String>,
    pub is_natural: bool,
}

fn lower(name: &str) -> String {
    unquote(name).to_ascii_lowercase()
}

impl Command {
    /// Whether SQLite reads and writes its own tables, such as `sqlite_stat1`, to carry it out.
    pub fn maintains_sqlite_tables(&self) -> bool {
        use Command::{Alter, Analyze, Drop, DropIndex, RenameColumn, RenameTable};
        matches!(
            self,
            Drop | DropIndex | RenameTable { .. } | RenameColumn { .. } | Alter | Analyze
        )
    }
}

impl TableName {
    fn of(name: &QualifiedName<'_>) -> Self {
        Self { schema: name.db_name.as_ref().map(|it| lower(it.0)), name: lower(name.name.0) }
    }

    /// Whether the name can mean a table of that schema.
    pub fn may_be_in(&self, schema: &str) -> bool {
        self.schema.as_deref().is_none_or(|it| it == schema)
    }
}

impl Summary {
    pub fn of(sql: &str) -> Result<Self, ParseError> {
        parse(sql, |tree| {
            let (kind, statement) = match tree {
                Cmd::Stmt(statement) => (kind_of(statement), statement),
                Cmd::Explain(it) | Cmd::ExplainQueryPlan(it) => (StatementKind::Explain, it),
            };
            let mut summary = Self { kind, command: command_of(statement), ..Self::default() };
            summary.add_statement(statement);
            walk(statement).for_each(|node| summary.add(node));
            summary
        })
    }

    pub fn pragma(&self) -> Option<&Pragma> {
        if let Command::Pragma(pragma) = &self.command { Some(pragma) } else { None }
    }

    fn add_assignments(&mut self, sets: &[Set<'_>]) {
        for set in sets {
            let named = walk_expr(&set.expr).filter_map(|node| match node {
                Node::Expr(Expr::Id(name)) => Some(lower(name.0)),
                Node::Expr(Expr::Qualified(table, _)) if lower(table.0) == "excluded" => None,
                Node::Expr(
                    Expr::Name(name) | Expr::Qualified(_, name) | Expr::DoublyQualified(_, _, name),
                ) => Some(lower(name.0)),
                _ => None,
            });
            let is_set = |name: &String| set.col_names.iter().any(|it| lower(it.0) == *name);
            self.self_computed.extend(named.filter(is_set));
        }
    }

    fn add_statement(&mut self, statement: &Stmt<'_>) {
        match statement {
            Stmt::Update { sets, .. } => self.add_assignments(sets),
            Stmt::Insert { body: InsertBody::Select(_, first), .. } => {
                for upsert in std::iter::successors(*first, |it| it.next) {
                    if let UpsertDo::Set { sets, .. } = &upsert.do_clause {
                        self.add_assignments(sets);
                    }
                }
            }
            _ => {}
        }
        match statement {
            Stmt::Insert { tbl_name, or_conflict, .. }
            | Stmt::Update { tbl_name, or_conflict, .. } => self.add_write(tbl_name, *or_conflict),
            Stmt::Delete { tbl_name, .. } | Stmt::CreateTrigger { tbl_name, .. } => {
                self.add_table(tbl_name);
            }
            Stmt::AlterTable(_, AlterTableBody::AddColumn(column)) => self.add_column(column),
            Stmt::CreateTable {
                body: CreateTableBody::ColumnsAndConstraints { columns, constraints, .. },
                ..
            } => {
                columns.iter().for_each(|column| self.add_column(column));
                for named in constraints.unwrap_or_default() {
                    if let TableConstraint::ForeignKey { clause, .. } = &named.constraint {
                        self.parent_tables.push(lower(clause.tbl_name.0));
                    }
                }
            }
            _ => {}
        }
    }

    fn add(&mut self, node: Node<'_>) {
        match node {
            Node::TriggerStep(
                TriggerCmd::Insert { tbl_name, or_conflict, .. }
                | TriggerCmd::Update { tbl_name, or_conflict, .. },
            ) => self.add_write(tbl_name, *or_conflict),
            Node::TriggerStep(TriggerCmd::Delete { tbl_name, .. }) => {
                self.add_write(tbl_name, None)
            }
            Node::Table(SelectTable::Table(name, ..) | SelectTable::TableCall(name, ..))
            | Node::Expr(Expr::InTable { rhs: name, .. }) => self.add_table(name),
            Node::Expr(Expr::FunctionCall { name, .. } | Expr::FunctionCallStar { name, .. }) => {
                self.functions.insert(lower(name.0));
            }
            Node::From(from) => self.implicit_joins.extend(ImplicitJoin::of(from)),
            _ => {}
        }
    }

    fn add_table(&mut self, name: &QualifiedName<'_>) {
        self.tables.insert(TableName::of(name));
    }

    fn add_write(&mut self, table: &QualifiedName<'_>, on_conflict: Option<ResolveType>) {
        self.add_table(table);
        let conflict_clause = match on_conflict {
            None => ConflictClause::None,
            Some(ResolveType::Replace) => ConflictClause::Replace,
            Some(_) => ConflictClause::Other,
        };
        self.writes.push(Write { table: lower(table.name.0), conflict_clause });
    }

    fn add_column(&mut self, column: &ColumnDefinition<'_>) {
        for named in column.constraints {
            if let ColumnConstraint::ForeignKey { clause, .. } = &named.constraint {
                self.parent_tables.push(lower(clause.tbl_name.0));
            }
        }
    }
}

impl ImplicitJoin {
    fn of(from: &FromClause<'_>) -> Option<Self> {
        let mut found = Self { tables: Vec::new(), using: BTreeSet::new(), is_natural: false };
        for join in from.joins.iter().flatten() {
            if let JoinOperator::TypedJoin(Some(kind)) = join.operator {
                found.is_natural |= kind.contains(JoinType::NATURAL);
            }
            if let Some(JoinConstraint::Using(columns)) = &join.constraint {
                found.using.extend(columns.iter().map(|column| lower(column.0)));
            }
        }
        if !found.is_natural && found.using.is_empty() {
            return None;
        }
        let mut clauses = vec![from];
        while let Some(clause) = clauses.pop() {
            for table in tables_of(clause) {
                match table {
                    SelectTable::Table(name, ..) | SelectTable::TableCall(name, ..) => {
                        found.tables.push(TableName::of(name));
                    }
                    SelectTable::Sub(inner, _) => clauses.push(inner),
                    // SQLite reports what the columns of a subquery read.
                    SelectTable::Select(..) => {}
                }
            }
        }
        Some(found)
    }

    /// It errs on the side of yes: each table of the clause counts as a side of each of its joins.
    pub fn compares(&self, column: &str) -> bool {
        self.is_natural || self.using.contains(column)
    }
}

fn kind_of(statement: &Stmt<'_>) -> StatementKind {
    match statement {
        Stmt::Select(_) => StatementKind::Query,
        Stmt::Insert { .. } => StatementKind::Insert,
        Stmt::Update { .. } | Stmt::Delete { .. } => StatementKind::Modify,
        Stmt::AlterTable(..)
        | Stmt::CreateIndex { .. }
        | Stmt::CreateTable { .. }
        | Stmt::CreateTrigger { .. }
        | Stmt::CreateView { .. }
        | Stmt::CreateVirtualTable { .. }
        | Stmt::DropIndex { .. }
        | Stmt::DropTable { .. }
        | Stmt::DropTrigger { .. }
        | Stmt::DropView { .. } => StatementKind::Define,
        Stmt::Pragma(..) => StatementKind::Pragma,
        Stmt::Begin(..) => StatementKind::Begin,
        Stmt::Commit(_) | Stmt::Rollback { savepoint_name: None, .. } => StatementKind::End,
        Stmt::Rollback { .. } => StatementKind::RollbackTo,
        Stmt::Savepoint(_) => StatementKind::Savepoint,
        Stmt::Release(_) => StatementKind::Release,
        Stmt::Vacuum(..) => StatementKind::Vacuum,
        Stmt::Analyze(_) | Stmt::Attach { .. } | Stmt::Detach(_) | Stmt::Reindex { .. } => {
            StatementKind::Other
        }
    }
}

fn command_of(statement: &Stmt<'_>) -> Command {
    let is_in_temp = |name| TableName::of(name).schema.is_some_and(|schema| schema == "temp");
    match statement {
        Stmt::Insert {
            with: None,
            or_conflict: None | Some(ResolveType::Abort),
            body: InsertBody::Select(select, None),
            returning: None,
            ..
        } if is_row_of_parameters(select) => Command::InsertParameters,
        Stmt::CreateTable { temporary, tbl_name: name, .. }
        | Stmt::CreateView { temporary, view_name: name, .. }
        | Stmt::CreateTrigger { temporary, trigger_name: name, .. } => {
            Command::Create { is_temporary: *temporary || is_in_temp(name) }
        }
        Stmt::CreateVirtualTable { tbl_name, .. } => {
            Command::Create { is_temporary: is_in_temp(tbl_name) }
        }
        Stmt::CreateIndex { unique, .. } => Command::CreateIndex { is_unique: *unique },
        Stmt::DropTable { .. } | Stmt::DropTrigger { .. } | Stmt::DropView { .. } => Command::Drop,
        Stmt::DropIndex { .. } => Command::DropIndex,
        Stmt::AlterTable(_, AlterTableBody::RenameTo(new)) => {
            Command::RenameTable { new: lower(new.0) }
        }
        Stmt::AlterTable(_, AlterTableBody::RenameColumn { old, new }) => {
            Command::RenameColumn { old: lower(old.0), new: lower(new.0) }
        }
        Stmt::AlterTable(..) => Command::Alter,
        Stmt::Analyze(_) => Command::Analyze,
        Stmt::Pragma(name, body) => Command::Pragma(Pragma {
            name: lower(name.name.0),
            value: body.as_ref().map(|(PragmaBody::Equals(it) | PragmaBody::Call(it))| text_of(it)),
        }),
        _ => Command::Other,
    }
}

fn is_row_of_parameters(select: &Select<'_>) -> bool {
    let Select {
        with: None,
        body: SelectBody { select: OneSelect::Values(rows), compounds: None },
        order_by: None,
        limit: None,
    } = select
    else {
        return false;
    };
    // The parser gives a parameter without its question mark.
    rows.len() == 1 && rows[0].iter().all(|value| matches!(value, Expr::Variable("")))
}

/// A pragma's value.
fn text_of(value: &Expr<'_>) -> String {
    match value {
        Expr::Name(name) => lower(name.0),
        Expr::Literal(Literal::Keyword(text) | Literal::Numeric(text)) => lower(text),
        Expr::Unary(UnaryOperator::Negative, number) => format!("-{}", text_of(number)),
        Expr::Unary(_, number) => text_of(number),
        _ => String::new(),
    }
}
