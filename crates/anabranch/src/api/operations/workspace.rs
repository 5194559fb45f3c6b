//! Operations on a thread's own data, for the adapter of an agent framework.

use anabranch_store::{CommitId, Origin, Point};

use super::operations;
use super::rules::{AlreadyOpen, AnyRight, CheckedInside};
use crate::api::remote::{MergeRequest, SnapshotName};
use crate::api::{Branch, Diff, MergeCheck, PrivateFork, Publication, Savepoint, Snapshot};
use crate::branching::Differ;
use crate::merge::{MergeOptions, MergeResult};
use crate::points::Points;
use crate::protocol::{Handle, ONCE, REPEATABLE};
use crate::publishing::has_write_of;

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
        ) -> Snapshot {
            delivery: REPEATABLE,
            // And to read the origin's thread, and all that the result would show.
            needs: AnyRight,
            run: |permit| self.join_heads(&permit, heads, options, origin),
        }

        /// Whether each of `commits` is `head`, or else the branch's head, or an ancestor of it.
        pub fn descends(
            &self,
            head: Option<CommitId>,
            commits: &[CommitId] as Vec<CommitId>,
        ) -> bool {
            delivery: REPEATABLE,
            needs: AnyRight,
            run: |permit| {
                let head = head.map_or_else(|| permit.view().map(|view| view.record.head), Ok)?;
                permit.context.store.holds_all(head, commits)
            },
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
            run: |()| {
                let data = self.state.here()?.present()?;
                Ok(Snapshot { is_committed: false, ..self.branch.snapshot_of(data) })
            },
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

        /// Makes one commit of the changes so far, if there are any, and returns the head.
        pub fn commit(&self) -> Snapshot {
            delivery: REPEATABLE,
            needs: AlreadyOpen,
            run: |()| Ok(self.branch.snapshot_of(self.state.here()?.commit(&self.branch.db)?)),
        }
    }
}
