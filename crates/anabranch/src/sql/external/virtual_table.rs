//! Showing SQLite an external table as a virtual table, and an external function as a scalar one.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_int};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use anabranch_store::budget;
use anabranch_store::{Error, ErrorKind, Result, Unpoisoned};
use rusqlite::functions::FunctionFlags;
use rusqlite::vtab::IndexConstraintOp::{
    SQLITE_INDEX_CONSTRAINT_EQ as EQ, SQLITE_INDEX_CONSTRAINT_GE as GE,
    SQLITE_INDEX_CONSTRAINT_GT as GT, SQLITE_INDEX_CONSTRAINT_LE as LE,
    SQLITE_INDEX_CONSTRAINT_LT as LT,
};
use rusqlite::vtab::{
    Context, Filters, IndexConstraint, IndexConstraintOp, IndexInfo, Module, VTab, VTabConnection,
    VTabCursor,
};
use rusqlite::{Connection, ffi};

use super::source::{Cells, ExternalFunction, ExternalTable, Narrowing, Ordering, Scan};
use crate::sql::connection::VolumeConnection;
use crate::sql::value::Value;
use crate::sql::vfs::SharedPager;

#[derive(Clone)]
struct Registration {
    table: Arc<dyn ExternalTable>,
    pager: SharedPager,
}

impl Registration {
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
    catch_unwind(AssertUnwindSafe(|| budget::exempt(work))).unwrap_or_else(panicked).map_err(
        |error| {
            let message = error.to_string();
            pager.lock().unpoisoned().failure.get_or_insert(error);
            rusqlite::Error::ModuleError(message)
        },
    )
}

pub(crate) fn register_table(
    connection: &VolumeConnection,
    name: &str,
    table: Arc<dyn ExternalTable>,
) -> Result<()> {
    register_module(connection, &connection.shared_pager, name, table)
}

pub(super) fn register_module(
    connection: &rusqlite::Connection,
    pager: &SharedPager,
    name: &str,
    table: Arc<dyn ExternalTable>,
) -> Result<()> {
    const MODULE: Module<Table> = Module::eponymous_only_module();
    let registration = Registration { table, pager: pager.clone() };
    Ok(connection.create_module(name, &MODULE, Some(AssertUnwindSafe(registration)))?)
}

pub(crate) fn register_function(
    connection: &VolumeConnection,
    name: &str,
    function: ExternalFunction,
) -> Result<()> {
    let pager = connection.shared_pager.clone();
    // Never from a view or a trigger, where a mere read could set it off.
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DIRECTONLY;
    Ok(connection.create_scalar_function(name, -1, flags, move |call| {
        let values = (0..call.len()).map(|index| Value::from_sqlite(call.get_raw(index)));
        guarded(&pager, || function(&values.collect::<Result<Vec<_>>>()?))
    })?)
}

/// No statement that uses the table may be left.
pub(crate) fn unregister_table(db: &Connection, name: &str) {
    let Ok(name) = CString::new(name) else { return };
    // SAFETY: the handle is open, and a null module removes the one of that name.
    unsafe { ffi::sqlite3_create_module_v2(db.handle(), name.as_ptr(), null(), null_mut(), None) };
}

/// The bits of a plan's number. The first three each stand for an argument.
const LOWEST: c_int = 1;
const HIGHEST: c_int = 2;
const INDEXED: c_int = 4;
const REVERSED: c_int = 8;

fn constraint_on(info: &IndexInfo, column: usize, any: &[IndexConstraintOp]) -> Option<usize> {
    info.constraints().enumerate().position(|(index, constraint)| {
        constraint.is_usable()
            && constraint.column() == column as c_int
            && any.contains(&constraint.operator())
            && info.collation(index).is_ok_and(|name| name.eq_ignore_ascii_case("binary"))
    })
}

/// Says how many constraints it uses. SQLite still checks them.
fn plan_narrowing(info: &mut IndexInfo, ordering: Ordering) -> c_int {
    let usable = [
        (LOWEST, constraint_on(info, 0, &[GT, GE])),
        (HIGHEST, constraint_on(info, 0, &[LT, LE])),
        (INDEXED, ordering.indexed.and_then(|column| constraint_on(info, column, &[EQ]))),
    ];
    let (mut plan, mut count) = (0, 0);
    for (bit, index) in usable.into_iter().filter_map(|(bit, index)| Some((bit, index?))) {
        (plan, count) = (plan | bit, count + 1);
        info.constraint_usage(index).set_argv_index(count);
    }
    let order: Vec<_> = info.order_bys().map(|it| (it.column(), it.is_order_by_desc())).collect();
    if let [(0, is_reversed)] = order[..]
        && (ordering.is_reversible || !is_reversed)
    {
        plan |= if is_reversed { REVERSED } else { 0 };
        info.set_order_by_consumed(true);
    }
    info.set_idx_num(plan);
    count
}

/// Takes the plan's arguments out of `values`.
fn narrowing_of(plan: c_int, values: &mut Vec<Value>) -> Narrowing {
    let [indexed, highest, lowest] =
        [INDEXED, HIGHEST, LOWEST].map(|bit| values.pop_if(|_| plan & bit != 0));
    Narrowing { lowest, highest, is_reversed: plan & REVERSED != 0, indexed }
}

#[repr(C)]
struct Table {
    base: ffi::sqlite3_vtab,
    registration: Registration,
}

// SAFETY: `base` is only touched by the connection, which one thread uses at a time.
unsafe impl Send for Table {}

// SAFETY: the struct is `repr(C)` and starts with the base, as SQLite requires.
unsafe impl VTab for Table {
    type Aux = AssertUnwindSafe<Registration>;
    type Cursor<'a> = Cursor<'a>;

    fn connect(
        _: &mut VTabConnection,
        registration: Option<&Self::Aux>,
        _: &str,
        _: &str,
        _: &str,
        _: &[&str],
    ) -> rusqlite::Result<(Cow<'static, CStr>, Self)> {
        let registration = registration.ok_or(rusqlite::Error::InvalidQuery)?.0.clone();
        let columns: Vec<_> = registration
            .table
            .columns()
            .iter()
            .map(|(name, kind)| format!("{name} {kind}"))
            .collect();
        let declaration = CString::new(format!("CREATE TABLE x({})", columns.join(", ")))?;
        Ok((declaration.into(), Self { base: ffi::sqlite3_vtab::default(), registration }))
    }

    fn best_index(&self, info: &mut IndexInfo) -> rusqlite::Result<bool> {
        let columns = self.registration.table.columns();
        let first_argument = columns.iter().position(|(_, kind)| *kind == "HIDDEN");
        let wanted = first_argument
            .map_or(0..self.registration.table.key_columns(), |first| first..columns.len());
        let is_unusable = |constraint: IndexConstraint<'_>| {
            wanted.contains(&(constraint.column() as usize)) && !constraint.is_usable()
        };
        if first_argument.is_some() && info.constraints().any(is_unusable) {
            return Ok(false);
        }
        let given: Vec<_> = wanted.map_while(|column| constraint_on(info, column, &[EQ])).collect();
        for (position, &index) in (1..).zip(&given) {
            info.constraint_usage(index).set_argv_index(position);
            info.constraint_usage(index).set_omit(first_argument.is_some());
        }
        let ordering = self.registration.table.ordering().filter(|_| given.is_empty());
        let all = 1_000_000 >> ordering.map_or(0, |it| 3 * plan_narrowing(info, it));
        let rows = if given.is_empty() { all } else { 10 };
        info.set_estimated_rows(rows);
        info.set_estimated_cost(rows as f64);
        Ok(true)
    }

    fn open(&self) -> rusqlite::Result<Cursor<'_>> {
        let (base, scan) = (ffi::sqlite3_vtab_cursor::default(), Box::new(std::iter::empty()));
        Ok(Cursor { base, registration: &self.registration, scan, row: None, position_in_key: 0 })
    }
}

#[repr(C)]
struct Cursor<'a> {
    base: ffi::sqlite3_vtab_cursor,
    registration: &'a Registration,
    scan: Scan,
    row: Option<Cells>,
    position_in_key: u64,
}

// SAFETY: the struct is `repr(C)` and starts with the base, as SQLite requires.
unsafe impl VTabCursor for Cursor<'_> {
    fn filter(
        &mut self,
        plan: c_int,
        _: Option<&CStr>,
        args: &Filters<'_>,
    ) -> rusqlite::Result<()> {
        self.scan = self.registration.guarded(|| {
            let mut given = args.iter().map(Value::from_sqlite).collect::<Result<Vec<_>>>()?;
            let narrowing = narrowing_of(plan, &mut given);
            self.registration.table.scan(&given, narrowing)
        })?;
        self.row = None;
        self.next()
    }

    fn next(&mut self) -> rusqlite::Result<()> {
        self.registration.guarded(|| {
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
        let name = self.registration.table.columns()[index as usize].0;
        context.set_result(
            self.registration.guarded(|| self.row.as_ref().map(|row| row(name)).transpose())?,
        )
    }

    /// The same for a row however it was found: SQLite uses it to merge the scans of an `OR`.
    fn rowid(&self) -> rusqlite::Result<i64> {
        let key = self.registration.guarded(|| self.key())?;
        Ok(BuildHasherDefault::<DefaultHasher>::new().hash_one((key, self.position_in_key)) as i64)
    }
}

impl Cursor<'_> {
    fn key(&self) -> Result<Option<String>> {
        let Some(row) = &self.row else { return Ok(None) };
        let columns = &self.registration.table.columns()[..self.registration.table.key_columns()];
        let cells = columns.iter().map(|(name, _)| row(name).map(|value| value.to_string()));
        cells.collect::<Result<_>>().map(Some)
    }
}
