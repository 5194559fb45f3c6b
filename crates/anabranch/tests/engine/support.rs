//! Databases, a clock and a back end that tests control, and short ways to assert on SQL.

use std::hash::{BuildHasher, Hash};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use anabranch::{
    Branch, Clock, Connection, Database, Durability, Error, ErrorKind, Options, Result, Rows,
    Snapshot, State, Timestamp, Transaction, Value,
};
use anabranch_store::IdHasher;
use anabranch_store::backend::{Backend, Lock, MemoryBackend, ObjectId, Outcome, Timings, Write};

pub const DAY: Duration = Duration::from_secs(24 * 3600);
/// Small enough that a few hundred rows spill.
pub const TINY_CACHE_BYTES: usize = 64 << 10;

/// `ANABRANCH_SEEDS` can only raise the number.
pub fn seeds(at_least: u64) -> Range<u64> {
    let wanted = std::env::var("ANABRANCH_SEEDS").map_or(0, |text| text.parse().expect("a number"));
    0..at_least.max(wanted)
}

pub fn options(change: impl FnOnce(&mut Options)) -> Options {
    let mut options = Options::default();
    (options.durability, options.automatic_gc) = (Durability::Relaxed, false);
    options.timeout = Duration::from_secs(60);
    change(&mut options);
    options
}

pub fn memory(change: impl FnOnce(&mut Options)) -> Database {
    Database::open_with(":memory:", options(change)).unwrap()
}

/// The main branch of a new database, after `script`.
pub fn main_with(script: &str) -> Branch {
    let main = memory(|_| {}).main();
    main.execute_script(script).unwrap();
    main
}

/// A database file in a folder of its own.
pub struct File(tempfile::TempDir);

impl File {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self) -> std::path::PathBuf {
        self.0.path().join("test.db")
    }

    pub fn open(&self) -> Database {
        self.open_with(|_| {})
    }

    pub fn open_with(&self, change: impl FnOnce(&mut Options)) -> Database {
        Database::open_with(self.path(), options(change)).unwrap()
    }

    pub fn names_in_folder(&self) -> Vec<std::ffi::OsString> {
        self.0.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect()
    }

    /// What a crash would leave of a database that is open.
    pub fn copy_as_crashed(&self, target: &Self) {
        for name in self.names_in_folder().iter().filter(|it| *it != "test.db-shm") {
            std::fs::copy(self.0.path().join(name), target.0.path().join(name)).unwrap();
        }
    }

    /// With the logs.
    pub fn disk_bytes(&self) -> u64 {
        self.0
            .path()
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().metadata().unwrap().len())
            .sum()
    }
}

/// Stands still until it is advanced.
pub struct TestClock(AtomicI64);

impl TestClock {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(AtomicI64::new(1_800_000_000_000_000)))
    }

    pub fn advance(&self, by: Duration) {
        self.0.fetch_add(by.as_micros() as i64, SeqCst);
    }

    pub fn set(&self, time: Timestamp) {
        self.0.store(time.micros(), SeqCst);
    }
}

impl Clock for TestClock {
    fn now(&self) -> Timestamp {
        Timestamp::from_micros(self.0.load(SeqCst))
    }
}

pub fn with_clock() -> (Database, Arc<TestClock>) {
    let clock = TestClock::new();
    (memory(|options| options.clock = clock.clone()), clock)
}

/// One handle's view of a back end. It counts and fails only the calls of the thread that made
/// it, so that the handle's background work does not disturb the numbering.
pub struct Probe {
    inner: Arc<dyn Backend>,
    owner: ThreadId,
    pub calls: AtomicU64,
    /// A hash of the calls so far, with what they named.
    pub trace: AtomicU64,
    /// Keeps the background from working, and what has been read from expiring.
    pub is_timeless: AtomicBool,
    pub reads: AtomicU64,
    pub objects_written: AtomicU64,
    /// The number of the call that fails; 0 for none.
    pub fail_at: AtomicU64,
    /// Whether the failing call takes effect, and only its reply is lost.
    pub lose_reply: AtomicBool,
    pub fail_writes: AtomicBool,
    /// Commits wait while this is set, as for a slow disk.
    pub stall_commits: AtomicBool,
    pub commits: AtomicU64,
    /// Cuts off the background work, as if the process were stopped.
    pub unresponsive: AtomicBool,
    pub damaged: Mutex<Option<ObjectId>>,
}

pub fn storage() -> Arc<dyn Backend> {
    Arc::new(MemoryBackend::default())
}

fn injected() -> Error {
    Error::new(ErrorKind::Storage, "injected fault")
}

impl Probe {
    pub fn on(inner: &Arc<dyn Backend>) -> Arc<Self> {
        Arc::new(Self {
            inner: inner.clone(),
            owner: thread::current().id(),
            calls: 0.into(),
            trace: 0.into(),
            is_timeless: false.into(),
            reads: 0.into(),
            objects_written: 0.into(),
            fail_at: 0.into(),
            lose_reply: false.into(),
            fail_writes: false.into(),
            stall_commits: false.into(),
            commits: 0.into(),
            unresponsive: false.into(),
            damaged: Mutex::default(),
        })
    }

    pub fn open(self: &Arc<Self>, change: impl FnOnce(&mut Options)) -> Database {
        Database::on_backend(self.clone(), options(change)).unwrap()
    }

    pub fn reads_during<T>(&self, work: impl FnOnce() -> T) -> u64 {
        let before = self.reads.load(SeqCst);
        work();
        self.reads.load(SeqCst) - before
    }

    fn is_owner(&self) -> bool {
        thread::current().id() == self.owner
    }

    fn call<T>(&self, about: impl Hash, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.is_owner() {
            return if self.unresponsive.load(SeqCst) { Err(injected()) } else { work() };
        }
        self.trace.store(IdHasher::default().hash_one((self.trace.load(SeqCst), about)), SeqCst);
        if self.calls.fetch_add(1, SeqCst) + 1 != self.fail_at.load(SeqCst) {
            return work();
        }
        if self.lose_reply.load(SeqCst) {
            work()?;
        }
        Err(injected())
    }

    fn read<T>(&self, about: impl Hash, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.reads.fetch_add(self.is_owner().into(), SeqCst);
        self.call(about, work)
    }
}

impl Backend for Probe {
    fn write(&self, write: Write) -> Result<Outcome> {
        let is_of_branch = write.swap.as_ref().is_some_and(|swap| swap.name.starts_with("ref/"));
        if is_of_branch && !write.objects.is_empty() {
            self.commits.fetch_add(1, SeqCst);
            eventually(|| !self.stall_commits.load(SeqCst));
        }
        if self.fail_writes.load(SeqCst) && !write.objects.is_empty() {
            return Err(injected());
        }
        self.objects_written.fetch_add(write.objects.len() as u64, SeqCst);
        let name = write.swap.as_ref().map(|swap| swap.name.clone());
        self.call((name, write.objects.len()), || self.inner.write(write))
    }

    fn read_object(&self, id: ObjectId) -> Result<Option<Vec<u8>>> {
        let mut found = self.read(id, || self.inner.read_object(id))?;
        if let Some(bytes) = found.as_mut().filter(|_| *self.damaged.lock().unwrap() == Some(id)) {
            let middle = bytes.len() / 2;
            bytes[middle] ^= 1;
        }
        Ok(found)
    }

    fn list_objects(&self) -> Result<Vec<ObjectId>> {
        self.read("list", || self.inner.list_objects())
    }

    fn drop_objects(&self, ids: &[ObjectId]) -> Result<()> {
        self.call(ids, || self.inner.drop_objects(ids))
    }

    fn read_record(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.read(name, || self.inner.read_record(name))
    }

    fn list_records(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        self.read(prefix, || self.inner.list_records(prefix))
    }

    fn lock(&self, name: &str, wait: Duration) -> Result<Option<Lock>> {
        self.call(name, || self.inner.lock(name, wait))
    }

    fn is_locked(&self, name: &str) -> Result<bool> {
        self.call(name, || self.inner.is_locked(name))
    }

    fn stored_bytes(&self) -> Result<u64> {
        self.call("size", || self.inner.stored_bytes())
    }

    fn reclaim(&self, thorough: bool) -> Result<()> {
        self.call("reclaim", || self.inner.reclaim(thorough))
    }

    fn scrub(&self) -> Result<()> {
        self.call("scrub", || self.inner.scrub())
    }

    fn verify(&self) -> Result<()> {
        self.call("verify", || self.inner.verify())
    }

    fn timings(&self) -> Timings {
        match self.is_timeless.load(SeqCst) {
            true => Timings { tick: DAY, trust: DAY, ..self.inner.timings() },
            false => self.inner.timings(),
        }
    }

    fn is_superseded(&self) -> bool {
        self.inner.is_superseded()
    }

    fn reopen(&self) -> Result<Arc<dyn Backend>> {
        self.inner.reopen()
    }
}

/// Anything that runs SQL.
pub trait Sql: Sized {
    fn attempt(self, sql: &str) -> Result<Rows>;

    /// The rows as text: `1|a 2|b`.
    #[track_caller]
    fn sql(self, sql: &str) -> String {
        match self.attempt(sql) {
            Ok(rows) => show(&rows),
            Err(error) => panic!("{sql}: {error:?}"),
        }
    }

    #[track_caller]
    fn refuses(self, sql: &str, kind: ErrorKind, words: &str) {
        println!("{sql}");
        fails(self.attempt(sql), kind, words);
    }
}

macro_rules! runs_sql {
    ($($handle:ty),*) => {$(
        impl Sql for $handle {
            fn attempt(self, sql: &str) -> Result<Rows> {
                self.execute(sql, ())
            }
        }
    )*};
}

runs_sql!(&Branch, &Snapshot, &mut Connection, &mut Transaction);

pub fn show(rows: &Rows) -> String {
    let cell = |value: &Value| match value {
        Value::Null => "null".to_owned(),
        Value::Integer(number) => number.to_string(),
        Value::Real(number) => format!("{number:?}"),
        Value::Text(text) => text.clone(),
        Value::Blob(bytes) => format!("{bytes:?}"),
    };
    let row = |row: &Vec<Value>| row.iter().map(cell).collect::<Vec<_>>().join("|");
    rows.rows.iter().map(row).collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub fn fails<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("expected {kind:?} with {words:?}, but it succeeded") };
    assert!(error.kind() == kind && error.message().contains(words), "{error:?}");
}

/// A query of `count` rows, numbered from 1 in the column `n`.
pub fn series(count: u64) -> String {
    format!(
        "(with recursive s(n) as (select 1 union all select n + 1 from s limit {count}) select n from s)"
    )
}

/// Creates `table` with about `kilobytes` of data that does not compress, a row for each.
pub fn fill(branch: &Branch, table: &str, kilobytes: u64) {
    let rows = series(kilobytes);
    let script = format!(
        "create table {table} (id integer primary key, v);
         insert into {table} (v) select randomblob(1000) from {rows}"
    );
    branch.execute_script(&script).unwrap();
}

pub fn state(step: i64) -> State {
    State::from_iter([("step".to_owned(), step.into())])
}

#[track_caller]
pub fn eventually(mut happened: impl FnMut() -> bool) {
    let started = Instant::now();
    while !happened() {
        assert!(started.elapsed() < Duration::from_secs(120), "it never happened");
        thread::sleep(Duration::from_millis(10));
    }
}

/// SQLite leaves the page at 1 GiB unused, which shifts the pointer map.
#[allow(dead_code)]
pub const LOCK_PAGE: i64 = (1 << 30) / 4096 + 1;

#[allow(dead_code)]
pub fn page_count(branch: &Branch) -> i64 {
    branch.sql("pragma page_count").parse().unwrap()
}

#[allow(dead_code)]
pub fn fill_up_to_the_lock_page(branch: &Branch) {
    branch.sql("create table ballast (v)");
    while page_count(branch) < LOCK_PAGE - 20 {
        let bytes = (LOCK_PAGE - 15 - page_count(branch)).min(4000) * 4000;
        branch.sql(&format!("insert into ballast values (zeroblob({bytes}))"));
    }
}

pub fn keep_history(db: &Database, window: Duration) -> Result<()> {
    let mut change = anabranch::Retention::default();
    change.history = Some(window);
    db.set_retention(change)
}
