//! Each table's place in its generated ids. A merge keeps the target's, so that a huge id which the
//! source has deleted costs it nothing, unless the source has set that place or restarted the ids.

use anabranch_store::Result;

use super::plan::{BASE, SOURCE, TARGET, TablePlan};
use crate::diff::reading::VolumeReader;
use crate::sql::IdMark;

/// `mover` is the version that is the real source.
pub(super) fn merge(
    work: &VolumeReader,
    sides: [&VolumeReader; 3],
    plans: &[TablePlan],
    mover: usize,
) -> Result<()> {
    let keeper = if mover == SOURCE { TARGET } else { SOURCE };
    for plan in plans.iter().filter(|plan| plan.selected && plan.kept()) {
        let mark = |version: usize| {
            let table = plan.versions[version].as_ref();
            let mark = table.map_or(Ok(None), |table| IdMark::of(sides[version], &table.name));
            mark.map(|mark| mark.map_or(0, |it| it.0))
        };
        let has_restarted =
            |version| plan.counter(BASE).is_some_and(|old| plan.counter(version) != Some(old));
        let floor = plan.floor(mover);
        if floor == plan.floor(BASE) && !has_restarted(mover) {
            continue;
        }
        let (moved, kept) = (floor.map_or_else(|| mark(mover), Ok)?, mark(keeper)?);
        let merged = match [mover, keeper].map(has_restarted) {
            [true, false] => moved,
            [false, true] => kept,
            [false, false] if kept == mark(BASE)? => moved,
            _ => moved.max(kept),
        };
        IdMark(merged).restore(work, &plan.name)?;
    }
    Ok(())
}
