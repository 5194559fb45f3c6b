//! Random edits and merges, held to two simple models.

use std::collections::{BTreeMap, BTreeSet};

use anabranch::{Branch, OnConflict, Value};
use fastrand::Rng;

use crate::harness::*;
use crate::support::{Sql as _, *};

/// By key, and then by the column's first letter, which a rename keeps.
type Table = BTreeMap<i64, BTreeMap<char, Value>>;

const SHAPES: [&str; 5] = [
    "(k integer primary key, a, b, n)",
    "(a, k int primary key, b, n)",
    "(a, b, n, k, primary key (k desc)) without rowid",
    "(a, b, k, n, shard default 0, primary key (shard, k)) without rowid",
    "(k integer primary key, a any, b any, n integer) strict",
];

fn table_name(branch: &Branch) -> String {
    branch.sql("select name from sqlite_schema where type = 'table' and name like 't%'")
}

fn columns(branch: &Branch) -> Vec<String> {
    let names =
        branch.sql(&format!("select name from pragma_table_info('{}')", table_name(branch)));
    names.split(' ').map(Into::into).collect()
}

fn read(branch: &Branch) -> Table {
    let letters: Vec<_> = columns(branch).iter().map(|name| name.chars().next().unwrap()).collect();
    let rows = branch.execute(&format!("select * from {}", table_name(branch)), ()).unwrap().rows;
    let keyed = |row: Vec<Value>| {
        let cells: BTreeMap<_, _> =
            letters.iter().copied().zip(row).filter(|(_, value)| *value != Value::Null).collect();
        let Value::Integer(key) = cells[&'k'] else { panic!("a key is an integer") };
        (key, cells)
    };
    rows.into_iter().map(keyed).collect()
}

/// Only one side renames or rebuilds, and each adds columns under its own letters, so schemas never
/// conflict. It does not do both: a column that is rebuilt and renamed counts as another.
fn edit(
    rng: &mut Rng,
    branch: &Branch,
    (renames, rebuilds): (bool, bool),
    new_letters: &mut std::ops::RangeInclusive<char>,
    with_ddl: bool,
) {
    let (table, columns) = (table_name(branch), columns(branch));
    let free: Vec<_> =
        columns.iter().filter(|name| !["k", "n", "shard"].contains(&name.as_str())).collect();
    let (column, key, tag) = (rng.choice(free).unwrap(), rng.i64(0..330), rng.u32(..));
    let range = format!("k between {key} and {}", key + [0, 3, 60][rng.usize(..3)]);
    let value = match rng.u8(..5) {
        0 => "null".to_owned(),
        1 => format!("printf('%.{}c', 'x') || {tag}", rng.u32(3000..12_000)),
        2 => format!("x'0{}'", tag % 3),
        _ => format!("'v{}'", tag % 3),
    };
    let script = match rng.u8(..if with_ddl { 15 } else { 10 }) {
        0..=3 => format!("update {table} set {column} = {value} where {range}"),
        4..=5 => format!("update {table} set n = n + {} where {range}", rng.i64(-5..6)),
        6..=7 => format!("delete from {table} where {range}"),
        8..=9 => format!(
            "insert or ignore into {table} (k, n, {column}) values ({key}, {}, {value})",
            tag % 2
        ),
        10 => format!("create index i{tag} on {table} ({column})"),
        11 if renames => format!("alter table {table} rename {column} to {}{tag}", &column[..1]),
        12 if renames => format!("alter table {table} rename to t{tag}"),
        13 if rebuilds => {
            let sql = branch.sql(&format!("select sql from sqlite_schema where name = '{table}'"));
            let definition = &sql[sql.find('(').unwrap()..];
            // A constraint of its own makes the other side rebuild its table too.
            let definition = definition.replacen(',', &format!(" check (k != -{tag} - 1),"), 1);
            format!(
                "create table new {definition}; insert into new select * from {table} order by k desc;
                 drop table {table}; alter table new rename to {table}"
            )
        }
        _ => new_letters
            .next()
            .map_or(String::new(), |letter| format!("alter table {table} add {letter} any")),
    };
    println!("{}: {script}", branch.name());
    run(branch, &script);
}

/// The merged table, and the number of conflicts that `winner` decided.
fn model(
    [base, source, target]: [&Table; 3],
    winner: usize,
    shared: &BTreeSet<char>,
) -> (Table, usize) {
    let (mut merged, mut conflicts) = (Table::new(), 0);
    for key in BTreeSet::from_iter(source.keys().chain(target.keys())) {
        let row = match [base, source, target].map(|table| table.get(key)) {
            [b, s, t] if s == b => t.cloned(),
            [b, s, t] if t == b => s.cloned(),
            [b, Some(s), Some(t)] => {
                let cell = |letter: &char| {
                    let value = match (b.map(|row| row.get(letter)), s.get(letter), t.get(letter)) {
                        (
                            Some(Some(Value::Integer(b))),
                            Some(Value::Integer(s)),
                            Some(Value::Integer(t)),
                        ) => Some(Value::Integer(s + t - b)),
                        (Some(b), s, t) if s == b => t.cloned(),
                        (Some(b), s, t) if t == b => s.cloned(),
                        (_, s, t) if s == t && *letter != 'n' => s.cloned(),
                        // A side that lacks the column has no say in it.
                        (None, s, t) if !shared.contains(letter) => s.or(t).cloned(),
                        (_, s, t) => {
                            conflicts += 1;
                            [s, t][winner].cloned()
                        }
                    };
                    Some((*letter, value?))
                };
                Some(
                    BTreeSet::from_iter(s.keys().chain(t.keys()))
                        .into_iter()
                        .filter_map(cell)
                        .collect(),
                )
            }
            [_, s, t] => {
                conflicts += 1;
                [s, t][winner].cloned()
            }
        };
        merged.extend(row.map(|row| (*key, row)));
    }
    (merged, conflicts)
}

fn merge_repeatedly(main: Branch, seed: u64, edits_per_round: usize, with_ddl: bool) {
    println!("seed {seed}");
    let rng = &mut Rng::with_seed(seed);
    let create = format!(
        "create table t {}; insert into t (k, a, b, n) select n, 'a', printf('%.80c', 'b'), 100 from {} where n % 9; RULE t n sum",
        SHAPES[seed as usize % SHAPES.len()],
        series(300)
    );
    run(&main, &create);
    let fork = main.fork_with(Default::default()).unwrap();
    let (mut base, mut letters) = (read(&main), ['c'..='f', 'u'..='x']);
    for _ in 0..5 {
        for _ in 0..edits_per_round {
            let side = rng.usize(..2);
            edit(
                rng,
                [&fork, &main][side],
                (side == 0 && seed.is_multiple_of(2), side == 0 && seed % 2 == 1),
                &mut letters[side],
                with_ddl,
            );
        }
        let (source, target) = if rng.bool() { (&fork, &main) } else { (&main, &fork) };
        let (winner, tables) = (rng.usize(..2), [read(source), read(target)]);
        let initials =
            |branch| columns(branch).iter().map(|name| name.chars().next().unwrap()).collect();
        let [ours, theirs]: [BTreeSet<char>; 2] = [source, target].map(initials);
        let (expected, count) = model([&base, &tables[0], &tables[1]], winner, &(&ours & &theirs));
        let side = [OnConflict::Source, OnConflict::Target][winner].clone();
        assert_eq!(try_merge(source, target, &policy(side)).unwrap().resolved.len(), count);
        assert!(read(target) == expected, "the rows differ from the model's");
        [base, _] = tables;
    }
}

#[test]
fn repeated_merges_match_a_merge_of_maps() {
    seeds(25).for_each(|seed| merge_repeatedly(memory(|_| {}).main(), seed, 10, true));
}

/// These often go backwards, from the target into the source.
#[test]
fn merges_of_a_few_edits_match_a_merge_of_maps() {
    seeds(40).for_each(|seed| merge_repeatedly(memory(|_| {}).main(), seed, 4, false));
}

#[test]
#[ignore = "writes more than 1 GiB"]
fn merges_are_right_on_both_sides_of_the_lock_page() {
    let file = File::new();
    let main = file.open().main();
    fill_up_to_the_lock_page(&main);
    let mut crossings = 0;
    for seed in 0..6 {
        let branch = main.fork_with(Default::default()).unwrap();
        merge_repeatedly(branch.clone(), seed, 10, seed % 3 > 0);
        crossings += usize::from(page_count(&branch) > LOCK_PAGE);
    }
    assert!(crossings >= 3, "only {crossings} of the branches grew past the lock page");
}

/// Each write has a number. Whatever the history, a branch has each write that has reached it once.
fn web_of_merges(with_partial_merges: bool) {
    let schema = "create table total (id integer primary key, n); insert into total values (1, 0);
        create table keyed (id integer primary key, n); create table bag (n); RULE total n sum";
    let tables = ["total", "keyed", "bag"];
    for seed in seeds(15) {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let (fork, main) = diverged(schema, "", "");
        let mut branches = [main.fork("third").unwrap(), fork, main]
            .map(|branch| (branch, <[BTreeSet<i64>; 3]>::default()));
        for number in 1..50 {
            let (one, step) = (rng.usize(..3), rng.usize(1..3));
            let other = (one + step) % 3;
            let (source, sent) = branches[one].clone();
            let (target, had) = branches[other].clone();
            let action = rng.u8(..8);
            println!("{number}: action {action} from {} to {}", source.name(), target.name());
            match action {
                0..=3 => {
                    run(
                        &target,
                        &format!(
                            "update total set n = n + {number}; insert into keyed (n) values ({number}); insert into bag values ({number})"
                        ),
                    );
                    branches[other].1.iter_mut().for_each(|writes| writes.extend([number]));
                }
                4 if with_partial_merges => {
                    let table = rng.usize(..3);
                    println!("only {}", tables[table]);
                    try_merge(&source, &target, &unchecked(only(tables[table]))).unwrap();
                    branches[other].1[table].extend(&sent[table]);
                }
                _ => {
                    if action == 5 {
                        let before = target.fork("before").unwrap();
                        merge_unchecked(&source, &target);
                        merge_unchecked(&before, &source);
                        before.discard().unwrap();
                        branches[one]
                            .1
                            .iter_mut()
                            .zip(had)
                            .for_each(|(writes, more)| writes.extend(more));
                    } else {
                        merge_unchecked(&source, &target);
                    }
                    branches[other]
                        .1
                        .iter_mut()
                        .zip(sent)
                        .for_each(|(writes, more)| writes.extend(more));
                }
            }
            for (branch, writes) in &branches {
                assert_eq!(
                    branch.sql("select n from total"),
                    writes[0].iter().sum::<i64>().to_string()
                );
                for (table, writes) in tables.iter().zip(writes).skip(1) {
                    let expected: Vec<_> = writes.iter().map(i64::to_string).collect();
                    assert_eq!(
                        branch.sql(&format!("select n from {table} order by 1")),
                        expected.join(" "),
                        "{table}"
                    );
                }
            }
        }
    }
}

#[test]
fn any_web_of_merges_applies_each_write_once() {
    web_of_merges(false);
}

#[test]
fn any_web_with_partial_merges_applies_each_write_once() {
    web_of_merges(true);
}

#[test]
fn a_small_change_in_the_target_keeps_what_no_diff_shows() {
    let base =
        "create table bag (v); create table named (k text primary key, v); insert into named values ('a', 0);
         create table sums (id integer primary key, n); insert into sums values (1, 0.1);
         create table bulk (id integer primary key, v); RULE sums n sum";
    let bulk = format!("insert into bulk select n, zeroblob(2000) from {}", series(100));
    for (in_source, in_target, query, rows) in [
        (
            "insert into bag values ('s')",
            "insert into bag values ('t')",
            "select group_concat(rowid || v) from bag",
            "1t,2s",
        ),
        (
            "insert into named values ('s', 1)",
            "insert into named values ('t', 1)",
            "select rowid from named where k = 't'",
            "2",
        ),
        ("select 1", "replace into named values ('a', 0)", "select rowid from named", "2"),
        (
            "select 1",
            "update sqlite_sequence set seq = 500",
            "insert into sums (n) values (0) returning id",
            "501",
        ),
        (
            "insert into sums values (9223372036854775807, 0); delete from sums where id > 1",
            "update sums set n = 1",
            "insert into sums (n) values (0) returning id",
            "2",
        ),
        ("select 1", "update named set v = cast(x'ff' as text)", "select hex(v) from named", "FF"),
        ("select 1", "replace into named values ('a', 1)", "select rowid from named", "2"),
        (
            "update sums set n = 0.2",
            "update sums set n = 0.7",
            "select n = 0.7 + (0.2 - 0.1) from sums",
            "1",
        ),
        (
            "update sums set n = 0.7",
            "update sums set n = 1e9",
            "select n = 1e9 + (0.7 - 0.1) from sums",
            "1",
        ),
    ] {
        let (source, target) = diverged(base, &format!("{bulk}; {in_source}"), in_target);
        merge(&source, &target);
        assert_eq!(target.sql(query), rows, "{in_target}");
        assert_eq!(target.sql("select count(*) from bulk"), "100");
    }
}
