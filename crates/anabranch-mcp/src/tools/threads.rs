//! Agents' threads and their checkpoints.

use anabranch::output::Checkpoint;
use anabranch::{Inspection, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::sql::objects;
use super::{Effect, Tool};
use crate::permissions::Agent;
use crate::truncation::{self, Truncator};

const LAST_MESSAGES: usize = 50;

/// List the agent threads of a branch, the most recently active first.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListThreads {
    /// Default: main.
    branch: Option<String>,
    status: Option<Status>,
    /// Up to 1000. Default: 100.
    limit: Option<u32>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Status {
    Running,
    Interrupted,
    Failed,
    Done,
}

impl Tool for ListThreads {
    const NAME: &str = "list_threads";
    const EFFECT: Effect = Effect::Reads;

    fn run(self, agent: &Agent, truncator: &mut Truncator) -> Result<Json> {
        let limit = truncation::limit(self.limit)?;
        let status = self.status.map(|it| format!("{it:?}").to_lowercase());
        let filter = if status.is_some() { "status = ?" } else { "? IS NULL" };
        let select =
            format!("SELECT * FROM agent.threads WHERE {filter} ORDER BY updated_at DESC LIMIT ?");
        let params = vec![status.into(), (limit as i64 + 1).into()];
        let found = agent.branch(self.branch.as_deref())?.execute(&select, params)?;
        let advice = ("threads", "Query agent.threads for the others.");
        Ok(json!({"threads": truncator.list(objects(&found), limit, advice)?}))
    }
}

/// Read one checkpoint of a thread: its state and its conversation. Follow `parent` to go back.
/// To see the tables as they were then, `query` with `at` set to its `data_commit`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReadCheckpoint {
    thread: String,
    /// Its id. Default: the newest.
    checkpoint: Option<String>,
    /// That of a subgraph, as agent.checkpoints has it.
    namespace: Option<String>,
    /// Default: main.
    branch: Option<String>,
}

impl Tool for ReadCheckpoint {
    const NAME: &str = "read_checkpoint";
    const EFFECT: Effect = Effect::Reads;

    fn run(self, agent: &Agent, truncator: &mut Truncator) -> Result<Json> {
        let thread = agent.branch(self.branch.as_deref())?.thread(&self.thread)?;
        let Inspection { mut checkpoint, messages, .. } =
            thread.inspect(&self.namespace.unwrap_or_default(), self.checkpoint.as_deref())?;
        // They would be there twice.
        let listed = checkpoint.state.get("messages").and_then(Json::as_array).map(Vec::len);
        if listed == Some(messages.len()) {
            checkpoint.state.shift_remove("messages");
        }
        let advice = ("messages, the last,", "Query agent.messages for the others.");
        let mut last =
            truncator.list(messages.iter().rev().map(|it| Ok(json!(it))), LAST_MESSAGES, advice)?;
        last.reverse();
        let mut shown = json!(Checkpoint::from(checkpoint));
        for field in ["metadata", "state"] {
            shown[field] = truncator.value(shown[field].take());
        }
        shown["messages"] = last.into();
        Ok(shown)
    }
}
