//! Operations on the database as a whole.

use std::time::Duration;

use anabranch_store::{Collection, CommitId, Verification};

use super::operations;
use super::rules::{Admin, CheckedInside, LoggedIn};
use crate::api::connector::eraser;
use crate::api::{Branch, BranchInfo, Database};
use crate::branching::{Branches, DiscardedInfo, RestoreOptions};
use crate::points::Points;
use crate::protocol::{ONCE, REPEATABLE};

operations! {
    impl Database {
        /// Every branch, in order of name.
        pub fn branches(&self) -> Vec<BranchInfo> {
            delivery: REPEATABLE,
            needs: LoggedIn,
            run: |context| {
                let visible = context.caller.visible(context.store.branches()?)?;
                visible.iter().map(BranchInfo::of).collect()
            },
        }

        /// The branches that can be restored, by name, and the last to be discarded first.
        pub fn discarded(&self) -> Vec<DiscardedInfo> {
            delivery: REPEATABLE,
            needs: LoggedIn,
            run: |context| Branches(&context).discarded(),
        }

        /// Brings a discarded branch back, with its history, threads and store items.
        pub fn restore_with(&self, name: &str as String, options: RestoreOptions) -> Branch {
            delivery: ONCE,
            // To be an admin, or the owner who discarded it, with the fork privilege and room.
            needs: CheckedInside,
            run: |context| Ok(Branch::new(self, &Branches(&context).restore(name, options)?)),
        }

        /// Every tag with its commit, in order of name.
        pub fn tags(&self) -> Vec<(String, CommitId)> {
            delivery: REPEATABLE,
            needs: LoggedIn,
            run: |context| Points(&context).tags(),
        }

        pub fn delete_tag(&self, name: &str as String) -> () {
            delivery: ONCE,
            needs: Admin("untag"),
            run: |context| context.store.delete_tag(name, context.caller.actor()),
        }

        /// The space that it takes, with every branch and its history.
        pub fn stored_bytes(&self) -> u64 {
            delivery: REPEATABLE,
            needs: Admin("read"),
            run: |context| context.store.backend().stored_bytes(),
        }

        /// Removes what nothing refers to any more, and gives the space back. This also runs by
        /// itself. It first finishes any erasure that was cut short, and applies retention.
        pub fn gc(&self) -> Collection {
            delivery: REPEATABLE.untimed(),
            needs: Admin("gc"),
            run: |_| {
                let engine = self.engine()?;
                eraser(&engine.context).resume(Duration::MAX)?;
                engine.store.collect()
            },
        }

        /// Verifies every live object's checksum, then runs SQLite's integrity check on each branch.
        /// Fails as `Corrupt` at the first damage.
        pub fn check(&self) -> Verification {
            delivery: REPEATABLE.untimed(),
            needs: Admin("check"),
            run: |_| self.engine()?.check(),
        }
    }
}
