//! Effects that happen once.

use std::sync::Arc;
use std::time::Duration;

use anabranch_store::{ErrorKind, Event, Result, interrupt};
use serde_json::Value as Json;

use super::database::Database;
use crate::agent::{Part, json};
use crate::effects::{self, Effects, OnceOptions};
use crate::protocol::Handle;
use crate::rights::{Columns, EFFECTS, Object, Privilege, Within};

pub enum Claim {
    Done(Arc<Part>),
    /// The intent is recorded: act, and then end it.
    Ours(Effect),
}

/// An effect in progress. Dropping it leaves its outcome unknown.
pub struct Effect {
    pub(super) db: Database,
    pub(super) key: String,
    pub(super) intent: Intent,
}

/// The record that an effect has started, with the lock that shows that its caller is alive.
pub(super) enum Intent {
    Here(Box<effects::Effect>),
    There(Handle),
    /// A server has lost it with its client's session.
    Lost,
}

impl Effect {
    pub fn finish(self, result: &Arc<Part>) -> Result<()> {
        self.db.finish_effect(self.intent, &self.key, result)
    }

    /// For when this attempt certainly had no effect.
    pub fn cancel(self) -> Result<()> {
        self.db.cancel_effect(self.intent)
    }
}

impl Database {
    /// The caller must be able to read and write the key's record, as it is and as `thread` would make it.
    pub(super) fn permit_effect(
        &self,
        key: &str,
        thread: Option<Option<&str>>,
    ) -> Result<(Effects, Event)> {
        let caller = self.caller()?;
        let (effects, rights) = (Effects::of(&caller), caller.on_database()?);
        let event = caller.event("effect").in_thread(thread.flatten());
        if rights.is_full() {
            return Ok((effects, event));
        }
        key.starts_with(effects::REPLY_PREFIX)
            .then(|| caller.require_admin(event.clone()))
            .transpose()?;
        let require = |within| {
            let object = Object::Table(EFFECTS, Columns::Every, within);
            rights
                .require(Privilege::Write, object)
                .and_then(|()| rights.require(Privilege::Read, object))
        };
        require(thread.map_or(Within::AnyRows, |it| it.map_or(Within::AllRows, Within::Thread)))?;
        let found = effects.find(key)?;
        if let Some(record) = &found {
            let may = |privilege, id| {
                rights.allows(privilege, Object::Table(EFFECTS, Columns::Every, Within::Thread(id)))
            };
            let is_own = record
                .thread
                .as_deref()
                .is_some_and(|id| may(Privilege::Read, id) && may(Privilege::Write, id));
            (!is_own).then(|| require(Within::AllRows)).transpose()?;
        }
        Ok((effects, event))
    }

    /// Calls `act` with `key` once, in whichever process comes first, and gives every caller its result.
    ///
    /// An error of the kind `NotDone` frees the key. After any other, or a crash, this fails as
    /// `UnknownOutcome` until the key is settled.
    pub fn once(
        &self,
        key: &str,
        options: &OnceOptions,
        act: impl FnOnce(&str) -> Result<Json>,
    ) -> Result<Json> {
        let effect = match self.claim_effect(key, options, Duration::MAX)? {
            Claim::Done(result) => return Ok(json::from_part(&result)),
            Claim::Ours(effect) => effect,
        };
        let outcome = act(key);
        interrupt::shielded(|| match outcome {
            Ok(result) => effect.finish(&json::to_part(&result)?).map(|()| result),
            Err(error) if error.kind() == ErrorKind::NotDone => effect.cancel().and(Err(error)),
            Err(error) => Err(error),
        })
    }

    pub(super) fn claim(&self, key: &str, options: &OnceOptions, wait: Duration) -> Result<Claim> {
        let permitted = || self.permit_effect(key, Some(options.thread.as_deref()));
        let (effects, event) = permitted()?;
        Ok(match effects.claim(key, options, wait)? {
            // The record may have been made while this call waited.
            effects::Claim::Done(result) => permitted().map(|_| Claim::Done(result))?,
            effects::Claim::Ours(effect) => {
                (!key.starts_with(effects::REPLY_PREFIX)).then(|| effects.0.record(event));
                let intent = Intent::Here(effect);
                Claim::Ours(Effect { db: self.clone(), key: key.to_owned(), intent })
            }
        })
    }

    /// The keys of the effects that `thread` has made, oldest first, as far as the caller may read them.
    pub(super) fn effects_of(&self, thread: &str) -> Result<Vec<String>> {
        let caller = self.caller()?;
        let rights = caller.on_database()?;
        let is_shown = |record: &effects::Record| {
            let within = record.thread.as_deref().map_or(Within::AllRows, Within::Thread);
            let key = Object::Table(EFFECTS, Columns::Every, within);
            record.made_by() == Some(thread) && rights.allows(Privilege::Read, key)
        };
        Ok(Effects::of(&caller).all()?.into_iter().filter(is_shown).map(|it| it.key).collect())
    }

    /// Records the result of an effect whose outcome was unknown.
    pub fn resolve(&self, key: &str, result: &Json) -> Result<()> {
        self.resolve_stored(key, &json::to_part(result)?)
    }
}
