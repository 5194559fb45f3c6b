//! Objects and records in three tables of one schema.
//!
//! Each call is one unnamed statement that commits by itself. So it takes one round trip, and
//! leaves nothing in the session for a pooler to lose.

mod connection;
mod parameters;
mod pool;
mod replication;
mod restores;
mod settings;
mod source;
mod tap;
mod tls;
mod verifier;
mod wire;

use std::sync::Mutex;
use std::time::Duration;

use anabranch::{Error, ErrorKind, Result, Timestamp, interrupt};
use anabranch_store::backend::{Object, ObjectId, Outcome, Timings, Write};
use anabranch_store::{Unpoisoned, random_u64};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use self::connection::Parameter;
pub use self::parameters::without_password;
use self::pool::Pool;
pub use self::replication::{ReplicationEvent, ReplicationStream};
use self::restores::{Restores, Writes};
pub use self::source::{PostgresRefusal, PostgresSource, PostgresUnavailable};
use crate::opening::Settings;
use crate::pack;
use crate::retry::{Attempts, in_doubt};
use crate::storage::{CONTROL, MARK, Stamped, Storage, Traits};

pub(crate) const SCHEMA: &str = include_str!("schema.sql");
/// A record with the write that has made it. `writers` forgets one after a day.
const RECORD_COLUMNS: &str = "name, data, changed,
    CASE WHEN changed > now() - interval '12 hours' THEN written_by END, write_number";
const PACK_BYTES: usize = 16 << 10;
/// What is read ahead is counted in packs, as if each were this large.
const USUAL_PACK_BYTES: usize = 8 << 10;
const ROWS_PER_LISTING: i64 = 10_000;
const OBJECTS_PER_DROP: usize = 1024;
/// Up to this size, rewriting a table takes a fraction of a second.
const MAX_REWRITE_BYTES: u64 = 32 << 20;
/// For statements that work through a whole table without a word.
const LONG_SILENCE: Duration = Duration::from_secs(6 * 3600);

pub(crate) struct Postgres {
    pool: Pool,
    name: String,
    patience: Duration,
    /// Rows of the table `writers` that no write is using, each with its last number.
    writers: Mutex<Vec<(i64, i64)>>,
    restores: Restores,
}

fn key(id: ObjectId) -> i64 {
    id.bits() as i64
}

/// The batch and the directory of a row that starts with `first, directory`.
fn directory(row: &Row) -> Result<(u64, &[u8])> {
    let first = ObjectId::from_bits(row.get::<_, i64>(0) as u64);
    Ok((first.ok_or_else(|| Error::corrupt("a pack has no batch number"))?.batch(), row.get(1)))
}

fn ids_in(row: &Row) -> Result<impl Iterator<Item = ObjectId>> {
    directory(row).map(|(batch, directory)| pack::entries(batch, directory).map(|it| it.0))
}

/// `sql` with a condition in place of `{same}`, which fails in any other incarnation.
fn within(incarnation: &str, sql: &str) -> String {
    let text = incarnation.replace(['\'', '\\'], "");
    sql.replace("{same}", &format!("{{s}}.incarnation('{text}') IS NOT NULL"))
}

impl Postgres {
    pub fn new(settings: &Settings) -> Result<Self> {
        let name = settings.schema.clone();
        let is_plain = name.chars().all(|it| matches!(it, 'a'..='z' | '0'..='9' | '_'));
        if !is_plain || !(1..64).contains(&name.len()) {
            return Err(Error::invalid("a schema's name is up to 63 small letters, digits and _"));
        }
        Ok(Self {
            pool: Pool::new(settings)?,
            name,
            patience: settings.patience,
            writers: Mutex::default(),
            restores: Restores::default(),
        })
    }

    fn in_schema(&self, sql: &str) -> String {
        sql.replace("{s}", &format!("\"{}\"", self.name))
    }

    /// For a statement that can be repeated.
    fn query(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>> {
        self.query_for(Duration::ZERO, sql, parameters)
    }

    /// It waits at least `silence` for a reply.
    fn query_for(
        &self,
        silence: Duration,
        sql: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>> {
        let sql = self.in_schema(sql);
        self.pool.run(&mut Attempts::new(self.patience), |it, timeout| {
            it.query(&sql, parameters, silence.max(timeout))
        })
    }

    /// The present incarnation, and whether it has all of `writes`.
    fn look_up(&self, writes: &Writes) -> Result<(String, bool)> {
        let (writers, numbers): (Vec<i64>, Vec<i64>) = writes.iter().unzip();
        let select = "SELECT {s}.incarnation(NULL), count(*) FROM unnest($1, $2) seen (id, number)
            JOIN {s}.writers w ON w.id = seen.id AND w.number >= seen.number";
        let rows =
            self.query(select, &[(&writers, Type::INT8_ARRAY), (&numbers, Type::INT8_ARRAY)])?;
        Ok((rows[0].get(0), rows[0].get::<_, i64>(1) == writes.len() as i64))
    }

    /// [`Self::query`], for a statement with the condition `{same}`. Also gives its incarnation.
    fn checked(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<(Vec<Row>, String)> {
        let query = |incarnation: &str| self.query(&within(incarnation, sql), parameters);
        self.restores.run(&|writes| self.look_up(writes), query)
    }

    /// Each has [`RECORD_COLUMNS`].
    fn records(&self, condition: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>> {
        let select = format!(
            "SELECT {RECORD_COLUMNS} FROM {{s}}.records_v2 WHERE {condition} AND {{same}} ORDER BY name"
        );
        let (rows, incarnation) = self.checked(&select, parameters)?;
        // Some locks are not written durably, and a crash may take them back.
        let lasting =
            rows.iter().filter(|row| !row.get::<_, &[u8]>(0).starts_with(CONTROL.as_bytes()));
        let writes = lasting.filter_map(|row| row.get::<_, Option<i64>>(3).zip(row.get(4)));
        self.restores.note_writes(&incarnation, writes);
        Ok(rows)
    }

    /// Only a look at the mark expects that there may be no tables, or those of another format.
    fn mark(&self) -> Result<Vec<Row>> {
        let read_from = |table: &str| {
            let select = format!("SELECT name, data, changed FROM {{s}}.{table} WHERE name = $1");
            self.query(&select, &[(&MARK.as_bytes(), Type::BYTEA)])
        };
        let is_absent = |error: &Error| error.kind() == ErrorKind::NotFound;
        read_from("records_v2")
            .or_else(|error| if is_absent(&error) { read_from("records") } else { Err(error) })
            .or_else(|error| if is_absent(&error) { Ok(Vec::new()) } else { Err(error) })
    }

    /// It is one transaction.
    pub fn run_script(&self, script: &str) -> Result<()> {
        let script = self.in_schema(script);
        self.pool
            .run(&mut Attempts::new(self.patience), |it, _| it.run_script(&script, self.patience))
    }

    /// The packs from the one that would hold `id` on.
    fn packs_from(&self, columns: &str, id: ObjectId, count: usize) -> Result<Vec<Row>> {
        let select = format!(
            "SELECT {columns} FROM {{s}}.packs_v2 WHERE first >= (SELECT max(first) FROM {{s}}.packs_v2 WHERE first <= $1)
             AND {{same}} ORDER BY first LIMIT {count}"
        );
        Ok(self.checked(&select, &[(&key(id), Type::INT8)])?.0)
    }

    fn vacuum(&self, how: &str) -> Result<()> {
        let vacuum = format!("VACUUM {how} {{s}}.packs_v2, {{s}}.records_v2, {{s}}.writers");
        self.query_for(LONG_SILENCE, &vacuum, &[]).map(drop)
    }
}

impl Storage for Postgres {
    fn traits(&self) -> Traits {
        let [poll, tick, trust, linger] = [8, 200, 100, 4].map(Duration::from_millis);
        let remnants = "PostgreSQL's write-ahead log, replicas and backups, and old rows that its open transactions still see";
        Traits { timings: Timings { poll, tick, trust, is_remote: true }, linger, remnants }
    }

    fn prepare(&self) -> Result<()> {
        let tables = "SELECT c.relname::text FROM pg_namespace n
            LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relkind = 'r' WHERE n.nspname = $1";
        let found = self.query(tables, &[(&self.name, Type::TEXT)])?;
        let mut names = found.iter().filter_map(|row| row.get::<_, Option<&str>>(0));
        if let Some(other) = names.find(|it| !["packs_v2", "records_v2", "writers"].contains(it)) {
            let message = format!(
                "schema {} has the table {other:?}; add ?schema= with a new or an empty one",
                self.name
            );
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        // Even IF NOT EXISTS takes the right to create a schema, which its owner may lack.
        let schema = if found.is_empty() { "CREATE SCHEMA IF NOT EXISTS {s};" } else { "" };
        self.run_script(&SCHEMA.replacen(";\n", &format!(";\n{schema}\n"), 1))
    }

    fn write(&self, Write { objects, swap, fence, durable, .. }: Write) -> Result<Outcome> {
        let (mut firsts, mut directories, mut contents) = (Vec::new(), Vec::new(), Vec::new());
        for mut batch in objects.chunk_by(|a, b| a.id.batch() == b.id.batch()) {
            while let Some(first) = batch.first() {
                let mut sizes = batch
                    .iter()
                    .scan(0, |sum, it| Some(std::mem::replace(sum, *sum + it.bytes.len())));
                let count = sizes.position(|before| before >= PACK_BYTES).unwrap_or(batch.len());
                let (directory, data) =
                    pack::join(batch.split_off(..count).expect("it has as many"));
                firsts.push(key(first.id));
                directories.push(directory);
                contents.push(data);
            }
        }
        let (writer, last) =
            self.writers.lock().unpoisoned().pop().unwrap_or((random_u64() as i64, 0));
        let (number, fence) = (last + 1, fence.as_deref().map(str::as_bytes));
        let name = swap.as_ref().map(|it| it.name.as_bytes());
        let (expected, new) = swap.as_ref().map_or((&None, &None), |it| (&it.expected, &it.new));
        let parameters: [Parameter<'_>; 10] = [
            (&writer, Type::INT8),
            (&number, Type::INT8),
            (&durable, Type::BOOL),
            (&firsts, Type::INT8_ARRAY),
            (&directories, Type::BYTEA_ARRAY),
            (&contents, Type::BYTEA_ARRAY),
            (&name, Type::BYTEA),
            (expected, Type::BYTEA),
            (new, Type::BYTEA),
            (&fence, Type::BYTEA),
        ];
        // The function may wait for a restore that has the tables locked, so the check is repeated.
        let call =
            "SELECT {s}.write_v2($1, $2, $3, $4, $5, $6, $7, $8, $9, $10), {same} WHERE {same}";
        let (mut attempts, seen) = (Attempts::new(self.patience), self.restores.seen_so_far());
        let write = |incarnation: &str| {
            let call = self.in_schema(&within(incarnation, call));
            self.pool.run(&mut attempts, |it, timeout| it.query(&call, &parameters, timeout))
        };
        let written = interrupt::shielded(|| self.restores.run(&|it| self.look_up(it), write));
        // After a failure the writer is not used again, or its next write could pass for this one.
        let (rows, incarnation) = written
            .map_err(|it| if attempts.is_in_doubt && swap.is_some() { in_doubt(it) } else { it })?;
        self.writers.lock().unpoisoned().push((writer, number));
        if durable {
            self.restores.note_own_write(&incarnation, (writer, number), &seen);
        }
        Ok(match rows[0].get::<_, i32>(0) {
            0 => Outcome::Done,
            1 => Outcome::Lost,
            _ => Outcome::Fenced,
        })
    }

    fn read(&self, name: &str) -> Result<Option<Stamped>> {
        let rows = match name {
            MARK => self.mark()?,
            _ => self.records("name = $1", &[(&name.as_bytes(), Type::BYTEA)])?,
        };
        Ok(rows.first().map(|row| {
            let since =
                row.get::<_, std::time::SystemTime>(2).duration_since(std::time::UNIX_EPOCH);
            Stamped {
                bytes: row.get(1),
                time: Timestamp::default().plus(since.unwrap_or_default()),
            }
        }))
    }

    fn list(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        // No UTF-8 text holds the byte 0xff.
        let end =
            if prefix.is_empty() { CONTROL.into() } else { [prefix.as_bytes(), &[0xff]].concat() };
        let ends: [Parameter<'_>; 2] = [(&prefix.as_bytes(), Type::BYTEA), (&end, Type::BYTEA)];
        let rows = self.records("name >= $1 AND name < $2", &ends)?;
        Ok(rows
            .iter()
            .map(|row| (String::from_utf8_lossy(row.get(0)).into_owned(), row.get(1)))
            .collect())
    }

    fn fetch(&self, id: ObjectId, ahead_bytes: usize) -> Result<Vec<Object>> {
        let mut objects = Vec::new();
        for row in
            self.packs_from("first, directory, data", id, ahead_bytes.div_ceil(USUAL_PACK_BYTES))?
        {
            let (batch, directory) = directory(&row)?;
            objects.extend(pack::within(batch, directory, 0, row.get(2)));
        }
        Ok(objects)
    }

    fn has_object(&self, id: ObjectId) -> Result<bool> {
        let rows = self.packs_from("first, directory", id, 1)?;
        rows.first().map_or(Ok(false), |row| Ok(ids_in(row)?.any(|it| it == id)))
    }

    fn list_objects(&self) -> Result<Vec<ObjectId>> {
        let select = "SELECT first, directory FROM {s}.packs_v2 WHERE first > $1 AND {same} ORDER BY first LIMIT $2";
        let (mut ids, mut after) = (Vec::new(), 0i64);
        loop {
            let (rows, _) =
                self.checked(select, &[(&after, Type::INT8), (&ROWS_PER_LISTING, Type::INT8)])?;
            rows.iter().try_for_each(|row| ids_in(row).map(|own| ids.extend(own)))?;
            match rows.last().filter(|_| rows.len() as i64 == ROWS_PER_LISTING) {
                Some(last) => after = last.get(0),
                None => return Ok(ids),
            }
        }
    }

    fn drop_objects(&self, ids: &[ObjectId]) -> Result<()> {
        let select = "SELECT first, directory, data FROM {s}.packs_v2 WHERE first IN (
            SELECT (SELECT max(first) FROM {s}.packs_v2 WHERE first <= id) FROM unnest($1) id) AND {same}";
        // A pack that someone else has rewritten meanwhile is left alone, and looked at again.
        let rewrite =
            "WITH given (first, old, directory, data) AS (SELECT * FROM unnest($1, $2, $3, $4) WHERE {same}),
            deleted AS (DELETE FROM {s}.packs_v2 p USING given g
                WHERE (p.first, p.directory) = (g.first, g.old) AND g.directory = '' RETURNING 1),
            changed AS (UPDATE {s}.packs_v2 p SET directory = g.directory, data = g.data FROM given g
                WHERE (p.first, p.directory) = (g.first, g.old) AND g.directory != '' RETURNING 1)
            SELECT (SELECT count(*) FROM deleted) + (SELECT count(*) FROM changed)";
        let mut chunks = ids.chunks(OBJECTS_PER_DROP).peekable();
        while let Some(chunk) = chunks.peek() {
            let keys: Vec<_> = chunk.iter().copied().map(key).collect();
            let (rows, _) = self.checked(select, &[(&keys, Type::INT8_ARRAY)])?;
            let (mut firsts, mut olds, mut directories, mut contents) =
                (Vec::<i64>::new(), Vec::new(), Vec::new(), Vec::new());
            for row in &rows {
                let (batch, old) = directory(row)?;
                let (directory, data) = pack::join(&pack::survivors(batch, old, row.get(2), ids)?);
                if directory != old {
                    firsts.push(row.get(0));
                    olds.push(old);
                    directories.push(directory);
                    contents.push(data);
                }
            }
            let bytes = Type::BYTEA_ARRAY;
            let parameters: [Parameter<'_>; 4] = [
                (&firsts, Type::INT8_ARRAY),
                (&olds, bytes.clone()),
                (&directories, bytes.clone()),
                (&contents, bytes),
            ];
            if firsts.is_empty()
                || self.checked(rewrite, &parameters)?.0[0].get::<_, i64>(0) == firsts.len() as i64
            {
                chunks.next();
            }
        }
        Ok(())
    }

    fn stored_bytes(&self) -> Result<u64> {
        let sum =
            "SELECT ((SELECT coalesce(sum(length(directory) + length(data)), 0) FROM {s}.packs_v2)
            + (SELECT coalesce(sum(length(name) + length(data)), 0) FROM {s}.records_v2))::bigint";
        Ok(self.query_for(LONG_SILENCE, sum, &[])?[0].get::<_, i64>(0) as u64)
    }

    fn reclaim(&self, thorough: bool) -> Result<()> {
        self.query("DELETE FROM {s}.writers WHERE changed < now() - interval '1 day'", &[])?;
        let is_small = thorough && self.stored_bytes()? <= MAX_REWRITE_BYTES;
        self.vacuum(if is_small { "(FULL, SKIP_LOCKED)" } else { "(SKIP_LOCKED, TRUNCATE false)" })
    }

    /// Every node waits behind a rewrite that waits for its lock, so that wait is kept short.
    /// `VACUUM FULL` could not be given a limit through a pooler.
    fn scrub(&self) -> Result<()> {
        for table in ["packs_v2", "records_v2"] {
            let rewrite = format!(
                "SET LOCAL lock_timeout = '300ms'; CLUSTER {{s}}.{table} USING {table}_pkey"
            );
            let (script, mut attempts) = (self.in_schema(&rewrite), Attempts::new(self.patience));
            let done = self.pool.run(&mut attempts, |it, _| it.run_script(&script, LONG_SILENCE));
            done.map_err(|it| {
                it.context("a rewrite takes the tables' owner, and no dump or other long reader")
            })?;
        }
        Ok(())
    }

    fn enforce_fences(&self, _: &[&str]) -> Result<()> {
        Ok(())
    }

    fn is_restored(&self) -> bool {
        self.restores.has_happened()
    }

    fn generation(&self) -> u64 {
        self.restores.restarts()
    }

    fn rest(&self) {
        self.pool.close_idle();
    }
}
