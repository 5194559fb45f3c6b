//! `agent.store` and `system.effects`: what is remembered outside any thread.

use anabranch_store::Result;
use serde_json::Value as Json;

use super::{Columns, Source, cells, narrowing_key, text, unknown_column};
use crate::agent::{Item, NamespaceQuery, Search, json};
use crate::effects::Effects;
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

pub(super) const EFFECTS: Columns = &[
    ("key", "TEXT"),
    ("status", "TEXT"),
    ("result", "TEXT"),
    ("thread_id", "TEXT"),
    ("started_at", "TEXT"),
    ("finished_at", "TEXT"),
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

pub(super) fn effects(source: &Source, given: &[Value]) -> Result<Scan> {
    let effects = Effects::of(&source.context.caller);
    let records = match narrowing_key(given) {
        Some(key) => effects.find(key)?.into_iter().collect(),
        None => effects.all()?,
    };
    let (source, is_admin) = (source.clone(), source.rights.is_full());
    let shown = records.into_iter().filter(move |record| is_admin || !record.is_reply());
    Ok(Box::new(shown.filter_map(move |record| {
        let (effects, thread) = (effects.clone(), record.thread.clone());
        let within = thread.as_deref().map_or(Within::AllRows, Within::Thread);
        source
            .guarded(
                within,
                EFFECTS,
                cells(move |column| {
                    Ok(match column {
                        "key" => text(&record.key),
                        "status" if record.outcome.is_some() => text("done"),
                        "status" if effects.is_running(&record.key)? => text("running"),
                        // It may have ended since it was read.
                        "status" if effects.find(&record.key)?.as_ref() != Some(&record) => {
                            text("running")
                        }
                        "status" => text("unknown"),
                        "result" => {
                            record.result()?.map(|result| text(json::from_part(&result))).into()
                        }
                        "thread_id" => record.thread.clone().into(),
                        "started_at" => record.started_at.into(),
                        "finished_at" => record.outcome.as_ref().map(|outcome| outcome.0).into(),
                        "expires_at" => record.expires_at().into(),
                        other => return Err(unknown_column(other)),
                    })
                }),
            )
            .map(Ok)
    })))
}
