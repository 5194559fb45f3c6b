//! Checking a volume at a cost that follows its difference from one that has passed.
//!
//! 1. The pages that differ, and those above them, are held to the rules of the file format (`walk`).
//! 2. The rows that differ are written to a draft of the sound volume (`rewrite`). So SQLite itself
//!    enforces the constraints and makes the index entries, and the draft is sound.
//! 3. The volume must then have the same cells as the draft.
//!
//! This never finds damage. Whatever it cannot vouch for is left to SQLite's whole check, so an error
//! here costs only time, and its message is not shown.

mod layout;
mod rewrite;
mod walk;

use std::collections::BTreeSet;
use std::sync::Arc;

use anabranch_store::backend::ObjectId;
use anabranch_store::{Draft, Error, ErrorKind, Result, VersionId, Volume};
use foldhash::fast::FixedState;

use self::walk::{Walk, with_ancestors};
use super::btree::be32;
use super::reading::Readers;
use crate::sql::Value;

/// With a larger part of its pages changed, the whole check of a volume is as quick.
const PAGES_PER_CHANGE: usize = 8;
/// Any volume may have this many changed pages.
const FEW_PAGES: usize = 16;
/// Bounds the memory that a check takes.
const MAX_PAGES: usize = 8192;

// With a fixed seed, a check reads its pages in the same order each time.
type HashMap<K, V> = std::collections::HashMap<K, V, FixedState>;
type HashSet<T> = std::collections::HashSet<T, FixedState>;

/// A table, and the rowid or else the primary key of a row that either volume may lack.
type RowKey = (String, Vec<Value>);

#[derive(Default)]
pub(crate) struct Checker {
    /// For each schema id, the volume that the next one is compared with. Its connections have parsed
    /// that very schema, which a damaged volume with the same id may not have.
    passed: HashMap<Option<ObjectId>, (Volume, Arc<Readers>)>,
    /// Once this has passed, later volumes do not take its place.
    pub base: Option<VersionId>,
}

impl Checker {
    /// If it is certain that SQLite's check would pass, `check` gets the rows that differ from a volume
    /// that has passed. Otherwise it gets `None`, and must run that check.
    pub fn check(
        &mut self,
        volume: &Volume,
        check: impl FnOnce(Option<&[RowKey]>) -> Result<()>,
    ) -> Result<()> {
        let passed = self.passed.get(&volume.schema_id());
        let rows = match passed.map(|(sound, readers)| vouch(readers, sound, volume)) {
            Some(Err(error)) if error.kind() == ErrorKind::Interrupted => return Err(error),
            outcome => outcome.and_then(Result::ok),
        };
        check(rows.as_deref())?;
        if passed.is_none_or(|(sound, _)| sound.id() != self.base) {
            let readers = passed.filter(|_| rows.is_some()).map(|it| it.1.clone());
            self.passed.insert(volume.schema_id(), (volume.clone(), readers.unwrap_or_default()));
        }
        Ok(())
    }
}

fn doubt() -> Error {
    Error::corrupt("the volume needs the whole check")
}

fn require(holds: bool) -> Result<()> {
    if holds { Ok(()) } else { Err(doubt()) }
}

fn vouch(readers: &Arc<Readers>, sound: &Volume, volume: &Volume) -> Result<Vec<RowKey>> {
    let limit = (volume.page_count() as usize / PAGES_PER_CHANGE).clamp(FEW_PAGES, MAX_PAGES);
    require(sound.page_count().abs_diff(volume.page_count()) as usize <= limit)?;
    let mut changed = BTreeSet::from_iter(sound.pages_changed_in(volume)?);
    require(changed.len() <= limit)?;
    let [old, new] = [sound, volume].map(|it| Draft::new(it.clone()));
    require_same_first_page(&old, &new)?;

    let touched = with_ancestors(&old, &[&new], &changed)?;
    let (before, after) = (Walk::of(&old, &old, &touched)?, Walk::of(&new, &old, &touched)?);
    after.require_fit_with(&before)?;

    let (rows, expected) = rewrite::changed_rows(readers, [sound, volume], [&before, &after])?;
    changed.extend(expected.changed_pages()?);
    let touched = with_ancestors(&old, &[&new, &expected], &changed)?;
    require(Walk::of(&new, &old, &touched)?.trees == Walk::of(&expected, &old, &touched)?.trees)?;
    Ok(rows)
}

/// It has the file's header, and the root of the schema.
fn require_same_first_page(old: &Draft, new: &Draft) -> Result<()> {
    let [before, after] = [old.page(0)?, new.page(0)?];
    // Between these are the counters, the size, the free list, and the version of SQLite.
    let mut fixed = [0..24, 44..92, 100..after.len()].into_iter();
    require(fixed.all(|part| before[part.clone()] == after[part]))?;
    require(be32(&*after, 28) == Some(new.page_count()))
}
