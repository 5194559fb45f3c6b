//! What another dialect of SQL adds to SQLite: functions, collations, and one table function.
//!
//! Connections that have them are pooled apart, and the schema cannot call the functions, whose meaning
//! changes with a release. It has `stored_expression.rs` instead.

use std::cmp::Ordering;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock, OnceLock};

use anabranch_store::{Result, interrupt};
use rusqlite::Connection;
use rusqlite::functions::{Aggregate, Context, FunctionFlags, WindowAggregate};

use super::source::{Cells, ExternalTable, Narrowing, Scan};
use super::virtual_table::{guarded, register_module};
use crate::sql::connection::VolumeConnection;
use crate::sql::inputs;
use crate::sql::value::Value;
use crate::sql::vfs::SharedPager;

static INSTALLED: OnceLock<&'static LazyLock<Extension>> = OnceLock::new();

/// Lets this process compute the dialect's stored expressions, and replay its statements in merges.
pub fn install(extension: &'static LazyLock<Extension>) {
    INSTALLED.get_or_init(|| extension);
}

pub struct Extension {
    /// Equal in two releases only if a translated statement means the same in both.
    pub version: u64,
    pub scalars: Vec<Scalar>,
    pub aggregates: Vec<(&'static str, NewAccumulator)>,
    pub collations: Vec<(&'static str, Collation)>,
    /// Its name and its rows. It takes up to five arguments, and has the columns `a`, `b` and `n`, which
    /// counts from 1.
    pub table: (&'static str, TableFunction),
    /// From the three texts that open a stored expression's arguments, a query that computes it. Its
    /// parameters are the other arguments.
    pub stored_query: fn([&str; 3]) -> Result<String>,
    /// How the dialect's name for a table starts while it makes that table anew. The rights are then
    /// checked on the table's real name only.
    pub set_aside_prefix: &'static str,
    /// The dialect's text for a value in a column of this declared type, if it is one of that type.
    pub column_text: fn(&str, &Value) -> Option<String>,
}

pub type NewAccumulator = fn() -> Box<dyn Accumulator>;
pub type Collation = fn(&str, &str) -> Ordering;
pub type TableFunction = fn(&[Value]) -> Result<Pairs>;
pub type Pairs = Box<dyn Iterator<Item = Result<[Value; 2]>>>;

pub struct Scalar {
    pub name: String,
    pub is_deterministic: bool,
    #[expect(clippy::type_complexity)]
    pub call: Box<dyn Fn(&[Value]) -> Result<Value> + Send + Sync>,
}

/// The state of an aggregate or a window function.
pub trait Accumulator: Send {
    /// Adds a row, or takes one back that has left the window.
    fn step(&mut self, arguments: &[Value], is_leaving: bool) -> Result<()>;
    fn value(&self) -> Result<Value>;
}

impl Extension {
    pub(crate) fn installed() -> Option<&'static Self> {
        INSTALLED.get().map(|extension| LazyLock::force(extension))
    }

    pub(in crate::sql) fn add_to(&'static self, connection: &VolumeConnection) -> Result<()> {
        self.register(connection, &connection.shared_pager)
    }

    /// A function that fails leaves its error in the pager.
    pub(super) fn register(
        &'static self,
        connection: &Connection,
        pager: &SharedPager,
    ) -> Result<()> {
        let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DIRECTONLY;
        for scalar in &self.scalars {
            let (mut flags, pager) = (flags, pager.clone());
            flags.set(FunctionFlags::SQLITE_DETERMINISTIC, scalar.is_deterministic);
            connection.create_scalar_function(scalar.name.as_str(), -1, flags, move |call| {
                let run = || (scalar.call)(&arguments(call)?);
                guarded(
                    &pager,
                    || if scalar.is_deterministic { run() } else { inputs::volatile(run) },
                )
            })?;
        }
        for &(name, new) in &self.aggregates {
            connection.create_window_function(name, -1, flags, Fold(new, pager.clone()))?;
        }
        for &(name, compare) in &self.collations {
            connection.create_collation(name, compare)?;
        }
        register_module(connection, pager, self.table.0, Arc::new(Table(self.table.1)))
    }
}

pub(super) fn arguments(call: &Context<'_>) -> Result<Vec<Value>> {
    let values = Value::arguments(call)?;
    interrupt::spend(values.iter().map(Value::bytes).sum()).map(|()| values)
}

struct Fold(NewAccumulator, SharedPager);
type State = AssertUnwindSafe<Box<dyn Accumulator>>;

impl Aggregate<State, Value> for Fold {
    fn init(&self, _: &mut Context<'_>) -> rusqlite::Result<State> {
        Ok(AssertUnwindSafe(self.0()))
    }

    fn step(&self, call: &mut Context<'_>, state: &mut State) -> rusqlite::Result<()> {
        guarded(&self.1, || state.step(&arguments(call)?, false))
    }

    fn finalize(&self, _: &mut Context<'_>, mut state: Option<State>) -> rusqlite::Result<Value> {
        self.value(state.as_mut())
    }
}

impl WindowAggregate<State, Value> for Fold {
    fn value(&self, state: Option<&mut State>) -> rusqlite::Result<Value> {
        guarded(&self.1, || state.map_or(Ok(Value::Null), |state| state.value()))
    }

    fn inverse(&self, call: &mut Context<'_>, state: &mut State) -> rusqlite::Result<()> {
        guarded(&self.1, || state.step(&arguments(call)?, true))
    }
}

struct Table(TableFunction);

impl ExternalTable for Table {
    fn columns(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("unused", "TEXT"),
            ("a", ""),
            ("b", ""),
            ("n", "INTEGER"),
            ("first", "HIDDEN"),
            ("second", "HIDDEN"),
            ("third", "HIDDEN"),
            ("fourth", "HIDDEN"),
            ("fifth", "HIDDEN"),
        ]
    }

    fn key_columns(&self) -> usize {
        1
    }

    fn scan(&self, given: &[Value], _: Narrowing) -> Result<Scan> {
        Ok(Box::new(self.0(given)?.zip(1i64..).map(|(pair, number)| {
            let [a, b] = pair?;
            Ok(Box::new(move |column: &str| {
                Ok(match column {
                    "a" => a.clone(),
                    "b" => b.clone(),
                    "n" => number.into(),
                    _ => Value::Null,
                })
            }) as Cells)
        })))
    }
}
