//! What a role is shown of a diff: the tables and columns that it may read on both sides.

use anabranch_store::Result;

use super::change::{Change, Row};
use super::comparison::Comparison;
use super::schema::{Schema, Table};
use crate::rights::{Caller, Columns, Object, Privilege, Rights, RightsSource, Within};

#[derive(Clone)]
pub(crate) struct Viewer {
    pub caller: Caller,
    pub branch: String,
    /// The older and the newer.
    pub rights_sources: [RightsSource; 2],
}

/// For one pair of tables, which columns of the older and of the newer are shown.
pub(super) struct Shown([Vec<bool>; 2]);

impl Table {
    /// What reading a column takes. A search looks at all columns of its table.
    pub fn object<'a>(&'a self, column: &'a str) -> Object<'a> {
        let columns = if self.content().is_some() { Columns::Every } else { Columns::One(column) };
        Object::Table(&self.name, columns, Within::AllRows)
    }
}

impl Schema {
    pub fn is_own(&self, rights: &Rights, table: &Table) -> bool {
        rights.is_own_table(self.catalog.maker(&table.name.to_ascii_lowercase()))
    }

    pub fn is_readable(&self, rights: &Rights, table: &Table, column: &str) -> bool {
        self.is_own(rights, table) || rights.allows(Privilege::Read, table.object(column))
    }
}

impl Viewer {
    pub(super) fn rights(&self) -> Result<[Rights; 2]> {
        let [older, newer] = self
            .rights_sources
            .each_ref()
            .map(|rights_source| self.caller.rights_from(rights_source));
        Ok([older?, newer?])
    }
}

impl Shown {
    pub fn of(comparison: &Comparison, pair: usize, rights: &[Rights; 2]) -> Self {
        let pair = &comparison.pairs[pair];
        let [mut older, mut newer] = [(0, &pair.from), (1, &pair.to)].map(|(side, table)| {
            let (schema, rights) = (&comparison.sides[side].schema, &rights[side]);
            let each = |table: &Table| {
                table.names.iter().map(|it| schema.is_readable(rights, table, it)).collect()
            };
            table.as_deref().map_or_else(Vec::new, each)
        });
        for (new, old) in
            pair.columns.iter().enumerate().filter_map(|(new, old)| Some((new, (*old)?)))
        {
            older[old] &= newer[new];
            newer[new] = older[old];
        }
        // Which rows a hidden table had must not show through its successor.
        if pair.both().is_some() && !(older.contains(&true) && newer.contains(&true)) {
            older.iter_mut().chain(&mut newer).for_each(|shown| *shown = false);
        }
        Self([older, newer])
    }

    pub fn is_any(&self) -> bool {
        self.0.iter().flatten().any(|shown| *shown)
    }

    pub fn is_all(&self) -> bool {
        self.0.iter().flatten().all(|shown| *shown)
    }

    /// `None` if it changed only hidden columns.
    pub fn part_of(&self, change: Change) -> Option<Change> {
        let narrow = |side: usize, row: Row| -> Row {
            let cells = row.columns.iter().cloned().zip(row.values).zip(&self.0[side]);
            cells.filter(|(_, shown)| **shown).map(|(cell, _)| cell).collect()
        };
        let (before, after) =
            (change.before.map(|it| narrow(0, it)), change.after.map(|it| narrow(1, it)));
        let shown = after.as_ref().or(before.as_ref())?;
        let key = change.key.filter(|key| key.columns.iter().all(|name| shown.get(name).is_some()));
        let is_same = before.as_ref().zip(after.as_ref()).is_some_and(|(a, b)| {
            a.values.len() == b.values.len()
                && a.values.iter().zip(&b.values).all(|(a, b)| a.is_same(b))
        });
        (!is_same).then_some(Change { key, before, after, ..change })
    }
}
