//! Calls that diff and merge. A merge's resolver and check stay with the client, which is asked.

use std::sync::Arc;

use anabranch_store::message::encode;
use anabranch_store::{Point, Result, random_u64};
use serde::{Deserialize, Serialize};

use super::{Call, ONCE, REPEATABLE, SnapshotName, Visit, calls};
use crate::api::remote::Handle;
use crate::api::remote::frames::{Question, unexpected};
use crate::api::remote::guest::ask;
use crate::api::remote::held::Grip;
use crate::api::{Branch, Changes, Diff, MergeCheck, Snapshot};
use crate::diff::{Change, Dialect, SchemaChange, TableCounts};
use crate::merge::{MergeOptions, MergeResult, OnConflict};
use crate::sql::MergeRule;

const CHANGES_PER_FETCH: usize = 256;
const PATCH_PIECE_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
enum Policy {
    Fail,
    Source,
    Target,
    Ask,
}

/// [`MergeOptions`] and a check, without their functions.
#[derive(Serialize, Deserialize)]
pub(in crate::api) struct MergeRequest {
    message: Option<String>,
    dry_run: bool,
    tables: Option<Vec<String>>,
    agent: Option<bool>,
    policy: Policy,
    skip_failures: bool,
    revision: Option<String>,
    has_check: bool,
}

impl Branch {
    /// Makes a call that merges into this branch, and answers its questions.
    pub(in crate::api) fn merge_remotely<C: Call>(
        &self,
        options: &MergeOptions,
        check: Option<MergeCheck<'_>>,
        call: impl FnOnce(MergeRequest) -> C,
    ) -> Result<C::Reply> {
        let MergeOptions { message, dry_run, tables, agent, on_conflict, skip_failures, revision } =
            options.clone();
        let policy = match on_conflict {
            OnConflict::Fail => Policy::Fail,
            OnConflict::Source => Policy::Source,
            OnConflict::Target => Policy::Target,
            OnConflict::With(_) => Policy::Ask,
        };
        let request = MergeRequest {
            message,
            dry_run,
            tables,
            agent,
            policy,
            skip_failures,
            revision,
            has_check: check.is_some(),
        };
        let client = self.db.remote()?;
        client.converse(call(request), &mut |question| match (question, &on_conflict, check) {
            (Question::Resolve(conflict), OnConflict::With(resolve), _) => {
                Ok(encode(&resolve(&conflict)?))
            }
            (Question::Check(id, commit), _, Some(check)) => {
                check(&self.remote_snapshot(client.adopt(id), commit.into(), false))
                    .map(|()| Vec::new())
            }
            _ => Err(unexpected()),
        })
    }
}

impl Visit<'_> {
    pub(super) fn merge<T>(
        &self,
        request: MergeRequest,
        merge: impl FnOnce(&MergeOptions, Option<MergeCheck<'_>>) -> Result<T>,
    ) -> Result<T> {
        let MergeRequest {
            message,
            dry_run,
            tables,
            agent,
            policy,
            skip_failures,
            revision,
            has_check,
        } = request;
        let on_conflict = match policy {
            Policy::Fail => OnConflict::Fail,
            Policy::Source => OnConflict::Source,
            Policy::Target => OnConflict::Target,
            Policy::Ask => {
                OnConflict::With(Arc::new(|it| ask(Question::Resolve(Box::new(it.clone())))))
            }
        };
        let check = |merged: &Snapshot| {
            let id = random_u64();
            self.held.insert(id, Grip::Loose, merged.clone())?;
            let question =
                Question::Check(id, Box::new(Arc::unwrap_or_clone(merged.commit().clone())));
            ask(question).inspect_err(|_| self.held.release(&[id]))
        };
        let options =
            MergeOptions { message, dry_run, tables, agent, on_conflict, skip_failures, revision };
        merge(&options, has_check.then_some(&check))
    }

    pub(super) fn hold_diff(&self, handle: &Handle, diff: Diff) -> Result<()> {
        self.held.insert(handle.id, Grip::Loose, diff)
    }

    fn diff(&self, handle: &Handle) -> Result<Diff> {
        self.held.get(handle.id)
    }
}

calls! { it:
    MergeAll { branch: String, sources: Vec<String>, request: MergeRequest } -> MergeResult, ONCE, {
        let sources: Vec<_> = sources.iter().map(|name| it.branch(name)).collect();
        it.merge(request, |options, check| it.branch(&branch).merge_all(&sources, options, check))
    };
    MergeAttempt { branch: String, fork: String, request: MergeRequest } -> MergeResult, ONCE,
        it.merge(request, |options, check| {
            it.branch(&branch).merge_attempt(&it.branch(&fork), options, check)
        });
    Revert { branch: String, commit: Point, request: MergeRequest } -> MergeResult, ONCE,
        it.merge(request, |options, check| it.branch(&branch).revert(commit, options, check));
    SetMergeRule { branch: String, table: String, column: String, rule: Option<MergeRule> } -> (),
        REPEATABLE, it.branch(&branch).set_merge_rule(&table, &column, rule);

    DiffBranch { diff: Handle, branch: String, against: Option<Point> } -> (), REPEATABLE,
        it.hold_diff(&diff, it.branch(&branch).diff(against)?);
    DiffSnapshot { diff: Handle, snapshot: SnapshotName, against: Point } -> (), REPEATABLE,
        it.hold_diff(&diff, it.snapshot(&snapshot)?.diff(against)?);
    NarrowDiff { diff: Handle, whole: Handle, tables: Vec<String> } -> (), REPEATABLE,
        it.hold_diff(&diff, it.diff(&whole)?.only(tables)?);
    DiffSchema { diff: Handle } -> Vec<SchemaChange>, REPEATABLE, it.diff(&diff)?.schema();
    DiffRevision { diff: Handle } -> Option<String>, REPEATABLE, it.diff(&diff)?.revision();
    DiffCounts { diff: Handle } -> Vec<TableCounts>, REPEATABLE, it.diff(&diff)?.counts();
    DiffRows { changes: Handle, diff: Handle } -> (), REPEATABLE,
        it.held.insert(changes.id, Grip::Loose, it.diff(&diff)?.rows()?);
    /// None at the end.
    NextChanges { changes: Handle } -> Vec<Change>, ONCE.local(),
        it.held.with(changes.id, |all: &mut Changes| all.take(CHANGES_PER_FETCH).collect());
    /// Hands over the patch's pieces in groups, and gives the last group.
    Patch { diff: Handle, dialect: Dialect } -> Vec<String>, ONCE.local(), {
        let (mut pieces, mut bytes) = (Vec::new(), 0);
        it.diff(&diff)?.write_patch(dialect, |piece| {
            bytes += piece.len();
            pieces.push(piece.to_owned());
            if bytes < PATCH_PIECE_BYTES {
                return Ok(());
            }
            bytes = 0;
            ask(Question::TakeTexts(std::mem::take(&mut pieces)))
        })?;
        Ok(pieces)
    };
}

impl Patch {
    pub fn write(
        self,
        db: &crate::api::Database,
        write: &mut dyn FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let mut write_all = |pieces: Vec<String>| pieces.iter().try_for_each(|piece| write(piece));
        let last = db.remote()?.converse(self, &mut |question| match question {
            Question::TakeTexts(pieces) => write_all(pieces).map(|()| Vec::new()),
            _ => Err(unexpected()),
        })?;
        write_all(last)
    }
}
