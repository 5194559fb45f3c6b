//! Operations on roles, tokens, the audit trail, lineage, retention and erasure.

use anabranch_store::{Anchor, CommitId};

use super::operations;
use super::rules::{Admin, AnyRight, CheckedInside, Granted, LoggedIn};
use crate::api::connector::eraser;
use crate::api::login::an_admin;
use crate::api::remote::JsonList;
use crate::api::{Branch, Database};
use crate::diff::Row;
use crate::erasure::{Erasure, ErasureReport};
use crate::lineage::{Blame, Blamer, lineage_events};
use crate::protocol::{ONCE, REPEATABLE};
use crate::retention::{RetentionReport, apply_retention};
use crate::rights::Privilege::Read;
use crate::rights::{Object, PolicyChange, Retention};
use crate::tokens::{TokenInfo, TokenOptions, Tokens, change_policy};

operations! {
    impl Database {
        pub(in crate::api) fn change_policy(&self, change: PolicyChange) -> () {
            delivery: ONCE,
            // To be an admin.
            needs: CheckedInside,
            run: |context| change_policy(&context.caller, &[change]),
        }

        /// Whether this handle has every right.
        pub fn is_admin(&self) -> bool {
            delivery: REPEATABLE,
            needs: LoggedIn,
            run: |context| context.caller.is_admin(),
        }

        /// Makes a token for the server. Only its hashes are stored, so it cannot be shown again.
        pub fn create_token(&self, role: &str as String, options: TokenOptions) -> String {
            delivery: ONCE,
            needs: Admin("token"),
            run: |context| Tokens(context.store).create(&context.caller, role, options, None),
        }

        /// The tokens that still work, oldest first.
        pub fn tokens(&self) -> Vec<TokenInfo> {
            delivery: REPEATABLE,
            needs: Admin("token"),
            run: |context| Tokens(context.store).list(),
        }

        /// Takes the token or its id. Open connections lose it too.
        pub fn revoke_token(&self, token: &str as String) -> TokenInfo {
            delivery: ONCE,
            needs: Admin("token"),
            run: |context| {
                let revoked = Tokens(context.store).revoke(&context.caller, token)?;
                std::thread::sleep(context.caller.policies.trusted_for);
                Ok(revoked)
            },
        }

        /// The secret of a one-time login link, for a session with this handle's rights.
        #[doc(hidden)]
        pub fn create_login_code(&self) -> String {
            delivery: ONCE,
            needs: LoggedIn,
            run: |context| {
                let (caller, policy) = (&context.caller, context.caller.policies.policy()?);
                let role = caller.role().unwrap_or_else(|| an_admin(&policy));
                Tokens(context.store).create_login_code(caller, role, self.token())
            },
        }

        /// Gives the number of entries, and the anchor of the last. It fails as `Corrupt` if one has
        /// been changed or removed, or if the trail no longer leads through `anchor`.
        pub fn verify_audit(&self, anchor: Option<Anchor>) -> (u64, Anchor) {
            delivery: REPEATABLE.untimed(),
            // To read system.audit on every branch.
            needs: CheckedInside,
            run: |context| {
                if !context.caller.on_database()?.may_audit(None) {
                    context.caller.require_admin(context.caller.event("audit"))?;
                }
                context.store.verify_audit(anchor)
            },
        }

        /// A setting that is `None` keeps things for ever.
        pub fn retention(&self) -> Retention {
            delivery: REPEATABLE,
            needs: LoggedIn,
            run: |context| Ok(context.caller.policies.policy()?.retention.shown()),
        }

        /// What a collection would delete now, after `change`. Nothing is changed.
        pub fn preview_retention(&self, change: Retention) -> RetentionReport {
            delivery: REPEATABLE.untimed(),
            needs: Admin("retention"),
            run: |context| {
                let settings = context.caller.policies.policy()?.retention.with(change);
                apply_retention(&context, settings, true)
            },
        }

        /// Removes it from every branch, tag and past version, and from every byte of the storage.
        /// Transactions that are open meanwhile fail as `Busy`.
        pub fn erase(&self, erasure: Erasure) -> ErasureReport {
            delivery: ONCE.untimed(),
            // To be an admin, and no hold on the subject.
            needs: CheckedInside,
            run: |context| eraser(&context).erase(erasure),
        }
    }

    impl Branch {
        /// Makes a token that opens this branch alone, with the caller's rights there but without
        /// `fork`, `merge` and `time_travel`. It ends with the branch, and no later than the
        /// caller's own.
        pub fn create_token(&self, options: TokenOptions) -> String {
            delivery: ONCE,
            // And to be an admin, or the fork's owner.
            needs: AnyRight,
            run: |permit| self.create_fork_token(&permit, options),
        }

        /// The commit that last wrote a row, or one cell of it. If a merge combined cells from
        /// several commits, all of those, newest first.
        pub fn blame(
            &self,
            table: &str as String,
            key: Row,
            column: Option<&str> as Option<String>,
        ) -> Vec<Blame> {
            delivery: REPEATABLE,
            // To read the table's key, and the column.
            needs: CheckedInside,
            run: |context| Blamer::new(&context, &self.view()?, table)?.blame(&key, column),
        }

        pub(in crate::api) fn list_lineage_events(
            &self,
            since: Option<CommitId>,
            namespace: &str as String,
        ) -> JsonList {
            delivery: REPEATABLE,
            needs: Granted(&[Read], Object::Anything),
            run: |permit| {
                let (store, head) = (&permit.context.store, permit.view()?.record.head);
                lineage_events(store, &permit.rights, head, since, namespace).map(JsonList)
            },
        }
    }
}
