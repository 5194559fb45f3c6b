//! Merging rows that have no key: a multiset, in which an edit is a delete and an insert.

use std::collections::{BTreeMap, HashMap};

use anabranch_store::Result;

use super::conflict::{ConflictKind, ConflictPolicy};
use super::options::OnConflict;
use super::plan::{BASE, SOURCE, TARGET};
use super::rows::TableMerge;
use crate::diff::bag::{Digest, digest};
use crate::diff::reading::Record;
use crate::diff::rows::RowChange;
use crate::diff::schema::{Schema, Table};
use crate::sql::trigger_steps;

/// One side's changes, by rowid. A row that was added where one was removed is its edit.
#[derive(Default)]
pub(super) struct Keyless {
    removed: BTreeMap<i64, Record>,
    added: BTreeMap<i64, Record>,
}

/// Whether a trigger gives a search index the ids of another table's rows, which must then stay.
fn follows_a_key(schema: &Schema, index: &Table) -> bool {
    let triggers = schema.objects.iter().filter(|object| object.kind == "trigger");
    let keyed = triggers.filter(|it| schema.table(&it.table).is_some_and(|it| it.key_is_rowid));
    keyed.flat_map(|trigger| trigger_steps(&trigger.sql)).any(|step| {
        step.table.is_some_and(|table| table.eq_ignore_ascii_case(&index.name))
            && step.columns.iter().any(|column| column == "rowid")
    })
}

impl Keyless {
    pub fn add(&mut self, before: Option<Record>, after: Option<Record>) {
        self.removed.extend(before.map(|record| (record.rowid, record)));
        self.added.extend(after.map(|record| (record.rowid, record)));
    }

    pub fn merge(mut self, merge: &mut TableMerge<'_, '_>) -> Result<()> {
        let plan = merge.plan;
        let Some(table) = &plan.versions[TARGET] else { return Ok(()) };
        let is_index = table.content().is_some();
        // Over the columns that base and target share.
        let content = |version: usize, record: &Record| -> Digest {
            let shared = plan
                .columns
                .iter()
                .filter(|c| c.base.is_some() && c.target.is_some() && !c.generated);
            digest(shared.filter_map(|column| Some(&record.values[column.index(version)?])))
        };
        // Catching up would give other rowids to the target's new rows, and not to the source's.
        merge.handler.hides_changes |= is_index && !self.added.is_empty();
        let mut theirs = Self::default();
        if let Some(pair) = plan.target_pair.filter(|_| !self.removed.is_empty()) {
            for change in merge.in_target.get()?.rows(pair)? {
                let RowChange { before, after } = change?;
                let keyed = |version: usize, record: &Record| {
                    plan.versions[version]
                        .as_ref()
                        .is_some_and(|t| t.key_of(&record.values).is_some())
                };
                theirs.add(
                    before.filter(|row| !keyed(BASE, row)),
                    after.filter(|row| !keyed(TARGET, row)),
                );
            }
        }
        let both_added = !self.added.is_empty() && !theirs.added.is_empty();
        // In a search index, equal rows under different rowids are different rows.
        let identity = |record: &Record| (content(BASE, record), is_index.then_some(record.rowid));
        let mut also_removed = HashMap::<_, Vec<i64>>::new();
        theirs.removed.values().for_each(|record| {
            also_removed.entry(identity(record)).or_default().push(record.rowid)
        });

        let (mut moved, mut deleted) =
            (HashMap::<Digest, usize>::new(), std::collections::HashSet::new());
        for (rowid, base) in std::mem::take(&mut self.removed) {
            let twin = also_removed.get_mut(&identity(&base)).and_then(|rowids| {
                let same_place = rowids
                    .iter()
                    .position(|other| *other == rowid)
                    .or(rowids.len().checked_sub(1))?;
                Some(rowids.swap_remove(same_place))
            });
            let elsewhere = |record: &Record| {
                is_index
                    && twin.is_some()
                    && theirs.added.values().any(|new| {
                        new.rowid != record.rowid && content(TARGET, new) == content(BASE, record)
                    })
            };
            match twin.filter(|_| !elsewhere(&base)) {
                Some(twin) => {
                    merge.handler.hides_changes = true;
                    let versions =
                        [Some(base), self.added.remove(&rowid), theirs.added.remove(&twin)];
                    // The replay shows whether they are edits of one row, which keeps its rowid.
                    let is_replayed = merge.handler.replayed.is_some()
                        && matches!(merge.handler.policy, ConflictPolicy::User(OnConflict::Replay));
                    if is_replayed
                        && !is_index
                        && twin == rowid
                        && versions.iter().all(Option::is_some)
                    {
                        merge.merge_row(versions)?;
                    } else if both_added || versions[SOURCE].is_some() || versions[TARGET].is_some()
                    {
                        deleted.extend(versions[TARGET].as_ref().map(|record| record.rowid));
                        let hint = "Both sides replaced this row, which has no key; choose with on_conflict.";
                        merge.choose_row(
                            plan.conflict(ConflictKind::Keyless, &versions, hint),
                            versions,
                        )?;
                    }
                }
                None => {
                    let wanted = content(BASE, &base);
                    match merge
                        .target
                        .by_rowid(table, rowid)?
                        .filter(|found| content(TARGET, found) == wanted)
                    {
                        Some(found) if deleted.insert(rowid) => merge.writer.delete(&found)?,
                        _ => *moved.entry(wanted).or_default() += 1,
                    }
                }
            }
        }
        if !moved.is_empty() {
            merge.target.scan(&table.select("1"), &[], |record| {
                let count = moved.get_mut(&content(TARGET, &record)).filter(|count| **count > 0);
                if let Some(count) = count.filter(|_| {
                    table.key_of(&record.values).is_none() && deleted.insert(record.rowid)
                }) {
                    *count -= 1;
                    merge.writer.delete(&record)?;
                }
                Ok(true)
            })?;
        }
        // A row whose rowid is taken goes last, so that its new one is not another's.
        let mut displaced = Vec::new();
        let rowids_are_keys = is_index && follows_a_key(&merge.target.schema, table);
        for (rowid, source) in self.added {
            let cells = plan.cells(SOURCE, &source);
            match merge
                .target
                .by_rowid(table, rowid)?
                .filter(|_| is_index && !deleted.contains(&rowid))
            {
                Some(found) if rowids_are_keys && plan.cells(TARGET, &found) == cells => {}
                Some(found) if rowids_are_keys => {
                    let versions = [None, Some(source), Some(found)];
                    let hint = "Both sides indexed a row with this id; choose with on_conflict.";
                    merge.choose_row(
                        plan.conflict(ConflictKind::Keyless, &versions, hint),
                        versions,
                    )?;
                }
                Some(_) => displaced.push((cells, source)),
                None => merge.writer.write(cells, [None, Some(source), None], merge.handler)?,
            }
        }
        for (cells, source) in displaced {
            merge.writer.write(cells, [None, Some(source), None], merge.handler)?;
        }
        Ok(())
    }
}
