//! Effects on the outside world, which must happen once however often their code runs.
//!
//! Each is a database-wide record, since the world does not fork or rewind. The caller holds a lock
//! while it acts, so a record that says "started" under a free lock was left by one that died.

use std::sync::Arc;
use std::time::Duration;

use anabranch_store::backend::Lock;
use anabranch_store::{Error, ErrorKind, Origin, Result, Store, Timestamp};
use serde::{Deserialize, Serialize};

use crate::agent::{Part, validate_thread_name};
use crate::rights::{Caller, PolicyCache};

const EFFECTS: &str = "effect/";
/// Lists of keys, which may also name effects that have since been forgotten or replaced.
const BY_THREAD: &str = "effect-by-thread/";
const LINGERING: &str = "lingering-threads/";
const BY_EXPIRY: &str = "effect-by-expiry/";
/// The keys under which a server keeps its replies to requests that may be repeated.
pub const REPLY_PREFIX: &str = "http/";
const MAX_KEY_BYTES: usize = 4096;
const MAX_RESULT_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OnceOptions {
    /// Acts again after an unknown outcome. Only for a receiver that honours the key.
    pub retry: bool,
    /// How long after it is recorded the result is forgotten.
    pub ttl: Option<Duration>,
    /// The thread with which it is erased.
    pub thread: Option<String>,
    /// The step of an agent that makes it.
    #[serde(default)]
    pub step: Option<EffectStep>,
}

/// From [`crate::Step::effect_step`] or [`crate::workspace::Attempt::effect_step`], or from the
/// [`Origin`] of a step whose data is neither's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EffectStep {
    pub(crate) origin: Origin,
    pub(crate) staging: Staging,
}

/// Where a step keeps its data until that reaches the branch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Staging {
    Elsewhere,
    Transaction,
    Workspace,
    /// The effect has waited for the data.
    Deferred,
}

impl From<Origin> for EffectStep {
    fn from(origin: Origin) -> Self {
        Self { origin, staging: Staging::Elsewhere }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub key: String,
    pub thread: Option<String>,
    ttl: Option<Duration>,
    pub started_at: Timestamp,
    /// The time, and the result's kind and bytes.
    pub outcome: Option<(Timestamp, String, Vec<u8>)>,
    #[serde(default)]
    pub step: Option<EffectStep>,
}

impl Record {
    /// The thread that made it, or else the one that it is kept with.
    pub fn made_by(&self) -> Option<&str> {
        self.step.as_ref().and_then(|it| it.origin.thread.as_deref()).or(self.thread.as_deref())
    }

    /// An unknown outcome never expires: it waits for someone to settle it.
    pub fn expires_at(&self) -> Option<Timestamp> {
        Some(self.outcome.as_ref()?.0.plus(self.ttl?))
    }

    pub fn is_reply(&self) -> bool {
        self.key.starts_with(REPLY_PREFIX)
    }

    pub fn result(&self) -> Result<Option<Arc<Part>>> {
        self.outcome.as_ref().map(|(_, kind, bytes)| Part::new(kind, bytes.clone())).transpose()
    }
}

pub(crate) enum Claim {
    Done(Arc<Part>),
    /// The intent is recorded: act, and then end it.
    Ours(Box<Effect>),
}

/// An effect in progress. Dropping it leaves its outcome unknown.
pub(crate) struct Effect {
    effects: Effects,
    record: Record,
    /// Whether an earlier attempt may have had the effect.
    is_retry: bool,
    _lock: Lock,
}

/// A thread whose effects have outlived its deletion.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Lingering {
    pub thread: String,
    pub deleted_at: Timestamp,
}

#[derive(Clone)]
pub(crate) struct Effects(pub Store, Arc<PolicyCache>);

pub(crate) fn digest(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..32].to_owned()
}

/// What stands for a key in [`anabranch_store::CommitInfo::effects`].
pub(crate) fn mark(key: &str) -> u64 {
    let hash = blake3::hash(key.as_bytes());
    u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("BLAKE3 gives 32 bytes"))
}

fn thread_list(thread: &str) -> String {
    format!("{BY_THREAD}{}/", digest(thread))
}

fn expiry_list(time: Timestamp) -> String {
    format!("{BY_EXPIRY}{:019}/", time.micros())
}

fn lingering_note(thread: &str) -> String {
    format!("{LINGERING}{}", digest(thread))
}

fn name(key: &str) -> String {
    format!("{EFFECTS}{}", digest(key))
}

impl Effects {
    pub fn of(caller: &Caller) -> Self {
        Self(caller.policies.store.clone(), caller.policies.clone())
    }

    fn lock(&self, key: &str, wait: Duration) -> Result<Lock> {
        let running =
            || Error::busy(format!("effect {key:?} is running now; retry when it has ended"));
        self.0.lock(&name(key), wait)?.ok_or_else(running)
    }

    /// A hold keeps it beyond its `ttl`, unless it is only a server's reply.
    fn is_live(&self, record: &Record) -> Result<bool> {
        if record.expires_at().is_none_or(|time| time > self.0.now()) {
            return Ok(true);
        }
        let policy = self.1.policy()?;
        let hold =
            record.thread.as_ref().map_or(policy.hold_on_all(), |it| policy.hold_on_thread(it));
        Ok(hold.is_some() && !record.is_reply())
    }

    fn if_live(&self, record: Option<Record>) -> Result<Option<Record>> {
        let Some(record) = record else { return Ok(None) };
        Ok(self.is_live(&record)?.then_some(record))
    }

    /// Fails as `Busy` if another caller is still acting after `wait`.
    pub fn claim(&self, key: &str, options: &OnceOptions, wait: Duration) -> Result<Claim> {
        if key.is_empty() || key.len() > MAX_KEY_BYTES {
            return Err(Error::invalid(format!(
                "an effect's key has from 1 to {MAX_KEY_BYTES} bytes"
            )));
        }
        let origin = options.step.iter().map(|step| &step.origin);
        let names = origin.flat_map(|it| [&it.thread, &it.checkpoint, &it.node]);
        names.chain([&options.thread]).flatten().try_for_each(|it| validate_thread_name(it))?;
        if let Some(result) = self.find(key)?.map(|record| record.result()).transpose()?.flatten() {
            return Ok(Claim::Done(result));
        }
        let _lock = self.lock(key, wait)?;
        let found: Option<Record> = self.0.note(&name(key))?;
        let earlier = self.if_live(found.clone())?;
        let earlier = earlier.as_ref();
        if let Some(result) = earlier.map(Record::result).transpose()?.flatten() {
            return Ok(Claim::Done(result));
        }
        if let Some(earlier) = earlier.filter(|_| !options.retry) {
            return Err(Error::new(
                ErrorKind::UnknownOutcome,
                format!(
                    "effect {key:?} was started at {}, and its outcome was never recorded. Find out what \
                     happened, and settle it with resolve or forget; or pass retry=True if its receiver \
                     honours the key",
                    earlier.started_at
                ),
            ));
        }
        let OnceOptions { ttl, thread, step, .. } = options.clone();
        if let Some(thread) = &thread {
            self.list_under(&thread_list(thread), key)?;
        }
        let started_at = self.0.now();
        let record = Record { key: key.to_owned(), thread, ttl, started_at, outcome: None, step };
        self.replace(key, found.as_ref(), Some(&record))?;
        Ok(Claim::Ours(Box::new(Effect {
            effects: self.clone(),
            record,
            is_retry: earlier.is_some(),
            _lock,
        })))
    }

    fn list_under(&self, list: &str, key: &str) -> Result<()> {
        self.0
            .swap_note(&format!("{list}{}", digest(key)), None, Some(&key.to_owned()), false)
            .map(drop)
    }

    /// Durable whatever the database's setting: a power cut does not undo the effect.
    fn replace(&self, key: &str, old: Option<&Record>, new: Option<&Record>) -> Result<()> {
        let swapped = self.0.swap_note(&name(key), old, new, true)?;
        swapped
            .then_some(())
            .ok_or_else(|| Error::busy(format!("effect {key:?} was changed meanwhile; retry")))
    }

    fn finish(&self, old: Option<&Record>, mut record: Record, result: &Part) -> Result<()> {
        if result.bytes().len() > MAX_RESULT_BYTES {
            return Err(Error::limit("an effect's result can hold at most 16 MiB"));
        }
        record.outcome = Some((self.0.now(), result.kind().to_owned(), result.bytes().to_vec()));
        if let Some(time) = record.expires_at() {
            self.list_under(&expiry_list(time), &record.key)?;
        }
        self.replace(&record.key, old, Some(&record))
    }

    pub fn resolve(&self, key: &str, result: &Part) -> Result<()> {
        let _lock = self.lock(key, Duration::ZERO)?;
        let record = self
            .find(key)?
            .ok_or_else(|| Error::not_found(format!("there is no effect {key:?}")))?;
        if record.outcome.is_some() {
            return Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("effect {key:?} has a result already; forget it first"),
            ));
        }
        self.finish(Some(&record), record.clone(), result)
    }

    /// False if there was no such effect.
    pub fn forget(&self, key: &str) -> Result<bool> {
        let _lock = self.lock(key, Duration::ZERO)?;
        let Some(record) = self.find(key)? else { return Ok(false) };
        self.remove(&record).map(|()| true)
    }

    fn remove(&self, record: &Record) -> Result<()> {
        self.replace(&record.key, Some(record), None)?;
        if let Some(thread) = &record.thread {
            let entry = thread_list(thread) + &digest(&record.key);
            self.0.swap_note(&entry, Some(&record.key), None, false)?;
        }
        if let Some(time) = record.expires_at() {
            let entry = expiry_list(time) + &digest(&record.key);
            self.0.swap_note(&entry, Some(&record.key), None, false)?;
        }
        Ok(())
    }

    /// A reply may hold any data. Its record stays, so that its request is still not run again.
    pub fn erase_replies(&self) -> Result<()> {
        let nothing = crate::agent::json::to_part(&serde_json::Value::Null)?;
        for (_, old) in self.0.notes::<Record>(EFFECTS)?.into_iter().filter(|it| it.1.is_reply()) {
            let outcome = old
                .outcome
                .as_ref()
                .map(|it| (it.0, nothing.kind().to_owned(), nothing.bytes().to_vec()));
            let new = Record { outcome, ..old.clone() };
            (new != old)
                .then(|| self.0.swap_note(&name(&old.key), Some(&old), Some(&new), false))
                .transpose()?;
        }
        Ok(())
    }

    pub fn find(&self, key: &str) -> Result<Option<Record>> {
        self.if_live(self.0.note(&name(key))?)
    }

    pub fn all(&self) -> Result<Vec<Record>> {
        let records = self.0.notes::<Record>(EFFECTS)?.into_iter().map(|(_, record)| record);
        let live = records.filter_map(|record| self.if_live(Some(record)).transpose());
        let mut records = live.collect::<Result<Vec<_>>>()?;
        records.sort_by_key(|record| record.started_at);
        Ok(records)
    }

    pub fn is_running(&self, key: &str) -> Result<bool> {
        self.0.is_locked(&name(key))
    }

    pub fn is_unknown(&self, record: &Record) -> Result<bool> {
        // It may have ended since it was read.
        Ok(record.outcome.is_none()
            && !self.is_running(&record.key)?
            && self.find(&record.key)?.as_ref() == Some(record))
    }

    /// Removes the listed effects that are `doomed` and not running, and their places in the list.
    fn remove_listed(
        &self,
        list: &str,
        entries: Vec<(String, String)>,
        doomed: impl Fn(&Record) -> bool,
    ) -> Result<()> {
        for (entry, key) in entries {
            let Some(_lock) = self.0.lock(&name(&key), Duration::ZERO)? else { continue };
            if let Some(record) = self.0.note(&name(&key))?.filter(&doomed) {
                self.remove(&record)?;
            }
            self.0.swap_note(&[list, &entry].concat(), Some(&key), None, false)?;
        }
        Ok(())
    }

    /// An effect that the thread has only made loses its step. It stays, or it could happen again.
    pub fn erase_thread(&self, thread: &str) -> Result<()> {
        let list = thread_list(thread);
        let is_own = |record: &Record| record.thread.as_deref() == Some(thread);
        self.remove_listed(&list, self.0.notes(&list)?, is_own)?;
        let has_made = |it: &Record| it.step.is_some() && it.made_by() == Some(thread);
        for (_, made) in self.0.notes::<Record>(EFFECTS)?.into_iter().filter(|it| has_made(&it.1)) {
            let _lock = self.lock(&made.key, Duration::ZERO)?;
            if let Some(old) = self.0.note(&name(&made.key))?.filter(has_made) {
                self.replace(&made.key, Some(&old), Some(&Record { step: None, ..old.clone() }))?;
            }
        }
        let note = lingering_note(thread);
        let listed: Option<Lingering> = self.0.note(&note)?;
        listed.map_or(Ok(()), |it| self.0.swap_note(&note, Some(&it), None, false).map(drop))
    }

    /// Removes the effects that a thread had when it was deleted; later ones are of a new thread
    /// with its id. `is_gone` is asked only if there are any. If some must stay for now, the thread
    /// is listed among [`Self::lingering_threads`].
    pub fn forget_thread(
        &self,
        thread: &str,
        deleted_at: Timestamp,
        is_gone: impl FnOnce() -> Result<bool>,
    ) -> Result<()> {
        let list = thread_list(thread);
        let due = || -> Result<Vec<(String, String)>> {
            let mut due = Vec::new();
            for (entry, key) in self.0.notes::<String>(&list)? {
                let record: Option<Record> = self.0.note(&name(&key))?;
                // Without a record, it may be about to start.
                let is_later = match record {
                    Some(record) => record.started_at > deleted_at,
                    None => self.is_running(&key)?,
                };
                due.extend((!is_later).then_some((entry, key)));
            }
            Ok(due)
        };
        let mut left = due()?;
        if !left.is_empty() && is_gone()? {
            self.remove_listed(&list, left, |record| {
                record.thread.as_deref() == Some(thread) && record.started_at <= deleted_at
            })?;
            left = due()?;
        }
        let note = lingering_note(thread);
        let old: Option<Lingering> = self.0.note(&note)?;
        let is_superseded = old.as_ref().is_some_and(|old| old.deleted_at > deleted_at);
        let new = (!left.is_empty()).then(|| Lingering { thread: thread.to_owned(), deleted_at });
        if old != new && !is_superseded {
            self.0.swap_note(&note, old.as_ref(), new.as_ref(), false)?;
        }
        Ok(())
    }

    pub fn lingering_threads(&self) -> Result<Vec<Lingering>> {
        Ok(self.0.notes(LINGERING)?.into_iter().map(|(_, thread)| thread).collect())
    }

    pub fn remove_expired(&self) -> Result<()> {
        let (now, mut due) = (self.0.now(), Vec::new());
        let (entries, end) = (self.0.notes::<String>(BY_EXPIRY)?, format!("{:019}", now.micros()));
        let is_over = |record: &Record| record.expires_at().is_some_and(|time| time <= now);
        for (entry, key) in entries.into_iter().filter(|(entry, _)| *entry < end) {
            // One that is held stays in the list, for when the hold is released.
            let is_held = self.find(&key)?.as_ref().is_some_and(is_over);
            due.extend((!is_held).then_some((entry, key)));
        }
        self.remove_listed(BY_EXPIRY, due, |record| matches!(self.is_live(record), Ok(false)))
    }
}

impl Effect {
    pub fn finish(self, result: &Part) -> Result<()> {
        self.effects.finish(Some(&self.record), self.record.clone(), result)
    }

    /// For when this attempt certainly had no effect. It frees the key, unless an earlier one may have.
    pub fn cancel(self) -> Result<()> {
        if self.is_retry { Ok(()) } else { self.effects.remove(&self.record) }
    }
}

#[test]
fn reads_format_1() {
    use anabranch_store::migration::assert_reads_format_1;
    assert_reads_format_1::<Record>("Effect");
    assert_reads_format_1::<Lingering>("LingeringThread");
}
