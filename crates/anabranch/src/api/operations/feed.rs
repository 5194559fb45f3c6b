//! Operations on the change feed and on sync jobs.

use super::operations;
use super::rules::{Admin, AnyRight, CheckedInside, LoggedIn};
use crate::api::{Branch, Database, Feed, SyncReport, SyncRunner};
use crate::feed::{FeedEntry, FeedOptions, drop_cursor};
use crate::protocol::{ONCE, REPEATABLE};
use crate::rights::SyncJob;

operations! {
    impl Branch {
        pub fn changes(&self, options: FeedOptions) -> Feed {
            delivery: REPEATABLE,
            // To read something here, and time_travel. They are checked at each fetch.
            needs: CheckedInside,
            run: |context| Feed::open(self, context, options),
        }

        /// Forgets a cursor of the change feed, and lets go of the history that it kept.
        pub fn drop_cursor(&self, name: &str as String) -> () {
            delivery: ONCE,
            // And to be an admin, or the cursor's maker.
            needs: AnyRight,
            run: |permit| drop_cursor(&permit.context, &permit.view()?, name),
        }

        /// Stores a job, or changes the one that writes to the same place, and runs it once. A new
        /// job whose first run fails before it has written anything is not kept.
        ///
        /// With `rebuild`, it rewrites what it must to get past a change that has stopped it.
        pub fn sync(&self, job: SyncJob, rebuild: bool) -> SyncReport {
            delivery: REPEATABLE.untimed(),
            needs: Admin("sync"),
            run: |context| self.define_sync(context, job, rebuild),
        }
    }

    impl Feed {
        pub(in crate::api) fn fetch_batch(&self) -> Vec<FeedEntry> {
            delivery: ONCE.in_session().untimed(),
            // Those of `Branch::changes`.
            needs: CheckedInside,
            run: |_| self.reader()?.fetch(),
        }

        pub(in crate::api) fn acknowledge_batch(&self, count: usize) -> () {
            delivery: ONCE.in_session(),
            needs: LoggedIn,
            run: |_| self.reader()?.acknowledge(count),
        }
    }

    impl Database {
        /// In order of name.
        pub fn syncs(&self) -> Vec<SyncJob> {
            delivery: REPEATABLE,
            needs: Admin("sync"),
            run: |context| Ok(context.caller.policies.policy()?.syncs.values().cloned().collect()),
        }

        /// Runs a stored job once, after any run that is under way.
        pub fn run_sync(&self, name: &str as String, rebuild: bool) -> SyncReport {
            delivery: REPEATABLE.untimed(),
            needs: Admin("sync"),
            run: |_| SyncRunner::new(self, name).run(rebuild),
        }

        /// What the job has written stays, and a table that it filled becomes an ordinary one.
        /// A job that follows PostgreSQL drops its slot and its publication there, or else stays.
        pub fn drop_sync(&self, name: &str as String) -> () {
            delivery: ONCE.untimed(),
            needs: Admin("sync"),
            run: |_| self.remove_sync(name, false),
        }

        /// [`Self::drop_sync`], even if what the job keeps in PostgreSQL cannot be dropped.
        pub fn force_drop_sync(&self, name: &str as String) -> () {
            delivery: ONCE.untimed(),
            needs: Admin("sync"),
            run: |_| self.remove_sync(name, true),
        }
    }
}
