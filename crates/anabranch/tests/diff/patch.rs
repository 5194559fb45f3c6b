//! The SQLite patch, applied to an ordinary database.

use anabranch::{Branch, ErrorKind, Snapshot, Value};
use fastrand::Rng;

use crate::plain::{Plain, patch_of};
use crate::support::*;

struct Trial {
    old: Snapshot,
    new: Snapshot,
    patch: String,
}

impl Trial {
    fn of(setup: &str, change: &str) -> Self {
        let fork = main_with(setup).fork("fork").unwrap();
        fork.execute_script(change).unwrap();
        Self::on(&fork)
    }

    fn on(fork: &Branch) -> Self {
        let patch = patch_of(&fork.diff(None).unwrap()).unwrap();
        Self { old: fork.at("main").unwrap(), new: fork.at("fork").unwrap(), patch }
    }

    #[track_caller]
    fn applies(&self) -> Plain {
        let copy = Plain::of(&self.old);
        assert_eq!(copy.apply(&self.patch), [""; 0], "{:.3000}", self.patch);
        copy.assert_equals(&self.new);
        assert_eq!(copy.query("pragma foreign_keys"), [[Value::Integer(1)]]);
        copy
    }

    #[track_caller]
    fn changes_nothing_after(&self, drift: &str) {
        let copy = Plain::of(&self.old);
        copy.0.execute_batch(drift).unwrap();
        let before = copy.contents();
        let errors = copy.apply(&self.patch);
        assert!(errors.iter().any(|error| error.contains("old values")), "{drift}: {errors:?}");
        assert_eq!(copy.contents(), before, "{drift}");
    }
}

#[test]
fn triggers_and_cascades_do_not_act_twice() {
    let trial = Trial::of(
        "create table p (id integer primary key, code unique); create table log (what);
         create table c (id integer primary key, p references p on delete cascade,
            code references p (code) on update cascade on delete set null);
         create trigger g after delete on c begin insert into log values (old.id); end;
         insert into p values (1, 'a'), (2, 'b'), (3, 'c');
         insert into c values (1, 1, 'a'), (2, 2, 'b'), (3, 3, 'a');",
        "delete from p where id = 1; insert into p values (4, 'a'); update p set code = 'z' where id = 2",
    );
    trial.applies();
    trial.changes_nothing_after("insert into c values (9, 1, null)");
}

#[test]
fn rows_can_trade_unique_values() {
    for index in ["(v)", "(lower(v))", "(v) where id > 0"] {
        Trial::of(
            &format!("create table t (id integer primary key, v); create unique index i on t {index};
                insert into t values (1, 'a'), (2, 'b')"),
            "update t set v = 'x' where id = 1; update t set v = 'a' where id = 2; update t set v = 'b' where id = 1",
        )
        .applies();
    }
}

#[test]
fn what_the_other_database_has_gained_is_kept_or_stops_the_patch() {
    let setup = "create table t (id integer primary key, v unique); insert into t values (1, 'a'), (2, 'b');
        create trigger g after update on t begin select 1; end";
    let edit = Trial::of(setup, "update t set v = 'c' where id = 1");
    let copy = Plain::of(&edit.old);
    copy.0.execute_batch("alter table t add note; update t set note = 'vip'").unwrap();
    assert_eq!(copy.apply(&edit.patch), [""; 0]);
    assert_eq!(copy.query("select v, note from t where id = 1"), [["c".into(), "vip".into()]]);
    edit.changes_nothing_after(
        "drop trigger g; create trigger g after update on t begin select 2; end",
    );

    let chain =
        Trial::of(setup, "update t set v = 'c' where id = 2; update t set v = 'b' where id = 1");
    chain.applies();
    chain.changes_nothing_after("alter table t add note");
    chain.changes_nothing_after("create trigger h after delete on t begin select 1; end");
}

#[test]
fn odd_values_and_names_arrive_exactly() {
    let main = main_with(r#"create table "a ""b'" ("select;" primary key, [x y])"#);
    let rng = &mut Rng::with_seed(1);
    let texts = ["", "it's", "a\0b", "a\r\nb", "\n.quit\ngo\n", "; -- \\", "é😀"].map(Value::from);
    let numbers =
        [0.1, -0.0, 1.0, 5e-324, f64::MAX, f64::INFINITY, f64::NEG_INFINITY].map(Value::from);
    let others =
        [i64::MIN.into(), i64::MAX.into(), vec![0, 255].into(), Vec::new().into(), Value::Null];
    let floats = (0..300).map(|_| f64::from_bits(rng.u64(..))).filter(|number| number.is_finite());
    let values: Vec<_> =
        texts.into_iter().chain(numbers).chain(others).chain(floats.map(Value::from)).collect();
    let fill = |branch: &Branch, shift: usize| {
        let rows = values.iter().zip(values.iter().cycle().skip(shift));
        let rows = rows.map(|(key, value)| Ok([key.clone(), value.clone()].into()));
        branch.execute_many(r#"replace into "a ""b'" values (?, ?)"#, rows).unwrap();
    };
    fill(&main, 0);
    let fork = main.fork("fork").unwrap();
    fill(&fork, 1);
    Trial::on(&fork).applies();
}

#[test]
fn a_wide_table_fits_in_a_statement() {
    let columns: Vec<_> = (0..700).map(|n| format!("c{n} default 'x'")).collect();
    let setup = format!("create table t ({}); insert into t default values", columns.join(", "));
    Trial::of(&setup, "update t set c5 = 1").applies();
}

#[test]
fn any_other_old_value_stops_the_whole_patch() {
    let trial = Trial::of(
        "create table t (id integer primary key on conflict replace, v collate nocase, w);
         insert into t values (1, 'a', 1), (2, 'b', null), (3, 'c', 3);
         create table bag (v); insert into bag values (1.0), (1), (1), (2);
         create table gone (v); insert into gone values (1); create table old (v);",
        "update t set v = 'z' where id = 1; delete from t where id = 2; insert into t values (4, 'd', 4);
         delete from bag where rowid in (2, 3); drop table gone; alter table old rename to new;
         create index i on t (v); alter table t add x",
    );
    trial.applies();
    for drift in [
        "update t set v = 'A' where id = 1",
        "update t set w = 1.0 where id = 1",
        "update t set w = 0 where id = 2",
        "delete from t where id = 2",
        "insert into t values (4, 'd', 4)",
        "delete from bag where rowid = 2",
        "insert into gone values (2)",
        "drop table gone",
        "drop table bag",
        "create table new (v)",
        "create index i on bag (v)",
        "alter table t add x",
        "alter table t drop w",
        "create view needs as select * from gone",
    ] {
        trial.changes_nothing_after(drift);
    }
}

#[test]
fn indexes_views_and_triggers_survive_what_happens_around_them() {
    let setup = "create table t (id integer primary key, a); insert into t values (1, 2);
        create table u (x); create index i on t (a); create view v as select a from t;
        create trigger g instead of insert on v begin select 1; end;";
    let replace = "drop table t; create table t (id text primary key, a); create index i on t (a);";
    for change in [
        replace,
        &format!("{replace} alter table u rename to w"),
        "drop view v; create view v as select id from t; create trigger g instead of insert on v begin select 1; end",
        "drop view v",
        "alter table t rename a to b; alter table t add a default 3; alter table t rename to z",
    ] {
        Trial::of(setup, change).applies();
    }
}

#[test]
fn a_search_index_follows_its_content() {
    let copy = Trial::of(
        "create table t (id integer primary key, v);
         create virtual table s using fts5(v, content=t, content_rowid=id);
         create trigger g after insert on t begin insert into s (rowid, v) values (new.id, new.v); end",
        "insert into t values (7, 'needle')",
    )
    .applies();
    assert_eq!(copy.query("select rowid from s('needle')"), [[Value::Integer(7)]]);
}

#[test]
fn what_a_patch_cannot_say_is_refused() {
    for (change, words) in [
        ("drop table t; create table t (v not null)", "cannot alter the column"),
        ("drop table t; create table t (v, w unique)", "cannot add the column"),
        ("drop table t; create table t (v, w not null)", "cannot add the column"),
        ("drop table t; create table t (v, w as (v) stored)", "cannot add the column"),
        ("drop table t; create table t (v, w default current_time)", "cannot add the column"),
        ("insert into s values ('word')", "contentless"),
    ] {
        let main = main_with(
            "create table t (v); insert into t values (1); create virtual table s using fts5(v, content='')",
        );
        let fork = main.fork("fork").unwrap();
        fork.execute_script(change).unwrap();
        fails(patch_of(&fork.diff(None).unwrap()), ErrorKind::InvalidInput, words);
    }
}
