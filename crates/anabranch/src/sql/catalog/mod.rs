//! What SQLite's schema does not say, stored as the volume's schema notes.
//!
//! - The identity of each table and column. A rename and a drop followed by an add can leave the
//!   very same pages, and a merge must tell them apart.
//! - How often each name of a column has been given up.
//! - The id counter that each table draws from. It is named after the table, so that branches
//!   which each create the same table share one; only the exceptions are stored.
//! - The merge rules.
//! - The tables that a role has made in a fork of its own.

pub(crate) mod introspection;
mod merge_rule;
mod vacancies;

use std::collections::BTreeMap;

use anabranch_store::{Result, Volume, decode, encode, random_u64};
use serde::{Deserialize, Serialize};

use self::introspection::TableNames;
pub use self::merge_rule::MergeRule;
use self::vacancies::Vacancies;

/// Forgetting a dropped table only means that its namesake's ids do not start at 1.
const MAX_DROPPED: usize = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Catalog {
    identities: BTreeMap<String, Identity>,
    /// By table and column. They outlive their table, for the one that a rebuild puts in its place.
    rules: BTreeMap<(String, String), MergeRule>,
    /// An entry stays when its table is renamed, for the table that a rebuild puts in its place.
    counters: BTreeMap<String, Counter>,
    /// Oldest first.
    dropped: Vec<(String, Counter)>,
    /// By table, the id of that fork.
    makers: BTreeMap<String, u64>,
    #[serde(default)]
    pub vacancies: Vacancies,
}

/// A table name, and a generation, which goes up by one for each table of that name that is dropped.
pub(crate) type Counter = (String, u32);

pub(in crate::sql) fn counter_name((table, generation): &Counter) -> String {
    format!("ids/{generation}/{table}")
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Identity {
    id: u64,
    /// Those that were added or renamed. The others' ids follow from the table's and their names.
    columns: BTreeMap<String, u64>,
    /// Where its generated ids were last told to go on from.
    #[serde(default)]
    floor: Option<i64>,
}

fn original_column_id(table: u64, column: &str) -> u64 {
    let hash =
        blake3::Hasher::new().update(&table.to_le_bytes()).update(column.as_bytes()).finalize();
    u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("BLAKE3 gives 32 bytes"))
}

/// Every name that it is given is in lower case, except where a method says otherwise.
impl Catalog {
    pub fn of(volume: &Volume) -> Result<Self> {
        volume.schema_notes()?.map_or_else(|| Ok(Self::default()), |notes| decode(&notes))
    }

    pub fn to_notes(&self) -> Vec<u8> {
        encode(self)
    }

    /// Takes the name in any case.
    pub fn counter_name(&self, table: &str) -> String {
        counter_name(&self.counter(&table.to_ascii_lowercase()))
    }

    /// Each table with its counter.
    pub(in crate::sql) fn counters_in_use(&self) -> Vec<(String, Counter)> {
        self.identities.keys().map(|table| (table.clone(), self.counter(table))).collect()
    }

    pub(in crate::sql) fn uses_counter(&self, counter: &Counter) -> bool {
        self.identities.keys().any(|table| self.counter(table) == *counter)
    }

    /// The counter for a table that is about to be created. `None` if that is a step of a rebuild.
    pub(in crate::sql) fn next_counter(&self, table: &str) -> Option<Counter> {
        match self.dropped.iter().find(|(name, _)| name == table) {
            Some((_, (name, generation))) => Some((name.clone(), generation.wrapping_add(1))),
            None => (!self.counters.contains_key(table)).then(|| self.counter(table)),
        }
    }

    pub(in crate::sql) fn set_counter(&mut self, table: &str, counter: Counter) {
        if self.counter(table) != counter {
            self.counters.insert(table.to_owned(), counter);
        }
    }

    pub fn counter(&self, table: &str) -> Counter {
        self.counters.get(table).cloned().unwrap_or_else(|| (table.to_owned(), 0))
    }

    pub fn table_id(&self, table: &str) -> u64 {
        self.identities
            .get(table)
            .map_or_else(|| original_column_id(0, table), |identity| identity.id)
    }

    pub fn column_id(&self, table: &str, column: &str) -> u64 {
        let known = self.identities.get(table).and_then(|identity| identity.columns.get(column));
        known.copied().unwrap_or_else(|| original_column_id(self.table_id(table), column))
    }

    pub fn floor(&self, table: &str) -> Option<i64> {
        self.identities.get(table)?.floor
    }

    pub fn set_floor(&mut self, table: &str, floor: Option<i64>) {
        let identity = Identity { floor, ..self.take_identity(table) };
        self.identities.insert(table.to_owned(), identity);
    }

    pub fn maker(&self, table: &str) -> Option<u64> {
        self.makers.get(table).copied()
    }

    pub(in crate::sql) fn set_maker(&mut self, table: &str, fork: Option<u64>) {
        match fork {
            Some(fork) => self.makers.insert(table.to_owned(), fork),
            None => self.makers.remove(table),
        };
    }

    /// Whether a table had this name before, so that taking it is a step of a rebuild.
    pub(in crate::sql) fn has_had(&self, table: &str) -> bool {
        self.counters.contains_key(table) || self.dropped.iter().any(|(name, _)| name == table)
    }

    pub fn rule(&self, table: &str, column: &str) -> Option<MergeRule> {
        self.rules.get(&(table.to_owned(), column.to_owned())).copied()
    }

    pub fn set_rule(&mut self, table: &str, column: &str, rule: Option<MergeRule>) {
        let key = (table.to_owned(), column.to_owned());
        match rule {
            Some(rule) => self.rules.insert(key, rule),
            None => self.rules.remove(&key),
        };
    }

    /// Describes a table that a merge has made or changed.
    pub fn define(&mut self, table: &str, id: u64, counter: Counter, columns: Vec<(String, u64)>) {
        self.set_ids(table, id, columns);
        self.take_dropped(table);
        self.set_counter(table, counter);
    }

    /// The present name of the table with this id.
    pub(in crate::sql) fn table_with_id(&self, id: u64) -> Option<&str> {
        self.identities.iter().find(|(_, it)| it.id == id).map(|(name, _)| name.as_str())
    }

    /// Gives a rebuilt table the ids of the one that it has replaced.
    pub(in crate::sql) fn set_ids(&mut self, table: &str, id: u64, columns: Vec<(String, u64)>) {
        let columns =
            columns.into_iter().filter(|(name, column)| *column != original_column_id(id, name));
        self.identities
            .insert(table.to_owned(), Identity { id, columns: columns.collect(), floor: None });
    }

    /// Follows an `ALTER TABLE`, given the table's columns before and after it.
    pub(in crate::sql) fn follow_columns(
        &mut self,
        table: &str,
        before: &[String],
        after: &[String],
    ) {
        let gone = before.iter().find(|name| !after.contains(name));
        let new = after.iter().find(|name| !before.contains(name));
        let id = gone.map_or_else(random_u64, |old| self.column_id(table, old));
        let rule = gone.and_then(|old| self.rules.remove(&(table.to_owned(), old.clone())));
        if let Some(new) = new {
            self.set_rule(table, new, rule);
        }
        let mut identity = self.take_identity(table);
        if let Some(old) = gone {
            identity.columns.remove(old);
            self.vacancies.vacate(table, old);
        }
        identity.columns.extend(new.map(|new| (new.clone(), id)));
        self.identities.insert(table.to_owned(), identity);
    }

    fn take_identity(&mut self, table: &str) -> Identity {
        let id = self.table_id(table);
        self.identities.remove(table).unwrap_or(Identity { id, ..Identity::default() })
    }

    /// Follows one statement, given the tables before and after it.
    pub(in crate::sql) fn follow(&mut self, before: &TableNames, after: &TableNames) {
        let gone: Vec<_> = before.keys().filter(|name| !after.contains_key(*name)).collect();
        let new: Vec<_> = after.keys().filter(|name| !before.contains_key(*name)).collect();
        for table in &new {
            let old = gone.iter().find(|old| before[**old] == after[*table]);
            let identity = old.map(|old| self.take_identity(old));
            let fresh = || Identity { id: random_u64(), ..Identity::default() };
            self.identities.insert((*table).clone(), identity.unwrap_or_else(fresh));
            let rules = self.rules.iter().filter(|((of, _), _)| Some(&of) == old);
            let rules: Vec<_> = rules
                .map(|((_, column), rule)| (((*table).clone(), column.clone()), *rule))
                .collect();
            self.rules.extend(rules);
            if let Some(old) = old {
                self.vacancies.inherit(table, &self.vacancies.clone(), old);
            }
        }
        self.follow_counters(gone, new);
    }

    fn follow_counters(&mut self, gone: Vec<&String>, new: Vec<&String>) {
        if let ([old], [new]) = (&gone[..], &new[..]) {
            let own = self.counter(old);
            // Taking over another table's name is a step of a rebuild: that table's ids go on.
            if let Some(counter) = self.take_dropped(new).or(self.counters.get(*new).cloned()) {
                self.counters.insert((*new).clone(), counter);
                self.note_dropped(old);
            } else {
                self.counters.extend([((*old).clone(), own.clone()), ((*new).clone(), own)]);
            }
            return;
        }
        gone.into_iter().for_each(|table| self.note_dropped(table));
        for table in new {
            if let Some((name, generation)) = self.take_dropped(table) {
                self.counters.insert(table.clone(), (name, generation.wrapping_add(1)));
            }
        }
    }

    pub fn note_dropped(&mut self, table: &str) {
        self.identities.remove(table);
        self.makers.remove(table);
        self.dropped.push((table.to_owned(), self.counter(table)));
        for (name, _) in self.dropped.drain(..self.dropped.len().saturating_sub(MAX_DROPPED)) {
            self.vacancies.forget(&name);
        }
        self.counters.remove(table);
    }

    fn take_dropped(&mut self, table: &str) -> Option<Counter> {
        let index = self.dropped.iter().position(|(name, _)| name == table)?;
        Some(self.dropped.remove(index).1)
    }
}

#[test]
fn reads_format_1() {
    use anabranch_store::migration::assert_reads_format_1;
    assert_reads_format_1::<Catalog>("Catalog");
}
