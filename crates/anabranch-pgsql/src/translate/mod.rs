//! From PostgreSQL's dialect to SQLite's.
//!
//! One walk over `sqlparser`'s tree resolves every name, gives every expression its type, and writes
//! SQLite's text. Each relation gets a fresh alias such as `_1`, and a subquery's columns are `c1`, `c2`
//! and so on, so SQLite's own rules for names never come into play. Literals become parameters, so that
//! statements of one shape share a translation and a prepared statement.
//!
//! What goes into the schema is translated in *stock* mode, which uses only what SQLite has by itself.

mod aggregate;
mod array;
mod bound;
mod call;
mod catalog_calls;
mod change;
mod coerce;
mod compare;
mod definition;
mod expression;
mod from;
mod handed_on;
mod insert;
mod key;
mod label;
mod literal;
mod locking;
mod numbering;
mod operator;
mod order;
mod overload;
pub(crate) mod parse;
mod portable;
mod query;
mod relation;
mod respell;
mod rows;
mod scope;
mod select;
mod sets;
mod slots;
mod steps;
mod stock;
mod subquery;
mod term;
mod volatile;

use anabranch::Value;
pub(crate) use definition::{
    assigned_expression, original_expression, stored_default, stored_expression, translated_again,
};
pub(crate) use handed_on::HandedOn;
use jiff::civil::DateTime;
pub(crate) use locking::Locking;
pub(crate) use parse::string_content;
pub(crate) use portable::stored_query;
use rows::{Output, Rows};
use scope::Level;
use slots::{Bindings, Slots};
use sqlparser::ast::{Query, SetExpr, Statement};
pub(crate) use stock::{is_stand_in, view};
use term::Form;

use crate::schema::{BoundTables, Schema};
use crate::statement::Source;
use crate::{Column, Error, Result, Type};

/// SQLite takes no deeper expression.
const MAX_DEPTH: usize = 1000;
/// Views that use each other many times can expand without end.
const MAX_RELATIONS: usize = 20_000;

pub(crate) type ExternalColumns = &'static [(&'static str, &'static str)];

pub(crate) struct Environment<'a> {
    pub schema: &'a Schema,
    /// The columns of a table such as `agent.threads`.
    pub external: &'a mut dyn FnMut(&str) -> Result<ExternalColumns>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Select,
    Insert,
    Update,
    Delete,
}

#[derive(Debug)]
pub(crate) struct Translation {
    /// SQLite's statements, in the order to run them. Only a `WITH` that changes rows makes several.
    pub steps: Vec<Step>,
    pub parameters: Vec<Type>,
    /// `None` if it returns no rows.
    pub columns: Option<Vec<Column>>,
    pub verb: Verb,
    /// The table that it writes.
    pub target: Option<String>,
    pub locking: Locking,
    /// The tables that the steps of its `WITH` may change.
    pub written: Vec<steps::Written>,
    /// The table that each of SQLite's aliases stands for.
    pub aliases: Vec<(String, String)>,
}

#[derive(Debug)]
pub(crate) struct Step {
    pub sql: String,
    /// Its place in the `WITH`. `None` for the statement's own part.
    pub place: Option<usize>,
    pub target: Option<String>,
    /// Whether it is an upsert that could reach one row twice.
    pub may_repeat: bool,
    bindings: Bindings,
}

impl Step {
    /// SQLite's parameters. `values` are the client's, and `now` is the start of the transaction.
    pub fn bind(
        &self,
        source: &Source,
        values: Vec<Value>,
        now: DateTime,
        earlier: &HandedOn,
    ) -> Result<Vec<Value>> {
        self.bindings.bind(&source.literals, values, now, earlier)
    }
}

impl Translation {
    /// For a source of the same shape. False if a literal that steered the translation differs.
    pub fn fits(&self, source: &Source) -> bool {
        self.steps.iter().all(|step| step.bindings.fits(&source.literals))
    }

    fn own_step(&self) -> &Step {
        self.steps.iter().find(|step| step.place.is_none()).expect("a statement has its own part")
    }

    /// That of the statement's own part, as [`Self::bind`] is.
    pub fn sql(&self) -> &str {
        &self.own_step().sql
    }

    pub fn bind(&self, source: &Source, values: Vec<Value>, now: DateTime) -> Result<Vec<Value>> {
        self.require_values(&values)?;
        self.own_step().bind(source, values, now, &HandedOn::default())
    }

    pub fn require_values(&self, values: &[Value]) -> Result<()> {
        match values.len() == self.parameters.len() {
            true => Ok(()),
            false => Err(literal::no_parameter(&format!("${}", self.parameters.len()))),
        }
    }
}

/// A query, or a change of rows. `given` are the types of the parameters that the client has named.
pub(crate) fn statement(
    source: &Source,
    given: &[Option<Type>],
    environment: Environment<'_>,
) -> Result<Translation> {
    let (statement, places) = parse::statement(source)?;
    let mut translator = Translator {
        environment: Some(environment),
        parameters: given.to_vec(),
        slots: Slots::new(places),
        ..Translator::default()
    };
    let mut draft = match &statement {
        Statement::Query(query) if let Some(with) = steps::writing_with(query) => {
            translator.in_steps(query, with)?
        }
        other => translator.statement(other)?,
    };
    let (outputs, verb, target) = (draft.outputs.take(), draft.verb, draft.target.clone());
    if translator.steps.is_empty() {
        translator.steps.push((None, draft));
    }
    let step = |(place, Draft { sql, target, may_repeat, .. })| {
        let (sql, bindings) = translator.slots.finish(&sql, &source.literals);
        Step { sql, place, target, may_repeat, bindings }
    };
    Ok(Translation {
        steps: translator.steps.into_iter().map(step).collect(),
        parameters: translator.parameters.iter().map(|kind| kind.unwrap_or(Type::Text)).collect(),
        columns: outputs
            .map(|outputs| outputs.iter().map(|it| translator.origins.column(it)).collect()),
        verb,
        target,
        locking: translator.locking,
        written: translator.written,
        aliases: translator.aliases,
    })
}

/// A whole statement, with marks where its parameters will be.
#[derive(Clone)]
struct Draft {
    sql: String,
    outputs: Option<Vec<Output>>,
    verb: Verb,
    target: Option<String>,
    may_repeat: bool,
}

#[derive(Default)]
struct Translator<'a> {
    /// `None` for an expression that may read no table.
    environment: Option<Environment<'a>>,
    is_stock: bool,
    definition: definition::Definition,
    slots: Slots,
    parameters: Vec<Option<Type>>,
    /// The queries that enclose what is being translated, the innermost last.
    levels: Vec<Level>,
    /// Those of the `WITH` clauses that are in reach.
    common_tables: Vec<query::CommonTable>,
    /// The branch's tables and views that were named.
    tables_read: Vec<String>,
    /// Those of the view that is being translated, and those that the statement's own text names.
    bound_tables: BoundTables,
    found_tables: BoundTables,
    origins: relation::Origins,
    relations: usize,
    depth: usize,
    volatile_calls: usize,
    /// What each `nextval`, `currval` and `lastval` is about. `None` if only its run will tell.
    sequences_used: Vec<Option<i64>>,
    locking: Locking,
    aliases: Vec<(String, String)>,
    /// Each with its place in the `WITH`.
    steps: Vec<(Option<usize>, Draft)>,
    written: Vec<steps::Written>,
    /// Whether the present step runs after those that have `written`.
    sees_writes: bool,
}

impl Translator<'_> {
    fn statement(&mut self, statement: &Statement) -> Result<Draft> {
        match statement {
            Statement::Query(query) => self.outermost_query(query),
            Statement::Insert(insert) => self.insert(insert),
            Statement::Update(update) => self.update(update),
            Statement::Delete(delete) => self.delete(delete),
            other => Err(Error::unsupported(other)),
        }
    }

    fn outermost_query(&mut self, query: &Query) -> Result<Draft> {
        if let SetExpr::Insert(change) | SetExpr::Update(change) | SetExpr::Delete(change) =
            &*query.body
        {
            let has_more =
                query.order_by.is_some() || query.limit_clause.is_some() || query.fetch.is_some();
            refuse(&[(
                has_more || !query.locks.is_empty(),
                "a query's clause after a change of rows",
            )])?;
            let with = self.with(query.with.as_ref())?;
            let draft = self.statement(change)?;
            return Ok(Draft { sql: with + &draft.sql, ..draft });
        }
        let rows = self.query(query)?;
        let rows: Rows = self.retype(rows, |this, _, term| this.present(term))?;
        Ok(Draft::query(rows.sql(), rows.outputs))
    }

    /// As a client gets it.
    fn present(&mut self, term: term::Term) -> Result<term::Term> {
        let term = self.settle(term)?;
        match term.kind {
            Type::Regclass | Type::Regtype => self.convert(term, Type::Text),
            _ if term.form == Form::Vector => self.vector(term),
            _ => Ok(term),
        }
    }

    fn new_alias(&mut self) -> Result<String> {
        self.relations += 1;
        if self.relations > MAX_RELATIONS {
            return Err(Error::new("54001", "the statement reads too many relations"));
        }
        Ok(format!("_{}", self.relations))
    }

    /// Every cycle of the walk passes through here, which bounds it and grows the stack.
    #[recursive::recursive]
    fn deeper<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= MAX_DEPTH {
            return Err(Error::too_complex());
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }
}

/// Names the first clause that is present.
fn refuse(clauses: &[(bool, &str)]) -> Result<()> {
    clauses
        .iter()
        .find(|clause| clause.0)
        .map_or(Ok(()), |clause| Err(Error::unsupported(clause.1)))
}

fn commas<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().enumerate().fold(String::new(), |text, (index, item)| {
        text + if index == 0 { "" } else { ", " } + item.as_ref()
    })
}
