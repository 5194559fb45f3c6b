//! Long-term memory: values by namespace and key, outside any thread.
//!
//! An item's rowid is its namespace's number and then its own, so a namespace's items lie together
//! in the order of their creation.

mod filter;
mod merging;
mod namespaces;
mod search;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anabranch_store::{Error, Result, Timestamp};
pub use namespaces::NamespaceQuery;
use rusqlite::Row;
pub use search::Search;
use serde::{Deserialize, Serialize};

use super::stored::Part;
use super::tables::Tables;

const MAX_KEY_BYTES: usize = 4096;
/// A read renews an item only if that adds at least this share to its life, so most write nothing.
const REFRESH_SHARE: i64 = 100;
/// What [`Tables::read_item`] reads.
const COLUMNS: &str = "key, kind, value, created_at, updated_at, ttl, expires_at";
/// Takes [`Tables::expiry_time`] as `?1`.
const IS_LIVE: &str = "(expires_at IS NULL OR expires_at > ?1)";

/// Says which namespaces count.
pub(crate) type NamespaceFilter<'a> = &'a dyn Fn(&[String]) -> bool;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ItemKey {
    pub namespace: Vec<String>,
    pub key: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewItem {
    pub key: ItemKey,
    /// `None` deletes the item.
    pub value: Option<Arc<Part>>,
    pub ttl: Option<Duration>,
    /// The embeddings of its texts. The nearest one is its score in a search.
    pub vectors: Vec<Vec<f32>>,
    /// When it was created and updated, if it comes from another store.
    pub times: Option<[Timestamp; 2]>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Item {
    pub key: ItemKey,
    pub value: Arc<Part>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub ttl: Option<Duration>,
    pub expires_at: Option<Timestamp>,
    /// Whether starting its lifetime again now would be worth a write.
    pub wants_refresh: bool,
    /// The cosine similarity, in a search by vector.
    pub score: Option<f64>,
}

impl NewItem {
    /// Whether it is within the limits that [`Tables::put_item`] checks.
    pub(super) fn is_valid(&self) -> bool {
        self.key.key.len() <= MAX_KEY_BYTES
            && namespaces::path(&self.key.namespace).len() <= namespaces::MAX_PATH_BYTES
            && self.vectors.iter().all(|vector| is_embedding(vector))
    }
}

fn is_embedding(vector: &[f32]) -> bool {
    !vector.is_empty() && vector.iter().all(|number| number.is_finite())
}

fn vector_bytes(vector: &[f32]) -> Result<Vec<u8>> {
    if !is_embedding(vector) {
        return Err(Error::invalid("an embedding is empty, or holds a number that is not finite"));
    }
    Ok(vector.iter().flat_map(|number| number.to_le_bytes()).collect())
}

impl Tables<'_> {
    /// The time against which the lifetimes of a namespace's items count. Under a hold none is over.
    fn expiry_time(&self, namespace: &[String]) -> Result<i64> {
        let is_held = self.policies.policy()?.hold_on_items_in(namespace).is_some();
        Ok(if is_held { i64::MIN } else { self.now.micros() })
    }

    fn find_item(&self, key: &ItemKey) -> Result<Option<i64>> {
        let select = "SELECT i.id FROM namespaces n JOIN items i ON i.id >> 32 = +n.id WHERE n.path = ? AND i.key = ?";
        self.row(select, (namespaces::path(&key.namespace), &key.key), |row| Ok(row.get(0)?))
    }

    fn read_item(&self, namespace: Vec<String>, row: &Row<'_>) -> Result<Item> {
        let (ttl, expires_at): (Option<i64>, Option<i64>) = (row.get(5)?, row.get(6)?);
        let gain = |(ttl, end): (i64, i64)| {
            self.now.micros().saturating_add(ttl) - end > ttl / REFRESH_SHARE
        };
        Ok(Item {
            key: ItemKey { namespace, key: row.get(0)? },
            value: Part::new(&row.get::<_, String>(1)?, row.get(2)?)?,
            created_at: Timestamp::from_micros(row.get(3)?),
            updated_at: Timestamp::from_micros(row.get(4)?),
            ttl: ttl.map(|micros| Duration::from_micros(micros as u64)),
            expires_at: expires_at.map(Timestamp::from_micros),
            wants_refresh: ttl.zip(expires_at).is_some_and(gain),
            score: None,
        })
    }

    fn live_item(&self, namespace: &[String], id: i64) -> Result<Option<Item>> {
        let select = format!("SELECT {COLUMNS} FROM items WHERE id = ?2 AND {IS_LIVE}");
        self.row(&select, (self.expiry_time(namespace)?, id), |row| {
            self.read_item(namespace.to_vec(), row)
        })
    }

    pub fn item(&self, key: &ItemKey) -> Result<Option<Item>> {
        self.item_live_at(key, self.expiry_time(&key.namespace)?)
    }

    /// Even if it has expired, until it is swept.
    pub fn stored_item(&self, key: &ItemKey) -> Result<Option<Item>> {
        self.item_live_at(key, i64::MIN)
    }

    /// That of the stored item with this id, or else those of all.
    pub fn item_keys(&self, id: Option<i64>) -> Result<Vec<ItemKey>> {
        let select = "SELECT path, key FROM items i CROSS JOIN namespaces n ON n.id = i.id >> 32
                      WHERE i.id BETWEEN ? AND ?";
        self.rows(select, (id.unwrap_or(0), id.unwrap_or(i64::MAX)), |row| {
            let namespace = namespaces::segments(&row.get::<_, Vec<u8>>(0)?);
            Ok(ItemKey { namespace, key: row.get(1)? })
        })
    }

    fn item_live_at(&self, key: &ItemKey, micros: i64) -> Result<Option<Item>> {
        static SELECT: LazyLock<String> = LazyLock::new(|| {
            format!(
                "SELECT {COLUMNS} FROM items WHERE id >> 32 = (SELECT +id FROM namespaces WHERE path = ?2)
                 AND key = ?3 AND {IS_LIVE}"
            )
        });
        let params = (micros, namespaces::path(&key.namespace), &key.key);
        self.row(&SELECT, params, |row| self.read_item(key.namespace.clone(), row))
    }

    pub fn put_item(&self, item: &NewItem) -> Result<()> {
        self.put_item_at(item, self.expiry_time(&item.key.namespace)?)
    }

    pub(super) fn put_item_at(&self, item: &NewItem, expiry_time: i64) -> Result<()> {
        let NewItem { key, value, ttl, vectors, times } = item;
        let found = self.find_item(key)?;
        let Some(value) = value else {
            return found.map_or(Ok(()), |id| self.delete_item(id));
        };
        if key.key.len() > MAX_KEY_BYTES {
            return Err(Error::limit(format!(
                "an item's key can be at most {MAX_KEY_BYTES} bytes long"
            )));
        }
        let id = found.map_or_else(|| self.new_item_id(&key.namespace), Ok)?;
        let [created_at, updated_at] = times.unwrap_or([self.now; 2]).map(Timestamp::micros);
        let expires_at = ttl.map(|ttl| self.now.plus(ttl).micros());
        let ttl = expires_at.map(|end| end - self.now.micros());
        let (writer, tick) = self.next_item_stamp(false)?;
        self.execute(
            "INSERT INTO items VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?7, ?8, ?9, ?10) ON CONFLICT (id) DO UPDATE
             SET created_at = iif(expires_at <= ?11, ?3, created_at),
                 updated_at = iif(expires_at <= ?11, ?4, max(?4, updated_at)), ttl = ?5,
                 expires_at = ?6, writer = ?7, tick = ?8, kind = ?9, value = ?10",
            (id, &key.key, created_at, updated_at, ttl, expires_at, writer, tick, value.kind(), value.bytes(), expiry_time),
        )?;
        if found.is_some() {
            self.execute("DELETE FROM item_vectors WHERE item = ?", [id])?;
        }
        let insert = "INSERT INTO item_vectors VALUES (?, ?)";
        vectors
            .iter()
            .try_for_each(|vector| self.execute(insert, (id, vector_bytes(vector)?)).map(drop))
    }

    fn delete_item(&self, id: i64) -> Result<()> {
        self.next_item_stamp(true)?;
        self.remove_item(id)
    }

    fn remove_item(&self, id: i64) -> Result<()> {
        self.execute("DELETE FROM items WHERE id = ?", [id])?;
        self.execute("DELETE FROM item_vectors WHERE item = ?", [id])?;
        self.drop_namespace_if_empty(id >> 32)
    }

    /// It is no change of the item, as far as a merge is concerned.
    pub fn refresh_item(&self, key: &ItemKey) -> Result<()> {
        let update = "UPDATE items SET expires_at = min(?1, 9223372036854775807 - ttl) + ttl WHERE id = ?2 AND expires_at > ?3";
        let time = self.expiry_time(&key.namespace)?;
        self.execute(update, (self.now.micros(), self.find_item(key)?, time)).map(drop)
    }

    /// Those whose lifetime is over, or that were last updated before `time`.
    pub fn expired_items(
        &self,
        time: Option<Timestamp>,
        may_go: NamespaceFilter<'_>,
    ) -> Result<Vec<i64>> {
        let too_old = if time.is_some() { "OR updated_at < ?2" } else { "AND ?2 IS NULL" };
        let select = format!(
            "SELECT i.id, path FROM items i CROSS JOIN namespaces n ON n.id = i.id >> 32 WHERE expires_at <= ?1 {too_old}"
        );
        let found: Vec<(i64, Vec<u8>)> =
            self.rows(&select, (self.now.micros(), time.map(Timestamp::micros)), |row| {
                Ok(row.try_into()?)
            })?;
        Ok(found
            .into_iter()
            .filter(|(_, path)| may_go(&namespaces::segments(path)))
            .map(|it| it.0)
            .collect())
    }

    pub fn delete_items(&self, ids: &[i64]) -> Result<usize> {
        ids.iter().try_for_each(|id| self.delete_item(*id)).map(|()| ids.len())
    }

    /// Unstamped, as [`Self::erase_thread`] is. False if there was nothing under it.
    pub fn erase_namespace(&self, prefix: &[String]) -> Result<bool> {
        let select = "SELECT i.id FROM namespaces n CROSS JOIN items i
                      ON i.id BETWEEN n.id << 32 AND (n.id << 32) + 0xffffffff WHERE path >= ? AND path < ?";
        let ids = self.rows(select, namespaces::range(prefix), |row| Ok(row.get(0)?))?;
        ids.iter().try_for_each(|id| self.remove_item(*id)).map(|()| !ids.is_empty())
    }
}
