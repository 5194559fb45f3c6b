//! What legal holds keep from deletion.

use std::time::Duration;

use anabranch_store::{BranchView, Result};

use crate::agent::NamespaceQuery;
use crate::context::Context;
use crate::rights::{Policy, Retention};

/// Under a hold on the whole database, history stays as it is.
pub(crate) fn history_window(policy: &Policy, settings: Retention) -> Duration {
    settings.history.filter(|_| policy.hold_on_all().is_none()).unwrap_or(Retention::FOREVER)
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
