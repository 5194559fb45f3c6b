//! A branch's long-term memory, as the adapter of an agent framework needs it.

use super::branch::Branch;
use super::checkpoints::Reader;
use super::remote::{calls, forward};
use crate::Result;
use crate::agent::{Item, ItemKey, NamespaceQuery, NewItem, Search};

/// Each write is one transaction, and returns once it is durable.
#[derive(Clone)]
pub struct Items(Branch);

impl Branch {
    pub fn items(&self) -> Items {
        Items(self.clone())
    }
}

impl Items {
    /// Puts and deletes `items`, and starts the lifetimes of `refreshed` again.
    pub fn write(&self, items: Vec<NewItem>, refreshed: Vec<ItemKey>) -> Result<()> {
        forward!(self.0.db, calls::WriteItems { branch: self.0.named(), items, refreshed });
        self.0.checkpoints().write(move |tables| {
            refreshed.iter().try_for_each(|key| tables.refresh_item(key))?;
            items.iter().try_for_each(|item| tables.put_item(item))
        })
    }

    /// Adds the items that are not here yet, and says how many those were.
    pub fn import(&self, items: Vec<NewItem>) -> Result<usize> {
        forward!(self.0.db, calls::ImportItems { branch: self.0.named(), items });
        self.0.checkpoints().write(move |tables| {
            let mut added = 0;
            for item in &items {
                if tables.item(&item.key)?.is_none() {
                    tables.put_item(item)?;
                    added += 1;
                }
            }
            Ok(added)
        })
    }

    /// Frees the room of expired items, which no read shows anyway. Says how many there were.
    pub fn delete_expired(&self) -> Result<usize> {
        forward!(self.0.db, calls::DeleteExpiredItems { branch: self.0.named() });
        self.0.checkpoints().write(|tables| tables.delete_expired_items())
    }

    pub fn reader(&self) -> Result<Reader> {
        self.0.checkpoints().reader()
    }
}

impl Reader {
    pub fn item(&self, key: &ItemKey) -> Result<Option<Item>> {
        forward!(self.db, calls::ReadItem { reader: self.name()?, key: key.clone() });
        self.db.engine()?.agents.look_up(self.view()?, |tables| tables.item(key))
    }

    pub fn search(&self, search: &Search) -> Result<Vec<Item>> {
        forward!(self.db, calls::SearchItems { reader: self.name()?, search: search.clone() });
        self.read(|tables| tables.search(search))
    }

    /// The namespaces that have items, sorted.
    pub fn namespaces(&self, query: &NamespaceQuery) -> Result<Vec<Vec<String>>> {
        forward!(self.db, calls::Namespaces { reader: self.name()?, query: query.clone() });
        self.read(|tables| tables.namespaces(query))
    }
}
