//! Which version stands in for which, after an erasure. Commits and records go on naming the old
//! one, so every commit keeps its id.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, RwLock};

use serde::{Deserialize, Serialize};

use super::objects::Objects;
use super::records;
use super::tree::Tree;
use super::volume::VersionId;
use crate::{Result, Unpoisoned};

pub(crate) const REPLACEMENTS_RECORD: &str = "replacements";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Replacements {
    /// From a version's number to the object of its successor.
    pub tree: Tree,
    pub highest: u64,
}

/// A process's copy, which its lease keeps current.
#[derive(Default)]
pub(super) struct KnownReplacements {
    highest: AtomicU64,
    tree: RwLock<Tree>,
    reading: Mutex<()>,
}

impl Objects {
    /// Says whether they have changed.
    pub(crate) fn read_replacements(&self) -> Result<bool> {
        // Locked first, so that an older copy never overwrites a newer one.
        let _reading = self.replacements.reading.lock().unpoisoned();
        let found = records::read(&*self.backend, REPLACEMENTS_RECORD)?;
        let Replacements { tree, highest } = found.unwrap_or_default();
        let old = std::mem::replace(&mut *self.replacements.tree.write().unpoisoned(), tree);
        self.replacements.highest.store(highest, Ordering::Release);
        Ok(old != tree)
    }

    /// The version that `named` stands for now.
    pub(crate) fn current(&self, named: VersionId) -> Result<VersionId> {
        if named.0 > self.replacements.highest.load(Ordering::Acquire) {
            return Ok(named);
        }
        let tree = *self.replacements.tree.read().unpoisoned();
        Ok(tree.get(self, named.0)?.map_or(named, |entry| VersionId(entry.object.batch())))
    }
}
