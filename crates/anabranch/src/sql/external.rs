//! Read-only tables from outside the branch's volume, such as `agent.threads`.
//!
//! Attaching a database would put its tables in reach of unqualified names, so that a user's
//! `drop table if exists messages` would find ours, and it cannot be undone inside a transaction.
//! Instead a table is lent to the connection for one statement, as an eponymous virtual table.
//! SQLite looks those up by table name when `schema.table` names no attached database.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_int};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use anabranch_store::{BranchView, CommitInfo, Error, ErrorKind, Result, Unpoisoned};
use rusqlite::functions::FunctionFlags;
use rusqlite::vtab::{
    Context, Filters, IndexConstraint, IndexConstraintOp, IndexInfo, Module, VTab, VTabConnection,
    VTabCursor,
};
use rusqlite::{Connection, ffi};

use super::Value;
use super::lexer::tokens;
use super::vfs::SharedPager;
use super::volume_connection::VolumeConnection;
use crate::rights::Caller;

/// One row, which computes a column only when the query reads it.
pub(crate) type Cells = Box<dyn Fn(&str) -> Result<Value>>;
pub(crate) type Scan = Box<dyn Iterator<Item = Result<Cells>>>;

/// It has effects of its own, outside any transaction.
pub(crate) type ExternalFunction = Box<dyn Fn(&[Value]) -> Result<Value> + Send>;

pub(crate) trait ExternalTable: Send + Sync {
    /// Names and SQL types. Those of the type `HIDDEN` are arguments.
    fn columns(&self) -> &'static [(&'static str, &'static str)];

    /// How many of the leading columns a scan can be narrowed by.
    fn key_columns(&self) -> usize;

    /// `given` are the arguments or, in a table that takes none, perhaps values that its key columns
    /// must equal. Rows with the same key come together.
    fn scan(&self, given: &[Value]) -> Result<Scan>;
}

pub(crate) trait TableSource: Send + Sync {
    /// `name` is in lower case. `branch` gives the branch as the statement sees it.
    fn table(
        &self,
        name: &str,
        caller: &Caller,
        branch: &dyn Fn() -> Result<BranchView>,
    ) -> Result<Option<Arc<dyn ExternalTable>>>;

    /// `info` goes into the commits that the function makes.
    fn function(
        &self,
        name: &str,
        caller: &Caller,
        branch: &dyn Fn() -> Result<BranchView>,
        info: &CommitInfo,
    ) -> Result<Option<ExternalFunction>>;
}

#[derive(Clone)]
struct Loan {
    table: Arc<dyn ExternalTable>,
    pager: SharedPager,
}

impl Loan {
    fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> rusqlite::Result<T> {
        guarded(&self.pager, work)
    }
}

/// SQLite only takes a message, so the typed error waits in the pager.
pub(super) fn guarded<T>(
    pager: &SharedPager,
    work: impl FnOnce() -> Result<T>,
) -> rusqlite::Result<T> {
    let panicked =
        |_| Err(Error::new(ErrorKind::Internal, "a function or a system table panicked"));
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked).map_err(|error| {
        let message = error.to_string();
        pager.lock().unpoisoned().failure.get_or_insert(error);
        rusqlite::Error::ModuleError(message)
    })
}

/// `sql` with a table that always exists in place of each external one. Its columns may no longer
/// resolve, but SQLite looks for all tables first.
pub(super) fn with_stand_ins(sql: &str, is_external: impl Fn(&str) -> bool) -> String {
    let (mut result, mut copied) = (String::new(), 0);
    for [first, dot, last] in tokens(sql).collect::<Vec<_>>().array_windows() {
        let external = || is_external(&format!("{}.{}", first.name(), last.name()));
        if dot.is(".") && first.start >= copied && (last.is("*") || external()) {
            result += &sql[copied..first.start];
            result += if last.is("*") { " * " } else { " sqlite_schema " };
            copied = last.end();
        }
    }
    result + &sql[copied..]
}

pub(super) fn lend(
    inner: &VolumeConnection,
    name: &CStr,
    table: Arc<dyn ExternalTable>,
) -> Result<()> {
    const MODULE: Module<Table> = Module::eponymous_only_module();
    let loan = Loan { table, pager: inner.shared_pager.clone() };
    Ok(inner.create_module(name, &MODULE, Some(AssertUnwindSafe(loan)))?)
}

pub(super) fn lend_function(
    inner: &VolumeConnection,
    name: &CStr,
    function: ExternalFunction,
) -> Result<()> {
    let pager = inner.shared_pager.clone();
    // Never from a view or a trigger, where a mere read could set it off.
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DIRECTONLY;
    Ok(inner.create_scalar_function(name, -1, flags, move |call| {
        let values = (0..call.len()).map(|index| Value::from_sqlite(call.get_raw(index)));
        guarded(&pager, || function(&values.collect::<Result<Vec<_>>>()?))
    })?)
}

/// No statement that uses the table may be left.
pub(super) fn take_back(db: &Connection, name: &CStr) {
    // SAFETY: the handle is open, and a null module removes the one of that name.
    unsafe { ffi::sqlite3_create_module_v2(db.handle(), name.as_ptr(), null(), null_mut(), None) };
}

#[repr(C)]
struct Table {
    base: ffi::sqlite3_vtab,
    loan: Loan,
}

// SAFETY: `base` is only touched by the connection, which one thread uses at a time.
unsafe impl Send for Table {}

// SAFETY: the struct is `repr(C)` and starts with the base, as SQLite requires.
unsafe impl VTab for Table {
    type Aux = AssertUnwindSafe<Loan>;
    type Cursor<'a> = Cursor<'a>;

    fn connect(
        _: &mut VTabConnection,
        loan: Option<&Self::Aux>,
        _: &str,
        _: &str,
        _: &str,
        _: &[&str],
    ) -> rusqlite::Result<(Cow<'static, CStr>, Self)> {
        let loan = loan.ok_or(rusqlite::Error::InvalidQuery)?.0.clone();
        let columns: Vec<_> =
            loan.table.columns().iter().map(|(name, kind)| format!("{name} {kind}")).collect();
        let declaration = CString::new(format!("CREATE TABLE x({})", columns.join(", ")))?;
        Ok((declaration.into(), Self { base: ffi::sqlite3_vtab::default(), loan }))
    }

    fn best_index(&self, info: &mut IndexInfo) -> rusqlite::Result<bool> {
        let equality_on = |info: &IndexInfo, column: usize| {
            info.constraints().enumerate().position(|(index, constraint)| {
                constraint.is_usable()
                    && constraint.column() == column as c_int
                    && constraint.operator() == IndexConstraintOp::SQLITE_INDEX_CONSTRAINT_EQ
                    && info.collation(index).is_ok_and(|name| name.eq_ignore_ascii_case("binary"))
            })
        };
        let columns = self.loan.table.columns();
        let first_argument = columns.iter().position(|(_, kind)| *kind == "HIDDEN");
        let wanted =
            first_argument.map_or(0..self.loan.table.key_columns(), |first| first..columns.len());
        let is_unusable = |constraint: IndexConstraint<'_>| {
            wanted.contains(&(constraint.column() as usize)) && !constraint.is_usable()
        };
        if first_argument.is_some() && info.constraints().any(is_unusable) {
            return Ok(false);
        }
        let given: Vec<_> = wanted.map_while(|column| equality_on(info, column)).collect();
        for (position, &index) in (1..).zip(&given) {
            info.constraint_usage(index).set_argv_index(position);
            info.constraint_usage(index).set_omit(first_argument.is_some());
        }
        let rows = if given.is_empty() { 1_000_000 } else { 10 };
        info.set_estimated_rows(rows);
        info.set_estimated_cost(rows as f64);
        Ok(true)
    }

    fn open(&self) -> rusqlite::Result<Cursor<'_>> {
        let (base, scan) = (ffi::sqlite3_vtab_cursor::default(), Box::new(std::iter::empty()));
        Ok(Cursor { base, loan: &self.loan, scan, row: None, position_in_key: 0 })
    }
}

#[repr(C)]
struct Cursor<'a> {
    base: ffi::sqlite3_vtab_cursor,
    loan: &'a Loan,
    scan: Scan,
    row: Option<Cells>,
    position_in_key: u64,
}

// SAFETY: the struct is `repr(C)` and starts with the base, as SQLite requires.
unsafe impl VTabCursor for Cursor<'_> {
    fn filter(&mut self, _: c_int, _: Option<&CStr>, args: &Filters<'_>) -> rusqlite::Result<()> {
        let given = || args.iter().map(Value::from_sqlite).collect::<Result<Vec<_>>>();
        self.scan = self.loan.guarded(|| self.loan.table.scan(&given()?))?;
        self.row = None;
        self.next()
    }

    fn next(&mut self) -> rusqlite::Result<()> {
        self.loan.guarded(|| {
            let previous_key = self.key()?;
            self.row = self.scan.next().transpose()?;
            self.position_in_key =
                if self.key()? == previous_key { self.position_in_key + 1 } else { 0 };
            Ok(())
        })
    }

    fn eof(&self) -> bool {
        self.row.is_none()
    }

    fn column(&self, context: &mut Context, index: c_int) -> rusqlite::Result<()> {
        let name = self.loan.table.columns()[index as usize].0;
        context
            .set_result(self.loan.guarded(|| self.row.as_ref().map(|row| row(name)).transpose())?)
    }

    /// The same for a row however it was found: SQLite uses it to merge the scans of an `OR`.
    fn rowid(&self) -> rusqlite::Result<i64> {
        let key = self.loan.guarded(|| self.key())?;
        Ok(BuildHasherDefault::<DefaultHasher>::new().hash_one((key, self.position_in_key)) as i64)
    }
}

impl Cursor<'_> {
    fn key(&self) -> Result<Option<String>> {
        let Some(row) = &self.row else { return Ok(None) };
        let columns = &self.loan.table.columns()[..self.loan.table.key_columns()];
        let cells = columns.iter().map(|(name, _)| row(name).map(|value| value.to_string()));
        cells.collect::<Result<_>>().map(Some)
    }
}
