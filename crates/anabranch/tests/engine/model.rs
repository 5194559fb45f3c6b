//! Random SQL and history operations, against a plain SQLite copy of every branch and commit.

use std::collections::BTreeMap;

use anabranch::{CommitId, Database, ErrorKind, ForkOptions, Value};
use fastrand::Rng;
use rusqlite::{Connection, MAIN_DB};

use crate::support::{Sql as _, *};

type Image = Vec<u8>;

fn plain(image: &Image) -> Connection {
    let mut db = Connection::open_in_memory().unwrap();
    db.deserialize_read_exact(MAIN_DB, &image[..], image.len(), false).unwrap();
    db
}

fn plain_rows(db: &Connection, sql: &str) -> rusqlite::Result<Vec<Vec<Value>>> {
    use rusqlite::types::Value as Plain;
    let mut statement = db.prepare(sql)?;
    let width = statement.column_count();
    let value = |value| match value {
        Plain::Null => Value::Null,
        Plain::Integer(number) => number.into(),
        Plain::Real(number) => number.into(),
        Plain::Text(text) => text.into(),
        Plain::Blob(bytes) => bytes.into(),
    };
    statement.query_map([], |row| (0..width).map(|i| row.get(i).map(value)).collect())?.collect()
}

/// Ids are explicit, because generated ones differ from SQLite's by design.
fn random_sql(rng: &mut Rng) -> String {
    let (table, other) = (format!("t{}", rng.u8(..3)), format!("t{}", rng.u8(..3)));
    let (low, count) = (rng.u64(..400), rng.u64(1..120));
    let range = format!("id between {low} and {}", low + count);
    let length = [3, 40, 900, 5000][rng.usize(..4)];
    let text = |length| format!("printf('%.{length}c', '{}')", Rng::with_seed(low).alphabetic());
    let (rows, value) = (series(count), text(length));
    let conflict = ["abort", "ignore", "replace", "replace", "fail", "rollback"][rng.usize(..6)];
    match rng.u8(..30) {
        0..=1 => format!("create table {table} (id integer primary key, k, v)"),
        2 => format!("create table {table} (id integer primary key, k, v) without rowid"),
        3 => format!("drop table {table}"),
        4 => format!("alter table {table} rename to {other}"),
        5 => format!("alter table {table} add column c{} default {low}", rng.u8(..2)),
        6 => format!("alter table {table} drop column c{}", rng.u8(..2)),
        7 => format!("create index i{} on {table} (k, v)", rng.u8(..3)),
        8 => format!("drop index i{}", rng.u8(..3)),
        9..=11 => format!("delete from {table} where {range}"),
        12..=14 => format!("update {table} set v = {value} || id, k = k + 1 where {range}"),
        15 => format!(
            "update {table} set v = {} where id = (select min(id) from {table})",
            text(300_000)
        ),
        16 => format!("replace into {table} (id, k, v) select id, k, v from {other} where {range}"),
        17 => {
            format!("replace into docs (rowid, body) select n + {low}, 'w' || (n % 7) from {rows}")
        }
        18 => format!("delete from docs where rowid between {low} and {}", low + count),
        19 => "savepoint s".to_owned(),
        20 => "rollback to s".to_owned(),
        _ => format!(
            "insert or {conflict} into {table} (id, k, v) select {low} + n, n % 9, {value} from {rows}"
        ),
    }
}

#[track_caller]
fn assert_same(image: &Image, ours: impl Fn(&str) -> anabranch::Result<anabranch::Rows>) {
    let expected = plain(image);
    let names = "select name, type from sqlite_schema where name not like 'sqlite%' order by 1";
    let mut queries = vec![names.to_owned(), "select rowid from docs('w3')".to_owned()];
    queries.extend((0..3).map(|table| format!("select * from t{table} order by id")));
    for sql in queries {
        assert!(ours(&sql).ok().map(|rows| rows.rows) == plain_rows(&expected, &sql).ok(), "{sql}");
    }
}

struct World {
    rng: Rng,
    db: Database,
    branches: BTreeMap<String, Image>,
    tags: BTreeMap<String, Image>,
    /// Past heads, which may expire.
    commits: Vec<(CommitId, Image)>,
}

impl World {
    fn pick(&mut self) -> String {
        self.rng.choice(self.branches.keys()).unwrap().clone()
    }

    fn write(&mut self) {
        let name = self.pick();
        let branch = self.db.branch(&name).unwrap();
        let (mut ours, mut theirs) = (branch.connect().unwrap(), plain(&self.branches[&name]));
        let mut script: Vec<_> =
            (0..self.rng.u8(1..6)).map(|_| random_sql(&mut self.rng)).collect();
        if self.rng.bool() {
            script.insert(0, "begin".to_owned());
        }
        script.push(if self.rng.u8(..4) == 0 { "rollback" } else { "commit" }.to_owned());
        for sql in script {
            let (got, expected) = (ours.attempt(&sql), theirs.execute_batch(&sql));
            assert_eq!(got.is_ok(), expected.is_ok(), "{sql}: {got:?}, {expected:?}");
            assert_eq!(ours.in_transaction(), !theirs.is_autocommit(), "{sql}");
        }
        let image = theirs.serialize(MAIN_DB).unwrap().to_vec();
        assert_same(&image, |sql| branch.execute(sql, ()));
        self.commits.push((branch.head().unwrap(), image.clone()));
        self.branches.insert(name, image);
    }

    /// Forks, tags or resets at a past commit.
    fn go_back(&mut self, new_name: String) {
        let (commit, image) = self.rng.choice(&self.commits).unwrap().clone();
        let name = self.pick();
        let (branch, at) = (self.db.branch(&name).unwrap(), Some(commit.into()));
        match self.rng.u8(..4) {
            0 => {
                branch.tag(&new_name, at).unwrap();
                self.tags.insert(new_name, image);
            }
            1 => {
                branch.reset(commit).unwrap();
                self.branches.insert(name, image);
            }
            _ => {
                branch
                    .fork_with(ForkOptions { name: Some(new_name.clone()), at, ttl: None })
                    .unwrap();
                self.branches.insert(new_name, image);
            }
        }
    }

    fn forget_a_name(&mut self) {
        if self.rng.bool()
            && let Some((tag, _)) = self.tags.pop_first()
        {
            self.db.delete_tag(&tag).unwrap();
        } else if self.branches.len() > 1 {
            let name = self.pick();
            self.db.branch(&name).unwrap().purge().unwrap();
            self.branches.remove(&name);
        }
    }

    /// A commit that survives a collection is whole; the rest must say that they are gone.
    fn collect_and_compare(&mut self) {
        self.db.gc().unwrap();
        self.db.check().unwrap();
        let name = self.pick();
        let any = self.db.branch(&name).unwrap();
        for (name, image) in self.branches.iter().chain(&self.tags) {
            let snapshot = any.at(name.as_str()).unwrap();
            assert_same(image, |sql| snapshot.execute(sql, ()));
        }
        self.commits.retain(|(commit, image)| {
            let snapshot =
                any.at(*commit).inspect_err(|error| assert_eq!(error.kind(), ErrorKind::NotFound));
            snapshot.map(|snapshot| assert_same(image, |sql| snapshot.execute(sql, ()))).is_ok()
        });
        self.commits.push((any.head().unwrap(), self.branches[&name].clone()));
    }
}

#[test]
fn random_histories_agree_with_plain_sqlite() {
    let schema = "create virtual table docs using fts5(body); create table t0 (id integer primary key, k, v)";
    for seed in seeds(6) {
        println!("seed {seed}");
        let (file, clock) = (File::new(), TestClock::new());
        let cache_bytes = [TINY_CACHE_BYTES, 64 << 20][seed as usize % 2];
        let open = || {
            file.open_with(|options| {
                (options.clock, options.cache_bytes) = (clock.clone(), cache_bytes)
            })
        };
        let (db, mut start) = (open(), Connection::open_in_memory().unwrap());
        db.main().execute_script(schema).unwrap();
        start.execute_batch(schema).unwrap();
        let image = start.serialize(MAIN_DB).unwrap().to_vec();
        let mut world = World {
            rng: Rng::with_seed(seed),
            commits: vec![(db.main().head().unwrap(), image.clone())],
            branches: [("main".to_owned(), image)].into(),
            tags: BTreeMap::new(),
            db,
        };
        for step in 0..150 {
            clock.advance(DAY / 3);
            match world.rng.u8(..30) {
                0..=3 => world.go_back(format!("name{step}")),
                4 | 5 => world.forget_a_name(),
                6 => world.collect_and_compare(),
                7 => world.db = open(),
                _ => world.write(),
            }
        }
        world.collect_and_compare();
    }
}
