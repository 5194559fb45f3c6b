//! A checkpoint as a person or a model reads it.

use std::collections::HashMap;

use anabranch_store::{Error, Result};
use serde_json::{Value as Json, json};

use super::reader::Reader;
use super::thread::{Thread, ThreadCheckpoint};
use crate::agent::messages::{Message, messages_in};
use crate::agent::{CheckpointKey, json};
use crate::points::Points;

/// LangGraph's metadata names its `DeltaChannel`s here.
const DELTA_CHANNELS: &str = "counters_since_delta_snapshot";

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inspection {
    /// Its state is as `agent.checkpoints` shows it.
    pub checkpoint: ThreadCheckpoint,
    /// The conversation up to it.
    pub messages: Vec<Message>,
}

impl Thread {
    /// The newest checkpoint of a namespace, or the one with id `at`. This handle does not move.
    pub fn inspect(&self, namespace: &str, at: Option<&str>) -> Result<Inspection> {
        let (reader, thread) = (self.branch().checkpoints().reader()?, self.id());
        let key = match at {
            Some(id) => Some(CheckpointKey {
                thread: thread.to_owned(),
                namespace: namespace.to_owned(),
                id: id.to_owned(),
            }),
            None => reader.latest(thread, namespace)?,
        };
        let mut found =
            key.map(|key| reader.get(&key)).transpose()?.flatten().ok_or_else(|| {
                Error::not_found(match at {
                    Some(id) => format!("thread {thread:?} has no checkpoint {id:?}"),
                    None => format!("branch {:?} has no thread {thread:?}", self.branch().name()),
                })
            })?;
        let (key, channels) = (found.key.clone(), std::mem::take(&mut found.channels));
        let state =
            json::state(channels, |id, head| reader.transcript(thread, namespace, id, head))?;
        let outline = reader.read_thread(thread, |tables, _| tables.outline(&key))?;
        let context = self.branch().db.context()?;
        let data_commit =
            outline.map(|it| Points(&context).data_commit(&it)).transpose()?.flatten();
        let checkpoint = ThreadCheckpoint { state, data_commit, ..found.into() };
        let mut messages: Vec<_> = checkpoint.state.values().flat_map(messages_in).collect();
        let names = checkpoint.metadata[DELTA_CHANNELS].as_object().into_iter().flatten();
        let unstored: Vec<_> =
            names.map(|it| it.0.clone()).filter(|it| !checkpoint.state.contains_key(it)).collect();
        messages.extend(replayed(&reader, &key, &unstored)?);
        Ok(Inspection { checkpoint, messages })
    }
}

/// LangChain also takes a plain text, or a pair of a role and a text, for a message.
fn spelled_out(write: Json) -> Json {
    let one = |item: Json| match item.as_array().map(Vec::as_slice) {
        Some([Json::String(role), content]) => json!({"role": role, "content": content}),
        _ if item.is_string() => json!({"role": "user", "content": item}),
        _ => item,
    };
    match write {
        Json::Array(items) => items.into_iter().map(one).collect(),
        item => one(item),
    }
}

/// The reducers are Python code. This does as the usual one: it appends, or replaces by id.
fn replayed(reader: &Reader, key: &CheckpointKey, channels: &[String]) -> Result<Vec<Message>> {
    if channels.is_empty() {
        return Ok(Vec::new());
    }
    let histories = reader.channel_histories(key, channels)?;
    let values = histories.iter().zip(channels).flat_map(|(it, name)| {
        let values = it.seed.iter().chain(it.writes.iter().map(|write| &write.1));
        values
            .map(json::from_stored)
            .map(move |it| if name == "messages" { spelled_out(it) } else { it })
    });
    let (mut messages, mut places) = (Vec::new(), HashMap::new());
    for message in messages_in(&values.collect()) {
        let end = messages.len();
        match message.id.clone().map_or(end, |id| *places.entry(id).or_insert(end)) {
            place if place == end => messages.push(message),
            place => messages[place] = message,
        }
    }
    Ok(messages)
}
