//! Operations on a thread's own data, for the adapter of an agent framework.

use anabranch_store::{CommitId, Origin, Point};

use super::operations;
use super::rules::{AlreadyOpen, AnyRight, CheckedInside, Granted};
use crate::agent::PublishCall;
use crate::api::remote::{MergeRequest, SnapshotName};
use crate::api::{Branch, Diff, MergeCheck, PrivateFork, Publication, Savepoint, Snapshot};
use crate::branching::Differ;
use crate::merge::{Conflict, Joining, MergeOptions, MergeResult};
use crate::points::Points;
use crate::protocol::{Handle, ONCE, REPEATABLE};
use crate::publishing::{
    LastPublication, Match, Standing, has_write_of, last_publication, standing,
};
use crate::rights::Object;
use crate::rights::Privilege::Read;

operations! {
    impl Branch {
        /// [`Self::at`] for a thread's own data, which is not the past to it. `savers` are the other
        /// branches that the thread may be on.
        #[doc(hidden)]
        pub fn data_for_work(
            &self,
            point: Point | impl Into<Point>,
            savers: &[String] as Vec<String>,
        ) -> Snapshot {
            delivery: REPEATABLE,
            // Those of `at`, or to read a thread that stands on the commit.
            needs: CheckedInside,
            run: |context| {
                let data = Points(&context).resolve_for_work(&self.view()?, &point, savers)?;
                Ok(self.snapshot_of(data))
            },
        }

        pub fn private_fork(&self, start: Snapshot as SnapshotName, origin: Origin) -> PrivateFork {
            delivery: REPEATABLE,
            // To write the origin's thread, and to read all that the fork would show.
            needs: CheckedInside,
            run: |_| PrivateFork::open(self, &start, origin),
        }

        /// Merges each of `heads` into those before it, as a commit that no branch names.
        pub fn join(
            &self,
            heads: &[Snapshot] as Vec<SnapshotName>,
            options: &MergeOptions as MergeRequest,
            origin: Origin,
            joining: Joining,
            accepts_stale: bool,
        ) -> Snapshot {
            delivery: REPEATABLE,
            // And to read the origin's thread, and all that the result would show.
            needs: AnyRight,
            run: |permit| self.join_heads(&permit, heads, options, origin, (joining, accepts_stale)),
        }

        /// Whether `head` has all that `commits` have written.
        pub(in crate::api) fn has_writes_of(&self, head: CommitId, commits: &[CommitId] as Vec<CommitId>) -> bool {
            delivery: REPEATABLE,
            needs: AnyRight,
            run: |permit| {
                let store = &permit.context.store;
                store.holds_all(head, &store.newest_writes(commits)?)
            },
        }

        pub(in crate::api) fn standing(&self, heads: &[CommitId] as Vec<CommitId>) -> Standing {
            delivery: REPEATABLE,
            needs: AnyRight,
            run: |permit| standing(&permit.context.store, &permit.view()?, heads),
        }

        pub(in crate::api) fn last_publication(&self, thread: &str as String) -> Option<LastPublication> {
            delivery: REPEATABLE,
            needs: Granted(&[Read], Object::thread(thread)),
            run: |permit| last_publication(&permit.context, &permit.view()?, thread),
        }

        /// The same data, without the commits on top that only note what was read.
        pub(in crate::api) fn without_reads(&self, head: &Snapshot as SnapshotName, origin: Origin) -> Snapshot {
            delivery: REPEATABLE,
            // Those of `join`.
            needs: AnyRight,
            run: |permit| self.strip_reads(&permit, head, &origin),
        }

        /// `data`, with the reads of `reader` watched on it as they come out there. They are those that
        /// `data` lacks, or else those that were not in the branch before `publication`.
        pub(in crate::api) fn with_reads_of(
            &self,
            reader: &Snapshot as SnapshotName,
            data: &Snapshot as SnapshotName,
            publication: Option<CommitId>,
            origin: Origin,
        ) -> Snapshot {
            delivery: REPEATABLE,
            // Those of `join`.
            needs: AnyRight,
            run: |permit| Ok(self.take_reads_anew(&permit, [reader, data], publication, origin, true)?.0),
        }

        /// The reads of `reader` that come out otherwise on `data`.
        pub(in crate::api) fn stale_reads(
            &self,
            reader: &Snapshot as SnapshotName,
            data: &Snapshot as SnapshotName,
            origin: Origin,
        ) -> Vec<Conflict> {
            delivery: REPEATABLE,
            // Those of `join`. A conflict leaves out what the caller may not read.
            needs: AnyRight,
            run: |permit| Ok(self.take_reads_anew(&permit, [reader, data], None, origin, false)?.1),
        }

        /// Whether `head` has an unpublished write of `origin` that is in none of `others`.
        pub fn has_write_of(
            &self,
            origin: &Origin as Origin,
            head: CommitId,
            others: &[CommitId] as Vec<CommitId>,
        ) -> bool {
            delivery: REPEATABLE,
            needs: AnyRight,
            run: |permit| has_write_of(&permit.context.store, origin, head, others),
        }

        /// What `data` has that this branch lacks.
        pub fn unpublished(&self, data: &Snapshot as SnapshotName) -> Diff {
            delivery: REPEATABLE,
            needs: AnyRight,
            run: |permit| {
                let diff = Differ(&permit.context).unpublished(&permit.view()?, data.current()?)?;
                Ok(Diff::new(self, diff))
            },
        }

        /// Merges threads' data into this branch as one commit.
        pub fn publish(
            &self,
            publications: Vec<Publication> as Vec<Publication<SnapshotName>>,
            origin: Origin,
            options: &MergeOptions as MergeRequest,
            check: Option<MergeCheck<'_>> as bool,
        ) -> MergeResult {
            delivery: ONCE,
            // Those of a merge, and to write each thread.
            needs: CheckedInside,
            run: |context| self.publish_threads(&context, publications, origin, options, check),
        }
    }

    impl PrivateFork {
        /// The data as it is now, read-only.
        pub fn snapshot(&self) -> Snapshot {
            delivery: REPEATABLE,
            needs: AlreadyOpen,
            run: |()| self.state.here()?.present(&self.branch),
        }

        pub fn savepoint(&self) -> Savepoint {
            delivery: REPEATABLE,
            needs: AlreadyOpen,
            run: |()| self.state.here()?.savepoint(),
        }

        pub fn roll_back(&self, to: &Savepoint as Handle) -> () {
            delivery: REPEATABLE,
            needs: AlreadyOpen,
            run: |()| self.state.here()?.roll_back(to),
        }

        /// Rolls back to where it began.
        pub fn start_over(&self) -> () {
            delivery: REPEATABLE,
            needs: AlreadyOpen,
            run: |()| self.state.here()?.start_over(),
        }

        /// Gives statements the ids that they had when the task at `path` published them, if it has.
        pub(in crate::api) fn expect_repeats(&self, path: Vec<(String, String)>) -> bool {
            delivery: REPEATABLE,
            needs: AlreadyOpen,
            run: |()| self.state.here()?.expect_repeats(&self.branch, &path),
        }

        /// After that: whether publishing the head would repeat one of those publications.
        pub(in crate::api) fn match_call(&self, call: PublishCall) -> Match {
            delivery: ONCE.in_session(),
            needs: AlreadyOpen,
            run: |()| self.state.here()?.match_call(&self.branch, &call),
        }

        /// Goes on from another commit, and drops what has not been committed.
        pub fn move_to(&self, head: Snapshot as SnapshotName) -> () {
            delivery: REPEATABLE,
            // Those of `Branch::private_fork`.
            needs: CheckedInside,
            run: |_| self.state.here()?.move_to(&self.branch, &head),
        }

        /// Equal for two moments only if the data is the same.
        pub fn version(&self) -> u64 {
            delivery: REPEATABLE,
            needs: AlreadyOpen,
            run: |()| self.state.here()?.version(),
        }

        /// Its next commit will say that its work relies on the effect with this key.
        pub(in crate::api) fn note_effect(&self, key: &str as String) -> () {
            delivery: REPEATABLE,
            needs: AlreadyOpen,
            run: |()| self.state.here()?.note_effect(key),
        }

        /// Whether it has run a write that changed nothing.
        pub fn has_idle_write(&self) -> bool {
            delivery: REPEATABLE,
            needs: AlreadyOpen,
            run: |()| Ok(self.state.here()?.has_idle_write()),
        }

        /// Makes one commit of what has been written and read so far, if anything has, and returns the head.
        pub fn commit(&self) -> Snapshot {
            delivery: REPEATABLE,
            needs: AlreadyOpen,
            run: |()| Ok(self.branch.snapshot_of(self.state.here()?.commit(&self.branch.db)?)),
        }
    }
}
