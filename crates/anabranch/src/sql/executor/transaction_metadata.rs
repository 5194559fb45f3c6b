//! What a transaction has done outside SQLite's pages, kept so that savepoints undo that too.

use std::sync::Arc;

use anabranch_store::{Result, Volume};

use super::rebuilds::Rebuilds;
use crate::sql::catalog::Catalog;
use crate::sql::ids::{IdAllocator, Ids};

#[derive(Default)]
pub(crate) struct TransactionMetadata {
    /// `None` stands for the volume's own, until it is needed.
    catalog: Option<Arc<Catalog>>,
    /// Each with its counter.
    used_ids: Vec<(String, Ids)>,
    pub rebuilds: Rebuilds,
    savepoints: Vec<Savepoint>,
}

struct Savepoint {
    name: String,
    catalog: Option<Arc<Catalog>>,
    used_ids: usize,
    rebuilds: Rebuilds,
}

impl TransactionMetadata {
    pub fn catalog(&mut self, volume: &Volume) -> Result<&mut Arc<Catalog>> {
        let catalog = self.catalog.take().map_or_else(|| Catalog::of(volume).map(Arc::new), Ok)?;
        Ok(self.catalog.insert(catalog))
    }

    pub fn catalog_and_rebuilds(
        &mut self,
        volume: &Volume,
    ) -> Result<(&mut Arc<Catalog>, &mut Rebuilds)> {
        let catalog = self.catalog(volume)?.clone();
        Ok((self.catalog.insert(catalog), &mut self.rebuilds))
    }

    pub fn replace_catalog(&mut self, catalog: Arc<Catalog>) {
        self.catalog = Some(catalog);
    }

    /// For when a transaction that has read nothing yet moves to a newer snapshot.
    pub fn forget_catalog(&mut self) {
        self.catalog = None;
        self.savepoints.iter_mut().for_each(|savepoint| savepoint.catalog = None);
    }

    pub fn note_used(&mut self, counter: &str, ids: Ids) {
        let since_savepoint = self.savepoints.last().map_or(0, |savepoint| savepoint.used_ids);
        match self.used_ids[since_savepoint..].iter_mut().rfind(|(name, _)| name == counter) {
            Some((_, run)) if *run.end() == ids.start() - 1 => *run = *run.start()..=*ids.end(),
            _ => self.used_ids.push((counter.to_owned(), ids)),
        }
    }

    pub fn savepoint(&mut self, name: &str) {
        let (catalog, used_ids) = (self.catalog.clone(), self.used_ids.len());
        let rebuilds = self.rebuilds.clone();
        self.savepoints.push(Savepoint { name: name.to_owned(), catalog, used_ids, rebuilds });
    }

    pub fn release(&mut self, name: &str) {
        self.savepoints.truncate(self.position(name).unwrap_or(usize::MAX));
    }

    pub fn roll_back_to(&mut self, name: &str, allocator: &IdAllocator) {
        let Some(position) = self.position(name) else { return };
        self.savepoints.truncate(position + 1);
        self.catalog = self.savepoints[position].catalog.clone();
        self.rebuilds = self.savepoints[position].rebuilds.clone();
        self.give_back_from(self.savepoints[position].used_ids, allocator);
    }

    pub fn roll_back(&mut self, allocator: &IdAllocator) {
        self.give_back_from(0, allocator);
        *self = Self::default();
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.savepoints.iter().rposition(|savepoint| savepoint.name == name)
    }

    fn give_back_from(&mut self, first: usize, allocator: &IdAllocator) {
        self.used_ids.drain(first..).for_each(|(counter, ids)| allocator.give_back(&counter, ids));
    }
}
