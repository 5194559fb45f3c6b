//! Effects that wait with the data, and happen only once that has reached `main`.

use std::fmt::Display;
use std::time::Duration;

use anabranch_store::{Error, ErrorKind, Origin, Result, interrupt};

use super::branch::Branch;
use super::database::Database;
use super::effects::Claim;
use super::transaction::Transaction;
use crate::agent::json;
use crate::deferred_table::{DEFERRED_TABLE, DEFINITIONS, creation};
use crate::delivery::{Next, Status};
use crate::effects::{EffectStep, OnceOptions, Staging};
use crate::sql::{Params, Rows, Value};

const MAX_QUEUE_BYTES: usize = 255;
const POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeliveryOptions {
    /// Goes on waiting for effects, and for the next try of one that has failed.
    pub follow: bool,
    /// Tries again after an unknown outcome. Only for a receiver that honours the key.
    pub retry: bool,
    /// The pause after a first failure. It doubles with each further one, up to five minutes.
    pub backoff: Duration,
    /// How long the record of a delivered effect is kept.
    pub ttl: Option<Duration>,
}

impl Default for DeliveryOptions {
    fn default() -> Self {
        Self { follow: false, retry: false, backoff: Duration::from_secs(1), ttl: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeliveryReport {
    pub delivered: u64,
    /// The key of the effect that holds up the queue, unless that is empty.
    pub stopped_at: Option<String>,
    /// Whether that effect's outcome is unknown. Otherwise it waits for its next try.
    pub is_unknown: bool,
}

/// It is given an effect's key, and its payload as JSON.
type Handler<'a> = &'a mut dyn FnMut(&str, &str) -> Result<()>;

fn validate_queue(queue: &str) -> Result<()> {
    if queue.is_empty() || queue.len() > MAX_QUEUE_BYTES || queue.contains('/') {
        return Err(Error::invalid(format!(
            "a queue's name has from 1 to {MAX_QUEUE_BYTES} bytes, and no slash"
        )));
    }
    Ok(())
}

/// Queues an effect through `execute`, so that it shares the fate of the SQL that runs there.
pub(super) fn defer(
    mut execute: impl FnMut(&str, Params) -> Result<Rows>,
    origin: &Origin,
    queue: &str,
    payload: impl Display,
) -> Result<()> {
    validate_queue(queue)?;
    let made = "SELECT 1 FROM main.sqlite_schema WHERE sql = ?";
    if execute(made, [DEFINITIONS[1]].into())?.rows.is_empty() {
        DEFINITIONS.iter().try_for_each(|it| execute(&creation(it), ().into()).map(drop))?;
    }
    let insert = format!(
        "INSERT INTO main.{DEFERRED_TABLE} (queue, payload, thread_id, node) VALUES (?, ?, ?, ?)"
    );
    let Origin { thread, node, .. } = origin.clone();
    let row: [Value; 4] = [queue.into(), payload.to_string().into(), thread.into(), node.into()];
    execute(&insert, row.into()).map(drop)
}

impl Branch {
    /// Queues an effect, which [`Database::deliver`] makes once it has reached `main`. `payload` is
    /// JSON, as text or as a `serde_json::Value`.
    pub fn defer(&self, queue: &str, payload: impl Display) -> Result<()> {
        defer(|sql, params| self.execute(sql, params), &Origin::default(), queue, payload)
    }
}

impl Transaction {
    /// See [`Branch::defer`].
    pub fn defer(&mut self, queue: &str, payload: impl Display) -> Result<()> {
        defer(|sql, params| self.execute(sql, params), &Origin::default(), queue, payload)
    }
}

impl Database {
    /// Calls `handler` with the key and the JSON of each effect of `queue` that has reached `main`:
    /// once, and in order. It stops at the first that fails, and the later ones wait for that.
    ///
    /// An error of the kind `NotDone` leads to another try after a pause, and any other leaves the
    /// outcome unknown. The error's message is stored, so keep personal data out of it.
    pub fn deliver(
        &self,
        queue: &str,
        options: &DeliveryOptions,
        mut handler: impl FnMut(&str, &str) -> Result<()>,
    ) -> Result<DeliveryReport> {
        self.deliver_and_tell(queue, options, &mut handler, &mut |_| Ok(()))
    }

    /// [`Self::deliver`], which calls `on_unknown` with the key of each unknown outcome that stops it.
    #[doc(hidden)]
    pub fn deliver_and_tell(
        &self,
        queue: &str,
        options: &DeliveryOptions,
        handler: Handler<'_>,
        on_unknown: &mut dyn FnMut(&str) -> Result<()>,
    ) -> Result<DeliveryReport> {
        validate_queue(queue)?;
        let (mut report, mut told) = (DeliveryReport::default(), None);
        loop {
            match self.drain(queue, options, handler, &mut report) {
                Err(error) if options.follow && error.kind() == ErrorKind::Busy => {}
                result => result?,
            }
            let stuck = report.stopped_at.clone().filter(|_| report.is_unknown && !options.retry);
            stuck.iter().filter(|_| stuck != told).try_for_each(|key| on_unknown(key))?;
            told = stuck;
            if !options.follow {
                return Ok(report);
            }
            std::thread::sleep(POLL);
        }
    }

    fn drain(
        &self,
        queue: &str,
        options: &DeliveryOptions,
        handler: Handler<'_>,
        report: &mut DeliveryReport,
    ) -> Result<()> {
        let (main, mut has_failed) = (self.main(), false);
        (report.stopped_at, report.is_unknown) = (None, false);
        while let Some(next) = interrupt::check().and_then(|()| main.next_deferred(queue))? {
            let is_unknown = next.status == Status::Unknown;
            if has_failed || !next.is_due || (is_unknown && !options.retry) {
                (report.stopped_at, report.is_unknown) = (Some(next.effect.key()), is_unknown);
                break;
            }
            let outcome = self.try_to_deliver(&next, options, handler)?;
            report.delivered += u64::from(outcome == Some(true));
            has_failed = outcome == Some(false);
        }
        Ok(())
    }

    /// Whether the handler succeeded. `None` if it was not called, since the queue has moved on.
    fn try_to_deliver(
        &self,
        Next { effect, .. }: &Next,
        options: &DeliveryOptions,
        handler: Handler<'_>,
    ) -> Result<Option<bool>> {
        let (main, key) = (self.main(), effect.key());
        let step = EffectStep { origin: effect.origin.clone(), staging: Staging::Deferred };
        let (retry, ttl) = (options.retry, options.ttl);
        let once = OnceOptions { retry, ttl, thread: None, step: Some(step) };
        let claim = match self.claim_effect(&key, &once, Duration::MAX) {
            Ok(Claim::Ours(claim)) => claim,
            Err(error) if error.kind() != ErrorKind::UnknownOutcome => return Err(error),
            _ => return Ok(None),
        };
        // Meanwhile a revert may have taken it away, or it may have failed for another worker.
        let is_next = |next: Next| next.is_due && next.effect.key() == key;
        let is_wanted = main.next_deferred(&effect.queue).map(|next| next.is_some_and(is_next));
        if !matches!(is_wanted, Ok(true)) {
            return interrupt::shielded(|| claim.cancel()).and(is_wanted).map(|_| None);
        }
        let outcome = handler(&key, &effect.payload);
        interrupt::shielded(|| match outcome {
            Ok(()) => claim.finish(&json::to_part(&serde_json::Value::Null)?).map(|()| Some(true)),
            Err(error) if error.kind() == ErrorKind::Interrupted => Err(error),
            Err(error) => {
                let is_not_done = error.kind() == ErrorKind::NotDone;
                // Whoever settles an unknown outcome should not have to wait as well.
                let backoff = if is_not_done || retry { options.backoff } else { Duration::ZERO };
                let noted =
                    main.note_failed_delivery(&effect.queue, &key, error.message(), backoff);
                is_not_done.then(|| claim.cancel()).transpose().and(noted).map(|()| Some(false))
            }
        })
    }
}
