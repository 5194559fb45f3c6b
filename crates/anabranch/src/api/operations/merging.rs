//! Operations that compare and merge.

use std::time::Duration;

use anabranch_store::{Point, interrupt};

use super::operations;
use super::rules::{AlreadyOpen, CheckedInside, Granted};
use crate::agent::ItemKey;
use crate::api::remote::{BranchName, MergeRequest};
use crate::api::{AttemptFork, Branch, Changes, Diff, MergeCheck, Snapshot};
use crate::branching::Differ;
use crate::diff::{ItemChange, SchemaChange, TableCounts, ThreadChange};
use crate::merge::{MergeOptions, MergeResult, Merger, set_rule};
use crate::points::Points;
use crate::protocol::{ONCE, REPEATABLE};
use crate::rights::Object;
use crate::rights::Privilege::{Read, Schema};
use crate::sql::MergeRule;

operations! {
    impl Branch {
        /// What this branch has changed since its merge base with its parent, or since `against`.
        pub fn diff(&self, against: Option<Point>) -> Diff {
            delivery: REPEATABLE,
            // To read something here. The diff leaves out what the caller may not read.
            needs: CheckedInside,
            run: |context| {
                let diff = Differ(&context).diff(&self.view()?, against.as_ref())?;
                Ok(Diff::new(self, diff))
            },
        }

        pub(in crate::api) fn merge_named(
            &self,
            sources: Vec<String>,
            options: &MergeOptions as MergeRequest,
            check: Option<MergeCheck<'_>> as bool,
        ) -> MergeResult {
            delivery: ONCE,
            // The merge privilege, and the right to make each change on this branch.
            needs: CheckedInside,
            run: |context| {
                let sources: Vec<_> = sources.iter().map(String::as_str).collect();
                self.merging(&context, options, check, |check, info| {
                    let target = (self.name(), Some(&self.watcher));
                    Merger(&context).merge(target, &sources, options, check, info)
                })
            },
        }

        /// The fork of an attempt, for a front end that merges and purges it itself.
        #[doc(hidden)]
        pub fn fork_for_attempt(&self, ttl: Option<Duration>) -> AttemptFork {
            delivery: ONCE,
            // Those of a fork.
            needs: CheckedInside,
            run: |context| AttemptFork::of(self, &context, ttl),
        }

        /// Merges the fork of an attempt, unless that would leave uncommitted work behind.
        #[doc(hidden)]
        pub fn merge_attempt(
            &self,
            fork: &Branch as BranchName,
            options: &MergeOptions as MergeRequest,
            check: Option<MergeCheck<'_>> as bool,
        ) -> MergeResult {
            delivery: ONCE,
            // To write to the fork, whose lock it takes, and those of a merge.
            needs: CheckedInside,
            run: |context| {
                let _lock = fork.lock_finished_attempt()?;
                // All of an attempt's reads count, even if it wrote only through a saver or a store.
                context.watches.with(&fork.watcher, fork.view()?.record.id, true, |_| {});
                self.merge_all(std::slice::from_ref(fork), &options.clone().replaying(), check)
            },
        }

        /// Takes in what the parent has gained. It fails where merging this fork would, so for
        /// `on_conflict` the fork is the source.
        pub fn refresh(&self, options: &MergeOptions as MergeRequest) -> MergeResult {
            delivery: ONCE,
            // Those of a merge of the parent into this fork.
            needs: CheckedInside,
            run: |context| {
                let info = self.db.commit_info(options.message.as_deref());
                Merger(&context).refresh(self.name(), Some(&self.watcher), options, info)
            },
        }

        /// Undoes one commit or merge with a new commit, and keeps what came after it.
        pub fn revert(
            &self,
            commit: Point | impl Into<Point>,
            options: &MergeOptions as MergeRequest,
            check: Option<MergeCheck<'_>> as bool,
        ) -> MergeResult {
            delivery: ONCE,
            // To read the commit and its parent, and to make each change.
            needs: CheckedInside,
            run: |context| self.merging(&context, options, check, |check, info| {
                Merger(&context).revert(self.name(), &commit, options, check, info)
            }),
        }

        /// Undoes all that a thread has published here with one new commit, and keeps what others did.
        pub fn revert_thread(
            &self,
            thread: &str as String,
            options: &MergeOptions as MergeRequest,
            check: Option<MergeCheck<'_>> as bool,
        ) -> MergeResult {
            delivery: ONCE,
            // And those of a revert.
            needs: Granted(&[Read], Object::thread(thread)),
            run: |permit| {
                let context = &permit.context;
                let mut result = self.merging(context, options, check, |check, info| {
                    Merger(context).revert_thread(self.name(), thread, options, check, info)
                })?;
                // Afterwards, so that no deferred effect can start unseen.
                result.effects = interrupt::shielded(|| self.db.effects_of(thread))?;
                Ok(result)
            },
        }

        /// Sets what merges do with a cell of this column that both sides have changed.
        pub fn set_merge_rule(
            &self,
            table: &str as String,
            column: &str as String,
            rule: Option<MergeRule>,
        ) -> () {
            delivery: REPEATABLE,
            needs: Granted(&[Schema], Object::table(table)),
            run: |permit| {
                permit.rights.require_open_to_writes(self.name())?;
                let shown = rule.map_or("none".to_owned(), |rule| rule.to_string());
                let message = format!("set the merge rule of {table}.{column} to {shown}");
                let info = self.db.commit_info(Some(&message));
                set_rule(&permit.context, self.name(), table, column, rule, info)
            },
        }
    }

    impl Snapshot {
        /// What has changed from `against` to this snapshot.
        pub fn diff(&self, against: Point | impl Into<Point>) -> Diff {
            delivery: REPEATABLE,
            // Those of `Branch::at`. The diff leaves out what the caller may not read.
            needs: CheckedInside,
            run: |context| {
                let from = Points(&context).resolve(&self.branch.view()?, &against)?;
                let diff = Differ(&context).compare(self.branch.name(), from, self.current()?);
                Ok(Diff::new(&self.branch, diff))
            },
        }
    }

    impl Diff {
        /// The part of it that concerns these tables. Like a merge of them, it has no threads or items.
        pub fn only(&self, tables: Vec<String>) -> Diff {
            delivery: REPEATABLE,
            needs: AlreadyOpen,
            run: |()| Ok(Self::new(&self.branch, self.state.here()?.clone().only(tables)?)),
        }

        /// Of a fork's diff with its parent, for [`MergeOptions::revision`]. A caller who cannot
        /// read all of each changed table, thread and item gets none.
        pub fn revision(&self) -> Option<String> {
            delivery: REPEATABLE,
            needs: AlreadyOpen,
            run: |()| self.state.here()?.revision(),
        }

        pub fn schema(&self) -> Vec<SchemaChange> {
            delivery: REPEATABLE,
            needs: AlreadyOpen,
            run: |()| self.state.here()?.schema(),
        }

        /// The counts of each table that has changed rows.
        pub fn counts(&self) -> Vec<TableCounts> {
            delivery: REPEATABLE,
            needs: AlreadyOpen,
            run: |()| self.state.here()?.counts(),
        }

        /// The counts of `agent.threads` and of `agent.store`, if they have changes.
        pub fn agent_counts(&self) -> Vec<TableCounts> {
            delivery: REPEATABLE,
            needs: AlreadyOpen,
            run: |()| self.state.here()?.agent_counts(),
        }

        pub(in crate::api) fn thread_page(&self, after: Option<String>) -> Vec<ThreadChange> {
            delivery: REPEATABLE,
            needs: AlreadyOpen,
            run: |()| self.state.here()?.threads_after(after.as_deref()),
        }

        pub(in crate::api) fn item_page(&self, after: Option<ItemKey>) -> Vec<ItemChange> {
            delivery: REPEATABLE,
            needs: AlreadyOpen,
            run: |()| self.state.here()?.items_after(after.as_ref()),
        }

        /// The changed rows, table by table, in bounded memory.
        pub fn rows(&self) -> Changes {
            delivery: REPEATABLE,
            needs: AlreadyOpen,
            run: |()| Ok(Changes(Box::new(self.state.here()?.rows()?))),
        }
    }
}
