//! A round: a stretch of the feed whose end is stored before any of it is written elsewhere.
//! After a crash the same round is given again, so its reader can tell what it has already done.

use anabranch_store::{CommitId, Cursor, Position, Result, Timestamp};

use super::{FeedEntry, Selection, Subscription, TableShape};
use crate::rights::SyncJob;
use crate::sync_status::cursor_name;

const MAX_COMMITS: usize = 20_000;

/// Either its schema stays the same throughout, or it is a single commit.
#[derive(Clone)]
pub struct Round {
    subscription: Subscription,
    name: String,
    cursor: Cursor,
    /// The last is its end.
    positions: Vec<Position>,
    /// Whether the branch had already gone further when the round began.
    pub has_more: bool,
}

pub(crate) fn next_round(
    subscription: Subscription,
    job: &SyncJob,
    even_if_idle: bool,
) -> Result<Option<Round>> {
    let (name, view) = (cursor_name(job), &subscription.view);
    let stored = view.cursor(&name)?;
    let mut cursor = stored.clone().unwrap_or_else(|| view.new_cursor(None, None));
    let mut positions = match &cursor.position {
        Some(start) => subscription.positions_after(start)?,
        None => vec![subscription.present(None)?],
    };
    let all = positions.len();
    match (cursor.position, cursor.goal) {
        (start, Some(goal)) => {
            let mut end = goal;
            (end.agent, end.audit) = start.map_or((None, None), |it| (it.agent, it.audit));
            positions.truncate(positions.iter().position(|it| *it == end).map_or(0, |at| at + 1));
            positions.extend((positions.last() != Some(&goal)).then_some(goal));
        }
        (Some(_), None) if positions.is_empty() && !even_if_idle => return Ok(None),
        (Some(start), None) => {
            let schema = |at: &Position| {
                subscription.context.store.snapshot(at.commit).map(|it| it.volume.schema_id())
            };
            let (first, mut count) = (schema(&start)?, 0);
            while count < all.min(MAX_COMMITS) && schema(&positions[count])? == first {
                count += 1;
            }
            positions.truncate(count.max(1));
            positions.extend(positions.is_empty().then_some(start));
        }
        (None, None) => {}
    }
    let has_more = cursor.goal.is_some() || positions.len() < all;
    if cursor.goal.is_none() {
        cursor.goal = positions.last().copied();
        view.move_cursor(&name, stored.as_ref(), Some(&cursor))?;
    }
    Ok(Some(Round { subscription, name, cursor, positions, has_more }))
}

impl Round {
    fn end(&self) -> &Position {
        self.positions.last().expect("a round has an end")
    }

    pub fn commit(&self) -> CommitId {
        self.end().commit
    }

    pub fn time(&self) -> Result<Timestamp> {
        Ok(self.subscription.context.store.commit(self.commit())?.time)
    }

    /// The same when the round is given again, and otherwise not, in a copy of the database either.
    pub fn fingerprint(&self) -> u64 {
        self.end().fingerprint()
    }

    /// What the round before was finished with. It is empty at first.
    pub fn note(&self) -> &[u8] {
        &self.cursor.note
    }

    /// Those at its start that its entries tell the changes of, and those at its end.
    pub fn tables(&self) -> Result<[Vec<TableShape>; 2]> {
        let start =
            self.cursor.position.map(|it| self.subscription.shapes_at(it.commit)).transpose()?;
        Ok([start.unwrap_or_default(), self.subscription.shapes_at(self.commit())?])
    }

    /// To read from: a round that ends where this one starts, if the schema is the same there.
    pub fn start(&self) -> Result<Option<Self>> {
        let Some(start) = self.cursor.position else { return Ok(None) };
        let store = &self.subscription.context.store;
        let schema = |commit| store.snapshot(commit).map(|it| it.volume.schema_id());
        let is_same = schema(start.commit)? == schema(self.commit())?;
        Ok(is_same.then(|| Self { positions: vec![start], ..self.clone() }))
    }

    pub fn is_first(&self) -> bool {
        self.cursor.position.is_none()
    }

    /// The changes of these tables.
    pub fn entries(&self, tables: &[String]) -> impl Iterator<Item = Result<FeedEntry>> {
        let subscription = self.subscription.narrowed(Selection::exactly(tables));
        let starts =
            self.cursor.position.iter().chain(&self.positions).filter(|_| !self.is_first());
        starts.zip(&self.positions).flat_map(move |(from, to)| {
            subscription.step(Some(from), to).unwrap_or_else(|it| Box::new([Err(it)].into_iter()))
        })
    }

    /// A table's rows at the end, as inserts.
    pub fn rows_of(&self, table: &str) -> Result<impl Iterator<Item = Result<FeedEntry>> + use<>> {
        let subscription = self.subscription.narrowed(Selection::exactly(&[table.to_owned()]));
        subscription.step(None, self.end())
    }

    pub fn finish(self, note: Vec<u8>) -> Result<()> {
        let mut moved = self.cursor.clone();
        (moved.position, moved.goal, moved.note) = (self.cursor.goal, None, note);
        self.subscription.view.move_cursor(&self.name, Some(&self.cursor), Some(&moved))
    }
}
