//! Conflicts as a JSON file that a person edits, and the merge that takes it back.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use anabranch_store::{Error, Result, Unpoisoned};
use serde_json::{Value as Json, json};

use super::merges;
use crate::merge::{Conflict, ConflictKind, OnConflict, Resolution, Side};
use crate::sql::Value;

const VERSION: u64 = 1;
const HELP: &str = r#"Set each "resolution" to "source", "target", {"value": ...} for a cell, or {"row": {...}} or "delete" for a row. Conflicts without that field need a change on one of the branches. A stale one cannot be decided row by row: do the fork's work again, or merge with stale set to ignore."#;

/// The decisions in an edited file.
pub struct ConflictFile {
    /// By fingerprint, each with its place.
    decisions: HashMap<String, (String, Resolution)>,
    used: Mutex<HashSet<String>>,
}

fn resolution(json: &Json) -> Result<Resolution> {
    let row = |cells: &serde_json::Map<_, _>| {
        cells
            .iter()
            .map(|(name, value)| Ok((String::clone(name), Value::from_json(value)?)))
            .collect::<Result<_>>()
    };
    Ok(match (json.as_str(), json.get("value"), json.get("row").and_then(Json::as_object)) {
        (Some("source"), ..) => Resolution::Source,
        (Some("target"), ..) => Resolution::Target,
        (Some("delete"), ..) => Resolution::With(Side::Absent),
        (_, Some(value), None) => Resolution::With(Side::Value(Value::from_json(value)?)),
        (_, None, Some(cells)) => Resolution::With(Side::Row(row(cells)?)),
        _ if json.is_null() => Resolution::Fail,
        _ => return Err(Error::invalid(format!("{json} is not a resolution. {HELP}"))),
    })
}

impl ConflictFile {
    pub fn write(conflicts: &[Conflict]) -> String {
        let entry = |conflict: &Conflict| {
            let mut entry = json!(merges::Conflict::from(conflict));
            if let Some(id) = conflict.id() {
                entry["fingerprint"] = id.into();
                entry["resolution"] = Json::Null;
            }
            entry
        };
        format!(
            "{:#}\n",
            json!({"version": VERSION, "help": HELP, "conflicts": conflicts.iter().map(entry).collect::<Json>()})
        )
    }

    pub fn read(text: &str) -> Result<Arc<Self>> {
        let file: Json = serde_json::from_str(text)
            .map_err(|error| Error::invalid(format!("it is not valid JSON: {error}")))?;
        let entries = file["conflicts"].as_array().filter(|_| file["version"] == VERSION);
        let mut decisions = HashMap::new();
        for (number, entry) in (1..).zip(entries.ok_or_else(|| {
            Error::invalid(format!("it is not a conflict file of version {VERSION}"))
        })?) {
            let place = format!("conflict {number} ({} {})", entry["table"], entry["key"]);
            let decision =
                resolution(&entry["resolution"]).map_err(|error| error.context(&place))?;
            let is_cell = [ConflictKind::Cell, ConflictKind::Insert]
                .iter()
                .any(|kind| entry["kind"] == kind.as_str());
            match entry["fingerprint"].as_str() {
                Some(_) if is_cell && decision == Resolution::With(Side::Absent) => {
                    return Err(Error::invalid(format!(
                        r#"{place}: a cell cannot be deleted; write {{"value": null}}"#
                    )));
                }
                Some(fingerprint) => {
                    // Equal rows without a key give conflicts that cannot be told apart.
                    let twin =
                        decisions.insert(fingerprint.to_owned(), (place.clone(), decision.clone()));
                    if let Some((other, _)) = twin.filter(|(_, other)| *other != decision) {
                        return Err(Error::invalid(format!(
                            "{place} is about the same values as {other}, and needs the same resolution"
                        )));
                    }
                }
                None if decision == Resolution::Fail => {}
                None if entry["kind"] == ConflictKind::Stale.as_str() => {
                    return Err(Error::invalid(format!(
                        "{place} is a stale read, which cannot be decided row by row; do the fork's work again, or merge with stale set to ignore"
                    )));
                }
                None => {
                    return Err(Error::invalid(format!(
                        "{place} cannot be resolved in the file: {}",
                        entry["hint"]
                    )));
                }
            }
        }
        Ok(Arc::new(Self { decisions, used: Mutex::default() }))
    }

    /// From decisions by [`Conflict::id`], each written as in the file.
    pub fn of(given: &serde_json::Map<String, Json>) -> Result<Arc<Self>> {
        let read = |(id, json): (&String, _)| {
            let place = format!("conflict {id:.32}");
            let decision = resolution(json).map_err(|error| error.context(&place))?;
            Ok((id.clone(), (place, decision)))
        };
        let decisions = given.iter().map(read).collect::<Result<_>>()?;
        Ok(Arc::new(Self { decisions, used: Mutex::default() }))
    }

    /// The policy that applies the decisions, and `otherwise` to any other conflict.
    pub fn policy(self: &Arc<Self>, otherwise: Resolution) -> OnConflict {
        let file = self.clone();
        OnConflict::With(Arc::new(move |conflict| {
            let fingerprint = conflict.fingerprint();
            let decision = file
                .decisions
                .get(&fingerprint)
                .map_or(&otherwise, |(_, decision)| decision)
                .clone();
            file.used.lock().unpoisoned().insert(fingerprint);
            Ok(decision)
        }))
    }

    /// Fails if the merge since the last call has not met one of the file's conflicts as it was.
    pub fn require_current(&self) -> Result<()> {
        let used = std::mem::take(&mut *self.used.lock().unpoisoned());
        match self
            .decisions
            .iter()
            .filter(|(fingerprint, _)| !used.contains(*fingerprint))
            .map(|(_, (place, _))| place)
            .min()
        {
            None => Ok(()),
            Some(place) => Err(Error::invalid(format!(
                "the resolutions are out of date: a side has changed the row of {place}. Nothing was merged; get the conflicts again"
            ))),
        }
    }
}
