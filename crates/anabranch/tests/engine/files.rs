//! Opening files: ours, other people's, and ones that a crash left behind.

use std::fs;
use std::sync::Barrier;

use anabranch::ErrorKind::*;
use anabranch::{Database, ErrorKind, State};
use anabranch_store::backend::{Backend, FileBackend, Object, ObjectId, Outcome, Write};

use crate::support::{Sql as _, *};

#[track_caller]
fn assert_refused_unchanged(file: &File, kind: ErrorKind, words: &str) {
    let before = (fs::read(file.path()).unwrap(), file.names_in_folder());
    fails(Database::open(file.path()), kind, words);
    assert!((fs::read(file.path()).unwrap(), file.names_in_folder()) == before);
}

#[test]
fn a_file_that_is_not_ours_is_left_alone() {
    let file = File::new();
    fs::write(file.path(), "id,name\n1,ada\n").unwrap();
    assert_refused_unchanged(&file, Format, "not an Anabranch database");
}

#[test]
fn a_plain_sqlite_file_points_to_import() {
    for mode in ["delete", "wal"] {
        let file = File::new();
        let plain = rusqlite::Connection::open(file.path()).unwrap();
        plain.execute_batch(&format!("pragma journal_mode = {mode}; create table t (v)")).unwrap();
        drop(plain);
        assert_refused_unchanged(&file, Format, "anabranch import");
    }
}

#[test]
fn a_newer_format_asks_for_an_upgrade() {
    let file = File::new();
    drop(file.open());
    rusqlite::Connection::open(file.path())
        .unwrap()
        .pragma_update(None, "user_version", 3)
        .unwrap();
    assert_refused_unchanged(&file, Format, "version 3, and this release reads up to 2; upgrade");
}

#[test]
fn a_bad_path_says_why() {
    let file = File::new();
    fails(
        Database::open(file.path().with_file_name("no/folder.db")),
        NotFound,
        "folder does not exist",
    );
    fails(
        Database::open_with(file.path(), options(|options| options.create = false)),
        NotFound,
        "no database",
    );
    fails(Database::open(file.path().parent().unwrap()), InvalidInput, "directory");
    fails(Database::open(""), InvalidInput, "empty");
    assert!(file.names_in_folder().is_empty());
}

#[test]
fn a_cut_or_overwritten_file_is_damage() {
    let file = File::new();
    fill(&file.open().main(), "t", 200);
    let mut whole = fs::read(file.path()).unwrap();
    // Without the zeros of its reserve.
    whole.truncate((whole.iter().rposition(|byte| *byte != 0).unwrap() + 1).next_multiple_of(4096));
    let mut overwritten = whole.clone();
    overwritten[whole.len() / 2..][..8192].fill(0x55);
    for damaged in [&whole[..whole.len() / 2], &whole[..100], &overwritten] {
        fs::write(file.path(), damaged).unwrap();
        fails(Database::open(file.path()).and_then(|db| db.check()), Corrupt, "damaged");
    }
}

#[test]
fn many_threads_create_one_file_at_once() {
    for _ in seeds(3) {
        let (file, start) = (File::new(), Barrier::new(8));
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    start.wait();
                    let script = "create table if not exists t (v); insert into t values (1)";
                    file.open().main().execute_script(script).unwrap();
                });
            }
        });
        assert_eq!(file.names_in_folder(), ["test.db"]);
        let main = file.open().main();
        assert_eq!(main.sql("select count(*) from t"), "8");
        assert_eq!(main.log(None).unwrap().len(), 9);
    }
}

/// The files of an open database, with its lease and spilled pages, are what a crash leaves.
#[test]
fn after_a_crash_and_a_collection_every_branch_and_checkpoint_opens() {
    let (file, crashed) = (File::new(), File::new());
    let main = file.open_with(|options| options.cache_bytes = TINY_CACHE_BYTES).main();
    fill(&main, "t", 10);
    let thread = main.fork("fork").unwrap().thread("t1").unwrap();
    let checkpoint = thread.save(&state(1), &State::new()).unwrap();
    thread.branch().sql("delete from t");
    let mut transaction = main.transaction(None).unwrap();
    transaction.sql(&format!("insert into t (v) select randomblob(1000) from {}", series(4000)));
    file.copy_as_crashed(&crashed);

    let db = crashed.open();
    keep_history(&db, std::time::Duration::ZERO).unwrap();
    let collection = db.gc().unwrap();
    assert!(
        collection.bytes_before > 1_000_000 && collection.bytes_after < 200_000,
        "{collection:?}"
    );
    db.check().unwrap();
    assert_eq!(db.main().sql("select count(*) from t"), "10");
    let rewound = db
        .branch("fork")
        .unwrap()
        .thread("t1")
        .unwrap()
        .fork(None, Some(&checkpoint), None)
        .unwrap();
    assert_eq!(rewound.load(None).unwrap(), Some(state(1)));
    assert_eq!(rewound.branch().sql("select count(*) from t"), "10");
}

#[test]
fn an_object_that_another_connection_has_dropped_is_gone() {
    let file = File::new();
    let backend = FileBackend::open(&file.path(), true, DAY).unwrap();
    let ids = [2, 3].map(|slot| ObjectId::new(1, slot));
    let objects = ids.map(|id| Object { id, bytes: vec![id.slot() as u8] }).into();
    assert_eq!(backend.write(Write { objects, ..Write::default() }).unwrap(), Outcome::Done);
    assert_eq!(ids.map(|id| backend.read_object(id).unwrap()), [Some(vec![2]), Some(vec![3])]);
    rusqlite::Connection::open(file.path()).unwrap().execute("delete from packs_v2", []).unwrap();
    assert_eq!(ids.map(|id| backend.has_object(id).unwrap()), [false; 2]);
}
