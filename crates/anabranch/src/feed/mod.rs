//! The change feed: what happened on a branch, in order.
//!
//! Nothing is logged for it. A branch's life is a line of [`Position`]s, and the entries of a
//! *step* from one to the next are their diff. The agent's tables and the audit trail have no
//! commits, so their news since the reader last looked is one more step at the end.

mod agent;
mod reader;
mod round;
mod selection;

use std::sync::Arc;

use anabranch_store::{BranchView, CommitId, Point, Position, Result, Snapshot, Timestamp, Volume};
use serde::{Deserialize, Serialize};

pub(crate) use self::reader::{FeedReader, drop_cursor};
pub use self::round::Round;
pub(crate) use self::round::next_round;
pub(crate) use self::selection::Selection;
pub use self::selection::{ColumnShape, TableShape};
use crate::branching::Differ;
use crate::context::Context;
use crate::diff::reading::Readers;
use crate::diff::{Change, SchemaChange};
use crate::rights::{Object, Privilege};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FeedOptions {
    /// Where the feed, or a new cursor, starts. Default: with the rows of the oldest commit that is
    /// still kept, as inserts.
    pub since: Option<Point>,
    /// Remembers the place under this name, and keeps what has not been read from collection.
    pub cursor: Option<String>,
    /// Names or patterns. Default: all but `agent.*` and `system.audit`.
    pub tables: Option<Vec<String>>,
    /// The last commit that has reached a reader whose cursor may have moved beyond it.
    #[doc(hidden)]
    pub resume_after: Option<CommitId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FeedItem {
    Row(Change),
    Schema(SchemaChange),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FeedEntry {
    /// For the agent's tables and the audit trail, the branch's head when the change was found.
    pub commit: CommitId,
    pub time: Timestamp,
    pub item: FeedItem,
    /// Whether it is the last of its commit.
    pub is_last: bool,
}

type Items = Box<dyn Iterator<Item = Result<FeedItem>> + Send>;
pub(crate) type Entries = Box<dyn Iterator<Item = Result<FeedEntry>> + Send>;

/// Some tables of one branch, under a caller's rights.
#[derive(Clone)]
pub(crate) struct Subscription {
    pub context: Arc<Context>,
    pub view: BranchView,
    pub selection: Selection,
    /// The agent's volumes have no schema ids, so they cannot share connections with users' tables.
    agent_readers: Arc<Readers>,
}

impl Subscription {
    pub fn new(context: Context, view: BranchView, selection: Selection) -> Result<Self> {
        let (context, agent_readers) = (Arc::new(context), Arc::default());
        let subscription = Self { context, view, selection, agent_readers };
        subscription.require_rights().map(|()| subscription)
    }

    fn require_rights(&self) -> Result<()> {
        let rights = self.context.caller.on(&self.view)?;
        rights.require(Privilege::Read, Object::Anything)?;
        rights.require(Privilege::TimeTravel, Object::Anything)
    }

    pub fn narrowed(&self, selection: Selection) -> Self {
        Self { selection, ..self.clone() }
    }

    /// Where the branch is now. What is not followed stays as in `last`.
    pub fn present(&self, last: Option<&Position>) -> Result<Position> {
        let mut now = self.view.position();
        if !self.selection.has_agent_tables() {
            now.agent = last.and_then(|last| last.agent);
        }
        now.audit = match self.selection.has_audit() {
            true => Some(self.context.store.audit_length()?),
            false => last.and_then(|last| last.audit),
        };
        Ok(now)
    }

    /// Those from `start` up to the present, each one step after the other.
    pub fn positions_after(&self, start: &Position) -> Result<Vec<Position>> {
        let (mut positions, now) = (self.view.positions_after(start)?, self.present(Some(start))?);
        positions.extend((*positions.last().unwrap_or(start) != now).then_some(now));
        Ok(positions)
    }

    /// Without `from`, everything at `to` is new.
    pub fn step(&self, from: Option<&Position>, to: &Position) -> Result<Entries> {
        let is_commit = from.is_none_or(|from| from.commit != to.commit);
        let mut parts: Vec<Items> = Vec::new();
        if is_commit {
            parts.push(self.data_items(from, to)?);
        }
        if to.agent != from.and_then(|from| from.agent) && self.selection.has_agent_tables() {
            parts.push(self.agent_items(from.filter(|from| from.agent.is_some()), to)?);
        }
        let seen = from.and_then(|from| from.audit).unwrap_or(0);
        if let Some(last) = to.audit.filter(|last| *last > seen && self.selection.has_audit()) {
            parts.push(self.audit_items(seen, last)?);
        }
        let time = if is_commit { self.view.time_at(to)? } else { self.context.store.now() };
        let (commit, mut items) = (to.commit, parts.into_iter().flatten().peekable());
        Ok(Box::new(std::iter::from_fn(move || {
            let (item, is_last) = (items.next()?, items.peek().is_none());
            Some(item.map(|item| FeedEntry { commit, time, item, is_last }))
        })))
    }

    fn data_items(&self, from: Option<&Position>, to: &Position) -> Result<Items> {
        let Context { store, caller, .. } = &*self.context;
        let newer = store.snapshot(to.commit)?;
        let older = match from {
            Some(from) => store.snapshot(from.commit)?,
            None => Snapshot { volume: Volume::empty(store), ..newer.clone() },
        };
        let rights_source = caller.rights_source(&self.view, true);
        let names =
            self.selection.names_in(self, &rights_source, [&older.volume, &newer.volume])?;
        if names.as_ref().is_some_and(Vec::is_empty) {
            return Ok(Box::new(std::iter::empty()));
        }
        let diff = Differ(&self.context).compare(
            &self.view.name,
            (older, rights_source.clone()),
            (newer, rights_source),
        );
        let diff = names.into_iter().try_fold(diff, |diff, names| diff.only(names))?;
        let schema = diff.schema()?.into_iter().map(|change| Ok(FeedItem::Schema(change)));
        Ok(Box::new(schema.chain(diff.rows()?.map(|change| change.map(FeedItem::Row)))))
    }
}
