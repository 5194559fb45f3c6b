//! Commits as OpenLineage run events: one run for each, with what it read and what it wrote.

use std::collections::HashSet;

use anabranch_store::{Commit, CommitId, Error, Result, Store, interrupt};
use serde_json::{Value as Json, json};

use crate::rights::{Object, Privilege, Rights};

const PRODUCER: &str = concat!("urn:anabranch:", env!("CARGO_PKG_VERSION"));
const SPEC: &str = "https://openlineage.io/spec";

fn facet(schema: String, mut fields: Json) -> Json {
    (fields["_producer"], fields["_schemaURL"]) = (PRODUCER.into(), schema.into());
    fields
}

fn standard(version: &str, name: &str, fields: Json) -> Json {
    facet(format!("{SPEC}/facets/{version}/{name}.json#/$defs/{name}"), fields)
}

fn own(fields: Json) -> Json {
    facet(format!("{SPEC}/2-0-2/OpenLineage.json#/$defs/BaseFacet"), fields)
}

/// A version 7 UUID, with the commit's id in place of the random bits.
fn run_id(commit: &Commit) -> String {
    let (millis, id) = (commit.time.micros().max(0) as u64 / 1000, commit.id.bits());
    let (high, low) = (id >> 60, id & ((1 << 60) - 1));
    format!(
        "{:08x}-{:04x}-7{high:03x}-8{:03x}-{:012x}",
        millis >> 16,
        millis & 0xffff,
        low >> 48,
        low & ((1 << 48) - 1)
    )
}

fn event(commit: &Commit, rights: &Rights, namespace: &str) -> Json {
    let (info, is_shown) =
        (&commit.info, |table: &String| rights.allows(Privilege::Read, Object::part_of(table)));
    let dataset = |table: &String, at: Option<&CommitId>| {
        let version = at.map(|at| {
            standard(
                "1-0-1",
                "DatasetVersionDatasetFacet",
                json!({"datasetVersion": at.to_string()}),
            )
        });
        json!({"namespace": namespace, "name": table, "facets": Json::from_iter(version.map(|it| ("version", it)))})
    };
    let inputs = info.reads.iter().filter(|it| is_shown(&it.0)).map(|(table, columns)| {
        let mut input = dataset(table, commit.parents.first());
        input["inputFacets"] = json!({"anabranch_read": own(json!({"columns": columns}))});
        input
    });
    let outputs =
        info.writes.iter().filter(|it| is_shown(it)).map(|table| dataset(table, Some(&commit.id)));
    let details = json!({
        "commit": commit.id.to_string(),
        "parents": commit.sources().map(|id| id.to_string()).collect::<Json>(),
        "branch": commit.branch,
        "actor": info.actor,
        "thread": info.origin.thread,
        "checkpoint": info.origin.checkpoint,
        "node": info.origin.node,
    });
    json!({
        "eventType": "COMPLETE",
        "eventTime": commit.time.to_string(),
        "producer": PRODUCER,
        "schemaURL": format!("{SPEC}/2-0-2/OpenLineage.json#/$defs/RunEvent"),
        "run": {"runId": run_id(commit), "facets": {"anabranch_commit": own(details)}},
        "job": {"namespace": namespace, "name": info.origin.node.as_ref().unwrap_or(&info.actor)},
        "inputs": inputs.collect::<Json>(),
        "outputs": outputs.collect::<Json>(),
    })
}

/// For each commit that `head` has gained after `since`, merged ones included, oldest first.
pub(crate) fn lineage_events(
    store: &Store,
    rights: &Rights,
    head: CommitId,
    since: Option<CommitId>,
    namespace: &str,
) -> Result<Vec<Json>> {
    if let Some(since) = since {
        store
            .find_commit(since)?
            .ok_or_else(|| Error::not_found(format!("there is no commit {since}")))?;
    }
    let mut exported = store.reachable(since.as_slice())?;
    let (mut pending, mut seen, mut commits) =
        (vec![store.commit(head)?], HashSet::new(), Vec::new());
    while let Some(commit) = pending.pop() {
        interrupt::check()?;
        if seen.insert(commit.id) && !exported.contains(commit.id)? {
            for source in commit.sources() {
                pending.extend(store.source_of(&commit, source)?);
            }
            commits.push(rights.shown(commit));
        }
    }
    commits.sort_by_key(|commit| (commit.time, commit.id));
    Ok(commits.iter().map(|commit| event(commit, rights, namespace)).collect())
}
