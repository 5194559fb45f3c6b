//! Reading the feed in batches, and moving a cursor behind what has been taken.

use std::collections::VecDeque;

use anabranch_store::{BranchView, Cursor, Error, Position, Result};

use super::{Entries, FeedEntry, FeedItem, FeedOptions, Selection, Subscription};
use crate::context::Context;
use crate::points::Points;
use crate::sync_status::SYNC_CURSOR_PREFIX;

const ENTRIES_PER_BATCH: usize = 256;
const BYTES_PER_BATCH: usize = 1 << 20;

pub(crate) struct FeedReader {
    subscription: Subscription,
    cursor: Option<(String, Cursor)>,
    /// The end of the last whole step, with what keeps its data.
    at: Option<(Position, BranchView)>,
    ahead: VecDeque<Position>,
    step: Option<(Position, Entries)>,
    /// The steps that the last batch has ended, each with the number of its entries up to there.
    ends: Vec<(usize, Position)>,
    failure: Option<Error>,
}

/// Only its maker and admins may use a cursor.
fn own_cursor(context: &Context, view: &BranchView, name: &str) -> Result<Option<Cursor>> {
    if name.is_empty() || name.starts_with(SYNC_CURSOR_PREFIX) || name.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "a cursor's name is not empty, has no control characters, and does not start with \
             {SYNC_CURSOR_PREFIX:?}"
        )));
    }
    let (caller, cursor) = (&context.caller, view.cursor(name)?);
    if cursor.as_ref().is_some_and(|cursor| cursor.owner.as_deref() != caller.role()) {
        caller.require_admin(caller.event("cursor").on(&view.name).about(name))?;
    }
    Ok(cursor)
}

pub(crate) fn drop_cursor(context: &Context, view: &BranchView, name: &str) -> Result<()> {
    let unknown = || Error::not_found(format!("branch {:?} has no cursor {name:?}", view.name));
    let cursor = own_cursor(context, view, name)?.ok_or_else(unknown)?;
    let event = context.caller.event("cursor").on(&view.name).about(format!("drop {name}"));
    context.store.record_now(event)?;
    view.move_cursor(name, Some(&cursor), None)
}

impl FeedReader {
    pub fn open(context: Context, view: BranchView, options: FeedOptions) -> Result<Self> {
        let subscription =
            Subscription::new(context, view, Selection::new(options.tables.as_deref()))?;
        let Subscription { context, view, .. } = &subscription;
        let name = options.cursor;
        let stored = name.as_ref().map(|it| own_cursor(context, view, it)).transpose()?.flatten();
        let since =
            options.resume_after.map(Into::into).or(options.since.filter(|_| stored.is_none()));
        let mut start = stored.as_ref().and_then(|cursor| cursor.position);
        if let Some(point) = since {
            let others = start.map_or_else(|| subscription.present(None), Ok)?;
            let found =
                start.insert(view.position_of(Points(context).resolve(view, &point)?.0.commit.id)?);
            (found.agent, found.audit) = (others.agent, others.audit);
        }
        let commits = start.iter().map(|it| it.commit).chain([view.record.head]);
        subscription.require_named_tables(&commits.collect::<Vec<_>>())?;
        let cursor = match (name, stored) {
            (Some(name), None) => {
                let cursor = view.new_cursor(context.caller.role(), start);
                let event = context.caller.event("cursor").on(&view.name);
                context.store.record_now(event.about(format!("create {name}")))?;
                view.move_cursor(&name, None, Some(&cursor))?;
                Some((name, cursor))
            }
            (name, stored) => name.zip(stored),
        };
        let at = start.map(|it| view.as_at(&it).map(|held| (it, held))).transpose()?;
        let (ahead, ends) = Default::default();
        Ok(Self { subscription, cursor, at, ahead, step: None, ends, failure: None })
    }

    /// Moves the cursor past the whole commits among the first `count` entries of the last batch.
    pub fn acknowledge(&mut self, count: usize) -> Result<()> {
        let passed = self.ends.drain(..self.ends.partition_point(|end| end.0 <= count)).next_back();
        if let Some(((name, cursor), (_, position))) = self.cursor.as_mut().zip(passed) {
            let mut moved = cursor.clone();
            moved.position = Some(position);
            self.subscription.view.move_cursor(name, Some(cursor), Some(&moved))?;
            *cursor = moved;
        }
        Ok(())
    }

    /// Empty if there is no news. Asking for a batch acknowledges the one before.
    pub fn fetch(&mut self) -> Result<Vec<FeedEntry>> {
        self.acknowledge(usize::MAX)?;
        let mut batch = Vec::new();
        if self.failure.is_none() {
            // A step cannot go on after an error, but what came before it is still handed over.
            self.failure = self.fill(&mut batch).err();
        }
        if batch.is_empty() {
            self.acknowledge(0)?;
            return self.failure.clone().map_or(Ok(batch), Err);
        }
        Ok(batch)
    }

    fn fill(&mut self, batch: &mut Vec<FeedEntry>) -> Result<()> {
        let (mut bytes, mut has_looked) = (0, false);
        self.look_at_branch()?;
        while batch.len() < ENTRIES_PER_BATCH && bytes < BYTES_PER_BATCH {
            let Some((end, entries)) = &mut self.step else {
                let from = self.at.as_ref().map(|at| at.0);
                if self.ahead.is_empty() && !has_looked {
                    has_looked = from.is_some();
                    self.ahead = match &from {
                        Some(from) => self.subscription.positions_after(from)?.into(),
                        None => [self.subscription.view.oldest_position()?].into(),
                    };
                }
                let Some(to) = self.ahead.pop_front() else { break };
                self.step = Some((to, self.subscription.step(from.as_ref(), &to)?));
                continue;
            };
            let entry = entries.next().transpose()?;
            let is_over = entry.as_ref().is_none_or(|entry| entry.is_last);
            if let Some(FeedEntry { item: FeedItem::Row(change), .. }) = &entry {
                bytes += change.bytes();
            }
            batch.extend(entry);
            if is_over {
                self.ends.pop_if(|last| last.0 == batch.len());
                self.ends.push((batch.len(), *end));
                self.at = Some((*end, self.subscription.view.as_at(end)?));
                self.step = None;
            }
        }
        Ok(())
    }

    /// This also lets a revocation reach a feed that is open.
    fn look_at_branch(&mut self) -> Result<()> {
        let Subscription { context, view, .. } = &self.subscription;
        let now = context.store.branch(&view.name)?;
        if now.record.id != view.record.id {
            return Err(Error::not_found(format!("branch {:?} was discarded", view.name)));
        }
        self.subscription.require_rights()?;
        // Steps that are planned may name a version that only the older view keeps.
        if self.ahead.is_empty() && self.step.is_none() {
            self.subscription.view = now;
        }
        Ok(())
    }
}
