//! A branch's long-term memory, as the adapter of an agent framework needs it.

use anabranch_store::{Event, Result};

use super::branch::Branch;
use super::reader::Reader;
use super::remote::{calls, forward};
use crate::agent::{Item, ItemKey, NamespaceQuery, NewItem, Search};
use crate::rights::{Columns, Object, Privilege, Rights, STORE, Within};

/// Each write is one transaction, and returns once it is durable.
#[derive(Clone)]
pub struct Items(Branch);

impl Branch {
    pub fn items(&self) -> Items {
        Items(self.clone())
    }
}

fn part_of(prefix: &[String]) -> Object<'_> {
    Object::Table(STORE, Columns::Every, Within::PartOfNamespace(prefix))
}

fn may_read(rights: &Rights, path: &[String]) -> bool {
    rights.allows(Privilege::Read, Object::namespace(path))
}

impl Items {
    fn permit(&self, items: &[NewItem]) -> Result<(Rights, Vec<Event>)> {
        let rights = self.0.rights()?;
        let event = rights.caller.event("write").about(STORE);
        for NewItem { key, value, .. } in items {
            rights.require(Privilege::Write, Object::namespace(&key.namespace))?;
            let hold = rights.policy.hold_on_items_in(&key.namespace).filter(|_| value.is_none());
            rights.require_no_hold(hold, || event.clone().on(self.0.name()))?;
        }
        Ok((rights, vec![event]))
    }

    /// Puts and deletes `items`, and starts the lifetimes of `refreshed` again.
    pub fn write(&self, items: Vec<NewItem>, refreshed: Vec<ItemKey>) -> Result<()> {
        forward!(self.0.db, calls::WriteItems { branch: self.0.named(), items, refreshed });
        let (rights, events) = self.permit(&items)?;
        refreshed.iter().try_for_each(|key| {
            rights.require(Privilege::Read, Object::namespace(&key.namespace))
        })?;
        let refusal = events[0].clone().on(self.0.name());
        self.0.checkpoints().write(events, move |tables| {
            refreshed.iter().try_for_each(|key| tables.refresh_item(key))?;
            for NewItem { key, .. } in &items {
                if let Some(hold) = rights.policy.hold_on_items_in(&key.namespace) {
                    let hold = tables.item(key)?.map(|_| hold);
                    rights.require_no_hold(hold, || refusal.clone())?;
                }
            }
            items.iter().try_for_each(|item| tables.put_item(item))
        })
    }

    /// Adds the items that are not here yet, and says how many those were.
    pub fn import(&self, items: Vec<NewItem>) -> Result<usize> {
        forward!(self.0.db, calls::ImportItems { branch: self.0.named(), items });
        self.0.checkpoints().write(self.permit(&items)?.1, move |tables| {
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
        let rights = self.0.rights()?;
        rights.require(Privilege::Write, part_of(&[]))?;
        self.0.checkpoints().write(
            vec![rights.caller.event("expire").about(STORE)],
            move |tables| {
                let may_go = |path: &[String]| {
                    rights.allows(Privilege::Write, Object::namespace(path))
                        && rights.policy.hold_on_items_in(path).is_none()
                };
                tables.delete_items(&tables.expired_items(None, &may_go)?)
            },
        )
    }

    pub fn reader(&self) -> Result<Reader> {
        self.0.checkpoints().reader()
    }
}

impl Reader {
    pub fn item(&self, key: &ItemKey) -> Result<Option<Item>> {
        forward!(self.db, calls::ReadItem { reader: self.name()?, key: key.clone() });
        self.permit(Object::namespace(&key.namespace))?;
        self.db.engine()?.agents.look_up(self.view()?, |tables| tables.item(key))
    }

    pub fn search(&self, search: &Search) -> Result<Vec<Item>> {
        forward!(self.db, calls::SearchItems { reader: self.name()?, search: search.clone() });
        let rights = self.permit(part_of(&search.prefix))?;
        self.read(|tables| tables.search(search, &|path| may_read(&rights, path)))
    }

    /// The namespaces that have items, sorted.
    pub fn namespaces(&self, query: &NamespaceQuery) -> Result<Vec<Vec<String>>> {
        forward!(self.db, calls::Namespaces { reader: self.name()?, query: query.clone() });
        let rights = self.permit(part_of(&[]))?;
        self.read(|tables| tables.namespaces(query, &|path| may_read(&rights, path)))
    }
}
