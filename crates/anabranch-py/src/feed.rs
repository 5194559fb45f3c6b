//! The change feed.

use anabranch::{FeedEntry, FeedItem, output};
use pyo3::prelude::*;

use crate::exclusive::Exclusive;
use crate::results::{ChangeConverter, PyChange, ToPython};

/// Commit, time in microseconds, and either a changed row or a change of the schema.
type PyEntry<'py> = (String, i64, Option<PyChange<'py>>, Option<Bound<'py, PyAny>>);

#[pyclass(frozen, module = "anabranch._native")]
pub struct Feed(Exclusive<anabranch::Feed>);

impl Feed {
    pub fn new(feed: anabranch::Feed) -> Self {
        Self(Exclusive::new(feed, "the feed is closed"))
    }
}

#[pymethods]
impl Feed {
    fn fetch<'py>(&self, py: Python<'py>, wait: bool) -> PyResult<Vec<PyEntry<'py>>> {
        let entries = self.0.with(py, |feed| if wait { feed.wait() } else { feed.fetch() })?;
        let mut converter = ChangeConverter::default();
        let convert = |entry: FeedEntry| {
            let (row, schema) = match entry.item {
                FeedItem::Row(change) => (Some(converter.convert(py, change.into())?), None),
                FeedItem::Schema(change) => {
                    (None, Some(output::SchemaChange::from(change).to_python(py)?))
                }
            };
            Ok((entry.commit.to_string(), entry.time.micros(), row, schema))
        };
        entries.into_iter().map(convert).collect()
    }

    fn acknowledge(&self, py: Python<'_>, count: usize) -> PyResult<()> {
        self.0.with(py, |feed| feed.acknowledge(count))
    }
}
