//! Finding the chat messages among a thread's values.

use std::collections::{HashMap, HashSet};

use anabranch_store::Result;
use serde::Serialize;
use serde_json::Value as Json;

use super::parts::Ref;
use super::tables::{Tables, ThreadId, decode_column};
use super::{json, message_formats};

const CHANNEL: &str = "messages";
/// A task's writes can be saved before the checkpoint that they follow. If a crash comes between, they
/// are no part of the thread: the task runs again.
const HAS_CHECKPOINT: &str = "EXISTS (SELECT 1 FROM checkpoints c
    WHERE (c.thread, c.ns, c.id) = (writes.thread, writes.ns, writes.checkpoint))";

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

    /// LangGraph also takes a user's message as a string, and any as a pair of a role and content.
    fn from_shorthand(value: &Json) -> Option<Self> {
        let (role, content) = match value {
            Json::String(_) => ("user", value),
            Json::Array(pair) if pair.len() == 2 => (pair[0].as_str()?, &pair[1]),
            _ => return None,
        };
        let is_role = ["user", "human", "assistant", "ai", "system"].contains(&role);
        Self::from_json(&serde_json::json!({"role": role, "content": content})).filter(|_| is_role)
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

/// The messages in a value of the channel `messages`, each with whether it is a shorthand.
fn in_channel(value: &Json) -> Vec<(Message, bool)> {
    let items = match (Message::from_shorthand(value), value) {
        (None, Json::Array(items)) => items,
        _ => std::slice::from_ref(value),
    };
    let each = items.iter().flat_map(|item| match Message::from_shorthand(item) {
        Some(message) => vec![(message, true)],
        None => messages_in(item).into_iter().map(|it| (it, false)).collect(),
    });
    each.collect()
}

/// Those of one state.
pub fn messages_in(state: &Json) -> Vec<Message> {
    let mut messages = Vec::new();
    match state.as_object().filter(|it| it.contains_key(CHANNEL)) {
        None => collect(state, &mut |message| messages.push(message)),
        Some(channels) => channels.iter().for_each(|(name, value)| match name == CHANNEL {
            true => messages.extend(in_channel(value).into_iter().map(|it| it.0)),
            false => collect(value, &mut |message| messages.push(message)),
        }),
    }
    messages
}

impl Tables<'_> {
    /// Each distinct message once, in order of appearance. An edited one shows its newest form.
    pub fn messages(&self, name: &str) -> Result<Vec<Message>> {
        let Some(thread) = self.find_thread(name)? else { return Ok(Vec::new()) };
        let (mut messages, mut seen, mut by_id) = (Vec::new(), HashSet::new(), HashMap::new());
        let select =
            format!("SELECT 1 FROM writes WHERE thread = ? AND NOT {HAS_CHECKPOINT} LIMIT 1");
        let has_lost_step = !self.rows(&select, [thread], |_| Ok(()))?.is_empty();
        let kept = || self.rows_in_use(thread, self.refs_with_writes(thread, HAS_CHECKPOINT)?);
        let kept = has_lost_step.then(kept).transpose()?;
        self.each_part(thread, |number, part| {
            if kept.as_ref().is_some_and(|kept| !kept.contains(&number)) {
                return;
            }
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
        self.add_shorthands((thread, name), messages, &identified)
    }

    /// Only its channel shows that such a value is a message. Each follows the message that was
    /// written before it, unless the framework has made a message of it.
    fn add_shorthands(
        &self,
        (thread, name): (ThreadId, &str),
        messages: Vec<Message>,
        identified: &HashSet<(String, String, Option<String>)>,
    ) -> Result<Vec<Message>> {
        let select = &format!(
            "SELECT value FROM writes WHERE thread = ? AND channel = ? AND {HAS_CHECKPOINT}
             ORDER BY checkpoint, path"
        );
        let written = self.rows(select, (thread, CHANNEL), |row| decode_column::<Ref>(row, 0))?;
        let newest = self.latest(name, "")?.map(|key| self.body_of(&key)).transpose()?.flatten();
        let in_state = Vec::from_iter(newest.and_then(|(_, body)| body.channel(CHANNEL).cloned()));
        let mut places = HashMap::<_, Vec<_>>::new();
        for (place, message) in messages.iter().enumerate() {
            places.entry(message.identity_key()).or_default().push(place + 1);
        }
        let mut before = vec![Vec::new(); messages.len() + 1];
        for values in [written, in_state] {
            let (mut place, mut passed) = (0, 0);
            for value in values {
                for (message, is_shorthand) in
                    in_channel(&json::from_stored(&self.load(thread, &value)?))
                {
                    let key = message.identity_key();
                    if let Some(all) =
                        places.get(&key).filter(|_| !is_shorthand || identified.contains(&key))
                    {
                        (place, passed) =
                            (*all.iter().find(|it| **it > place).unwrap_or(&all[0]), 0);
                    } else if is_shorthand {
                        if before[place].get(passed) != Some(&message) {
                            before[place].insert(passed, message);
                        }
                        passed += 1;
                    }
                }
            }
        }
        let ends = messages.into_iter().map(Some).chain([None]);
        Ok(before
            .into_iter()
            .zip(ends)
            .flat_map(|(first, then)| first.into_iter().chain(then))
            .collect())
    }
}
