//! `system.*`: the whole database's branches, tags and commits.

use std::collections::{BinaryHeap, HashSet};
use std::sync::Arc;

use anabranch_store::{Commit, CommitId, Error, ErrorKind, Result, Store};
use serde_json::Value as Json;

use super::{Columns, Source, cells, narrowing_key, text, unknown_column};
use crate::branching::Branches;
use crate::points::Points;
use crate::rights::{Object, Privilege, Protection, Rights};
use crate::sql::{Cells, Scan, Value};

pub(super) const BRANCHES: Columns = &[
    ("name", "TEXT"),
    ("parent", "TEXT"),
    ("head", "TEXT"),
    ("created_at", "TEXT"),
    ("expires_at", "TEXT"),
    ("own_bytes", "INTEGER"),
    ("owner", "TEXT"),
    ("protection", "TEXT"),
];

pub(super) const DISCARDED: Columns = &[
    ("name", "TEXT"),
    ("id", "TEXT"),
    ("parent", "TEXT"),
    ("head", "TEXT"),
    ("discarded_at", "TEXT"),
    ("discarded_by", "TEXT"),
    ("expires_at", "TEXT"),
];

pub(super) const TAGS: Columns = &[("name", "TEXT"), ("commit_id", "TEXT")];

pub(super) const COMMITS: Columns = &[
    ("id", "TEXT"),
    ("parents", "TEXT"),
    ("time", "TEXT"),
    ("branch", "TEXT"),
    ("actor", "TEXT"),
    ("message", "TEXT"),
    ("thread_id", "TEXT"),
    ("checkpoint_id", "TEXT"),
    ("node", "TEXT"),
    ("reads", "TEXT"),
    ("writes", "TEXT"),
];

pub(super) fn branches(source: &Source, given: &[Value]) -> Result<Scan> {
    let (store, caller) = (&source.context.store, &source.context.caller);
    let views = match narrowing_key(given).map(|name| store.branch(name)) {
        None => store.branches()?,
        Some(Err(error))
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::LimitExceeded) =>
        {
            Vec::new()
        }
        Some(view) => vec![view?],
    };
    let policy = source.rights.policy.clone();
    Ok(Box::new(caller.visible(views)?.into_iter().map(move |view| {
        let protection = policy.protections.get(&view.name).map(|it| match it {
            Protection::Kept => "protected",
            Protection::MergesOnly => "merges only",
        });
        Ok(cells(move |column| {
            Ok(match column {
                "name" => text(&view.name),
                "parent" => view.parent()?.map(|parent| parent.name).into(),
                "head" => text(view.record.head),
                "created_at" => view.record.created_at.into(),
                "expires_at" => view.record.expires_at.into(),
                "own_bytes" => (view.own_bytes()? as i64).into(),
                "owner" => view.record.owner.clone().into(),
                "protection" => protection.into(),
                other => return Err(unknown_column(other)),
            })
        }))
    })))
}

pub(super) fn discarded(source: &Source, _: &[Value]) -> Result<Scan> {
    Ok(Box::new(Branches(&source.context).discarded()?.into_iter().map(|branch| {
        Ok(cells(move |column| {
            Ok(match column {
                "name" => text(&branch.name),
                "id" => text(&branch.id),
                "parent" => branch.parent.clone().into(),
                "head" => text(branch.head),
                "discarded_at" => branch.discarded_at.into(),
                "discarded_by" => text(&branch.discarded_by),
                "expires_at" => branch.expires_at.into(),
                other => return Err(unknown_column(other)),
            })
        }))
    })))
}

pub(super) fn tags(source: &Source, _: &[Value]) -> Result<Scan> {
    Ok(Box::new(Points(&source.context).tags()?.into_iter().map(|(name, commit)| {
        Ok(cells(move |column| Ok(if column == "name" { text(&name) } else { text(commit) })))
    })))
}

/// Every commit that a branch or a tag leads to, or that a reset left behind, newest first.
pub(super) fn commits(source: &Source, given: &[Value]) -> Result<Scan> {
    let (store, rights) = (source.context.store.clone(), source.rights.clone());
    if let Some(id) = narrowing_key(given) {
        let found = id.parse().ok().map(|id| store.find_commit(id)).transpose()?.flatten();
        let is_at_hand = |commit: &Arc<Commit>| {
            Ok(rights.is_full()
                || (rights.allows(Privilege::Read, Object::Anything)
                    && store.is_in_history(commit.id, &[source.branch.record.head])?))
        };
        if found.as_ref().map_or(Ok::<_, Error>(true), is_at_hand)? {
            return Ok(Box::new(found.into_iter().map(move |it| Ok(commit_cells(&rights, it)))));
        }
    }
    let branches = source.context.caller.readable_branches()?;
    let mut walk = Walk { store, queue: BinaryHeap::new(), seen: HashSet::new() };
    for branch in &branches {
        branch.all_heads()?.into_iter().try_for_each(|head| walk.push(head))?;
    }
    Points(&source.context).tags()?.into_iter().try_for_each(|(_, commit)| walk.push(commit))?;
    Ok(Box::new(std::iter::from_fn(move || {
        let _held = &branches;
        walk.pop().map(|commit| commit.map(|it| commit_cells(&rights, it))).transpose()
    })))
}

struct Walk {
    store: Store,
    queue: BinaryHeap<(anabranch_store::Timestamp, CommitId)>,
    seen: HashSet<CommitId>,
}

impl Walk {
    fn push(&mut self, id: CommitId) -> Result<()> {
        if self.seen.insert(id) {
            self.queue.push((self.store.commit(id)?.time, id));
        }
        Ok(())
    }

    fn pop(&mut self) -> Result<Option<Arc<Commit>>> {
        let Some((_, id)) = self.queue.pop() else { return Ok(None) };
        // Its children are all newer, so it cannot come up again.
        self.seen.remove(&id);
        let commit = self.store.commit(id)?;
        for parent in &commit.parents {
            if self.store.source_of(&commit, *parent)?.is_some() {
                self.push(*parent)?;
            }
        }
        Ok(Some(commit))
    }
}

fn commit_cells(rights: &Rights, commit: Arc<Commit>) -> Cells {
    let commit = rights.shown(commit);
    cells(move |column| commit_cell(&commit, column))
}

pub(super) fn commit_cell(commit: &Commit, column: &str) -> Result<Value> {
    let info = &commit.info;
    Ok(match column {
        "id" => text(commit.id),
        "parents" => text(commit.parents.iter().map(CommitId::to_string).collect::<Json>()),
        "time" => commit.time.into(),
        "branch" => text(&commit.branch),
        "actor" => text(&info.actor),
        "message" => info.message.clone().into(),
        "thread_id" => info.origin.thread.clone().into(),
        "checkpoint_id" => info.origin.checkpoint.clone().into(),
        "node" => info.origin.node.clone().into(),
        "reads" => text(info.reads.iter().cloned().collect::<Json>()),
        "writes" => text(Json::from(&info.writes[..])),
        other => return Err(unknown_column(other)),
    })
}
