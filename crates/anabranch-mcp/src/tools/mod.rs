//! The tools. Each is the type of its arguments, whose comments a model reads.

mod branches;
mod merging;
mod sql;
mod threads;

use anabranch::{Error, Result};
use rmcp::model::{JsonObject, ToolAnnotations};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::permissions::Agent;
use crate::truncation::Truncator;

#[derive(PartialEq)]
enum Effect {
    Reads,
    Adds,
    Destroys,
}

trait Tool: DeserializeOwned + JsonSchema + 'static {
    const NAME: &str;
    const EFFECT: Effect;

    fn run(self, agent: &Agent, truncator: &mut Truncator) -> Result<Json>;
}

pub(crate) struct Entry {
    pub name: &'static str,
    pub describe: fn() -> rmcp::model::Tool,
    pub call: fn(&Agent, JsonObject) -> Result<Json>,
}

pub(crate) static TOOLS: [Entry; 14] = [
    entry::<sql::ListTables>(),
    entry::<sql::DescribeTable>(),
    entry::<sql::Query>(),
    entry::<sql::Write>(),
    entry::<branches::ListBranches>(),
    entry::<branches::Fork>(),
    entry::<merging::Diff>(),
    entry::<merging::Merge>(),
    entry::<merging::Refresh>(),
    entry::<branches::Discard>(),
    entry::<branches::Restore>(),
    entry::<branches::Log>(),
    entry::<threads::ListThreads>(),
    entry::<threads::ReadCheckpoint>(),
];

const fn entry<T: Tool>() -> Entry {
    Entry { name: T::NAME, describe: describe::<T>, call: call::<T> }
}

fn describe<T: Tool>() -> rmcp::model::Tool {
    let schema = schemars::schema_for!(T);
    let description = schema.get("description").and_then(Json::as_str).unwrap_or_default();
    let hints = ToolAnnotations::new()
        .read_only(T::EFFECT == Effect::Reads)
        .destructive(T::EFFECT == Effect::Destroys)
        .open_world(false);
    rmcp::model::Tool::new(T::NAME, description.replace('\n', " "), JsonObject::new())
        .with_input_schema::<T>()
        .annotate(hints)
}

fn call<T: Tool>(agent: &Agent, arguments: JsonObject) -> Result<Json> {
    let tool: T = serde_json::from_value(arguments.into())
        .map_err(|error| Error::invalid(format!("the arguments of `{}`: {error}", T::NAME)))?;
    let mut truncator = Truncator::default();
    tool.run(agent, &mut truncator).map(|result| truncator.finish(result))
}
