//! `agent.store`: what is remembered outside any thread.

use anabranch_store::Result;
use serde_json::Value as Json;

use super::{Columns, Source, cells, narrowing_key, text, unknown_column};
use crate::agent::{Item, NamespaceQuery, Search, json};
use crate::rights::Within;
use crate::sql::{Cells, Scan, Value};

pub(super) const STORE: Columns = &[
    ("namespace", "TEXT"),
    ("key", "TEXT"),
    ("value", "TEXT"),
    ("created_at", "TEXT"),
    ("updated_at", "TEXT"),
    ("expires_at", "TEXT"),
];

pub(super) fn store(source: &Source, given: &[Value]) -> Result<Scan> {
    let namespaces = match narrowing_key(given) {
        Some(text) => serde_json::from_str(text).into_iter().collect(),
        None => source.read(|tables| {
            tables
                .namespaces(&NamespaceQuery { limit: usize::MAX, ..Default::default() }, &|_| true)
        })?,
    };
    Ok(source.by_group(namespaces, |source, prefix: Vec<String>| {
        let search = Search {
            prefix: prefix.clone(),
            without_children: true,
            limit: usize::MAX,
            ..Search::default()
        };
        let rows =
            source.read(|tables| tables.search(&search, &|_| true))?.into_iter().map(item_cells);
        Ok(rows.filter_map(|row| source.guarded(Within::Namespace(&prefix), STORE, row)).collect())
    }))
}

pub(crate) fn item_cells(item: Item) -> Cells {
    cells(move |column| {
        Ok(match column {
            "namespace" => text(Json::from(&item.key.namespace[..])),
            "key" => text(&item.key.key),
            "value" => text(json::from_part(&item.value)),
            "created_at" => item.created_at.into(),
            "updated_at" => item.updated_at.into(),
            "expires_at" => item.expires_at.into(),
            other => return Err(unknown_column(other)),
        })
    })
}
