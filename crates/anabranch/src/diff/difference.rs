//! The difference between two points, as its caller may see it.

use std::sync::Arc;

use anabranch_store::{Error, Result, Volume};

use super::agent::{AgentDiff, ItemChange, ThreadChange};
use super::change::{Change, Op, TableCounts};
use super::comparison::Comparison;
use super::pairing::TablePair;
use super::reading::Readers;
use super::redaction::{Shown, Viewer};
use super::rows::{RowChange, RowCursor};
use super::schema::Schema;
use super::schema_changes::SchemaChange;
use crate::agent::ItemKey;
use crate::rights::{Object, Privilege, Rights};

/// The difference between two points, which it keeps from collection. Nothing is read until asked for.
#[derive(Clone)]
pub struct Diff {
    pub(super) readers: Arc<Readers>,
    from: Volume,
    to: Volume,
    tables: Option<Vec<String>>,
    viewer: Option<Viewer>,
    pub(crate) revision: Option<String>,
    /// Only in the whole diff of a fork with its parent.
    pub(crate) agent: Option<Arc<AgentDiff>>,
}

impl Diff {
    pub(crate) fn new(readers: &Arc<Readers>, from: Volume, to: Volume) -> Self {
        Self {
            readers: readers.clone(),
            from,
            to,
            tables: None,
            viewer: None,
            revision: None,
            agent: None,
        }
    }

    pub(crate) fn seen_by(self, viewer: Viewer) -> Self {
        Self { viewer: Some(viewer), ..self }
    }

    /// `None` if nothing is hidden.
    fn limits(&self) -> Result<Option<[Rights; 2]>> {
        let rights = self.viewer.as_ref().map(Viewer::rights).transpose()?;
        Ok(rights.filter(|rights| !rights.iter().all(Rights::is_full)))
    }

    fn note_reads(&self, comparison: &Comparison, pairs: &[usize]) -> Result<()> {
        let Some(viewer) = &self.viewer else { return Ok(()) };
        let ([_, rights], changed) =
            (viewer.rights()?, pairs.iter().filter(|it| comparison.may_differ(**it)));
        changed.for_each(|pair| {
            rights.note_read(&viewer.branch, &comparison.pairs[*pair].table().name, None)
        });
        Ok(())
    }

    pub(crate) fn revision(&self) -> Result<Option<String>> {
        let Some(rights) = self.limits()? else { return Ok(self.revision.clone()) };
        let (comparison, pairs) = Self { viewer: None, ..self.clone() }.compare()?;
        let is_whole = !pairs.iter().any(|pair| hides_changes(&comparison, *pair, &rights))
            && self.agent.as_ref().map_or(Ok(true), |agent| agent.is_whole())?;
        Ok(self.revision.clone().filter(|_| is_whole))
    }

    /// For a patch, which cannot be made of a part of the changes.
    pub(super) fn compare_whole(&self) -> Result<(Comparison, Vec<usize>)> {
        let (comparison, pairs) = Self { viewer: None, ..self.clone() }.compare()?;
        if let Some(rights) = self.limits()? {
            let is_hidden = |pair: &&usize| hides_changes(&comparison, **pair, &rights);
            for pair in pairs.iter().filter(is_hidden).map(|pair| &comparison.pairs[*pair]) {
                for (table, rights) in [&pair.from, &pair.to].into_iter().zip(&rights) {
                    table.iter().try_for_each(|it| {
                        rights.require(Privilege::Read, Object::table(&it.name))
                    })?;
                }
            }
        }
        self.note_reads(&comparison, &pairs).map(|()| (comparison, pairs))
    }

    /// The part of it that concerns these tables. Like a merge of them, it has no threads or items.
    pub fn only(self, tables: Vec<String>) -> Result<Self> {
        let schema = |volume| Ok::<_, Error>(self.readers.open(volume)?.schema.clone());
        require_tables(&tables, &[schema(&self.from)?, schema(&self.to)?])?;
        Ok(Self { tables: Some(tables), agent: None, ..self })
    }

    pub(super) fn includes(&self, name: &str) -> bool {
        self.tables
            .as_ref()
            .is_none_or(|tables| tables.iter().any(|table| table.eq_ignore_ascii_case(name)))
    }

    /// With the pairs that are asked for, in order of name, a dropped table before its namesake.
    pub(super) fn compare(&self) -> Result<(Comparison, Vec<usize>)> {
        let comparison = Comparison::new(&self.readers, &self.from, &self.to)?;
        let pairs = &comparison.pairs;
        let wanted = |pair: &TablePair| {
            pair.from.iter().chain(&pair.to).any(|table| self.includes(&table.name))
        };
        let mut chosen: Vec<_> = (0..pairs.len()).filter(|&pair| wanted(&pairs[pair])).collect();
        if let Some(rights) = self.limits()? {
            for pair in
                chosen.extract_if(.., |pair| !Shown::of(&comparison, *pair, &rights).is_any())
            {
                // One that was asked for by name is refused, not left out.
                let mut sides = rights.iter().filter(|_| self.tables.is_some());
                sides.try_for_each(|it| {
                    it.require(Privilege::Read, Object::part_of(&pairs[pair].table().name))
                })?;
            }
        }
        chosen.sort_by_key(|&pair| (&pairs[pair].table().name, pairs[pair].to.is_some()));
        Ok((comparison, chosen))
    }

    pub fn schema(&self) -> Result<Vec<SchemaChange>> {
        let (comparison, pairs) = self.compare()?;
        self.schema_changes(&comparison, &pairs)
    }

    /// The counts of each table that has changed rows.
    pub fn counts(&self) -> Result<Vec<TableCounts>> {
        let mut all = Vec::<TableCounts>::new();
        for change in self.changes()? {
            let Change { table, op, .. } = change?;
            // A table that was replaced by another of its name has one entry for both.
            if all.last().is_none_or(|last| last.table != table) {
                all.push(TableCounts { table, ..TableCounts::default() });
            }
            all.last_mut().expect("pushed above").count(op);
        }
        Ok(all)
    }

    pub fn agent_counts(&self) -> Result<Vec<TableCounts>> {
        self.agent.as_ref().map_or(Ok(Vec::new()), |agent| agent.counts())
    }

    /// The next few, in order of id. None at the end.
    pub fn threads_after(&self, last: Option<&str>) -> Result<Vec<ThreadChange>> {
        self.agent.as_ref().map_or(Ok(Vec::new()), |agent| agent.threads_after(last))
    }

    /// The next few, in order of namespace and key. None at the end.
    pub fn items_after(&self, last: Option<&ItemKey>) -> Result<Vec<ItemChange>> {
        self.agent.as_ref().map_or(Ok(Vec::new()), |agent| agent.items_after(last))
    }

    /// The changed rows, table by table, in bounded memory.
    pub fn rows(&self) -> Result<Changes> {
        let changes = self.changes()?;
        self.note_reads(&changes.comparison, &changes.pairs).map(|()| changes)
    }

    fn changes(&self) -> Result<Changes> {
        let (comparison, mut pairs) = self.compare()?;
        pairs.retain(|&pair| comparison.may_differ(pair));
        pairs.reverse();
        Ok(Changes { comparison, pairs, cursor: None, limits: self.limits()? })
    }
}

fn hides_changes(comparison: &Comparison, pair: usize, rights: &[Rights; 2]) -> bool {
    comparison.may_differ(pair) && !Shown::of(comparison, pair, rights).is_all()
}

pub(crate) fn require_tables(names: &[String], schemas: &[Arc<Schema>]) -> Result<()> {
    let is_known = |name: &String| {
        let is_view = |schema: &Schema| {
            schema.objects.iter().any(|object| object.table.eq_ignore_ascii_case(name))
        };
        schemas.iter().any(|schema| schema.table(name).is_some() || is_view(schema))
    };
    names
        .iter()
        .find(|name| !is_known(name))
        .map_or(Ok(()), |name| Err(Error::not_found(format!("there is no table {name:?}"))))
}

pub struct Changes {
    comparison: Comparison,
    /// The current one last.
    pairs: Vec<usize>,
    cursor: Option<(RowCursor, Option<Shown>)>,
    limits: Option<[Rights; 2]>,
}

impl Changes {
    fn advance(&mut self) -> Result<Option<Change>> {
        while let Some(&index) = self.pairs.last() {
            let shown = || self.limits.as_ref().map(|it| Shown::of(&self.comparison, index, it));
            let (cursor, shown) = match &mut self.cursor {
                Some(cursor) => cursor,
                none => {
                    none.insert((self.comparison.cursor(index)?, shown().filter(|it| !it.is_all())))
                }
            };
            let Some(RowChange { before, after }) = cursor.next(&self.comparison)? else {
                (_, self.cursor) = (self.pairs.pop(), None);
                continue;
            };
            let pair = &self.comparison.pairs[index];
            let (before, after) = (pair.from.as_ref().zip(before), pair.to.as_ref().zip(after));
            let change = Change {
                table: pair.table().name.clone(),
                op: Op::of(before.as_ref(), after.as_ref()),
                key: after
                    .as_ref()
                    .or(before.as_ref())
                    .and_then(|(table, record)| table.key_row(&record.values)),
                before: before.map(|(table, record)| table.row(record.values)),
                after: after.map(|(table, record)| table.row(record.values)),
            };
            let Some(shown) = shown else { return Ok(Some(change)) };
            if let Some(change) = shown.part_of(change) {
                return Ok(Some(change));
            }
        }
        Ok(None)
    }
}

impl Iterator for Changes {
    type Item = Result<Change>;

    fn next(&mut self) -> Option<Result<Change>> {
        self.advance().inspect_err(|_| self.pairs.clear()).transpose()
    }
}
