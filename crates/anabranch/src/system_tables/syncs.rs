//! `system.cursors` and `system.syncs`.

use anabranch_store::{BranchView, ErrorKind, Position, Result, Timestamp};

use super::{Columns, Source, cells, text, unknown_column};
use crate::rights::{Object, Privilege, SyncJob};
use crate::sql::{Scan, Value};
use crate::sync_status::{RETAINED_BYTES, Status, cursor_name};

pub(super) const CURSORS: Columns = &[
    ("name", "TEXT"),
    ("branch", "TEXT"),
    ("owner", "TEXT"),
    ("commit_id", "TEXT"),
    ("time", "TEXT"),
    ("commits_behind", "INTEGER"),
    ("held_bytes", "INTEGER"),
];

pub(super) const SYNCS: Columns = &[
    ("name", "TEXT"),
    ("branch", "TEXT"),
    ("direction", "TEXT"),
    ("location", "TEXT"),
    ("table_name", "TEXT"),
    ("mode", "TEXT"),
    ("position", "TEXT"),
    ("synced_at", "TEXT"),
    ("lag_seconds", "REAL"),
    ("last_error", "TEXT"),
    ("retained_bytes", "INTEGER"),
];

/// A role that is no admin sees only its own.
pub(super) fn cursors(source: &Source, _: &[Value]) -> Result<Scan> {
    let branches = source.context.caller.visible(source.context.store.branches()?)?;
    Ok(source.by_group(branches, |source, view: BranchView| {
        let mut all = view.cursors()?;
        let role = source.context.caller.role();
        all.retain(|(_, it)| source.rights.is_full() || it.owner.as_deref() == role);
        let rows = all.into_iter().map(|(name, cursor)| {
            let (view, at) = (view.clone(), cursor.position.or(cursor.goal));
            cells(move |column| {
                let start = || at.map_or_else(|| view.oldest_position(), Ok);
                Ok(match column {
                    "name" => text(&name),
                    "branch" => text(&view.name),
                    "owner" => cursor.owner.clone().into(),
                    "commit_id" => at.map(|it| text(it.commit)).into(),
                    "time" => at.map(|it| view.time_at(&it)).transpose()?.into(),
                    "commits_behind" => (view.positions_after(&start()?)?.len() as i64).into(),
                    "held_bytes" => (view.bytes_replaced_since(&start()?)? as i64).into(),
                    other => return Err(unknown_column(other)),
                })
            })
        });
        Ok(rows.collect())
    }))
}

impl Source {
    /// Since when the other side may lack something. `None` if that is unknown.
    fn behind_since(&self, job: &SyncJob, status: &Status) -> Result<Option<Timestamp>> {
        let store = &self.context.store;
        let view = match store.branch(&job.branch) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            view => view?,
        };
        let Some(at) = view.cursor(&cursor_name(job))?.and_then(|it| it.position) else {
            return Ok(status.synced_at);
        };
        let commit = view.positions_after(&at)?.first().map(|it| view.time_at(it)).transpose()?;
        let Position { agent, audit, .. } = at;
        let has_other = (agent.is_some() && agent != view.position().agent) || audit.is_some();
        let times = commit.into_iter().chain(status.synced_at.filter(|_| has_other));
        Ok(Some(times.min().unwrap_or(Timestamp::from_micros(i64::MAX))))
    }
}

pub(super) fn syncs(source: &Source, _: &[Value]) -> Result<Scan> {
    source.rights.require(Privilege::Admin, Object::Anything)?;
    let jobs: Vec<_> = source.rights.policy.syncs.values().cloned().collect();
    Ok(source.by_group(jobs, |source, job: SyncJob| {
        let (status, source) = (Status::of(&source.context.store, &job)?, source.clone());
        Ok(vec![cells(move |column| {
            Ok(match column {
                "name" => text(&job.name),
                "branch" => text(&job.branch),
                "direction" => text(job.way()),
                "location" => text(&job.location),
                "table_name" => {
                    let tables = source.rights.policy.tables_of(&job);
                    (!tables.is_empty()).then(|| tables.join(", ")).into()
                }
                "mode" => text(job.mode.as_str()),
                "position" => status.position.clone().into(),
                "synced_at" => status.synced_at.into(),
                "lag_seconds" => {
                    let now = source.context.store.now().micros();
                    let since = source.behind_since(&job, &status)?;
                    since.map(|it| now.saturating_sub(it.micros()).max(0) as f64 / 1e6).into()
                }
                "last_error" => status.error.clone().into(),
                "retained_bytes" => RETAINED_BYTES.get().and_then(|ask| ask(&job)).into(),
                other => return Err(unknown_column(other)),
            })
        })])
    }))
}
