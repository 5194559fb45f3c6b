//! Deleting what has been kept for long enough. It runs before each collection.
//!
//! Threads and items are deleted only on branches without a parent. A merge would take a fork's
//! deletions to a parent that has kept them alive.

use std::collections::HashSet;
use std::time::Duration;

use anabranch_store::{BranchView, ErrorKind, Result, Timestamp, interrupt};
use serde::{Deserialize, Serialize};

use super::attempts::is_running_attempt;
use super::discarded::{Fate, fate_of};
use super::effects::{delete_effects_of, forget_effects};
use super::holds::history_window;
use super::tombstones::free_tombstones;
use crate::agent::Tables;
use crate::context::Context;
use crate::effects::Effects;
use crate::rights::{CHECKPOINTS, Policy, Retention, STORE, THREADS};
use crate::tokens::Tokens;

/// Checkpoints get a turn between commits of this many.
const THREADS_PER_COMMIT: usize = 256;
const INDEXED_PER_COMMIT: usize = 4096;

/// What retention deletes, or would.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RetentionReport {
    /// The branches can no longer be read as they were before this.
    pub history_before: Option<Timestamp>,
    /// Each with its branch.
    pub threads: Vec<(String, String)>,
    pub items: u64,
    pub forks: Vec<String>,
    pub audit_entries: u64,
    /// What is old enough and stays, each with the reason.
    pub kept: Vec<(String, String)>,
    /// The discarded branches that can no longer be restored.
    #[serde(default)]
    pub discarded: Vec<String>,
}

/// Why an idle thread stays.
fn reason_to_keep(tables: &Tables<'_>, policy: &Policy, thread: &str) -> Result<Option<String>> {
    if let Some(hold) = policy.hold_on_thread(thread) {
        return Ok(Some(format!("hold {hold}")));
    }
    let status = tables.summary(thread)?.status;
    Ok((status != "done").then(|| format!("it is {status}, and can resume")))
}

struct Pass<'a> {
    context: &'a Context,
    dry_run: bool,
    report: RetentionReport,
}

pub(crate) fn apply_retention(
    context: &Context,
    settings: Retention,
    dry_run: bool,
) -> Result<RetentionReport> {
    let (store, policy) = (&context.store, context.caller.policies.policy()?);
    let before = |window: Option<Duration>| window.map(|window| store.now().minus(window));
    let history = Some(history_window(&policy, settings)).filter(|it| *it != Retention::FOREVER);
    let report = RetentionReport { history_before: before(history), ..Default::default() };
    let (mut pass, branches) = (Pass { context, dry_run, report }, store.branches()?);
    let mut trunks = Vec::new();
    for branch in &branches {
        if branch.parent()?.is_none() {
            pass.items(branch, before(settings.items))?;
            before(settings.threads).map(|time| pass.threads(branch, time)).transpose()?;
            trunks.push(branch);
        }
    }
    before(settings.forks).map(|time| pass.forks(&branches, time)).transpose()?;
    pass.discarded(settings)?;
    if let Some(time) = before(settings.audit).filter(|_| policy.hold_on_all().is_none()) {
        pass.report.audit_entries = store.expire_audit(time, dry_run)?;
    }
    if !dry_run {
        for trunk in trunks {
            free_tombstones(context, (&policy, settings), trunk)?;
            complete_status_index(context, trunk)?;
        }
        Tokens(store.clone()).remove_expired()?;
        let effects = Effects::of(&context.caller);
        effects.remove_expired()?;
        let lingering = effects.lingering_threads()?.into_iter();
        let lingering = lingering.map(|it| (it.thread, it.deleted_at));
        forget_effects(context, lingering.filter(|it| policy.hold_on_thread(&it.0).is_none()))?;
    }
    Ok(pass.report)
}

/// For a branch that an earlier release has made. Its later forks inherit the index.
fn complete_status_index(context: &Context, branch: &BranchView) -> Result<()> {
    let Context { agents, caller, .. } = context;
    let mut next = (!agents.read(branch, |tables| tables.has_status_index())?).then_some(0);
    while let Some(after) = next {
        interrupt::check()?;
        let events = vec![caller.event("index").about(THREADS)];
        let build = move |tables: &Tables<'_>| tables.build_status_index(after, INDEXED_PER_COMMIT);
        next = agents.write(&branch.name, events, build)?;
    }
    Ok(())
}

impl Pass<'_> {
    /// Those whose own lifetime is over go too.
    fn items(&mut self, branch: &BranchView, updated_before: Option<Timestamp>) -> Result<()> {
        let (Context { agents, caller, .. }, policies) =
            (self.context, self.context.caller.policies.clone());
        let due = move |tables: &Tables<'_>| {
            let policy = policies.policy()?;
            tables.expired_items(updated_before, &|path| policy.hold_on_items_in(path).is_none())
        };
        let count = agents.read(branch, &due)?.len();
        self.report.items += count as u64;
        if count > 0 && !self.dry_run {
            let events = vec![caller.event("expire").about(STORE)];
            agents.write(&branch.name, events, move |tables| tables.delete_items(&due(tables)?))?;
        }
        Ok(())
    }

    fn threads(&mut self, branch: &BranchView, idle_since: Timestamp) -> Result<()> {
        let (Context { agents, caller, .. }, mut due) = (self.context, Vec::new());
        let policy = caller.policies.policy()?;
        agents.read(branch, |tables| {
            for thread in tables.idle_threads(None, idle_since)? {
                match reason_to_keep(tables, &policy, &thread)? {
                    Some(reason) => self.report.kept.push((format!("thread {thread}"), reason)),
                    None => due.push(thread),
                }
            }
            Ok(())
        })?;
        self.report.threads.extend(due.iter().map(|thread| (branch.name.clone(), thread.clone())));
        for threads in due.chunks(THREADS_PER_COMMIT).filter(|_| !self.dry_run) {
            interrupt::check()?;
            let (candidates, caller) = (threads.to_vec(), caller.clone());
            agents.write(&branch.name, Vec::new(), move |tables| {
                for thread in &candidates {
                    // It may have been resumed or put on hold since.
                    if !tables.idle_threads(Some(thread), idle_since)?.is_empty()
                        && reason_to_keep(tables, &*caller.policies.policy()?, thread)?.is_none()
                    {
                        tables.delete_thread(thread)?;
                        tables.record(
                            caller.event("expire").about(CHECKPOINTS).in_thread(Some(thread)),
                        );
                    }
                }
                Ok(())
            })?;
            delete_effects_of(self.context, threads)?;
        }
        Ok(())
    }

    fn discarded(&mut self, settings: Retention) -> Result<()> {
        let Context { caller, store, .. } = self.context;
        for branch in store.discarded()? {
            interrupt::check()?;
            let (policy, name) = (caller.policies.policy()?, &branch.view.name);
            match fate_of(self.context, (&policy, settings), &branch)? {
                Fate::KeptUntil(_) => {}
                Fate::Held(hold) => {
                    self.report.kept.push((format!("discarded {name}"), format!("hold {hold}")))
                }
                Fate::Due => {
                    if !self.dry_run {
                        branch.remove()?;
                        store.record(caller.event("purge").on(name));
                    }
                    self.report.discarded.push(name.clone());
                }
            }
        }
        Ok(())
    }

    fn forks(&mut self, branches: &[BranchView], idle_since: Timestamp) -> Result<()> {
        let Context { agents, caller, store, .. } = self.context;
        let (mut idle, mut parents, mut in_use) = (Vec::new(), HashSet::new(), HashSet::new());
        for branch in branches {
            interrupt::check()?;
            let parent = branch.parent()?;
            parents.extend(parent.as_ref().map(|parent| parent.record.id));
            let mut last_write =
                branch.record.created_at.max(store.commit(branch.record.head)?.time);
            if !parent.is_some_and(|parent| branch.has_only_the_threads_of(&parent)) {
                let since = branch.record.fork_commit().map(|_| branch.record.created_at);
                let (written, unfinished) = agents.read(branch, |tables| {
                    Ok((tables.last_write()?, tables.unfinished_since(since)?))
                })?;
                last_write = last_write.max(written);
                in_use.extend((!unfinished.is_empty()).then(|| branch.name.clone()));
                in_use.extend(unfinished.into_iter().filter_map(|summary| summary.branch));
            }
            idle.extend(
                (branch.record.fork_commit().is_some() && last_write < idle_since)
                    .then_some(branch),
            );
        }
        for fork in idle {
            let policy = caller.policies.policy()?;
            let reason = match policy.holds.keys().next() {
                Some(hold) => format!("hold {hold}"),
                _ if policy.protections.contains_key(&fork.name) => "it is protected".to_owned(),
                _ if in_use.contains(&fork.name) => "a thread that can resume needs it".to_owned(),
                _ if is_running_attempt(store, &fork.name)? => "its attempt is running".to_owned(),
                _ if parents.contains(&fork.record.id) => "it has forks".to_owned(),
                _ if fork.parent()?.is_none() => "its parent is gone".to_owned(),
                _ => {
                    match (!self.dry_run).then(|| fork.purge_if_unchanged(caller.event("expire"))) {
                        Some(Err(error))
                            if error.is_stale() || error.kind() == ErrorKind::NotFound => {}
                        done => {
                            done.transpose().map(|_| self.report.forks.push(fork.name.clone()))?
                        }
                    }
                    continue;
                }
            };
            self.report.kept.push((format!("fork {}", fork.name), reason));
        }
        Ok(())
    }
}
