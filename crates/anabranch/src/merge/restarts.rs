//! Ids that have started again, as in a table that was dropped and created anew. From then on, one
//! id can stand for two rows: one from each counter.

use anabranch_store::Result;

use super::conflict::{Conflict, ConflictHandler, ConflictKind};
use super::drops::{about_row, sides_of};
use super::plan::{BASE, SOURCE, TARGET, TablePlan};
use crate::diff::Comparison;
use crate::diff::reading::VolumeReader;
use crate::diff::rows::RowChange;
use crate::sql::{Counter, NEXT_VALUE, Steps, Value, tokens};

/// The counters that one column draws from in the base, the source and the target.
struct Numbering {
    counters: [Option<Counter>; 3],
    is_key: bool,
}

impl Numbering {
    /// Those of the table's columns whose counter is not the same in every version.
    fn all(plan: &TablePlan, sides: [&VolumeReader; 3]) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for column in plan.columns.iter().filter(|column| column.kept) {
            let (mut counters, mut is_key) = ([None, None, None], false);
            for version in [BASE, SOURCE, TARGET] {
                let found = plan.versions[version].as_ref().zip(column.index(version));
                let Some((table, index)) = found else { continue };
                is_key = table.key.iter().any(|key| key.0 == index);
                counters[version] = match &table.columns[index].default {
                    _ if is_key && table.key_is_rowid => Some(table.counter.clone()),
                    Some(default) => counter_of(default, sides[version])?,
                    None => None,
                };
            }
            let mut present = counters.iter().flatten();
            if present.next().is_some_and(|first| present.any(|it| it != first)) {
                all.push(Self { counters, is_key });
            }
        }
        Ok(all)
    }

    fn has_restarted(&self, version: usize) -> bool {
        let both = self.counters[BASE].as_ref().zip(self.counters[version].as_ref());
        both.is_some_and(|(old, new)| old.0 == new.0 && old.1 != new.1)
    }

    /// Whether the two sides' new values cannot collide.
    fn is_shared(&self) -> bool {
        self.counters[SOURCE] == self.counters[TARGET]
    }
}

/// That of the sequence which a default draws from.
fn counter_of(default: &str, side: &VolumeReader) -> Result<Option<Counter>> {
    let Some(name) = tokens(default).skip_while(|it| it.text != NEXT_VALUE).nth(2) else {
        return Ok(None);
    };
    Ok(Steps::read(side, &name.name())?.map(|steps| steps.counter))
}

struct Check<'a, F> {
    plan: &'a TablePlan,
    sides: [&'a VolumeReader; 3],
    changes: &'a F,
}

/// Stops where one side has used ids that mean other rows on the other side, or could come to.
pub(super) fn check<'a>(
    plans: &'a [TablePlan],
    sides: [&'a VolumeReader; 3],
    changes: &'a impl Fn(usize) -> Result<&'a Comparison>,
    handler: &mut ConflictHandler<'_>,
) -> Result<()> {
    for plan in plans.iter().filter(|plan| plan.kept()) {
        let check = Check { plan, sides, changes };
        for numbering in Numbering::all(plan, sides)? {
            let known = handler.open.len();
            for (version, other) in [(SOURCE, TARGET), (TARGET, SOURCE)] {
                // A table that is left out stays the target's, and so does what its ids mean.
                if numbering.has_restarted(other) && (plan.selected || other == TARGET) {
                    check.own_rows(&numbering, [version, other], handler)?;
                    if numbering.is_key && !numbering.is_shared() {
                        check.children(plans, [version, other], handler)?;
                    }
                }
            }
            if handler.open.len() == known && numbering.is_key && !numbering.is_shared() {
                check.twins(handler)?;
                if numbering.has_restarted(SOURCE) {
                    require_children(plan, plans, handler);
                }
            }
        }
    }
    Ok(())
}

/// A table whose ids have restarted merges together with those that refer to it, or not at all.
fn require_children(parent: &TablePlan, plans: &[TablePlan], handler: &mut ConflictHandler<'_>) {
    for child in plans.iter().filter(|it| it.kept() && it.selected != parent.selected) {
        let mut references = child.versions.iter().flatten().flat_map(|it| &it.references);
        if references.any(|it| parent.is_called(&it.parent)) {
            let hint = format!(
                "The source restarted the ids of {:?}, which this table refers to. Merge both together.",
                parent.name
            );
            handler.stop(Conflict::new(ConflictKind::Schema, &child.name, hint));
        }
    }
}

impl<'a, F: Fn(usize) -> Result<&'a Comparison>> Check<'a, F> {
    /// Stops at the first row of `plan` that `version` has changed, and that `is_doubtful`.
    fn stop_at(
        &self,
        (plan, version): (&TablePlan, usize),
        what: &str,
        handler: &mut ConflictHandler<'_>,
        is_doubtful: impl Fn(&RowChange) -> Result<bool>,
    ) -> Result<()> {
        let Some(pair) = plan.pair(version).filter(|_| plan.selected || version == TARGET) else {
            return Ok(());
        };
        for change in (self.changes)(version)?.rows(pair)? {
            let change = change?;
            if is_doubtful(&change)? {
                let hint = format!(
                    "{what}. Undo the change to this row, or do the work again on a new fork."
                );
                let conflict = Conflict::new(ConflictKind::Schema, &plan.name, hint);
                handler.stop(about_row(conflict, plan, version, &change));
                break;
            }
        }
        Ok(())
    }

    /// `None` if that side has no row with the key. Otherwise, whether the row is as in the base.
    fn is_as_it_was(&self, version: usize, key: &[Value]) -> Result<Option<bool>> {
        let row = |version: usize| {
            let table = self.plan.versions[version].as_ref();
            table.map_or(Ok(None), |table| self.sides[version].by_key(table, key))
        };
        let (Some(now), Some(pair)) = (row(version)?, self.plan.pair(version)) else {
            return Ok(None);
        };
        let pair = &(self.changes)(version)?.pairs[pair];
        Ok(Some(row(BASE)?.is_some_and(|old| pair.same_row(&old.values, &now.values))))
    }

    fn own_rows(
        &self,
        numbering: &Numbering,
        [version, other]: [usize; 2],
        handler: &mut ConflictHandler<'_>,
    ) -> Result<()> {
        let (restarter, writer) = sides_of(version);
        let what =
            format!("The {restarter} restarted the table's ids, and the {writer} changed it");
        self.stop_at((self.plan, version), &what, handler, |change| {
            let Some(before) = &change.before else { return Ok(!numbering.is_shared()) };
            let key = self.plan.versions[BASE].as_ref().and_then(|it| it.key_of(&before.values));
            let Some(key) = key.filter(|_| numbering.is_key) else { return Ok(false) };
            Ok(match self.is_as_it_was(other, &key)? {
                None => false,
                // Both started again, so the row that this side deleted is not the other's.
                Some(_) if numbering.is_shared() => change.after.is_none(),
                Some(is_same) => !is_same || numbering.has_restarted(version),
            })
        })
    }

    fn children(
        &self,
        plans: &[TablePlan],
        [version, other]: [usize; 2],
        handler: &mut ConflictHandler<'_>,
    ) -> Result<()> {
        let Some(parent) = &self.plan.versions[version] else { return Ok(()) };
        let (restarter, writer) = sides_of(version);
        let what = format!(
            "The {restarter} restarted the ids of {:?}, and the {writer} referred to an old one",
            self.plan.name
        );
        let key: Vec<_> = parent.key.iter().map(|(column, _)| Some(*column)).collect();
        for plan in plans.iter().filter(|plan| plan.kept()) {
            let (Some(child), Some(pair)) = (&plan.versions[version], plan.pair(version)) else {
                continue;
            };
            for reference in &child.references {
                let named = reference.parent_columns.iter().map(|name| parent.column(name));
                if !reference.parent.eq_ignore_ascii_case(&parent.name)
                    || reference.columns.len() != key.len()
                    || !(reference.parent_columns.is_empty() || named.eq(key.iter().copied()))
                {
                    continue;
                }
                let pair = &(self.changes)(version)?.pairs[pair];
                self.stop_at((plan, version), &what, handler, |RowChange { before, after }| {
                    let Some(after) = after else { return Ok(false) };
                    let columns = || reference.columns.iter().copied();
                    let is_old = before.as_ref().is_some_and(|before| {
                        columns()
                            .all(|it| pair.old_value(&before.values, it).is_same(&after.values[it]))
                    });
                    let key: Vec<_> = columns().map(|it| after.values[it].clone()).collect();
                    Ok(!is_old && self.is_as_it_was(other, &key)? == Some(false))
                })?;
            }
        }
        Ok(())
    }

    /// Two rows with one id from two counters are different rows, however equal they look.
    fn twins(&self, handler: &mut ConflictHandler<'_>) -> Result<()> {
        let [_, Some(source), Some(target)] = &self.plan.versions else { return Ok(()) };
        let what = "The sides count the table's ids apart, and gave two rows the same id";
        self.stop_at((self.plan, SOURCE), what, handler, |change| {
            let new = change.after.as_ref().filter(|_| change.before.is_none());
            let key = new.and_then(|row| source.key_of(&row.values));
            let Some(key) = key.filter(|it| it.len() == target.key.len()) else { return Ok(false) };
            Ok(self.sides[TARGET].by_key(target, &key)?.is_some())
        })
    }
}
