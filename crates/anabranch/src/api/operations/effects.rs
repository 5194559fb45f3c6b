//! Operations on effects that happen once.

use std::sync::Arc;
use std::time::Duration;

use super::operations;
use super::rules::{AlreadyOpen, CheckedInside};
use crate::agent::Part;
use crate::api::effects::Intent;
use crate::api::{Claim, Database};
use crate::effects::OnceOptions;
use crate::protocol::{Handle, ONCE, REPEATABLE};

operations! {
    impl Database {
        /// The first half of [`Self::once`], for a front end that makes the call itself.
        #[doc(hidden)]
        pub fn claim_effect(
            &self,
            key: &str as String,
            options: &OnceOptions as OnceOptions,
            wait: Duration,
        ) -> Claim {
            delivery: ONCE.untimed(),
            // To read and write the key's record in system.effects.
            needs: CheckedInside,
            run: |_| self.claim(key, options, wait),
        }

        /// The effect has happened, so its result is recorded even if the claim was lost meanwhile.
        pub(in crate::api) fn finish_effect(
            &self,
            intent: Intent as Handle,
            key: &str as String,
            result: &Arc<Part> as Arc<Part>,
        ) -> () {
            delivery: ONCE,
            needs: AlreadyOpen,
            run: |()| match intent {
                Intent::Here(effect) => effect.finish(result),
                _ => self.resolve_stored(key, result),
            },
        }

        /// A claim that was lost stays an unknown outcome, as after a crash.
        pub(in crate::api) fn cancel_effect(&self, intent: Intent as Handle) -> () {
            delivery: REPEATABLE,
            needs: AlreadyOpen,
            run: |()| if let Intent::Here(effect) = intent { effect.cancel() } else { Ok(()) },
        }

        #[doc(hidden)]
        pub fn resolve_stored(&self, key: &str as String, result: &Arc<Part> as Arc<Part>) -> () {
            delivery: ONCE,
            // To read and write the key's record in system.effects.
            needs: CheckedInside,
            run: |_| {
                let (effects, event) = self.permit_effect(key, None)?;
                effects.resolve(key, result).map(|()| effects.0.record(event.about("resolve")))
            },
        }

        /// Frees a key, so that its effect can happen again. False if it had no record.
        pub fn forget(&self, key: &str as String) -> bool {
            delivery: ONCE,
            // To read and write the key's record in system.effects.
            needs: CheckedInside,
            run: |_| {
                let (effects, event) = self.permit_effect(key, None)?;
                effects.forget(key).inspect(|_| effects.0.record(event.about("forget")))
            },
        }
    }
}
