//! Threads and their checkpoints, whether a framework or a plain `Thread` wrote them.

use anabranch::checkpoints::Query as KeyQuery;
use anabranch::output::{Branch, Checkpoint};
use anabranch::{AnswerOptions, Database, Error, Result, State, ThreadCheckpoint, Value};
use axum::extract::{Path, Query};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::branches::{Fork, OnBranch, duration, just_forked};
use super::call::{Call, Done, Reply};
use super::input::Input;
use super::page::{Page, Paging};

const LIST: &str = "
    SELECT json_object(
        'id', thread_id, 'status', status, 'checkpoints', checkpoints, 'created_at', created_at,
        'updated_at', updated_at, 'unpublished', json(iif(unpublished, 'true', 'false')),
        'revision', revision, 'alive', json(CASE alive WHEN 1 THEN 'true' WHEN 0 THEN 'false' END)),
        interrupts
    FROM agent.threads";

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_threads))
        .routes(routes!(load, delete_thread))
        .routes(routes!(history, save))
        .routes(routes!(inspect))
        .routes(routes!(answer))
        .routes(routes!(fork_thread))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct OnThread {
    #[param(example = "main")]
    branch: String,
    /// The thread's id, percent-encoded.
    thread: String,
}

impl OnThread {
    fn of(&self, db: &Database) -> Result<anabranch::Thread> {
        db.branch(&self.branch)?.thread(&self.thread)
    }

    fn missing(&self) -> Error {
        Error::not_found(format!("branch {:?} has no thread {:?}", self.branch, self.thread))
    }
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    Running,
    Interrupted,
    Failed,
    Done,
}

#[derive(Serialize, Deserialize, ToSchema)]
struct Thread {
    id: String,
    status: Status,
    checkpoints: u64,
    #[schema(format = DateTime)]
    created_at: Option<String>,
    #[schema(format = DateTime)]
    updated_at: Option<String>,
    /// Whether its last checkpoint names data that is not in the branch's history.
    unpublished: bool,
    /// For an answer to its interrupts.
    revision: Option<String>,
    /// Whether a worker is on it. Null if it has none, and is not meant to.
    alive: Option<bool>,
    /// What an interrupted thread waits for.
    #[schema(value_type = Value)]
    interrupts: Option<Box<serde_json::value::RawValue>>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct WithStatus {
    #[param(inline)]
    status: Option<Status>,
}

/// List the threads, by id
#[utoipa::path(get, path = "/v1/branches/{branch}/threads", tag = "threads",
    params(OnBranch, WithStatus, Paging), responses((status = OK, body = Page<Thread>)))]
async fn list_threads(
    call: Call,
    Path(branch): Path<OnBranch>,
    Query(filter): Query<WithStatus>,
    Query(paging): Query<Paging>,
) -> Reply {
    call.read(|db| {
        let status = Value::from_json(&serde_json::json!(filter.status))?;
        let (after, limit) = (paging.position::<String>()?, paging.limit()? as i64 + 1);
        // Spelled out for each case, so that SQLite passes them on to the table.
        let start = if after.is_some() { "thread_id > ?" } else { "? IS NULL" };
        let only = if filter.status.is_some() { "status = ?" } else { "? IS NULL" };
        let select = format!("{LIST} WHERE {start} AND {only} ORDER BY thread_id LIMIT ?");
        let found = branch.of(db)?.execute(&select, vec![after.into(), status, limit.into()])?;
        let read = |row: &Vec<Value>| {
            let thread = parse(&row[0]).ok_or_else(|| Error::corrupt("a thread is unreadable"))?;
            Ok(Thread { interrupts: parse(&row[1]), ..thread })
        };
        paging.fill(found.rows.iter().map(read), |last, _| last.id.clone())
    })
}

fn parse<T: serde::de::DeserializeOwned>(cell: &Value) -> Option<T> {
    if let Value::Text(json) = cell { serde_json::from_str(json).ok() } else { None }
}

fn decoded(stored: anabranch::checkpoints::Checkpoint) -> Checkpoint {
    ThreadCheckpoint::from(stored).into()
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct AtCheckpoint {
    /// A checkpoint's id. Default: the newest.
    at: Option<String>,
}

/// Load a checkpoint
#[utoipa::path(get, path = "/v1/branches/{branch}/threads/{thread}", tag = "threads",
    params(OnThread, AtCheckpoint), responses((status = OK, body = Checkpoint)))]
async fn load(call: Call, Path(path): Path<OnThread>, Query(query): Query<AtCheckpoint>) -> Reply {
    call.read(|db| {
        let found = path.of(db)?.load_stored(query.at.as_deref())?;
        found.map(decoded).ok_or_else(|| path.missing())
    })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct InNamespace {
    /// That of a subgraph, as `agent.checkpoints` has it.
    namespace: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Inspection {
    #[serde(flatten)]
    checkpoint: Checkpoint,
    /// The conversation up to it, each as a row of `agent.messages`.
    messages: Vec<anabranch::Message>,
}

/// Show a checkpoint as `agent.checkpoints` does, with its conversation
#[utoipa::path(get, path = "/v1/branches/{branch}/threads/{thread}/inspect", tag = "threads",
    params(OnThread, AtCheckpoint, InNamespace), responses((status = OK, body = Inspection)))]
async fn inspect(
    call: Call,
    Path(path): Path<OnThread>,
    Query(query): Query<AtCheckpoint>,
    Query(place): Query<InNamespace>,
) -> Reply {
    call.read(|db| {
        let namespace = place.namespace.unwrap_or_default();
        let found = path.of(db)?.inspect(&namespace, query.at.as_deref())?;
        Ok(Inspection { checkpoint: found.checkpoint.into(), messages: found.messages })
    })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Answer {
    #[schema(value_type = Value)]
    value: serde_json::Value,
    /// Needed if the thread waits at several.
    interrupt_id: Option<String>,
    /// The thread's, when its question was shown. If it has moved on since, this gives 404.
    revision: Option<String>,
}

/// Answer the interrupt that a thread waits at
#[utoipa::path(post, path = "/v1/branches/{branch}/threads/{thread}/answer", tag = "threads",
    params(OnThread), request_body = Answer, responses((status = OK, body = Done)))]
async fn answer(call: Call, Path(path): Path<OnThread>, Input(answer): Input<Answer>) -> Reply {
    call.write(|db| {
        let Answer { value, interrupt_id, revision } = answer;
        path.of(db)?.answer(&value, &AnswerOptions { interrupt_id, revision }).map(|()| Done {})
    })
}

/// Delete a thread, if it exists
#[utoipa::path(delete, path = "/v1/branches/{branch}/threads/{thread}", tag = "threads",
    params(OnThread), responses((status = OK, body = Done)))]
async fn delete_thread(call: Call, Path(path): Path<OnThread>) -> Reply {
    call.write(|db| {
        let checkpoints = path.of(db)?.branch().checkpoints();
        checkpoints.delete_threads(vec![path.thread]).map(|()| Done {})
    })
}

/// List a thread's checkpoints, newest first
#[utoipa::path(get, path = "/v1/branches/{branch}/threads/{thread}/checkpoints", tag = "threads",
    params(OnThread, Paging), responses((status = OK, body = Page<Checkpoint>)))]
async fn history(call: Call, Path(path): Path<OnThread>, Query(paging): Query<Paging>) -> Reply {
    call.read(|db| {
        let reader = path.of(db)?.branch().checkpoints().reader()?;
        let keys = reader.keys(&KeyQuery {
            thread: Some(path.thread.clone()),
            namespace: Some(String::new()),
            before: paging.position()?,
            limit: Some(paging.limit()? as u32 + 1),
            ..KeyQuery::default()
        })?;
        if keys.is_empty() && paging.cursor.is_none() {
            return Err(path.missing());
        }
        let found = keys.iter().filter_map(|key| reader.get(key).transpose());
        paging.fill(found.map(|it| it.map(decoded)), |last, _| last.id.clone())
    })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Save {
    #[schema(value_type = Object)]
    state: State,
    #[serde(default)]
    #[schema(value_type = Object)]
    metadata: State,
    /// The checkpoint that was loaded, or null if there was none. If the thread has moved on, the
    /// save fails as `busy`. Without this field it simply appends.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<String>)]
    parent: Option<Option<String>>,
    /// Continues from `parent` although it is not the newest.
    #[serde(default)]
    rewind: bool,
}

fn given<'a, D: Deserializer<'a>>(field: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(field).map(Some)
}

#[derive(Serialize, ToSchema)]
struct Saved {
    id: String,
}

/// Add a checkpoint
#[utoipa::path(post, path = "/v1/branches/{branch}/threads/{thread}/checkpoints", tag = "threads",
    params(OnThread), request_body = Save, responses((status = OK, body = Saved)))]
async fn save(call: Call, Path(path): Path<OnThread>, Input(save): Input<Save>) -> Reply {
    call.write(|db| {
        let thread = path.of(db)?;
        if save.rewind && !matches!(save.parent, Some(Some(_))) {
            return Err(Error::invalid("`rewind` needs a `parent`"));
        }
        if let Some(parent) = save.parent {
            let loaded = thread.load_stored(parent.as_deref().filter(|_| save.rewind))?;
            if loaded.map(|checkpoint| checkpoint.key.id) != parent {
                return Err(Error::busy(format!(
                    "`parent` is not the newest checkpoint of thread {:?}; load it again and retry",
                    path.thread
                )));
            }
        }
        Ok(Saved { id: thread.save(&save.state, &save.metadata)? })
    })
}

/// Put a thread on a new branch, with its state and the data as at a checkpoint
#[utoipa::path(post, path = "/v1/branches/{branch}/threads/{thread}/fork", tag = "threads",
    params(OnThread), request_body = Fork, responses((status = OK, body = Branch)))]
async fn fork_thread(call: Call, Path(path): Path<OnThread>, Input(fork): Input<Fork>) -> Reply {
    call.write(|db| {
        let (name, at) = (fork.name.as_deref(), fork.at.as_deref());
        just_forked(path.of(db)?.fork(name, at, duration(&fork.ttl)?)?.branch())
    })
}
