//! Operations on a branch's history.

use std::sync::Arc;

use anabranch_store::{Commit, CommitId, Point, random_u64};

use super::operations;
use super::rules::{Admin, AnyRight, CheckedInside, Granted};
use crate::api::{Branch, BranchInfo, ForkOptions, Snapshot, Transaction};
use crate::branching::Branches;
use crate::merge::parent_of;
use crate::points::Points;
use crate::protocol::{ONCE, REPEATABLE};
use crate::rights::Object;
use crate::rights::Privilege::{Read, Schema, Write};

operations! {
    impl Branch {
        pub fn info(&self) -> BranchInfo {
            delivery: REPEATABLE,
            needs: AnyRight,
            run: |permit| BranchInfo::of(&permit.view()?),
        }

        pub fn head(&self) -> CommitId {
            delivery: REPEATABLE,
            needs: AnyRight,
            run: |permit| Ok(permit.view()?.record.head),
        }

        /// The branch that it was forked from.
        pub fn parent(&self) -> Branch {
            delivery: REPEATABLE,
            needs: AnyRight,
            run: |permit| Ok(Self::new(&self.db, &parent_of(&permit.view()?)?)),
        }

        /// The head and its ancestors, newest first.
        pub fn log(&self, limit: Option<usize>) -> Vec<Arc<Commit>> {
            delivery: REPEATABLE,
            needs: Granted(&[Read], Object::Anything),
            run: |permit| {
                let line = permit.context.store.line(permit.view()?.record.head);
                let commits = line.take(limit.unwrap_or(usize::MAX));
                commits.map(|commit| Ok(permit.rights.shown(commit?))).collect()
            },
        }

        /// The data at a point. A time refers to this branch.
        pub fn at(&self, point: Point | impl Into<Point>) -> Snapshot {
            delivery: REPEATABLE,
            // Any right on the point's branch, and time_travel for its past.
            needs: CheckedInside,
            run: |context| self.snapshot_at(&context, &point),
        }

        /// Names the head, or `at`, and keeps its data until the tag is deleted.
        pub fn tag(&self, name: &str as String, at: Option<Point>) -> CommitId {
            delivery: ONCE,
            needs: Admin("tag"),
            run: |context| {
                let view = self.view()?;
                let snapshot = at.map_or_else(|| view.main(), |point| view.resolve(&point))?;
                context.store.tag(name, &snapshot, context.caller.actor())?;
                Ok(snapshot.commit.id)
            },
        }

        /// Moves the head to `point`. The old head can be read while it is inside the history
        /// window. Checkpoints stay as they are.
        pub fn reset(&self, point: Point | impl Into<Point>) -> CommitId {
            delivery: ONCE,
            needs: Granted(&[Write, Schema], Object::Everything),
            run: |permit| Branches(&permit.context).reset(self.name(), &permit.rights, &point),
        }

        pub fn fork_with(&self, options: ForkOptions) -> Branch {
            delivery: ONCE,
            // The fork privilege, and room in the role's quota.
            needs: CheckedInside,
            run: |context| {
                let (points, view) = (Points(&context), self.view()?);
                let start = match &options.at {
                    Some(point) => points.resolve(&view, point)?,
                    None => points.present(&view)?,
                };
                self.fork_view(&context, &view, start, options, random_u64(), None)
            },
        }

        /// Deletes the branch, which [`restore`](crate::Database::restore) can undo for a time. Its
        /// forks keep everything.
        pub fn discard(&self) -> () {
            delivery: ONCE,
            // To be an admin, or the fork's owner.
            needs: CheckedInside,
            run: |context| Branches(&context).discard(self.name(), false),
        }

        /// Discards the branch for good, so that the next collection frees its space.
        pub fn purge(&self) -> () {
            delivery: ONCE,
            // To be an admin, or the fork's owner.
            needs: CheckedInside,
            run: |context| Branches(&context).discard(self.name(), true),
        }

        /// Takes the branch's write lock until the transaction is committed or dropped.
        pub fn transaction(&self, message: Option<&str> as Option<String>) -> Transaction {
            delivery: ONCE.in_session(),
            // The session checks the lock, and then each statement.
            needs: CheckedInside,
            run: |_| Transaction::begin(self, message),
        }
    }
}
