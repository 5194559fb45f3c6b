//! Operations on a branch's long-term memory.

use super::operations;
use super::rules::{AnyRight, AuditedRead, Granted};
use crate::agent::{Item, ItemKey, NamespaceQuery, NewItem, Search};
use crate::api::items::{may_read, part_of};
use crate::api::{Items, Reader};
use crate::protocol::{ONCE, REPEATABLE};
use crate::rights::Object;
use crate::rights::Privilege::Write;

operations! {
    impl Items {
        /// Puts and deletes `items`, and starts the lifetimes of `refreshed` again.
        pub fn write(&self, items: Vec<NewItem>, refreshed: Vec<ItemKey>) -> () {
            delivery: if items.is_empty() { REPEATABLE } else { ONCE },
            // And to write the namespace of each item, and read that of each refreshed one.
            needs: AnyRight,
            run: |permit| self.store(permit.rights, items, refreshed),
        }

        /// Adds the items that are not here yet, and says how many those were.
        pub fn import(&self, items: Vec<NewItem>) -> usize {
            delivery: ONCE,
            // And to write the namespace of each item.
            needs: AnyRight,
            run: |permit| self.store_missing(&permit.rights, items),
        }

        /// Frees the room of expired items, which no read shows anyway. Says how many there were.
        pub fn delete_expired(&self) -> usize {
            delivery: ONCE,
            needs: Granted(&[Write], part_of(&[])),
            run: |permit| self.delete_expired_for(permit.rights),
        }
    }

    impl Reader {
        pub fn item(&self, key: &ItemKey as ItemKey) -> Option<Item> {
            delivery: REPEATABLE,
            needs: AuditedRead(Object::namespace(&key.namespace)),
            run: |permit| permit.context.agents.item(self.view.here()?, key),
        }

        pub fn search(&self, search: &Search as Search) -> Vec<Item> {
            delivery: REPEATABLE,
            needs: AuditedRead(part_of(&search.prefix)),
            run: |permit| {
                let is_shown = |path: &[String]| may_read(&permit.rights, path);
                permit.context.agents.search(self.view.here()?, search, &is_shown)
            },
        }

        /// The namespaces that have items, sorted.
        pub fn namespaces(&self, query: &NamespaceQuery as NamespaceQuery) -> Vec<Vec<String>> {
            delivery: REPEATABLE,
            needs: AuditedRead(part_of(&[])),
            run: |permit| {
                self.read(|tables| tables.namespaces(query, &|path| may_read(&permit.rights, path)))
            },
        }
    }
}
