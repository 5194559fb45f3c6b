//! How long a discarded branch can be restored.

use anabranch_store::{DiscardedBranch, Result, Timestamp};

use super::holds::{history_window, hold_against_expiry};
use crate::context::Context;
use crate::rights::{Policy, Retention};

/// What is to become of a discarded branch.
pub(crate) enum Fate<'a> {
    /// `None` is for ever.
    KeptUntil(Option<Timestamp>),
    /// Its time is over, and this hold keeps it.
    Held(&'a str),
    Due,
}

pub(crate) fn fate_of<'a>(
    context: &Context,
    (policy, settings): (&'a Policy, Retention),
    DiscardedBranch { view, discard }: &DiscardedBranch,
) -> Result<Fate<'a>> {
    let mut window = settings.discarded_window();
    if discard.parent.is_none() {
        // Its history is in no other branch.
        window = window.max(history_window(policy, settings));
    }
    let end = (window != Retention::FOREVER).then(|| discard.time.plus(window));
    let end = end.into_iter().chain(view.record.expires_at).min();
    // The clock of whoever discarded it may be ahead of ours.
    if end.is_none_or(|end| end > context.store.now() && !window.is_zero()) {
        return Ok(Fate::KeptUntil(end));
    }
    Ok(hold_against_expiry(context, policy, view)?.map_or(Fate::Due, Fate::Held))
}
