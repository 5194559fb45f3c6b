//! What the LangGraph store calls. The shapes here are declared in `_records.py`.

use anabranch::items::{self as core, Item, ItemKey, NamespaceQuery, NewItem, Search};
use anabranch::{Result, Timestamp};
use pyo3::prelude::*;

use crate::arguments::PyDuration;
use crate::branch::Branch;
use crate::call::call;
use crate::codec::Stored;
use crate::errors::raise;

type Namespace = Vec<String>;
/// Namespace, key, value, seconds to live, vectors, and the times of an imported item.
type PyNewItem =
    (Namespace, String, Option<Stored>, Option<PyDuration>, Vec<Vec<f32>>, Option<[i64; 2]>);
/// Namespace, key, value, creation, update, score, seconds to live, and whether a refresh is due.
type PyItem = (Namespace, String, Stored, i64, i64, Option<f64>, Option<f64>, bool);

fn new_items(py: Python<'_>, items: Vec<PyNewItem>) -> PyResult<Vec<NewItem>> {
    let convert = |(namespace, key, value, ttl, vectors, times): PyNewItem| {
        Ok(NewItem {
            key: ItemKey { namespace, key },
            value: value.map(Stored::into_part).transpose().map_err(|error| raise(py, &error))?,
            ttl: ttl.map(Into::into),
            vectors,
            times: times.map(|times| times.map(Timestamp::from_micros)),
        })
    };
    items.into_iter().map(convert).collect()
}

fn describe(item: Item) -> PyItem {
    let Item { key, value, created_at, updated_at, score, ttl, wants_refresh, .. } = item;
    let ttl = ttl.map(|ttl| ttl.as_secs_f64());
    (
        key.namespace,
        key.key,
        value.into(),
        created_at.micros(),
        updated_at.micros(),
        score,
        ttl,
        wants_refresh,
    )
}

/// One of a batch's reads, told apart by its length.
#[derive(FromPyObject)]
enum Read {
    Get(Namespace, String),
    /// Prefix, filter, vector, offset, limit, and whether to leave out the namespaces under it.
    Search(Namespace, Option<Stored>, Option<Vec<f32>>, usize, usize, bool),
    /// Prefixes, suffixes, depth, offset and limit.
    Namespaces(Vec<Namespace>, Vec<Namespace>, Option<usize>, usize, usize),
}

#[derive(IntoPyObject)]
enum Found {
    Items(Vec<PyItem>),
    Namespaces(Vec<Namespace>),
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct Items(core::Items);

#[pymethods]
impl Items {
    #[new]
    fn new(branch: &Branch) -> Self {
        Self(branch.0.items())
    }

    fn get(&self, py: Python<'_>, namespace: Namespace, key: String) -> PyResult<Option<PyItem>> {
        call(py, || Ok(self.0.reader()?.item(&ItemKey { namespace, key })?.map(describe)))
    }

    /// All from one snapshot.
    fn read(&self, py: Python<'_>, reads: Vec<Read>) -> PyResult<Vec<Found>> {
        call(py, || {
            let reader = self.0.reader()?;
            let answer = |read| {
                let items = match read {
                    Read::Get(namespace, key) => {
                        Vec::from_iter(reader.item(&ItemKey { namespace, key })?)
                    }
                    Read::Search(prefix, filter, vector, offset, limit, without_children) => {
                        let filter = filter.map(Stored::into_part).transpose()?;
                        reader.search(&Search {
                            prefix,
                            without_children,
                            filter,
                            vector,
                            offset,
                            limit,
                        })?
                    }
                    Read::Namespaces(prefixes, suffixes, max_depth, offset, limit) => {
                        let query = NamespaceQuery { prefixes, suffixes, max_depth, offset, limit };
                        return reader.namespaces(&query).map(Found::Namespaces);
                    }
                };
                Ok(Found::Items(items.into_iter().map(describe).collect()))
            };
            reads.into_iter().map(answer).collect::<Result<_>>()
        })
    }

    fn write(
        &self,
        py: Python<'_>,
        items: Vec<PyNewItem>,
        refreshed: Vec<(Namespace, String)>,
    ) -> PyResult<()> {
        let refreshed = refreshed.into_iter().map(|(namespace, key)| ItemKey { namespace, key });
        let items = new_items(py, items)?;
        call(py, || self.0.write(items, refreshed.collect()))
    }

    fn add_missing(&self, py: Python<'_>, items: Vec<PyNewItem>) -> PyResult<usize> {
        let items = new_items(py, items)?;
        call(py, || self.0.import(items))
    }

    fn delete_expired(&self, py: Python<'_>) -> PyResult<usize> {
        call(py, || self.0.delete_expired())
    }
}
