//! Diffs between random commits, against a comparison of every row.

use std::collections::{BTreeMap, HashMap};

use anabranch::{Branch, Change, ErrorKind, Op, Row, Snapshot, Value};
use fastrand::Rng;

use crate::model::{NOCASE, Table, random_change};
use crate::plain::{Plain, assert_same_lines, patch_of};
use crate::support::*;

struct Version {
    snapshot: Snapshot,
    tables: Vec<Table>,
}

/// The same one, or else a namesake that is no other's.
fn predecessors(from: &[(u64, &String)], to: &[(u64, &String)]) -> Vec<Option<usize>> {
    let is_gone = |id| to.iter().all(|new| new.0 != id);
    let find = |new: &(u64, &String)| {
        let namesake = || from.iter().position(|old| old.1 == new.1 && is_gone(old.0));
        from.iter().position(|old| old.0 == new.0).or_else(namesake)
    };
    to.iter().map(find).collect()
}

fn column_predecessors(from: &Table, to: &Table) -> Vec<Option<usize>> {
    let [from, to] =
        [from, to].map(|t| t.columns.iter().map(|c| (c.id, &c.name)).collect::<Vec<_>>());
    predecessors(&from, &to)
}

/// A row of `from` as `to` would store it.
fn carried(from: &Table, to: &Table, row: &[Value]) -> Vec<Value> {
    let columns = to.columns.iter().zip(column_predecessors(from, to));
    let cell = |(column, old): (&crate::model::Column, Option<usize>)| {
        column.default.clone().map(|default| old.map_or(default, |old| row[old].clone()))
    };
    columns.filter_map(cell).collect()
}

fn names(table: &Table) -> Vec<String> {
    table.columns.iter().map(|column| column.name.clone()).collect()
}

/// Each with what identifies it, if anything does.
fn rows(version: &Version, table: &Table) -> Vec<(Option<String>, Vec<Value>)> {
    let is_search = table.shape.module == "fts5";
    let select = format!("select {}, * from {}", if is_search { "rowid" } else { "0" }, table.name);
    let identify = |mut row: Vec<Value>| {
        let rowid = row.remove(0);
        let key = &row[..table.shape.key];
        let mut text = format!("{key:?}");
        if table.columns[0].definition == NOCASE {
            text.make_ascii_lowercase();
        }
        let key = (!key.is_empty() && !key.contains(&Value::Null)).then_some(text);
        (if is_search { Some(format!("{rowid} {row:?}")) } else { key }, row)
    };
    version.snapshot.execute(&select, ()).unwrap().rows.into_iter().map(identify).collect()
}

fn line(table: &str, before: Option<&[Value]>, after: Option<&[Value]>) -> String {
    format!("{table} {before:?} {after:?}")
}

/// Rows without a key that differ only in a dropped column are interchangeable, so those that
/// leave are shown as the newer table would store them.
fn expected_lines(older: &Version, from: &Table, newer: &Version, to: &Table) -> Vec<String> {
    let (mut lines, mut keyed, mut keyless) =
        (Vec::new(), HashMap::new(), HashMap::<_, Vec<_>>::new());
    for (key, row) in rows(older, from) {
        if let Some(key) = key {
            keyed.insert(key, row);
        } else {
            let row = carried(from, to, &row);
            keyless.entry(format!("{row:?}")).or_default().push(row);
        }
    }
    for (key, row) in rows(newer, to) {
        let stored = carried(to, to, &row);
        if let Some(key) = key {
            let old = keyed.remove(&key);
            if old.as_ref().is_none_or(|old| carried(from, to, old) != stored) {
                lines.push(line(&to.name, old.as_deref(), Some(&row)));
            }
        } else if keyless.get_mut(&format!("{stored:?}")).and_then(Vec::pop).is_none() {
            lines.push(line(&to.name, None, Some(&row)));
        }
    }
    let left = keyed.values().chain(keyless.values().flatten());
    lines.extend(left.map(|row| line(&to.name, Some(row), None)));
    lines
}

fn check(older: &Version, newer: &Version) {
    let [from, to] =
        [older, newer].map(|v| v.tables.iter().map(|t| (t.id, &t.name)).collect::<Vec<_>>());
    let (mut expected, mut pairs) = (Vec::new(), HashMap::new());
    for (to, from) in newer.tables.iter().zip(predecessors(&from, &to)) {
        let matches = |from: &&Table| {
            let (columns, shape) = (column_predecessors(from, to), to.shape);
            (from.shape.key, from.shape.module) == (shape.key, shape.module)
                && (0..shape.key).all(|column| columns[column] == Some(column))
                && (shape.module.is_empty() || from.id == to.id)
        };
        if let Some(from) = from.map(|from| &older.tables[from]).filter(matches) {
            expected.extend(expected_lines(older, from, newer, to));
            pairs.insert(names(from), (from, to));
        } else {
            expected.extend(rows(newer, to).iter().map(|row| line(&to.name, None, Some(&row.1))));
        }
    }
    for from in older.tables.iter().filter(|from| !pairs.contains_key(&names(from))) {
        expected.extend(rows(older, from).iter().map(|row| line(&from.name, Some(&row.1), None)));
    }

    let diff = newer.snapshot.diff(older.snapshot.commit().id).unwrap();
    let (mut found, mut counts) = (Vec::new(), BTreeMap::<_, [u64; 3]>::new());
    for change in diff.rows().unwrap() {
        let Change { table, op, key, before, after, .. } = change.unwrap();
        let old = |row: Row| match pairs.get(&row.columns[..]) {
            Some((from, to)) if key.is_none() => carried(from, to, &row.values),
            _ => row.values,
        };
        assert_eq!((op == Op::Insert, op == Op::Delete), (before.is_none(), after.is_none()));
        found.push(line(
            &table,
            before.map(old).as_deref(),
            after.map(|row| row.values).as_deref(),
        ));
        counts.entry(table).or_default()[op as usize] += 1;
    }
    assert_same_lines(found, expected);
    let reported = diff.counts().unwrap().into_iter();
    let reported = reported.map(|c| (c.table, [c.inserted, c.updated, c.deleted]));
    assert_eq!(reported.collect::<BTreeMap<_, _>>(), counts);
}

fn check_patch(older: &Version, newer: &Version) -> bool {
    let patch = match patch_of(&newer.snapshot.diff(older.snapshot.commit().id).unwrap()) {
        Err(error) if error.kind() == ErrorKind::InvalidInput => return false,
        patch => patch.unwrap(),
    };
    let copy = Plain::of(&older.snapshot);
    assert_eq!(copy.apply(&patch), [""; 0]);
    copy.assert_equals(&newer.snapshot);
    true
}

fn history(rng: &mut Rng, main: Branch, tables: Vec<Table>, steps: usize) -> Vec<Version> {
    let at_head = |branch: &Branch, tables: &[Table]| Version {
        snapshot: branch.at(branch.head().unwrap()).unwrap(),
        tables: tables.to_vec(),
    };
    let (mut versions, mut branches) = (vec![at_head(&main, &tables)], vec![(main, tables)]);
    for step in 0..steps {
        let (count, forks) = (branches.len(), step > 5 && rng.u8(..10) == 0);
        let (branch, tables) = &mut branches[rng.usize(..count)];
        let script = random_change(rng, tables);
        println!("{} on {}: {script}", step + 1, branch.name());
        branch.execute_script(&script).unwrap();
        versions.push(at_head(branch, tables));
        if forks {
            let fork = (branch.fork(&format!("f{step}")).unwrap(), tables.clone());
            branches.push(fork);
        }
    }
    versions
}

/// Pairs of versions, half of them close to each other.
fn some_pairs(
    rng: &mut Rng,
    versions: &[Version],
    count: usize,
    mut visit: impl FnMut(&Version, &Version),
) {
    for _ in 0..count {
        let newer = rng.usize(1..versions.len());
        let nearest = if rng.bool() { 0 } else { newer.saturating_sub(3) };
        let older = rng.usize(nearest..newer);
        for (from, to) in [(older, newer), (newer, older)] {
            println!("from {from} to {to}");
            visit(&versions[from], &versions[to]);
        }
    }
}

#[test]
fn a_diff_equals_a_comparison_of_every_row() {
    for seed in seeds(20) {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let versions = history(rng, main_with("select 1"), Vec::new(), 40);
        some_pairs(rng, &versions, 15, check);
    }
}

#[test]
fn a_patch_turns_the_older_data_into_the_newer() {
    let mut applied = 0;
    for seed in seeds(12) {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(!seed);
        let versions = history(rng, main_with("select 1"), Vec::new(), 40);
        some_pairs(rng, &versions, 5, |from, to| applied += u32::from(check_patch(from, to)));
    }
    assert!(applied > 60, "{applied}");
}

#[test]
#[ignore = "writes more than 1 GiB"]
fn a_diff_is_right_on_both_sides_of_the_lock_page() {
    let file = File::new();
    let (main, rng) = (file.open().main(), &mut Rng::with_seed(1));
    let mut tables = history(rng, main.clone(), Vec::new(), 5).pop().unwrap().tables;
    // The tables have pages at the start of the file, and now grow across the lock page.
    fill_up_to_the_lock_page(&main);
    let mut versions = Vec::new();
    while page_count(&main) < LOCK_PAGE + 1000 || versions.len() < 100 {
        assert!(versions.len() < 5000, "the tables do not grow");
        if versions.len() % 10 == 9 {
            main.sql("insert into ballast values (zeroblob(400000))");
            versions.push(None);
        }
        main.execute_script(&random_change(rng, &mut tables)).unwrap();
        let snapshot = main.at(main.head().unwrap()).unwrap();
        versions.push(Some(Version { snapshot, tables: tables.clone() }));
    }
    // The ballast is the same within each stretch.
    for stretch in versions.split(Option::is_none) {
        for (from, to) in
            stretch.iter().flatten().flat_map(|a| stretch.iter().flatten().map(move |b| (a, b)))
        {
            check(from, to);
        }
    }
}
