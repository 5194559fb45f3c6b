//! The order of a merge's writes. PostgreSQL checks keys at each statement, so a row must wait for
//! its parent and for the row that gives up its unique value, and a parent for the children that leave
//! it. That also leaves nothing for a cascade to repeat.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use anabranch::Result;
use anabranch_backends::PostgresSource;

use super::catalog::UniqueKey;
use super::rows::{Cells, TableRows, Write};

/// The index of a table, and that of one of its writes.
pub(super) type Place = (usize, usize);

pub(super) enum Step {
    Write(Place),
    /// A statement that moves this row's unique value out of another's way.
    Park(Place, String),
    /// They need each other, so they are one statement, at whose end foreign keys are checked.
    Together(Vec<Place>),
}

/// Of a write before and after, if it has one and changes it.
type Entries = [Option<Vec<String>>; 2];

#[derive(Default)]
struct Node {
    /// Each with the columns of the unique key that is the reason, if one is.
    waits_for: Vec<(Place, Vec<usize>)>,
    followers: Vec<Place>,
    waiting: usize,
    is_done: bool,
}

struct Graph<'a> {
    tables: &'a [TableRows<'a>],
    nodes: Vec<Vec<Node>>,
    ready: BinaryHeap<Reverse<(u8, Place)>>,
}

pub(super) fn order(source: &mut PostgresSource, tables: &[TableRows<'_>]) -> Result<Vec<Step>> {
    let nodes = tables.iter().map(|it| it.writes.iter().map(|_| Node::default()).collect());
    let mut graph = Graph { tables, nodes: nodes.collect(), ready: BinaryHeap::new() };
    for (index, table) in tables.iter().enumerate() {
        for key in table.facts.unique_keys.iter().filter(|it| !it.is_exclusion) {
            let Some(columns) = table.places(&key.columns) else { continue };
            let entries = unique_entries(source, table, key, &columns)?;
            graph.link((index, &entries, 0), (index, &entries, 1), &columns);
        }
        for key in table.parents() {
            let Some(parent) = tables.iter().position(|it| it.table.oid == key.parent) else {
                continue;
            };
            let columns =
                table.places(&key.columns).zip(tables[parent].places(&key.parent_columns));
            let Some((own, theirs)) = columns else { continue };
            let (own, theirs) = (entries(table, &own), entries(&tables[parent], &theirs));
            graph.link((parent, &theirs, 1), (index, &own, 1), &[]);
            graph.link((index, &own, 0), (parent, &theirs, 0), &[]);
        }
    }
    Ok(graph.steps())
}

fn entries(table: &TableRows<'_>, columns: &[usize]) -> Vec<Entries> {
    let cell = |row: &Cells, at: usize| match table.columns[at].column.declared.ends_with("citext")
    {
        true => row[at].as_ref().map(|it| it.to_lowercase()),
        false => row[at].clone(),
    };
    let entry = |row: &Option<Cells>| columns.iter().map(|&at| cell(row.as_ref()?, at)).collect();
    table.writes.iter().map(|it| changed([entry(&it.before), entry(&it.after)])).collect()
}

fn changed(entries: Entries) -> Entries {
    if entries[0] == entries[1] { [None, None] } else { entries }
}

/// Only PostgreSQL can work out its own expressions.
fn unique_entries(
    source: &mut PostgresSource,
    table: &TableRows<'_>,
    key: &UniqueKey,
    columns: &[usize],
) -> Result<Vec<Entries>> {
    let Some(entry) = &key.entry else { return Ok(entries(table, columns)) };
    let involved = || table.writes.iter().enumerate().filter(|it| it.1.changes_any(columns));
    let mut found = vec![Entries::default(); table.writes.len()];
    if columns.is_empty() || involved().count() < 2 || involved().all(|it| it.1.before.is_none()) {
        return Ok(found);
    }
    let mut rows = Vec::new();
    for (index, write) in involved() {
        for (side, row) in [&write.before, &write.after].into_iter().enumerate() {
            let Some(row) = row else { continue };
            let cells: Vec<_> = columns.iter().map(|&at| table.cast(row, at)).collect();
            rows.push(format!("({}, {})", 2 * index + side, cells.join(", ")));
        }
    }
    let names = columns.iter().map(|&at| table.name(at)).collect::<Vec<_>>().join(", ");
    let select = format!(
        "SELECT anabranch_row, {entry} FROM (VALUES {}) v (anabranch_row, {names})",
        rows.join(", ")
    );
    for mut row in source.texts(&select)? {
        if let (Some(entry), Some(Ok(at))) =
            (row.pop().flatten(), row.pop().flatten().map(|it| it.parse::<usize>()))
        {
            found[at / 2][at % 2] = Some(vec![entry]);
        }
    }
    Ok(found.into_iter().map(changed).collect())
}

impl Graph<'_> {
    fn node(&mut self, (table, write): Place) -> &mut Node {
        &mut self.nodes[table][write]
    }

    /// Has each write of `then` wait for those of `first` with the same entry. Both are a table, its
    /// entries, and which of the two counts.
    fn link(
        &mut self,
        first: (usize, &[Entries], usize),
        then: (usize, &[Entries], usize),
        unique_columns: &[usize],
    ) {
        let mut by_entry = HashMap::<_, Vec<Place>>::new();
        for (write, entries) in first.1.iter().enumerate() {
            if let Some(entry) = &entries[first.2] {
                by_entry.entry(entry).or_default().push((first.0, write));
            }
        }
        for (write, entries) in then.1.iter().enumerate() {
            let (later, earlier) =
                ((then.0, write), entries[then.2].as_ref().and_then(|it| by_entry.get(it)));
            for &earlier in earlier.into_iter().flatten().filter(|it| **it != later) {
                self.node(later).waits_for.push((earlier, unique_columns.to_vec()));
                self.node(later).waiting += 1;
                self.node(earlier).followers.push(later);
            }
        }
    }

    /// Updates come last where they can, so that they notice a trigger that has changed the same cells
    /// for an insert or a delete, and so that a revert has the last word.
    fn rank(&self, (table, write): Place) -> u8 {
        let (table, write): (_, &Write) = (&self.tables[table], &self.tables[table].writes[write]);
        let exclusions = table.facts.unique_keys.iter().filter(|it| it.is_exclusion);
        let mut excluding = exclusions.filter_map(|it| table.places(&it.columns));
        match (&write.before, &write.after) {
            (_, None) => 0,
            (None, _) => 2,
            _ if excluding.any(|columns| write.changes_any(&columns)) => 1,
            _ => 3,
        }
    }

    fn offer(&mut self, place: Place) {
        if self.node(place).waiting == 0 && !self.node(place).is_done {
            self.ready.push(Reverse((self.rank(place), place)));
        }
    }

    fn finish(&mut self, places: &[Place]) {
        places.iter().for_each(|&it| self.node(it).is_done = true);
        for &place in places {
            for follower in std::mem::take(&mut self.node(place).followers) {
                self.node(follower).waiting -= 1;
                self.offer(follower);
            }
        }
    }

    fn steps(mut self) -> Vec<Step> {
        let counts = self.nodes.iter().map(Vec::len).enumerate();
        let all: Vec<Place> =
            counts.flat_map(|(table, count)| (0..count).map(move |it| (table, it))).collect();
        all.iter().for_each(|&place| self.offer(place));
        let mut steps = Vec::new();
        for place in all {
            while !self.node(place).is_done {
                steps.push(match self.ready.pop() {
                    Some(Reverse((_, next))) => {
                        self.finish(&[next]);
                        Step::Write(next)
                    }
                    None => self.break_cycle(place),
                });
            }
        }
        steps
    }

    fn blockers(&self, (table, write): Place) -> impl Iterator<Item = (usize, Place)> {
        let all = self.nodes[table][write].waits_for.iter().map(|it| it.0).enumerate();
        all.filter(|(_, (table, write))| !self.nodes[*table][*write].is_done)
    }

    /// For when every write that is left waits for another.
    fn break_cycle(&mut self, mut place: Place) -> Step {
        let (mut path, mut seen) = (Vec::new(), HashMap::new());
        while !seen.contains_key(&place) {
            seen.insert(place, path.len());
            let (edge, earlier) = self.blockers(place).next().expect("it is not ready");
            path.push((place, edge));
            place = earlier;
        }
        if let Some(step) =
            path[seen[&place]..].iter().find_map(|&(later, edge)| self.park(later, edge))
        {
            return step;
        }
        let (mut group, mut known, mut next) = (vec![place], HashSet::from([place]), 0);
        while let Some(&member) = group.get(next) {
            for (edge, earlier) in self.blockers(member).collect::<Vec<_>>() {
                // Unique keys are checked at each row, even within one statement.
                if let Some(step) = self.park(member, edge) {
                    return step;
                }
                group.extend(known.insert(earlier).then_some(earlier));
            }
            next += 1;
        }
        self.finish(&group);
        Step::Together(group)
    }

    /// Ends a wait for a unique value, if the row that has it can be given a spare one.
    fn park(&mut self, later: Place, edge: usize) -> Option<Step> {
        let (earlier, columns) = self.node(later).waits_for[edge].clone();
        let table = &self.tables[earlier.0];
        let parking = table.parking(&table.writes[earlier.1], &columns)?;
        self.node(later).waits_for.remove(edge);
        self.node(later).waiting -= 1;
        let followers = &mut self.node(earlier).followers;
        followers.iter().position(|it| *it == later).map(|at| followers.remove(at));
        self.offer(later);
        Some(Step::Park(earlier, parking))
    }
}
