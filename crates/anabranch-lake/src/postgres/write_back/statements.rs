//! The statement that writes one row.

use std::iter::once;

use anabranch::Result;
use anabranch_pgsql::Type;

use super::rows::{Cells, Mapped, TableRows, Write, sql_of};

impl TableRows<'_> {
    /// Not every type has an equality, and a number here does not keep its trailing zeros.
    fn has(&self, row: &Cells, at: usize) -> String {
        let form = if self.columns[at].kind == Type::Numeric { "" } else { "::text" };
        format!("{}{form} IS NOT DISTINCT FROM {}{form}", self.name(at), self.cast(row, at))
    }

    /// The condition that finds one row.
    pub fn finds(&self, row: &Cells) -> String {
        if !self.key.is_empty() {
            let equal = |&at: &usize| format!("{} = {}", self.name(at), self.cast(row, at));
            return self.key.iter().map(equal).collect::<Vec<_>>().join(" AND ");
        }
        let same = |at| self.has(row, at);
        let (target, all) =
            (self.target(), self.stored().map(same).collect::<Vec<_>>().join(" AND "));
        format!("(tableoid, ctid) = (SELECT tableoid, ctid FROM {target} WHERE {all} LIMIT 1)")
    }

    /// Values are not cast, so that one which is too long is refused rather than cut.
    pub fn statement(&self, write: &Write, has_parked: bool) -> Result<String> {
        let target = self.target();
        Ok(match (&write.before, &write.after) {
            (Some(before), Some(after)) => {
                let changed = || self.stored().filter(|&at| before[at] != after[at]);
                let sets =
                    changed().map(|at| format!("{} = {}", self.name(at), sql_of(&after[at])));
                let sets = sets.collect::<Vec<_>>().join(", ");
                if sets.is_empty() {
                    let why = "Only columns that PostgreSQL generates have changed".to_owned();
                    return Err(self.refused(Some(write.change), None, why));
                }
                // A trigger may have changed a cell for an earlier write. Only a revert may undo that.
                let guarded = changed().filter(|&at| {
                    !(self.outgoing.is_restored || (has_parked && self.is_in_a_key(at)))
                });
                let all: Vec<_> = once(self.finds(before))
                    .chain(guarded.map(|at| self.has(before, at)))
                    .collect();
                format!("UPDATE {target} SET {sets} WHERE {}", all.join(" AND "))
            }
            (Some(before), None) => format!("DELETE FROM {target} WHERE {}", self.finds(before)),
            (None, after) => {
                let after = after.as_ref().expect("a write has a row");
                let (names, cells): (Vec<_>, Vec<_>) =
                    self.stored().map(|at| (self.name(at), self.inserted(after, at))).unzip();
                let (source, names, cells) =
                    (&self.table.source, names.join(", "), cells.join(", "));
                format!("INSERT INTO {source} ({names}) OVERRIDING SYSTEM VALUE VALUES ({cells})")
            }
        })
    }

    fn is_in_a_key(&self, at: usize) -> bool {
        let unique = self.facts.unique_keys.iter().map(|it| &it.columns);
        let mut keys = unique.chain(self.parents().map(|it| &it.columns));
        keys.any(|it| it.contains(&self.columns[at].column.name))
    }

    /// In a new row, a default that could not be brought here has left a NULL.
    fn inserted(&self, row: &Cells, at: usize) -> String {
        let Mapped { column, at: here, .. } = &self.columns[at];
        let is_left_out = row[at].is_none()
            && !self.outgoing.is_restored
            && self.outgoing.moves_keys != Some(true)
            && !self.outgoing.has_default[*here]
            && self.facts.column(&column.name).is_some_and(|it| it.has_default);
        if is_left_out { "DEFAULT".to_owned() } else { sql_of(&row[at]) }
    }

    /// Gives the row a value in one of `columns` that no other has, until its own write.
    pub fn parking(&self, write: &Write, columns: &[usize]) -> Option<String> {
        let (target, before) = (self.target(), write.before.as_ref()?);
        let spare = |at: usize| {
            let (name, facts) = (self.name(at), self.facts.column(&self.columns[at].column.name)?);
            let is_linked = self.parents().any(|it| it.columns.contains(&facts.name));
            // Its children would follow it to NULL, and not come back.
            let has_children = self.children().any(|it| it.parent_columns.contains(&facts.name));
            let value = match facts.category.as_str() {
                _ if !facts.is_required && !has_children => "NULL".to_owned(),
                _ if is_linked => return None,
                "N" => format!("(SELECT max({name}) + 1 FROM {target})"),
                "D" => format!("(SELECT max({name}) + interval '1 day' FROM {target})"),
                "S" => format!("(md5(random()::text) || {name})::{}", facts.declared),
                "u" => "gen_random_uuid()".to_owned(),
                _ => return None,
            };
            Some(format!("UPDATE {target} SET {name} = {value} WHERE {}", self.finds(before)))
        };
        let is_set_later = |at: &usize| write.changes_any(&[*at]) && !self.key.contains(at);
        self.stored().filter(|at| columns.contains(at)).filter(is_set_later).find_map(spare)
    }
}
