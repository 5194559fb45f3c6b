//! Finding items by namespace, filter and meaning. A search by vector is exact, and reads every
//! vector under its prefix.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_store::{Error, Result, interrupt};
use serde::{Deserialize, Serialize};

use super::filter::Filter;
use super::namespaces::{range, segments};
use super::{COLUMNS, IS_LIVE, Item, NamespaceFilter, vector_bytes};
use crate::agent::json;
use crate::agent::stored::Part;
use crate::agent::tables::Tables;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Search {
    /// Whole segments, matched literally.
    pub prefix: Vec<String>,
    /// Leaves out the namespaces under the prefix.
    pub without_children: bool,
    /// A map from fields to values or operators, serialized as the items are.
    pub filter: Option<Arc<Part>>,
    /// Puts the nearest items first, and those without a vector last.
    pub vector: Option<Vec<f32>>,
    pub offset: usize,
    pub limit: usize,
}

/// The results so far.
struct Page<'a> {
    filter: Option<Filter>,
    to_skip: usize,
    items: Vec<Item>,
    search: &'a Search,
}

impl Page<'_> {
    fn is_full(&self) -> bool {
        self.items.len() >= self.search.limit
    }

    /// Whether this value is the next result.
    fn takes(&mut self, kind: &str, bytes: &[u8]) -> bool {
        if !self.filter.as_ref().is_none_or(|filter| filter.accepts(kind, bytes)) {
            return false;
        }
        let is_skipped = self.to_skip > 0;
        self.to_skip -= usize::from(is_skipped);
        !is_skipped
    }
}

impl Tables<'_> {
    /// Without a vector, namespaces come in the order of their creation, and so do their items.
    pub fn search(&self, search: &Search, is_shown: NamespaceFilter<'_>) -> Result<Vec<Item>> {
        let filter = search
            .filter
            .as_ref()
            .map(|filter| Filter::new(json::from_part(filter)))
            .transpose()?;
        let mut page = Page { filter, to_skip: search.offset, items: Vec::new(), search };
        let select = "SELECT id, path FROM namespaces WHERE path BETWEEN ? AND ?";
        let [first, beyond] = range(&search.prefix);
        let last = if search.without_children { &first } else { &beyond };
        let mut namespaces: Vec<(i64, Vec<u8>)> =
            self.rows(select, [&first, last], |row| Ok(row.try_into()?))?;
        namespaces.retain(|(_, path)| is_shown(&segments(path)));
        namespaces.sort_unstable();

        let scores = search
            .vector
            .as_deref()
            .map(|vector| self.scores(&namespaces, vector))
            .transpose()?
            .unwrap_or_default();
        let mut nearest: Vec<_> = scores.iter().collect();
        nearest.sort_unstable_by(|a, b| b.1.total_cmp(a.1).then(a.0.cmp(b.0)));
        for (id, score) in nearest {
            if page.is_full() {
                break;
            }
            let (_, path) =
                &namespaces[namespaces.partition_point(|(number, _)| *number < id >> 32)];
            let item = self
                .live_item(&segments(path), *id)?
                .filter(|item| page.takes(item.value.kind(), item.value.bytes()));
            page.items.extend(item.map(|item| Item { score: Some(*score), ..item }));
        }

        let mut select = self.db.prepare_cached(&format!(
            "SELECT {COLUMNS}, id FROM items WHERE id BETWEEN ?2 AND ?3 AND {IS_LIVE}"
        ))?;
        for (number, path) in &namespaces {
            if page.is_full() {
                break;
            }
            interrupt::check()?;
            let (first, last) = Self::row_ids(*number);
            let mut rows = select.query((self.expiry_time(&segments(path))?, first, last))?;
            while !page.is_full()
                && let Some(row) = rows.next()?
            {
                let (kind, bytes) = (row.get_ref(1)?.as_str(), row.get_ref(2)?.as_blob());
                if (scores.is_empty() || !scores.contains_key(&row.get(7)?))
                    && page.takes(kind.map_err(Error::corrupt)?, bytes.map_err(Error::corrupt)?)
                {
                    page.items.push(self.read_item(segments(path), row)?);
                }
            }
        }
        Ok(page.items)
    }

    /// The best similarity of each item that has vectors. A vector of zeros is similar to nothing.
    fn scores(&self, namespaces: &[(i64, Vec<u8>)], vector: &[f32]) -> Result<HashMap<i64, f64>> {
        let (wanted, mut scores) = (vector_bytes(vector)?, HashMap::new());
        let mut select = self.db.prepare_cached(
            "SELECT item, length(vector) / 4, CASE WHEN length(vector) = length(?3) THEN 1 - vec_distance_cosine(vector, ?3) END
             FROM item_vectors WHERE item BETWEEN ?1 AND ?2",
        )?;
        for (number, _) in namespaces {
            interrupt::check()?;
            let (first, last) = Self::row_ids(*number);
            for row in select.query_map((first, last, &wanted), |row| row.try_into())? {
                let (item, dimensions, score): (i64, u32, Option<f64>) = row?;
                if dimensions as usize != vector.len() {
                    return Err(Error::invalid(format!(
                        "the query's embedding has {} dimensions, and a stored one has {dimensions}; \
                         after a change of model, put the items again",
                        vector.len()
                    )));
                }
                let best = scores.entry(item).or_insert(f64::NEG_INFINITY);
                *best = score.filter(|score| score.is_finite()).unwrap_or(0.0).max(*best);
            }
        }
        Ok(scores)
    }
}
