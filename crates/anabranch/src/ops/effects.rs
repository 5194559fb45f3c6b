//! Effects that happen once.

use std::sync::Arc;
use std::time::Duration;

use anabranch_store::interrupt;
use serde_json::Value as Json;

use super::database::Database;
use super::remote::Located::{self, Here, There};
use super::remote::{Handle, calls, forward};
use crate::agent::{Part, json};
use crate::effects::{self, Effects, OnceOptions};
use crate::{ErrorKind, Result};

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
    fn effects(&self) -> Result<Effects> {
        Ok(Effects(self.engine()?.store.clone()))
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
        Ok(match self.effects()?.claim(key, options, wait)? {
            effects::Claim::Done(result) => Claim::Done(result),
            effects::Claim::Ours(effect) => Claim::Ours(Effect(Here(Box::new(effect)))),
        })
    }

    /// Records the result of an effect whose outcome was unknown.
    pub fn resolve(&self, key: &str, result: &Json) -> Result<()> {
        self.resolve_stored(key, &json::to_part(result)?)
    }

    #[doc(hidden)]
    pub fn resolve_stored(&self, key: &str, result: &Arc<Part>) -> Result<()> {
        forward!(self, calls::ResolveEffect { key: key.into(), result: result.clone() });
        self.effects()?.resolve(key, result)
    }

    /// Frees a key, so that its effect can happen again. False if it had no record.
    pub fn forget(&self, key: &str) -> Result<bool> {
        forward!(self, calls::ForgetEffect { key: key.into() });
        self.effects()?.forget(key)
    }
}
