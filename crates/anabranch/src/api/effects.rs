//! Effects that happen once.

use std::sync::Arc;
use std::time::Duration;

use anabranch_store::{ErrorKind, Event, Result, interrupt};
use serde_json::Value as Json;

use super::database::Database;
use super::remote::Located::{self, Here, There};
use super::remote::{Handle, calls, forward};
use crate::agent::{Part, json};
use crate::effects::{self, Effects, OnceOptions};
use crate::rights::{Columns, EFFECTS, Object, Privilege, Within};

pub enum Claim {
    Done(Arc<Part>),
    /// The intent is recorded: act, and then end it.
    Ours(Effect),
}

/// An effect in progress. Dropping it leaves its outcome unknown.
pub struct Effect(Located<Box<effects::Effect>, (Database, Handle, String)>);

impl Effect {
    pub fn finish(self, result: &Arc<Part>) -> Result<()> {
        match self.0 {
            Here(effect) => effect.finish(result),
            There((db, effect, key)) => {
                db.remote()?.call(calls::FinishEffect { effect, key, result: result.clone() })
            }
        }
    }

    /// For when this attempt certainly had no effect.
    pub fn cancel(self) -> Result<()> {
        match self.0 {
            Here(effect) => effect.cancel(),
            There((db, effect, _)) => db.remote()?.call(calls::CancelEffect { effect }),
        }
    }
}

impl Database {
    /// The caller must be able to read and write the key's record, as it is and as `thread` would make it.
    fn effects(&self, key: &str, thread: Option<Option<&str>>) -> Result<(Effects, Event)> {
        let caller = self.caller()?;
        let (effects, rights) = (Effects(caller.policies.store.clone()), caller.on_database()?);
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
    /// An error frees the key, except `UnknownOutcome`, which `act` returns when it cannot tell.
    /// After that, or a crash, this fails as `UnknownOutcome` until the key is settled.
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
            Err(error)
                if matches!(error.kind(), ErrorKind::UnknownOutcome | ErrorKind::Interrupted) =>
            {
                Err(error)
            }
            Err(error) => effect.cancel().and(Err(error)),
        })
    }

    /// The first half of [`Self::once`], for a front end that makes the call itself.
    #[doc(hidden)]
    pub fn claim_effect(&self, key: &str, options: &OnceOptions, wait: Duration) -> Result<Claim> {
        if let Some(client) = self.client() {
            let (handle, key) = (client.new_firm_handle(), key.to_owned());
            let call = calls::ClaimEffect {
                effect: handle.clone(),
                key: key.clone(),
                options: options.clone(),
                wait,
            };
            let ours = || Claim::Ours(Effect(There((self.clone(), handle, key))));
            return Ok(client.call(call)?.map_or_else(ours, Claim::Done));
        }
        let permitted = || self.effects(key, Some(options.thread.as_deref()));
        let (effects, event) = permitted()?;
        Ok(match effects.claim(key, options, wait)? {
            // The record may have been made while this call waited.
            effects::Claim::Done(result) => permitted().map(|_| Claim::Done(result))?,
            effects::Claim::Ours(effect) => {
                (!key.starts_with(effects::REPLY_PREFIX)).then(|| effects.0.record(event));
                Claim::Ours(Effect(Here(Box::new(effect))))
            }
        })
    }

    /// Records the result of an effect whose outcome was unknown.
    pub fn resolve(&self, key: &str, result: &Json) -> Result<()> {
        self.resolve_stored(key, &json::to_part(result)?)
    }

    #[doc(hidden)]
    pub fn resolve_stored(&self, key: &str, result: &Arc<Part>) -> Result<()> {
        forward!(self, calls::ResolveEffect { key: key.into(), result: result.clone() });
        let (effects, event) = self.effects(key, None)?;
        effects.resolve(key, result).map(|()| effects.0.record(event.about("resolve")))
    }

    /// Frees a key, so that its effect can happen again. False if it had no record.
    pub fn forget(&self, key: &str) -> Result<bool> {
        forward!(self, calls::ForgetEffect { key: key.into() });
        let (effects, event) = self.effects(key, None)?;
        effects.forget(key).inspect(|_| effects.0.record(event.about("forget")))
    }
}
