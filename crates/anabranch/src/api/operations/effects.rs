//! Operations on effects that happen once, and on those that are deferred.

use std::sync::Arc;
use std::time::Duration;

use super::operations;
use super::rules::{AlreadyOpen, CheckedInside, Granted};
use crate::agent::Part;
use crate::api::effects::Intent;
use crate::api::{Branch, Claim, Database};
use crate::deferred_table::DEFERRED_TABLE;
use crate::delivery::{Next, Queues};
use crate::effects::OnceOptions;
use crate::protocol::{Handle, ONCE, REPEATABLE};
use crate::rights::Object;
use crate::rights::Privilege::{Read, Write};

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

    impl Branch {
        pub(in crate::api) fn next_deferred(&self, queue: &str as String) -> Option<Next> {
            delivery: REPEATABLE,
            needs: Granted(&[Read, Write], Object::table(DEFERRED_TABLE)),
            run: |permit| {
                let info = self.db.commit_info(Some(&format!("deliver {queue}")));
                let next = Queues(&permit.context).next(self.name(), queue, &info)?;
                next.iter().for_each(|_| permit.rights.note_read(self.name(), DEFERRED_TABLE, None));
                Ok(next)
            },
        }

        pub(in crate::api) fn note_failed_delivery(
            &self,
            queue: &str as String,
            key: &str as String,
            error: &str as String,
            backoff: Duration,
        ) -> () {
            delivery: ONCE,
            needs: Granted(&[Read, Write], Object::table(DEFERRED_TABLE)),
            run: |permit| Queues(&permit.context).note_failure((queue, key), error, backoff),
        }
    }
}
