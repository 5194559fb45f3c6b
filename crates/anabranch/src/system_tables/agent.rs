//! `agent.*`. Each table goes thread by thread, and decodes a value only for a column in use.

use std::cell::OnceCell;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Mutex;

use anabranch_store::{BranchView, Reachable, Result, Unpoisoned};
use serde_json::Value as Json;

use super::{Columns, Source, cells, narrowing_key, text, unknown_column};
use crate::agent::messages::messages_in;
use crate::agent::{CheckpointKey, Query, Run, Status, Tables, ThreadSummary, json};
use crate::context::Context;
use crate::diff::all_pages;
use crate::points::Points;
use crate::rights::{Object, Privilege, Within};
use crate::sql::{Cells, Scan, Value};
use crate::workers::{WorkerLock, holds_any};

pub(super) const THREADS: Columns = &[
    ("thread_id", "TEXT"),
    ("created_at", "TEXT"),
    ("updated_at", "TEXT"),
    ("checkpoints", "INTEGER"),
    ("status", "TEXT"),
    ("interrupts", "TEXT"),
    ("unpublished", "INTEGER"),
    ("answers", "TEXT"),
    ("revision", "TEXT"),
    // Last, since it is no part of the data, and the feed leaves it out.
    ("alive", "INTEGER"),
];

pub(super) const CHECKPOINTS: Columns = &[
    ("thread_id", "TEXT"),
    ("checkpoint_ns", "TEXT"),
    ("checkpoint_id", "TEXT"),
    ("parent_id", "TEXT"),
    ("step", "INTEGER"),
    ("created_at", "TEXT"),
    ("data_commit", "TEXT"),
    ("metadata", "TEXT"),
    ("state", "TEXT"),
];

pub(super) const MESSAGES: Columns = &[
    ("thread_id", "TEXT"),
    ("message_id", "TEXT"),
    ("role", "TEXT"),
    ("content", "TEXT"),
    ("tool_calls", "TEXT"),
    ("tool_call_id", "TEXT"),
    ("position", "INTEGER"),
];

pub(super) const WRITES: Columns = &[
    ("thread_id", "TEXT"),
    ("checkpoint_ns", "TEXT"),
    ("checkpoint_id", "TEXT"),
    ("task_id", "TEXT"),
    ("task_path", "TEXT"),
    ("idx", "INTEGER"),
    ("channel", "TEXT"),
    ("value", "TEXT"),
];

pub(super) const ATTEMPTS: Columns = &[
    ("thread_id", "TEXT"),
    ("checkpoint_ns", "TEXT"),
    ("checkpoint_id", "TEXT"),
    ("task_id", "TEXT"),
    ("node", "TEXT"),
    ("error", "TEXT"),
    ("wrote", "INTEGER"),
    ("time", "TEXT"),
];

/// A query with a limit should not pay for many more names than it shows.
const NAMES_PER_PAGE: usize = 128;

/// For the name of the branch that threads publish to: that branch, and its history together with
/// that of the statement's.
pub(super) type Histories = Mutex<HashMap<Option<String>, (Option<BranchView>, Reachable)>>;

impl Source {
    pub(super) fn read<T>(&self, work: impl FnOnce(&Tables<'_>) -> Result<T>) -> Result<T> {
        self.context.agents.read(&self.branch, work)
    }

    /// In order. Some may be outside what the query asks for.
    fn thread_names(&self) -> impl Iterator<Item = Result<String>> + use<> {
        let text = |value: &Option<Value>| match value {
            Some(Value::Text(text)) => Some(text.clone()),
            _ => None,
        };
        // Which rows are left out would tell the status to a role that may not read it.
        let may_filter = self.rights.allows(Privilege::Read, Object::column(self.name, "status"));
        let wanted = text(&self.narrowing.indexed).filter(|_| may_filter);
        let status = Status::ALL.into_iter().find(|it| Some(it.as_str()) == wanted.as_deref());
        let (source, lowest) = (self.clone(), text(&self.narrowing.lowest).unwrap_or_default());
        all_pages(move |last: Option<String>| {
            let first = last.map_or_else(|| lowest.clone(), |last| last + "\0");
            source.read(|tables| tables.threads_from(&first, status, NAMES_PER_PAGE))
        })
    }

    fn by_thread(
        &self,
        columns: Columns,
        key: Option<&str>,
        rows: fn(&Self, String) -> Result<Vec<Cells>>,
    ) -> Result<Scan> {
        let threads: Box<dyn Iterator<Item = _>> = match key {
            Some(_) => Box::new(self.read(|tables| tables.thread_names(key))?.into_iter().map(Ok)),
            None => Box::new(self.thread_names()),
        };
        Ok(self.by_group(threads, move |source, thread: Result<String>| {
            let thread = thread?;
            let part =
                Object::Table(source.name, crate::rights::Columns::Any, Within::Thread(&thread));
            if !source.rights.allows(Privilege::Read, part) {
                return Ok(Vec::new());
            }
            let all = rows(source, thread.clone())?.into_iter();
            Ok(all
                .filter_map(|row| source.guarded(Within::Thread(&thread), columns, row))
                .collect())
        }))
    }

    /// Oldest first. Without `time_travel`, only the newest of each namespace.
    fn keys(&self, tables: &Tables<'_>, thread: String) -> Result<Vec<CheckpointKey>> {
        let sees_all = self.rights.allows(Privilege::TimeTravel, Object::thread(&thread));
        let mut keys = tables.keys(&Query { thread: Some(thread), ..Query::default() })?;
        let mut namespaces = HashSet::new();
        keys.retain(|key| sees_all || namespaces.insert(key.namespace.clone()));
        keys.reverse();
        Ok(keys)
    }

    pub(super) fn by_group<T: 'static>(
        &self,
        groups: impl IntoIterator<Item = T> + 'static,
        rows: impl Fn(&Self, T) -> Result<Vec<Cells>> + 'static,
    ) -> Scan {
        let source = self.clone();
        Box::new(groups.into_iter().flat_map(move |group| match rows(&source, group) {
            Ok(rows) => rows.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        }))
    }

    fn run_cell(&self, thread: &str, column: &str) -> Result<Value> {
        let run = self.read(|tables| tables.run(thread))?;
        Ok(match column {
            "interrupts" => text(Json::from(run.map(|it| it.interrupts).unwrap_or_default())),
            "answers" => {
                let answers = run.into_iter().flat_map(|it| it.answers);
                text(answers.map(|(id, value)| (id, json::from_part(&value))).collect::<Json>())
            }
            "revision" => run.map(|it| it.revision()).into(),
            _ => run.map(|it| self.is_alive(it)).transpose()?.flatten().map(i64::from).into(),
        })
    }

    /// Whether it has a worker. `None` if it has none, and is not meant to.
    fn is_alive(&self, mut run: Run) -> Result<Option<bool>> {
        let Context { store, agents, .. } = &*self.context;
        if run.status == Status::Done {
            return Ok(None);
        }
        if holds_any(store, &self.branch, &run.key.thread, &WorkerLock::ALL)? {
            return Ok(Some(true));
        }
        if run.should_be_going() {
            // It may have ended since the statement began.
            let now = store.branch(&self.branch.name)?;
            let Some(newest) = agents.read(&now, |it| it.run(&run.key.thread))? else {
                return Ok(None);
            };
            run = newest;
        }
        Ok(run.should_be_going().then_some(false))
    }

    /// Whether this branch and the one that the thread publishes to both lack some of its data.
    fn is_unpublished(&self, summary: &ThreadSummary) -> Result<bool> {
        let (store, mut histories) = (&self.context.store, self.histories.lock().unpoisoned());
        let (_, history) = match histories.entry(summary.branch.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let own = summary.branch.as_ref().and_then(|name| store.branch(name).ok());
                let heads: Vec<_> =
                    own.iter().chain([&*self.branch]).map(|view| view.record.head).collect();
                place.insert((own, store.reachable(&heads)?))
            }
        };
        for head in &summary.heads {
            // An imported thread may name the commits of another database.
            if store.find_commit(*head)?.is_none() || !history.contains(*head)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn key_cell(key: &CheckpointKey, column: &str) -> Result<Value> {
    match column {
        "thread_id" => Ok(text(&key.thread)),
        "checkpoint_ns" => Ok(text(&key.namespace)),
        "checkpoint_id" => Ok(text(&key.id)),
        other => Err(unknown_column(other)),
    }
}

pub(super) fn threads(source: &Source, given: &[Value]) -> Result<Scan> {
    source.by_thread(THREADS, narrowing_key(given), |source, thread| {
        let (source, summary) = (source.clone(), OnceCell::new());
        Ok(vec![cells(move |column| {
            if column == "thread_id" {
                return Ok(text(&thread));
            }
            if ["interrupts", "answers", "revision", "alive"].contains(&column) {
                return source.run_cell(&thread, column);
            }
            let summary: &Result<ThreadSummary> =
                summary.get_or_init(|| source.read(|tables| tables.summary(&thread)));
            let summary = summary.as_ref().map_err(Clone::clone)?;
            Ok(match column {
                "created_at" => summary.created_at.into(),
                "updated_at" => summary.updated_at.into(),
                "checkpoints" => summary.checkpoints.into(),
                "status" => summary.status.into(),
                "unpublished" => source.is_unpublished(summary)?.into(),
                other => return Err(unknown_column(other)),
            })
        })])
    })
}

pub(super) fn checkpoints(source: &Source, given: &[Value]) -> Result<Scan> {
    source.by_thread(CHECKPOINTS, narrowing_key(given), |source, thread| {
        source.read(|tables| {
            let mut rows = Vec::new();
            for key in source.keys(tables, thread)? {
                let (Some(outline), source) = (tables.outline(&key)?, source.clone()) else {
                    continue;
                };
                rows.push(cells(move |column| {
                    Ok(match column {
                        "parent_id" => outline.parent.clone().into(),
                        "step" => outline.step.into(),
                        "created_at" => outline.time.into(),
                        "data_commit" => {
                            Points(&source.context).data_commit(&outline)?.map(text).into()
                        }
                        "metadata" => source
                            .read(|tables| tables.metadata(&key))?
                            .map(|part| text(json::from_part(&part)))
                            .into(),
                        "state" => text(source.read(|tables| state(tables, &key))?),
                        other => key_cell(&key, other)?,
                    })
                }));
            }
            Ok(rows)
        })
    })
}

fn state(tables: &Tables<'_>, key: &CheckpointKey) -> Result<Json> {
    let channels =
        tables.checkpoint(key)?.map(|checkpoint| checkpoint.channels).unwrap_or_default();
    json::state(channels, |id, head| tables.transcript(&key.thread, &key.namespace, id, head))
        .map(Json::from)
}

pub(super) fn messages(source: &Source, given: &[Value]) -> Result<Scan> {
    source.by_thread(MESSAGES, narrowing_key(given), |source, thread| {
        let messages = source.read(|tables| {
            let newest = tables.latest(&thread, "")?;
            // Its messages have no ids by which those of several states could be put together.
            let is_of_workspace = |key: &CheckpointKey| -> Result<bool> {
                let has_data = tables.outline(key)?.is_some_and(|it| it.data.is_some());
                Ok(has_data && !tables.is_from_a_framework(key)?)
            };
            if source.rights.allows(Privilege::TimeTravel, Object::thread(&thread))
                && !newest.as_ref().map_or(Ok(false), is_of_workspace)?
            {
                return tables.messages(&thread);
            }
            newest.map_or(Ok(Vec::new()), |key| Ok(messages_in(&state(tables, &key)?)))
        })?;
        let rows = messages.into_iter().zip(1i64..).map(|(message, position)| {
            let thread = thread.clone();
            cells(move |column| {
                Ok(match column {
                    "thread_id" => text(&thread),
                    "message_id" => message.id.clone().into(),
                    "role" => text(&message.role),
                    "content" => text(&message.content),
                    "tool_calls" => message.tool_calls.clone().into(),
                    "tool_call_id" => message.tool_call_id.clone().into(),
                    "position" => position.into(),
                    other => return Err(unknown_column(other)),
                })
            })
        });
        Ok(rows.collect())
    })
}

pub(super) fn attempts(source: &Source, given: &[Value]) -> Result<Scan> {
    source.by_thread(ATTEMPTS, narrowing_key(given), |source, thread| {
        let rows =
            source.read(|tables| tables.attempts(&thread))?.into_iter().map(|(attempt, time)| {
                cells(move |column| {
                    Ok(match column {
                        "task_id" => text(&attempt.task),
                        "node" => text(&attempt.node),
                        "error" => text(&attempt.error),
                        "wrote" => attempt.wrote.into(),
                        "time" => time.into(),
                        other => key_cell(&attempt.checkpoint, other)?,
                    })
                })
            });
        Ok(rows.collect())
    })
}

pub(super) fn writes(source: &Source, given: &[Value]) -> Result<Scan> {
    source.by_thread(WRITES, narrowing_key(given), |source, thread| {
        source.read(|tables| {
            let mut rows = Vec::new();
            for key in source.keys(tables, thread)? {
                rows.extend(tables.writes(&key)?.into_iter().map(|write| {
                    let key = key.clone();
                    cells(move |column| {
                        Ok(match column {
                            "task_id" => text(&write.task),
                            "task_path" => text(&write.path),
                            "idx" => write.index.into(),
                            "channel" => text(&write.channel),
                            "value" => text(json::from_stored(&write.value)),
                            other => key_cell(&key, other)?,
                        })
                    })
                }));
            }
            Ok(rows)
        })
    })
}
