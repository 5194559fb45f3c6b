//! Effects that happen once.

use std::time::Duration;

use anabranch_store::interrupt;
use serde_json::Value as Json;

use super::database::Database;
use crate::agent::{Part, json};
use crate::effects::{Claim, Effects, OnceOptions};
use crate::{ErrorKind, Result};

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
            Ok(result) => effect.finish(&*json::to_part(&result)?).map(|()| result),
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
        self.effects()?.claim(key, options, wait)
    }

    /// Records the result of an effect whose outcome was unknown.
    pub fn resolve(&self, key: &str, result: &Json) -> Result<()> {
        self.resolve_stored(key, &*json::to_part(result)?)
    }

    #[doc(hidden)]
    pub fn resolve_stored(&self, key: &str, result: &Part) -> Result<()> {
        self.effects()?.resolve(key, result)
    }

    /// Frees a key, so that its effect can happen again. False if it had no record.
    pub fn forget(&self, key: &str) -> Result<bool> {
        self.effects()?.forget(key)
    }
}
