//! What legal holds keep from deletion.

use std::time::Duration;

use anabranch_store::{BranchView, Result};

use crate::agent::{NamespaceQuery, Tables};
use crate::context::Context;
use crate::rights::{Policy, Retention};

/// Under a hold on the whole database, history stays as it is.
pub(crate) fn history_window(policy: &Policy, settings: Retention) -> Duration {
    settings.history.filter(|_| policy.hold_on_all().is_none()).unwrap_or(Retention::FOREVER)
}

/// A commit stays in the log for as long as the audit trail may name it.
pub(crate) fn log_window(policy: &Policy) -> Duration {
    let audit = policy.retention.audit.unwrap_or(Retention::FOREVER);
    history_window(policy, policy.retention).max(audit)
}

/// The name of a hold that keeps a branch beyond its time.
pub(crate) fn hold_against_expiry<'a>(
    context: &Context,
    policy: &'a Policy,
    view: &BranchView,
) -> Result<Option<&'a str>> {
    if policy.holds.is_empty() || policy.hold_on_all().is_some() {
        return Ok(policy.hold_on_all());
    }
    match view.parent()?.filter(|it| view.has_only_the_threads_of(it)) {
        Some(parent) => context.agents.read(view, |own| {
            context.agents.read(&parent, |parents| hold_on_deleted(policy, own, parents))
        }),
        None => hold_on_branch(context, policy, view),
    }
}

/// A hold on something that a fork has inherited, and that its parent has deleted since.
fn hold_on_deleted<'a>(
    policy: &'a Policy,
    fork: &Tables<'_>,
    parent: &Tables<'_>,
) -> Result<Option<&'a str>> {
    for thread in fork.thread_names(None)? {
        if let Some(hold) = policy.hold_on_thread(&thread)
            && parent.thread_names(Some(&thread))?.is_empty()
        {
            return Ok(Some(hold));
        }
    }
    let has_items = policy.holds.values().any(|hold| hold.namespace.is_some());
    for key in has_items.then(|| fork.item_keys(None)).transpose()?.unwrap_or_default() {
        if let Some(hold) = policy.hold_on_items_in(&key.namespace)
            && parent.item(&key)?.is_none()
        {
            return Ok(Some(hold));
        }
    }
    Ok(None)
}

/// The name of a hold on something that may be nowhere but in this branch.
pub(crate) fn hold_on_branch<'a>(
    context: &Context,
    policy: &'a Policy,
    view: &BranchView,
) -> Result<Option<&'a str>> {
    if policy.holds.is_empty() {
        return Ok(None);
    }
    if let Some(parent) = view.parent()?.filter(|it| view.has_only_the_threads_of(it)) {
        let is_merged = context.store.is_in_history(view.record.head, &[parent.record.head])?;
        return Ok(policy.hold_on_all().filter(|_| !is_merged));
    }
    context.agents.read(view, |tables| {
        let all = NamespaceQuery { limit: usize::MAX, ..NamespaceQuery::default() };
        let (threads, paths) = (tables.thread_names(None)?, tables.namespaces(&all, &|_| true)?);
        Ok((policy.hold_on_all())
            .or_else(|| threads.iter().find_map(|id| policy.hold_on_thread(id)))
            .or_else(|| paths.iter().find_map(|path| policy.hold_on_items_in(path))))
    })
}
