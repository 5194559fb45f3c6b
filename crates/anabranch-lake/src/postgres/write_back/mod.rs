//! A merge's transaction in the PostgreSQL database that its branch follows.
//!
//! Its main round trips are the locks, the writes and the commit. Each begins with a comment that
//! names it, for whoever watches `pg_stat_activity`.

mod catalog;
mod locks;
mod order;
mod rows;
mod statements;
mod unseen;
mod writing;

use std::collections::HashMap;
use std::time::Duration;

use anabranch::lake::{Following, IdleSessions, Locked, OutgoingTable, Upstream};
use anabranch::{Error, ErrorKind, Result, SyncJob};
use anabranch_backends::{PostgresRefusal, PostgresSource};

use self::catalog::{Facts, signature_of};
use self::rows::TableRows;
use self::writing::{changed_there, explain};
use super::layout::{Layout, Table};
use super::survey::survey;
use super::{connect, flushed_position, literal};

/// Whoever queues behind us waits no longer than this for a lock that we do not get. It is far below
/// `deadlock_timeout`, so that in a deadlock it is we who give way.
const LOCK_TIMEOUT_MS: usize = 100;
/// For all the rows of one table. This and the next grow by a millisecond for each row.
const LOCKING_TIME_MS: usize = 500;
/// After this PostgreSQL ends the transaction of a process that hangs, or that it no longer hears from.
const IDLE_TIME_MS: usize = 5000;

/// What is kept from one merge to the next.
#[derive(Default)]
struct Kept {
    main: Option<PostgresSource>,
    /// For what must be asked outside the transaction.
    aside: Option<PostgresSource>,
    facts: HashMap<u32, Facts>,
}

pub(crate) struct Session {
    following: Following,
    idle: IdleSessions,
    kept: Box<Kept>,
    in_transaction: bool,
}

/// Runs `work` on a connection, which is kept unless it breaks.
fn on<T>(
    slot: &mut Option<PostgresSource>,
    following: Option<&Following>,
    work: impl FnOnce(&mut PostgresSource) -> Result<T>,
) -> Result<T> {
    let mut source = match (slot.take(), following) {
        (Some(source), None) => source,
        (Some(source), Some(_)) if source.is_quiet() => source,
        (_, Some(following)) => connect(following.job())?,
        (None, None) => return Err(Error::busy("the connection to PostgreSQL broke; retry")),
    };
    let result = work(&mut source);
    let is_answered = |error: &Error| error.detail::<PostgresRefusal>().is_some();
    *slot = result.as_ref().err().is_none_or(is_answered).then_some(source);
    result
}

fn table_of<'a>(layout: &'a Layout, outgoing: &OutgoingTable) -> Result<&'a Table> {
    let found = layout.tables.iter().find(|it| it.name.eq_ignore_ascii_case(&outgoing.name));
    found.ok_or_else(|| changed_there(&format!("table {:?} is no longer followed", outgoing.name)))
}

/// A column that is followed, and that PostgreSQL no longer has with that type.
fn lost_column<'a>(table: &'a Table, facts: &Facts) -> Option<&'a str> {
    let mut columns = table.columns.iter();
    let lost =
        columns.find(|it| facts.column(&it.name).is_none_or(|now| now.declared != it.declared));
    lost.map(|it| it.name.as_str())
}

/// `ALTER TABLE` can rewrite rows without a word in the log. The job then copies the table again.
fn require_logged(
    source: &mut PostgresSource,
    job: &SyncJob,
    layout: &Layout,
    table: &Table,
) -> Result<()> {
    let now = survey(source, job, &layout.publication, &mut Vec::new())?;
    let now = now.iter().find(|it| it.relation.oid == table.oid);
    if now.is_some_and(|it| it.fingerprint.is_logged_since(&table.fingerprint)) {
        return Ok(());
    }
    // So that the next try has something to wait for, and starts the job if nobody runs it.
    source.run_script("SELECT pg_logical_emit_message(true, 'anabranch', '')")?;
    Err(Error::busy(format!(
        "table {} has been altered in PostgreSQL, and the sync job has not copied it again; nothing \
         was merged, run the job and retry",
        table.source
    )))
}

fn rows_of<'a>(
    layout: &'a Layout,
    facts: &'a HashMap<u32, Facts>,
    outgoing: &'a [OutgoingTable],
) -> Result<Vec<TableRows<'a>>> {
    let rows = |outgoing| {
        let table = table_of(layout, outgoing)?;
        let facts =
            facts.get(&table.oid).ok_or_else(|| Error::busy("the job was rebuilt; retry"))?;
        TableRows::new(outgoing, table, facts)
    };
    outgoing.iter().map(rows).collect()
}

impl Session {
    pub fn open(following: Following, idle: &IdleSessions) -> Self {
        let kept = idle.take(following.job()).unwrap_or_default();
        Self { following, idle: idle.clone(), kept, in_transaction: false }
    }

    fn layout(&self) -> Result<Layout> {
        let unsynced =
            || Error::invalid("the sync job has not copied its tables yet; run it first");
        Layout::of(&self.following)?.ok_or_else(unsynced)
    }

    /// Every merge of the job holds it until its transaction ends.
    fn job_lock(&self) -> String {
        format!("SELECT FROM pg_advisory_xact_lock({})", self.following.job().id >> 1)
    }

    /// The stream tells of a changed column only with the next row, which would be the merge's own.
    fn learn(&mut self, layout: &Layout, table: &Table) -> Result<()> {
        let Kept { main, facts, .. } = &mut *self.kept;
        if facts.get(&table.oid).is_some_and(|it| lost_column(table, it).is_none()) {
            return Ok(());
        }
        let read = on(main, Some(&self.following), |source| Facts::read(source, table.oid))?;
        if let Some(column) = lost_column(table, &read) {
            let what = format!("column {column:?} of {} is gone or has another type", table.source);
            return Err(changed_there(&what));
        }
        on(main, Some(&self.following), |source| {
            require_logged(source, self.following.job(), layout, table)
        })?;
        facts.insert(table.oid, read);
        Ok(())
    }

    fn locking_script(&self, id: u64, tables: &[TableRows<'_>], row_locks: Vec<String>) -> String {
        let rows: usize = tables.iter().map(|it| it.writes.len() + it.outgoing.found.len()).sum();
        let mut script = vec![
            "/* anabranch: lock */ BEGIN ISOLATION LEVEL READ COMMITTED".to_owned(),
            format!("SET LOCAL lock_timeout = {LOCK_TIMEOUT_MS}"),
            format!("SET LOCAL statement_timeout = {}", LOCKING_TIME_MS + rows),
            format!("SET LOCAL idle_in_transaction_session_timeout = {}", IDLE_TIME_MS + rows),
            "SET CONSTRAINTS ALL DEFERRED".to_owned(),
            self.job_lock(),
        ];
        // Rows come first, as they do for production's own writers.
        let whole = || tables.iter().filter(|it| it.is_locked_whole());
        script.extend(row_locks);
        script.extend(whole().flat_map(TableRows::parent_locks));
        script.extend(whole().map(TableRows::table_lock));
        let signatures: Vec<_> = tables.iter().map(|it| signature_of(it.table.oid)).collect();
        script.push(format!(
            "SELECT pg_current_xact_id(), {} FROM pg_logical_emit_message(true, 'anabranch.merge', '{id}')",
            signatures.join(", ")
        ));
        script.join("; ")
    }
}

impl Upstream for Session {
    fn catch_up(&mut self, wait: Duration) -> Result<()> {
        let slot = if self.in_transaction { &mut self.kept.aside } else { &mut self.kept.main };
        let position = on(slot, Some(&self.following), flushed_position)?;
        self.following.catch_up(position, wait)
    }

    fn lock(&mut self, id: u64, outgoing: &[OutgoingTable]) -> Result<Locked> {
        let layout = self.layout()?;
        outgoing.iter().try_for_each(|it| self.learn(&layout, table_of(&layout, it)?))?;
        let tables = rows_of(&layout, &self.kept.facts, outgoing)?;
        let (mut known, mut row_locks) = (Vec::new(), Vec::new());
        for (tag, table) in tables.iter().enumerate() {
            known.push(if table.is_locked_whole() { Vec::new() } else { table.known_rows()? });
            row_locks.push(table.row_lock(tag, &known[tag]));
        }
        let script = self.locking_script(id, &tables, row_locks);
        self.in_transaction = true;
        let answer = on(&mut self.kept.main, Some(&self.following), |source| source.texts(&script));
        let mut answer = answer.map_err(|error| explain(error, &tables, None))?;

        let mut last = answer.pop().unwrap_or_default().into_iter().map(Option::unwrap_or_default);
        let transaction = last.next().unwrap_or_default();
        if !last.eq(tables.iter().map(|it| it.facts.signature.as_str())) {
            self.kept.facts.clear();
            return Err(Error::busy(
                "the schema in PostgreSQL is changing; nothing was merged, retry",
            ));
        }
        let is_current = tables.iter().zip(&known).enumerate().all(|(tag, (table, known))| {
            let tag = Some(tag.to_string());
            let there = answer.iter().filter_map(|row| row.split_first().filter(|it| *it.0 == tag));
            !table.is_locked_whole()
                && !table.leaves_children()
                && table.are_same(known, &there.map(|it| it.1).collect::<Vec<_>>())
        });
        Ok(Locked { transaction, is_current })
    }

    fn write(&mut self, outgoing: &[OutgoingTable]) -> Result<()> {
        let layout = self.layout()?;
        let tables = rows_of(&layout, &self.kept.facts, outgoing)?;
        // After any error but an interrupt, the connection has answered or fails its rollback.
        on(&mut self.kept.main, None, |source| match writing::write(source, &layout, &tables) {
            Err(error) if error.kind() == ErrorKind::Interrupted => Err(error),
            written => Ok(written),
        })?
    }

    fn commit(&mut self) -> Result<()> {
        self.in_transaction = false;
        let commit = |it: &mut PostgresSource| it.run_script("/* anabranch: commit */ COMMIT");
        on(&mut self.kept.main, None, commit).map_err(|error| explain(error, &[], None))
    }

    fn roll_back(&mut self) {
        if std::mem::take(&mut self.in_transaction)
            && on(&mut self.kept.main, None, |source| source.run_script("ROLLBACK")).is_err()
        {
            self.kept.main = None;
        }
    }

    fn wait_for_earlier(&mut self) -> Result<()> {
        let script = format!("SET LOCAL lock_timeout = {}; {}", 4 * IDLE_TIME_MS, self.job_lock());
        on(&mut self.kept.main, Some(&self.following), |source| source.run_script(&script))
    }

    fn has_committed(&mut self, transaction: &str) -> Result<bool> {
        let id = literal(transaction);
        let select = format!(
            "SELECT CASE WHEN {id}::xid8 < pg_snapshot_xmax(pg_current_snapshot()) THEN pg_xact_status({id}) END"
        );
        let status =
            on(&mut self.kept.main, Some(&self.following), |source| source.texts(&select))?;
        Ok(status.concat().pop().flatten().is_some_and(|it| it == "committed"))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Closing the connection ends a transaction that a panic has left open.
        if !self.in_transaction {
            self.idle.put(self.following.job(), std::mem::take(&mut self.kept));
        }
    }
}
