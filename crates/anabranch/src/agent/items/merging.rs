//! Telling which side has changed an item, as `stamps` does for threads.
//!
//! A deleted item leaves nothing behind. Each item also carries the stamp of its creation, so a
//! volume that has seen that stamp and lacks the item must have deleted it.

use anabranch_store::Result;

use super::ItemKey;
use super::namespaces::segments;
use crate::agent::stamps::{Stamp, Ticks};
use crate::agent::tables::Tables;

const TICKS: &str = "item_ticks";

impl Tables<'_> {
    pub(super) fn next_item_stamp(&self, deletes: bool) -> Result<Stamp> {
        let writer = self.writer as i64;
        self.execute(
            "INSERT INTO item_ticks VALUES (?1, 1, ?2) ON CONFLICT DO UPDATE
             SET tick = tick + 1, last_deletion = iif(?2, tick + 1, last_deletion)",
            (writer, deletes),
        )?;
        let tick = self
            .row("SELECT tick FROM item_ticks WHERE writer = ?", [writer], |row| Ok(row.get(0)?))?;
        Ok((writer, tick.unwrap_or(1)))
    }

    /// Calls `visit` with each item whose last change and creation are `wanted`.
    fn each_item(
        &self,
        wanted: impl Fn(Stamp, Stamp) -> bool,
        mut visit: impl FnMut(ItemKey, Stamp, Stamp) -> Result<()>,
    ) -> Result<()> {
        let mut select = self.db.prepare_cached(
            "SELECT writer, tick, first_writer, first_tick, path, key FROM items i CROSS JOIN namespaces n ON n.id = i.id >> 32",
        )?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let (changed, created) = ((row.get(0)?, row.get(1)?), (row.get(2)?, row.get(3)?));
            if wanted(changed, created) {
                visit(
                    ItemKey { namespace: segments(&row.get::<_, Vec<u8>>(4)?), key: row.get(5)? },
                    changed,
                    created,
                )?;
            }
        }
        Ok(())
    }

    /// The items that `source` has put or deleted, each with whether it has changed here too.
    pub fn item_news_from(&self, source: &Tables<'_>) -> Result<Vec<(ItemKey, bool)>> {
        let ([ours, theirs], mut news) = (Ticks::of_sides(self, source, TICKS)?, Vec::new());
        if ours.lacks_any_of(&theirs) {
            source.each_item(
                |changed, _| ours.lacks(changed),
                |key, _, created| {
                    let own = self.row(
                        "SELECT writer, tick FROM items WHERE id = ?",
                        [self.find_item(&key)?],
                        |row| Ok(row.try_into()?),
                    )?;
                    news.push((key, own.map_or(!ours.lacks(created), |stamp| theirs.lacks(stamp))));
                    Ok(())
                },
            )?;
        }
        let deletions = source
            .rows("SELECT writer, last_deletion FROM item_ticks", [], |row| Ok(row.try_into()?))?;
        if deletions.into_iter().any(|stamp| ours.lacks(stamp)) {
            self.each_item(
                |_, created| !theirs.lacks(created),
                |key, changed, _| {
                    news.extend(
                        source.find_item(&key)?.is_none().then(|| (key, theirs.lacks(changed))),
                    );
                    Ok(())
                },
            )?;
        }
        Ok(news)
    }

    /// Replaces an item by the source's, with its stamps, or deletes it.
    pub fn take_item(&self, source: &Tables<'_>, key: &ItemKey) -> Result<()> {
        let found = self.find_item(key)?;
        let Some(from) = source.find_item(key)? else {
            return found.map_or(Ok(()), |id| self.remove_item(id));
        };
        let to = found.map_or_else(|| self.new_item_id(&key.namespace), Ok)?;
        let select = "SELECT ?2, key, created_at, updated_at, ttl, expires_at, writer, tick, first_writer, first_tick, kind, value
                      FROM items WHERE id = ?1";
        self.copy_rows(
            source,
            select,
            [from, to],
            "REPLACE INTO items VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        )?;
        self.execute("DELETE FROM item_vectors WHERE item = ?", [to])?;
        self.copy_rows(
            source,
            "SELECT ?2, vector FROM item_vectors WHERE item = ?1",
            [from, to],
            "INSERT INTO item_vectors VALUES (?, ?)",
        )
    }

    /// Makes an item count as created here, or if it is absent, as deleted here.
    pub fn sign_item(&self, key: &ItemKey) -> Result<()> {
        let found = self.find_item(key)?;
        let (writer, tick) = self.next_item_stamp(found.is_none())?;
        let update = "UPDATE items SET (writer, tick, first_writer, first_tick) = (?1, ?2, ?1, ?2) WHERE id = ?3";
        self.execute(update, (writer, tick, found)).map(drop)
    }

    pub fn learn_items_from(&self, source: &Tables<'_>) -> Result<()> {
        let learn = "INSERT INTO item_ticks VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET tick = ?2, last_deletion = ?3 WHERE tick < ?2";
        self.copy_rows(source, "SELECT * FROM item_ticks", [], learn)
    }
}
