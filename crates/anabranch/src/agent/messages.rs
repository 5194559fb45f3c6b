//! Finding the chat messages among a thread's values.

use std::collections::{HashMap, HashSet};

use anabranch_store::Result;
use serde::Serialize;
use serde_json::Value as Json;

use super::tables::Tables;
use super::{json, message_formats};

/// A chat message, as in `agent.messages`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Message {
    pub id: Option<String>,
    /// `user`, `assistant`, `system` or `tool`, however the message spells it.
    pub role: String,
    /// The text, or JSON if it is made of blocks.
    pub content: String,
    /// JSON, if there are any.
    pub tool_calls: Option<String>,
    pub tool_call_id: Option<String>,
}

impl Message {
    /// Reads a LangChain message, or a dictionary with a role and content.
    fn from_json(value: &Json) -> Option<Self> {
        let text = |key: &str| value.get(key)?.as_str();
        let role = match (text("role"), text("type")) {
            (Some("human"), _) | (None, Some("human" | "HumanMessageChunk")) => "user",
            (Some("ai"), _) | (None, Some("ai" | "AIMessageChunk")) => "assistant",
            (Some(role), _) | (None, Some(role @ ("system" | "tool" | "function"))) => role,
            _ => return None,
        };
        let calls = value
            .get("tool_calls")
            .filter(|calls| calls.as_array().is_some_and(|calls| !calls.is_empty()));
        Some(Self {
            id: text("id").map(str::to_owned),
            role: role.to_owned(),
            content: match value.get("content").or(calls.map(|_| &Json::Null))? {
                Json::String(text) => text.clone(),
                Json::Null => String::new(),
                blocks => blocks.to_string(),
            },
            tool_calls: calls.map(Json::to_string),
            tool_call_id: text("tool_call_id").map(str::to_owned),
        })
    }

    /// What stays the same when a framework turns a dictionary into a message and gives it an id.
    fn identity_key(&self) -> (String, String, Option<String>) {
        (self.role.clone(), self.content.clone(), self.tool_call_id.clone())
    }
}

fn collect(value: &Json, found: &mut impl FnMut(Message)) {
    if let Some(messages) = message_formats::read(value) {
        return messages.into_iter().for_each(found);
    }
    match (Message::from_json(value), value) {
        (Some(message), _) => found(message),
        (None, Json::Array(items)) => items.iter().for_each(|item| collect(item, found)),
        (None, Json::Object(entries)) => entries.values().for_each(|item| collect(item, found)),
        _ => {}
    }
}

/// Those of one state.
pub fn messages_in(state: &Json) -> Vec<Message> {
    let mut messages = Vec::new();
    collect(state, &mut |message| messages.push(message));
    messages
}

impl Tables<'_> {
    /// Each distinct message once, in order of appearance. An edited one shows its newest form.
    pub fn messages(&self, thread: &str) -> Result<Vec<Message>> {
        let Some(thread) = self.find_thread(thread)? else { return Ok(Vec::new()) };
        let (mut messages, mut seen, mut by_id) = (Vec::new(), HashSet::new(), HashMap::new());
        self.each_part(thread, |part| {
            collect(&json::from_part(part), &mut |message: Message| {
                if !seen.insert(message.clone()) {
                    return;
                }
                let end = messages.len();
                let position = message.id.clone().map_or(end, |id| *by_id.entry(id).or_insert(end));
                if position == end { messages.push(message) } else { messages[position] = message }
            });
        })?;
        let identified: HashSet<_> =
            seen.iter().filter(|m| m.id.is_some()).map(Message::identity_key).collect();
        messages.retain(|message| {
            message.id.is_some() || !identified.contains(&message.identity_key())
        });
        Ok(messages)
    }
}
