//! `check` reads only what a fork has changed, and still finds all that SQLite's whole check does.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anabranch::ErrorKind::*;
use anabranch::{Branch, CommitInfo, Database, State};
use anabranch_store::backend::Backend;
use anabranch_store::{Draft, Event, PAGE_SIZE, Store, StoreOptions, Update, Volume};
use fastrand::Rng;
use rusqlite::Connection;

use crate::support::{Sql as _, *};

type Page = [u8; PAGE_SIZE];

/// Tables of each kind, with free pages, and with rows that lack a later column.
fn create_tables(main: &Branch, rows: u64) {
    let (all, some) = (series(rows), series(rows / 20));
    let script = format!(
        "create table t (id integer primary key, name text not null collate nocase unique,
             n integer check (n >= 0), r real, twice as (n * 2) stored, pad);
         create index t_n on t (n + 1 desc) where n % 3;
         create table keyed (k text, n int, v any, primary key (n, k)) strict, without rowid;
         create index keyed_v on keyed (v);
         create table plain (a, b);
         create table large (id integer primary key autoincrement, v);
         create virtual table words using fts5 (body);
         create trigger copy after insert on t begin insert into plain (a, b) values (new.id, 0); end;
         insert into t (id, name, n, r, pad) select n * 4, 'Name' || n, n, n, zeroblob(60) from {all};
         insert into keyed select printf('%.*c', iif(n % 50, 30, 1500), 'k'), n, n from {all};
         insert into large (v) select printf('%.*c', 9000, 'v') from {some};
         insert into words values ('some words');
         delete from large where id % 5 = 0;
         alter table plain add c default 5"
    );
    main.execute_script(&script).unwrap();
}

const KINDS_OF_CHANGE: u64 = 12;

/// `at` is one of the rows.
fn change(fork: &Branch, kind: u64, at: u64) {
    let (id, large, many) = (at * 4, at / 20 + 1, series(40));
    fork.sql(&match kind {
        0 => format!("update t set n = n + 1, r = 0.5 where id = {id}"),
        1 => format!("insert or replace into t (id, name, n) values ({id} + 1, 'new{at}', 1)"),
        2 => format!("delete from t where id between {id} and {id} + 240"),
        3 => format!("update t set pad = zeroblob(700) where id between {id} and {id} + 30"),
        4 => format!("update keyed set v = 'changed' where n = {at}"),
        5 => format!("delete from keyed where n between {at} and {at} + 60"),
        6 => format!("insert or replace into keyed select 'new' || n, {at}, n from {many}"),
        7 => format!("update plain set b = 'changed' where rowid = {at}"),
        8 => format!("update large set v = substr(v, 2) || 'w' where id = {large}"),
        9 => format!("delete from large where id = {large}"),
        10 => "insert into large (v) values (printf('%.*c', 14000, 'x'))".to_owned(),
        _ => format!("update t set name = upper(name) where id = {id}"),
    });
}

#[test]
fn checking_grows_with_the_forks_and_not_with_their_tables_and_threads() {
    let [small, large] = [1, 10].map(|scale| {
        let (probe, rows) = (Probe::on(&storage()), 3000 * scale);
        let main = probe.open(|_| {}).main();
        create_tables(&main, rows);
        let save = |branch: &Branch, thread: u64| {
            let state = State::from_iter([("text".into(), format!("{thread:02000}").into())]);
            branch.thread(&thread.to_string()).unwrap().save(&state, &State::new()).unwrap();
        };
        (0..100 * scale).for_each(|thread| save(&main, thread));
        let db = probe.open(|options| options.cache_bytes = 0);
        let reads = || probe.reads_during(|| db.check().unwrap());
        let alone = reads();
        for n in 0..KINDS_OF_CHANGE * 2 {
            let fork = main.fork(&format!("fork-{n}")).unwrap();
            change(&fork, n % KINDS_OF_CHANGE, 1 + n * rows / 25);
            save(&fork, 10_000 + n);
        }
        let (written, with_forks) = (probe.objects_written.load(SeqCst), reads());
        assert_eq!(probe.objects_written.load(SeqCst), written);
        with_forks - alone
    });
    // Only the trees are deeper.
    assert!(large <= small * 2, "{small} reads have become {large}");
}

fn store_on(storage: &Arc<dyn Backend>) -> Store {
    let options = StoreOptions { automatic_collection: false, ..StoreOptions::default() };
    Store::open(storage.clone(), options, || unreachable!()).unwrap()
}

/// Makes `draft` the branch's tables, or else its threads, under valid checksums.
fn publish(store: &Store, branch: &str, draft: Draft, is_main: bool) {
    let mut update = Update::new(&store.branch(branch).unwrap());
    match is_main {
        true => update.commit(draft, CommitInfo::default(), None).unwrap(),
        false => update.set_agent(draft).unwrap(),
    }
    update.record(Event::new("test", "damage"));
    update.publish().unwrap();
}

/// Stock SQLite, on a copy in memory.
fn copy_of(draft: &Draft) -> rusqlite::Result<Connection> {
    let pages = (0..draft.page_count()).map(|index| *draft.page(index).unwrap());
    let (bytes, mut db) =
        (pages.collect::<Vec<_>>().into_flattened(), Connection::open_in_memory()?);
    db.deserialize_read_exact(rusqlite::MAIN_DB, &bytes[..], bytes.len(), false)?;
    Ok(db)
}

fn passes_in_sqlite(draft: &Draft) -> bool {
    let verdict = copy_of(draft)
        .and_then(|db| db.query_row("pragma integrity_check(1)", [], |row| row.get(0)));
    verdict == Ok("ok".to_owned())
}

/// Spoils one of the pages that a fork has changed, or now and then another.
fn damage(random: &mut Rng, base: &Volume, fork: &Volume) -> Draft {
    let (mut draft, count) = (Draft::new(fork.clone()), fork.page_count());
    let mut changed = base.pages_changed_in(fork).unwrap();
    changed.retain(|index| *index < count);
    changed.push(random.u32(1..count));
    let [index, other] = [(); 2].map(|()| changed[random.usize(..changed.len())]);
    let (old, mut page): (Page, Page) =
        (*base.shared_page(index).unwrap(), *fork.shared_page(index).unwrap());
    let be16 = |page: &Page, at: usize| usize::from(u16::from_be_bytes([page[at], page[at + 1]]));
    let header = if page[0] < 10 { 12 } else { 8 };
    let cells = be16(&page, 3).clamp(1, 1000);
    let [pointer, second] = [(); 2].map(|()| header + 2 * random.usize(..cells));
    let differing: Vec<_> = (0..PAGE_SIZE).filter(|at| old[*at] != page[*at]).collect();
    let at = match random.u8(..6) {
        // Its other fields are shown to SQLite with values of the connection's own.
        _ if index == 0 => random.choice([31, 35, 39, 55, 67, 4000]).unwrap(),
        _ if index == 1 && random.bool() => {
            other.saturating_sub(2) as usize * 5 + random.usize(..5)
        }
        0 => random.usize(..12),
        1 => pointer + 1,
        2 => be16(&page, pointer) + random.usize(..8),
        3 => be16(&page, 1) + random.usize(..4),
        4 => random.choice(differing).unwrap_or(0),
        _ => random.usize(..PAGE_SIZE),
    }
    .min(PAGE_SIZE - 1);
    match random.u8(..if index == 0 { 6 } else { 12 }) {
        0 | 1 => page[at] = page[at].wrapping_add(1),
        2 | 3 => page[at] = page[at].wrapping_sub(1),
        4 => page[at] ^= 1 << random.u8(..8),
        5 => page[at] = random.u8(..),
        6 => page = old,
        7 => page = *fork.shared_page(other).unwrap(),
        8 => (0..2).for_each(|byte| page.swap(pointer + byte, second + byte)),
        9 => page[at.max(3) - 3..][..4].copy_from_slice(&(other + 1).to_be_bytes()),
        10 => page[at..].copy_from_slice(&old[at..]),
        // A page more or less, of which the header knows.
        _ => {
            let (count, mut first) = (count + 1 - 2 * random.u32(..2), *draft.page(0).unwrap());
            first[28..32].copy_from_slice(&count.to_be_bytes());
            draft.write_page(0, &first).unwrap();
            draft.truncate(count);
            return draft;
        }
    }
    draft.write_page(index, &page).unwrap();
    draft
}

#[test]
fn check_agrees_with_sqlite_on_damaged_forks() {
    const ROWS: u64 = 600;
    let storage = storage();
    let db = Database::on_backend(storage.clone(), options(|_| {})).unwrap();
    let (main, store) = (db.main(), store_on(&storage));
    create_tables(&main, ROWS);
    // So that a fork's changes are small against the volume.
    main.sql("create table ballast as select zeroblob(1000000)");
    let volume = |name: &str| store.branch(name).unwrap().main().unwrap().volume;
    let mut verdicts = [0, 0];
    for seed in seeds(400) {
        let (mut random, fork) = (Rng::with_seed(seed), main.fork("fork").unwrap());
        for _ in 0..random.u8(1..4) {
            change(&fork, random.u64(..KINDS_OF_CHANGE), random.u64(1..=ROWS));
        }
        let draft = damage(&mut random, &volume("main"), &volume("fork"));
        let passes = passes_in_sqlite(&draft);
        publish(&store, "fork", draft, true);
        let outcome = db.check();
        assert_eq!(outcome.is_ok(), passes, "seed {seed}: {outcome:?}");
        verdicts[usize::from(passes)] += 1;
        fork.purge().unwrap();
    }
    assert!(verdicts.iter().all(|count| *count > 40), "{verdicts:?}");
}

/// Runs `script` in stock SQLite, on the tables or the threads of a new fork.
fn check_after(db: &Database, store: &Store, is_main: bool, script: &str) -> anabranch::Result<()> {
    let fork = db.main().fork("fork").unwrap();
    let view = store.branch("fork").unwrap();
    let volume = if is_main { view.main().unwrap().volume } else { view.agent().unwrap() };
    let mut draft = Draft::new(volume);
    let mut copy = copy_of(&draft).unwrap();
    copy.execute_batch(script).unwrap();
    for (index, page) in (0..).zip(copy.serialize(rusqlite::MAIN_DB).unwrap().as_chunks().0) {
        draft.write_page(index, page).unwrap();
    }
    publish(store, "fork", draft, is_main);
    let outcome = db.check().map(drop);
    fork.purge().and(outcome)
}

#[test]
fn well_formed_pages_with_wrong_rows_are_found() {
    let storage = storage();
    let db = Database::on_backend(storage.clone(), options(|_| {})).unwrap();
    let store = store_on(&storage);
    create_tables(&db.main(), 600);
    let long = State::from_iter([("text".into(), "long ".repeat(500).into())]);
    db.main().thread("one").unwrap().save(&long, &State::new()).unwrap();
    let unchecked = "pragma ignore_check_constraints = on; update t set n = -3 where id = 12";
    for (is_main, script, words) in [
        (true, unchecked, "CHECK constraint"),
        (true, "update words_content set c0 = 'other'", "FTS5"),
        (false, "delete from parts", ""),
        (false, "insert into part_hashes values (-1, 'one', 0)", "is listed as running"),
        (false, "update checkpoints set has_next = 1", "is listed as done"),
    ] {
        fails(check_after(&db, &store, is_main, script), Corrupt, words);
    }
    check_after(&db, &store, true, "update t set n = 4 where id = 12").unwrap();
}
