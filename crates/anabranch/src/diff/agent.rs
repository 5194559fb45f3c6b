//! The threads and store items that a fork's merge would bring to its parent.
//!
//! They have no merge base. Their stamps say which ones are news, exactly as in the merge, and the
//! older side is the parent as it is now.

use std::sync::{Arc, OnceLock};

use anabranch_store::{BranchView, Result, interrupt};
use serde::{Deserialize, Serialize};

use super::change::{Op, Row, TableCounts};
use crate::agent::{AgentVolumes, ItemKey, Part, Tables};
use crate::rights::{CHECKPOINTS, Caller, Object, Privilege, Rights, STORE, THREADS};
use crate::sql::Value;

const CHANGES_PER_PAGE: usize = 256;
/// A page of items ends early once its values are this large.
const FULL_PAGE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ThreadChange {
    pub id: String,
    pub op: Op,
    /// The parent's `checkpoint_id`, `checkpoints`, `updated_at` and `status`.
    pub before: Option<Row>,
    pub after: Option<Row>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ItemChange {
    pub key: ItemKey,
    pub op: Op,
    /// The parent's value.
    pub before: Option<Arc<Part>>,
    pub after: Option<Arc<Part>>,
}

/// The summary that diffs and conflicts show. `None` if the thread has no checkpoint.
pub(crate) fn describe_thread(tables: &Tables<'_>, thread: &str) -> Result<Option<Row>> {
    if tables.thread_names(Some(thread))?.is_empty() {
        return Ok(None);
    }
    let summary = tables.summary(thread)?;
    let cells: [(&str, Value); 4] = [
        ("checkpoint_id", tables.latest(thread, "")?.map(|key| key.id).into()),
        ("checkpoints", summary.checkpoints.into()),
        ("updated_at", summary.updated_at.into()),
        ("status", summary.status.into()),
    ];
    Ok(Some(cells.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()))
}

/// All that `fetch` gives, when it is asked each time for the page after the last one's end.
pub(crate) fn all_pages<T: Clone>(
    fetch: impl Fn(Option<T>) -> Result<Vec<T>>,
) -> impl Iterator<Item = Result<T>> {
    let mut next = Some(None);
    let pages = std::iter::from_fn(move || {
        Some(match fetch(next.take()?) {
            Ok(page) => {
                next = page.last().cloned().map(Some);
                page.into_iter().map(Ok).collect()
            }
            Err(error) => vec![Err(error)],
        })
    });
    pages.flatten()
}

/// The names of what the merge would take, in order.
struct News {
    threads: Vec<String>,
    items: Vec<ItemKey>,
}

/// The two branches as one caller reads them.
struct Sides<'a> {
    fork: &'a Tables<'a>,
    parent: &'a Tables<'a>,
    /// Whatever they let it read in the fork, it may read in the parent too.
    on_fork: Rights,
    news: &'a News,
}

fn op_between<T>(before: &Option<T>, after: &Option<T>) -> Op {
    match (before, after) {
        (_, None) => Op::Delete,
        (None, Some(_)) => Op::Insert,
        (Some(_), Some(_)) => Op::Update,
    }
}

impl Sides<'_> {
    fn shows(&self, object: Object<'_>) -> bool {
        self.on_fork.allows(Privilege::Read, object)
    }

    fn thread(&self, id: &str) -> Result<Option<ThreadChange>> {
        interrupt::check()?;
        let object = Object::thread(id);
        if !self.shows(object) {
            return Ok(None);
        }
        let (before, after) = (describe_thread(self.parent, id)?, describe_thread(self.fork, id)?);
        let op = op_between(&before, &after);
        Ok(Some(ThreadChange { id: id.to_owned(), op, before, after }))
    }

    fn item(&self, key: &ItemKey) -> Result<Option<ItemChange>> {
        interrupt::check()?;
        let object = Object::namespace(&key.namespace);
        if !self.shows(object) {
            return Ok(None);
        }
        let [before, after] =
            [self.parent.item(key)?, self.fork.item(key)?].map(|it| it.map(|item| item.value));
        // It has expired, and replaces nothing.
        if before.is_none() && after.is_none() {
            return Ok(None);
        }
        let op = op_between(&before, &after);
        Ok(Some(ItemChange { key: key.clone(), op, before, after }))
    }
}

pub(crate) struct AgentDiff {
    agents: Arc<AgentVolumes>,
    caller: Caller,
    fork: BranchView,
    parent: BranchView,
    news: OnceLock<News>,
}

impl AgentDiff {
    /// `None` if it is plain, without reading either volume, that the merge would bring nothing.
    pub fn of(
        agents: &Arc<AgentVolumes>,
        caller: &Caller,
        fork: &BranchView,
        parent: BranchView,
    ) -> Result<Option<Arc<Self>>> {
        let has_nothing_new = fork.has_only_the_threads_of(&parent);
        Ok((!has_nothing_new).then(|| {
            let (agents, caller, fork) = (agents.clone(), caller.clone(), fork.clone());
            Arc::new(Self { agents, caller, fork, parent, news: OnceLock::new() })
        }))
    }

    fn news(&self, fork: &Tables<'_>, parent: &Tables<'_>) -> Result<&News> {
        if let Some(news) = self.news.get() {
            return Ok(news);
        }
        let mut threads: Vec<_> = parent.changes_in(fork)?.into_iter().map(|it| it.0).collect();
        let mut items: Vec<_> = parent.item_news_from(fork)?.into_iter().map(|it| it.0).collect();
        threads.sort_unstable();
        items.sort_unstable();
        Ok(self.news.get_or_init(|| News { threads, items }))
    }

    fn read(&self, work: &mut dyn FnMut(&Sides<'_>) -> Result<()>) -> Result<()> {
        let on_fork = self.caller.on(&self.fork)?;
        self.agents.read(&self.fork, |fork| {
            self.agents.read(&self.parent, |parent| {
                work(&Sides { fork, parent, on_fork, news: self.news(fork, parent)? })
            })
        })
    }

    fn note_read(&self, sides: &Sides<'_>, table: &str, thread: Option<&str>, has_before: bool) {
        sides.on_fork.note_read(&self.fork.name, table, thread);
        if has_before {
            sides.on_fork.note_read(&self.parent.name, table, thread);
        }
    }

    pub(super) fn threads_after(&self, last: Option<&str>) -> Result<Vec<ThreadChange>> {
        let mut page = Vec::new();
        self.read(&mut |sides| {
            let all = &sides.news.threads;
            for id in &all[all.partition_point(|id| Some(id.as_str()) <= last)..] {
                let Some(change) = sides.thread(id)? else { continue };
                self.note_read(sides, CHECKPOINTS, Some(id), change.before.is_some());
                page.push(change);
                if page.len() == CHANGES_PER_PAGE {
                    break;
                }
            }
            Ok(())
        })?;
        Ok(page)
    }

    pub(super) fn items_after(&self, last: Option<&ItemKey>) -> Result<Vec<ItemChange>> {
        let (mut page, mut bytes) = (Vec::new(), 0);
        self.read(&mut |sides| {
            let all = &sides.news.items;
            for key in &all[all.partition_point(|key| Some(key) <= last)..] {
                let Some(change) = sides.item(key)? else { continue };
                self.note_read(sides, STORE, None, change.before.is_some());
                let values = change.before.iter().chain(&change.after);
                bytes += values.map(|value| value.bytes().len()).sum::<usize>();
                page.push(change);
                if page.len() == CHANGES_PER_PAGE || bytes >= FULL_PAGE_BYTES {
                    break;
                }
            }
            Ok(())
        })?;
        Ok(page)
    }

    pub(super) fn counts(&self) -> Result<Vec<TableCounts>> {
        let [mut threads, mut items] =
            [THREADS, STORE].map(|it| TableCounts { table: it.into(), ..TableCounts::default() });
        self.read(&mut |sides| {
            for id in &sides.news.threads {
                sides.thread(id)?.into_iter().for_each(|change| threads.count(change.op));
            }
            for key in &sides.news.items {
                sides.item(key)?.into_iter().for_each(|change| items.count(change.op));
            }
            Ok(())
        })?;
        let has_any = |it: &TableCounts| it.inserted + it.updated + it.deleted > 0;
        Ok([threads, items].into_iter().filter(has_any).collect())
    }

    /// Whether the caller is shown every change.
    pub(super) fn is_whole(&self) -> Result<bool> {
        let mut is_whole = true;
        self.read(&mut |sides| {
            let threads = sides.news.threads.iter().map(|id| Object::thread(id));
            let items = sides.news.items.iter().map(|key| Object::namespace(&key.namespace));
            is_whole = threads.chain(items).all(|it| sides.shows(it));
            Ok(())
        })?;
        Ok(is_whole)
    }
}
