//! `system.effects` and `system.deferred`: the effects that have been started, and those that wait.

use std::cell::RefCell;
use std::rc::Rc;

use anabranch_store::{Result, Timestamp};

use super::{Columns, Source, cells, narrowing_key, text, unknown_column};
use crate::agent::json;
use crate::deferred_table::DEFERRED_TABLE;
use crate::delivery::{Deferred, Queues};
use crate::effects::{Effects, Record};
use crate::publishing::PublishedEffects;
use crate::retention::tombstones_kept_since;
use crate::rights::{Object, Privilege, Within};
use crate::sql::{Cells, Scan, Value};

const ROWS_PER_PAGE: usize = 64;

pub(super) const EFFECTS: Columns = &[
    ("key", "TEXT"),
    ("status", "TEXT"),
    ("result", "TEXT"),
    ("thread_id", "TEXT"),
    ("started_at", "TEXT"),
    ("finished_at", "TEXT"),
    ("expires_at", "TEXT"),
    ("checkpoint_id", "TEXT"),
    ("node", "TEXT"),
    ("published", "INTEGER"),
];

pub(super) const DEFERRED: Columns = &[
    ("id", "TEXT"),
    ("key", "TEXT"),
    ("queue", "TEXT"),
    ("payload", "TEXT"),
    ("status", "TEXT"),
    ("failures", "INTEGER"),
    ("error", "TEXT"),
    ("retry_at", "TEXT"),
    ("thread_id", "TEXT"),
    ("node", "TEXT"),
    ("deferred_at", "TEXT"),
];

/// What the rows of one scan of `system.effects` share.
struct EffectRows {
    source: Source,
    oldest: Option<Timestamp>,
    /// Made only if the column is read.
    published: RefCell<Option<PublishedEffects>>,
}

impl EffectRows {
    fn is_published(&self, record: &Record) -> Result<Option<bool>> {
        let Source { context, branch, .. } = &self.source;
        let Some((thread, oldest)) = record.made_by().zip(self.oldest) else { return Ok(None) };
        if !context.caller.on(branch)?.allows(Privilege::Read, Object::thread(thread)) {
            return Ok(None);
        }
        let mut published = self.published.borrow_mut();
        let found = published.take().map_or_else(
            || {
                let policy = context.caller.policies.policy()?;
                let since = tombstones_kept_since(&context.store, &policy, policy.retention);
                PublishedEffects::new(context, branch, oldest, since)
            },
            Ok,
        )?;
        published.insert(found).has(record)
    }

    fn cell(&self, record: &Record, column: &str) -> Result<Value> {
        let origin = record.step.as_ref().map(|step| &step.origin);
        Ok(match column {
            "key" => text(&record.key),
            "status" if record.outcome.is_some() => text("done"),
            "status" if Effects::of(&self.source.context.caller).is_unknown(record)? => {
                text("unknown")
            }
            "status" => text("running"),
            "result" => record.result()?.map(|result| text(json::from_part(&result))).into(),
            "thread_id" => record.made_by().into(),
            "started_at" => record.started_at.into(),
            "finished_at" => record.outcome.as_ref().map(|outcome| outcome.0).into(),
            "expires_at" => record.expires_at().into(),
            "checkpoint_id" => origin.and_then(|it| it.checkpoint.clone()).into(),
            "node" => origin.and_then(|it| it.node.clone()).into(),
            "published" => self.is_published(record)?.map(i64::from).into(),
            other => return Err(unknown_column(other)),
        })
    }
}

pub(super) fn effects(source: &Source, given: &[Value]) -> Result<Scan> {
    let effects = Effects::of(&source.context.caller);
    let mut records = match narrowing_key(given) {
        Some(key) => effects.find(key)?.into_iter().collect(),
        None => effects.all()?,
    };
    records.retain(|record| source.rights.is_full() || !record.is_reply());
    let oldest = records.iter().find(|it| it.step.is_some()).map(|it| it.started_at);
    let rows =
        Rc::new(EffectRows { source: source.clone(), oldest, published: RefCell::default() });
    Ok(Box::new(records.into_iter().filter_map(move |record| {
        let (own, thread) = (rows.clone(), record.thread.clone());
        let within = thread.as_deref().map_or(Within::AllRows, Within::Thread);
        rows.source.guarded(within, EFFECTS, cells(move |column| own.cell(&record, column))).map(Ok)
    })))
}

pub(super) fn deferred(source: &Source, _: &[Value]) -> Result<Scan> {
    source.rights.read(&source.branch.name, Object::table(DEFERRED_TABLE))?;
    let (source, volume, mut after) =
        (source.clone(), source.branch.main()?.volume, Some(i64::MIN));
    let pages = std::iter::from_fn(move || {
        let page = Queues(&source.context).page(&volume, after.take()?, ROWS_PER_PAGE);
        after = page.as_ref().ok().and_then(|page| page.last()).map(|last| last.0);
        Some(match page {
            Ok(page) => {
                page.into_iter().map(|it| Ok(deferred_cells(source.clone(), it.1))).collect()
            }
            Err(error) => vec![Err(error)],
        })
    });
    Ok(Box::new(pages.flatten()))
}

fn deferred_cells(source: Source, effect: Deferred) -> Cells {
    cells(move |column| {
        let queues = Queues(&source.context);
        Ok(match column {
            "id" => text(&effect.id),
            "key" => text(effect.key()),
            "queue" => text(&effect.queue),
            "payload" => text(&effect.payload),
            "status" => text(queues.status(&effect)?.as_str()),
            "failures" => i64::from(queues.failure(&effect)?.map_or(0, |it| it.count)).into(),
            "error" => queues.failure(&effect)?.map(|it| it.error).into(),
            "retry_at" => queues.failure(&effect)?.map(|it| it.retry_at).into(),
            "thread_id" => effect.origin.thread.clone().into(),
            "node" => effect.origin.node.clone().into(),
            "deferred_at" => text(&effect.deferred_at),
            other => return Err(unknown_column(other)),
        })
    })
}
