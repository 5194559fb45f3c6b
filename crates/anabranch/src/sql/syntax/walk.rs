//! Visiting every part of a tree in which a table or a function can be named.
//!
//! There is no recursion, since a chain such as `1 + 1 + ...` is as deep as it is long. Patterns
//! name every field, so that a clause that a later parser adds cannot be overlooked.

use sqlite3_parser::ast::{
    CreateTableBody, Expr, FrameBound, FromClause, FunctionCallOrder, FunctionTail, InsertBody,
    JoinConstraint, Limit, OneSelect, Over, ResultColumn, Select, SelectTable, Set, SortedColumn,
    Stmt, TriggerCmd, Upsert, UpsertDo, Window, With,
};

#[derive(Clone, Copy)]
pub(crate) enum Node<'a> {
    TriggerStep(&'a TriggerCmd<'a>),
    Select(&'a Select<'a>),
    From(&'a FromClause<'a>),
    Table(&'a SelectTable<'a>),
    Expr(&'a Expr<'a>),
}

/// In no particular order. It leaves out the expressions of tables and indexes, in which SQLite
/// allows no query.
pub(crate) fn walk<'a>(statement: &'a Stmt<'a>) -> impl Iterator<Item = Node<'a>> {
    let mut pending = Pending(Vec::new());
    pending.statement(statement);
    visit(pending)
}

pub(super) fn walk_expr<'a>(expr: &'a Expr<'a>) -> impl Iterator<Item = Node<'a>> {
    visit(Pending(vec![Node::Expr(expr)]))
}

fn visit(mut pending: Pending<'_>) -> impl Iterator<Item = Node<'_>> {
    std::iter::from_fn(move || {
        let node = pending.0.pop()?;
        match node {
            Node::TriggerStep(step) => pending.trigger_step(step),
            Node::Select(select) => pending.select(select),
            Node::From(from) => pending.from(from),
            Node::Table(table) => pending.table(table),
            Node::Expr(expr) => pending.expr(expr),
        }
        Some(node)
    })
}

/// The tables of a `FROM` clause, as they are written.
pub(crate) fn tables_of<'a>(from: &'a FromClause<'a>) -> impl Iterator<Item = &'a SelectTable<'a>> {
    from.select.into_iter().chain(from.joins.iter().flatten().map(|join| &join.table))
}

/// The nodes that are still to be visited. Each method adds the children of its argument.
struct Pending<'a>(Vec<Node<'a>>);

impl<'a> Pending<'a> {
    fn exprs(&mut self, exprs: impl IntoIterator<Item = &'a Expr<'a>>) {
        self.0.extend(exprs.into_iter().map(Node::Expr));
    }

    fn statement(&mut self, statement: &'a Stmt<'a>) {
        match statement {
            Stmt::Select(select)
            | Stmt::CreateView { select, .. }
            | Stmt::CreateTable { body: CreateTableBody::AsSelect(select), .. } => {
                self.0.push(Node::Select(select));
            }
            Stmt::Insert { with, or_conflict: _, tbl_name: _, columns: _, body, returning } => {
                self.with(with);
                if let InsertBody::Select(select, upsert) = body {
                    self.0.push(Node::Select(select));
                    self.upsert(*upsert);
                }
                self.results(returning.unwrap_or_default());
            }
            Stmt::Update {
                with,
                or_conflict: _,
                tbl_name: _,
                indexed: _,
                sets,
                from,
                where_clause,
                returning,
                order_by,
                limit,
            } => {
                self.with(with);
                self.update(sets, from.as_ref(), where_clause);
                self.results(returning.unwrap_or_default());
                self.order_and_limit(*order_by, *limit);
            }
            Stmt::Delete {
                with,
                tbl_name: _,
                indexed: _,
                where_clause,
                returning,
                order_by,
                limit,
            } => {
                self.with(with);
                self.exprs(where_clause);
                self.results(returning.unwrap_or_default());
                self.order_and_limit(*order_by, *limit);
            }
            Stmt::CreateTrigger { when_clause, commands, .. } => {
                self.exprs(when_clause);
                self.0.extend(commands.iter().map(Node::TriggerStep));
            }
            Stmt::Attach { expr, db_name, key } => {
                self.exprs([expr, db_name].into_iter().chain(key));
            }
            Stmt::Detach(expr) => self.exprs([expr]),
            Stmt::Vacuum(_, into) => self.exprs(into),
            Stmt::AlterTable(..)
            | Stmt::Analyze(_)
            | Stmt::Begin(..)
            | Stmt::Commit(_)
            | Stmt::CreateIndex { .. }
            | Stmt::CreateTable { .. }
            | Stmt::CreateVirtualTable { .. }
            | Stmt::DropIndex { .. }
            | Stmt::DropTable { .. }
            | Stmt::DropTrigger { .. }
            | Stmt::DropView { .. }
            | Stmt::Pragma(..)
            | Stmt::Reindex { .. }
            | Stmt::Release(_)
            | Stmt::Rollback { .. }
            | Stmt::Savepoint(_) => {}
        }
    }

    fn trigger_step(&mut self, step: &'a TriggerCmd<'a>) {
        match step {
            TriggerCmd::Update { or_conflict: _, tbl_name: _, sets, from, where_clause } => {
                self.update(sets, from.as_ref(), where_clause);
            }
            TriggerCmd::Insert { or_conflict: _, tbl_name: _, col_names: _, select, upsert } => {
                self.0.push(Node::Select(select));
                self.upsert(*upsert);
            }
            TriggerCmd::Delete { tbl_name: _, where_clause } => self.exprs(where_clause),
            TriggerCmd::Select(select) => self.0.push(Node::Select(select)),
        }
    }

    fn update(
        &mut self,
        sets: &'a [Set<'a>],
        from: Option<&'a FromClause<'a>>,
        condition: &'a Option<Expr<'a>>,
    ) {
        self.exprs(sets.iter().map(|set| &set.expr).chain(condition));
        self.0.extend(from.map(Node::From));
    }

    fn upsert(&mut self, first: Option<&'a Upsert<'a>>) {
        for Upsert { index, do_clause, next: _ } in std::iter::successors(first, |it| it.next) {
            if let Some(index) = index {
                self.sorted(Some(index.targets));
                self.exprs(&index.where_clause);
            }
            if let UpsertDo::Set { sets, where_clause } = do_clause {
                self.update(sets, None, where_clause);
            }
        }
    }

    fn with(&mut self, with: &'a Option<With<'a>>) {
        self.0.extend(with.iter().flat_map(|it| it.ctes).map(|table| Node::Select(table.select)));
    }

    fn select(&mut self, Select { with, body, order_by, limit }: &'a Select<'a>) {
        self.with(with);
        self.order_and_limit(*order_by, *limit);
        let others = body.compounds.iter().flatten().map(|it| &it.select);
        for one in [&body.select].into_iter().chain(others) {
            match one {
                OneSelect::Values(rows) => self.exprs(rows.iter().flatten()),
                OneSelect::Select {
                    distinctness: _,
                    columns,
                    from,
                    where_clause,
                    group_by,
                    having,
                    window_clause,
                } => {
                    self.results(columns);
                    self.0.extend(from.as_ref().map(Node::From));
                    self.exprs([*where_clause, *having].into_iter().flatten());
                    self.exprs(group_by.unwrap_or_default());
                    window_clause.unwrap_or_default().iter().for_each(|it| self.window(&it.window));
                }
            }
        }
    }

    fn results(&mut self, columns: &'a [ResultColumn<'a>]) {
        self.exprs(columns.iter().filter_map(|column| match column {
            ResultColumn::Expr(expr, _) => Some(expr),
            ResultColumn::Star | ResultColumn::TableStar(_) => None,
        }));
    }

    fn sorted(&mut self, columns: Option<&'a [SortedColumn<'a>]>) {
        self.exprs(columns.unwrap_or_default().iter().map(|column| &column.expr));
    }

    fn order_and_limit(
        &mut self,
        order: Option<&'a [SortedColumn<'a>]>,
        limit: Option<&'a Limit<'a>>,
    ) {
        self.sorted(order);
        if let Some(Limit { expr, offset }) = limit {
            self.exprs([expr].into_iter().chain(offset));
        }
    }

    fn from(&mut self, from: &'a FromClause<'a>) {
        self.0.extend(tables_of(from).map(Node::Table));
        self.exprs(from.joins.iter().flatten().filter_map(
            |join| match join.constraint.as_ref()? {
                JoinConstraint::On(condition) => Some(condition),
                JoinConstraint::Using(_) => None,
            },
        ));
    }

    fn table(&mut self, table: &'a SelectTable<'a>) {
        match table {
            SelectTable::Table(..) => {}
            SelectTable::TableCall(_, arguments, _) => self.exprs(arguments.unwrap_or_default()),
            SelectTable::Select(select, _) => self.0.push(Node::Select(select)),
            SelectTable::Sub(from, _) => self.0.push(Node::From(from)),
        }
    }

    fn window(&mut self, Window { base: _, partition_by, order_by, frame_clause }: &'a Window<'a>) {
        self.exprs(partition_by.unwrap_or_default());
        self.sorted(*order_by);
        let bounds = frame_clause.iter().flat_map(|it| [&it.start].into_iter().chain(&it.end));
        self.exprs(bounds.filter_map(|bound| match bound {
            FrameBound::Following(expr) | FrameBound::Preceding(expr) => Some(expr),
            _ => None,
        }));
    }

    fn function_tail(&mut self, tail: &'a Option<FunctionTail<'a>>) {
        let Some(FunctionTail { filter_clause, over_clause }) = tail else { return };
        self.exprs(*filter_clause);
        if let Some(Over::Window(window)) = over_clause {
            self.window(window);
        }
    }

    fn expr(&mut self, expr: &'a Expr<'a>) {
        match expr {
            Expr::Between { lhs, not: _, start, end } => self.exprs([*lhs, *start, *end]),
            Expr::Binary(left, _, right) => self.exprs([*left, *right]),
            Expr::Case { base, when_then_pairs, else_expr } => {
                self.exprs([*base, *else_expr].into_iter().flatten());
                self.exprs(when_then_pairs.iter().flat_map(|(when, then)| [when, then]));
            }
            Expr::Cast { expr, type_name: _ }
            | Expr::Collate(expr, _)
            | Expr::IsNull(expr)
            | Expr::NotNull(expr)
            | Expr::Unary(_, expr) => self.exprs([*expr]),
            Expr::Exists(select) | Expr::Subquery(select) => self.0.push(Node::Select(select)),
            Expr::FunctionCall { name: _, distinctness: _, args, order_by, filter_over } => {
                self.exprs(args.unwrap_or_default());
                self.sorted(order_by.as_ref().map(|FunctionCallOrder::SortList(list)| *list));
                self.function_tail(filter_over);
            }
            Expr::FunctionCallStar { name: _, filter_over } => self.function_tail(filter_over),
            Expr::InList { lhs, not: _, rhs: list }
            | Expr::InTable { lhs, not: _, rhs: _, args: list } => {
                self.exprs([*lhs].into_iter().chain(list.unwrap_or_default()));
            }
            Expr::InSelect { lhs, not: _, rhs } => {
                self.0.extend([Node::Expr(lhs), Node::Select(rhs)]);
            }
            Expr::Like { lhs, not: _, op: _, rhs, escape } => {
                self.exprs([*lhs, *rhs].into_iter().chain(*escape));
            }
            Expr::Parenthesized(list) => self.exprs(list),
            Expr::Raise(_, message) => self.exprs(*message),
            Expr::DoublyQualified(..)
            | Expr::Id(_)
            | Expr::Literal(_)
            | Expr::Name(_)
            | Expr::Qualified(..)
            | Expr::Variable(_) => {}
        }
    }
}
