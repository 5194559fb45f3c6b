//! A branch's long-term memory, as the adapter of an agent framework needs it.

use std::sync::Arc;

use anabranch_store::{Event, Result};

use super::branch::Branch;
use super::reader::Reader;
use crate::agent::{Deferrable, ItemKey, NewItem};
use crate::rights::{Columns, Object, Privilege, Rights, STORE, Within};

/// Each write is one transaction, and returns once it is durable.
#[derive(Clone)]
pub struct Items {
    pub(super) branch: Branch,
}

impl Branch {
    pub fn items(&self) -> Items {
        Items { branch: self.clone() }
    }
}

pub(super) fn part_of(prefix: &[String]) -> Object<'_> {
    Object::Table(STORE, Columns::Every, Within::PartOfNamespace(prefix))
}

pub(super) fn may_read(rights: &Rights, path: &[String]) -> bool {
    rights.allows(Privilege::Read, Object::namespace(path))
}

impl Items {
    fn permit(&self, rights: &Rights, items: &[NewItem]) -> Result<Vec<Event>> {
        let event = rights.caller.event("write").about(STORE);
        for NewItem { key, value, .. } in items {
            rights.require(Privilege::Write, Object::namespace(&key.namespace))?;
            let hold = rights.policy.hold_on_items_in(&key.namespace).filter(|_| value.is_none());
            rights.require_no_hold(hold, || event.clone().on(self.branch.name()))?;
        }
        Ok(vec![event])
    }

    pub(super) fn store(
        &self,
        rights: Rights,
        items: Vec<NewItem>,
        refreshed: Vec<ItemKey>,
    ) -> Result<()> {
        let events = self.permit(&rights, &items)?;
        refreshed.iter().try_for_each(|key| {
            rights.require(Privilege::Read, Object::namespace(&key.namespace))
        })?;
        let is_held =
            |item: &NewItem| rights.policy.hold_on_items_in(&item.key.namespace).is_some();
        if refreshed.is_empty() && !items.iter().any(is_held) {
            let (items, agents) = (Arc::new(items), &self.branch.db.engine()?.agents);
            let write = Deferrable::Items(items.clone());
            return agents.write_or_defer(self.branch.name(), write, events, move |tables| {
                items.iter().try_for_each(|item| tables.put_item(item)).map(Ok)
            });
        }
        let refusal = events[0].clone().on(self.branch.name());
        self.branch.checkpoints().write(events, move |tables| {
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

    pub(super) fn store_missing(&self, rights: &Rights, items: Vec<NewItem>) -> Result<usize> {
        self.branch.checkpoints().write(self.permit(rights, &items)?, move |tables| {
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

    pub(super) fn delete_expired_for(&self, rights: Rights) -> Result<usize> {
        self.branch.checkpoints().write(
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
        self.branch.checkpoints().reader()
    }
}
