//! Operations that write and read a branch's checkpoints, for the adapter of an agent framework.

use std::sync::Arc;
use std::time::Duration;

use anabranch_store::{CommitId, Timestamp};

use super::operations;
use super::rules::{AnyRight, AuditedRead, Granted};
use crate::agent::{
    ChannelHistory, Checkpoint, CheckpointKey, FailedAttempt, NewCheckpoint, Part, Query,
    TaskWrite, Transcript, time_of,
};
use crate::api::checkpoints::RunLock;
use crate::api::reader::{permit_past, permit_unless, threads_of};
use crate::api::remote::LockName;
use crate::api::{Checkpoints, Progress, Reader, Resumption, RunClaim, ThreadLock};
use crate::protocol::{ONCE, REPEATABLE};
use crate::publishing::require_own;
use crate::retention::delete_effects_of;
use crate::rights::Privilege::{Read, TimeTravel, Write};
use crate::rights::{CHECKPOINTS, Object};
use crate::workers::WorkerLock;

operations! {
    impl Checkpoints {
        /// A checkpoint's id is the client's, and writing it again changes nothing.
        pub(in crate::api) fn put_under(
            &self,
            _lock: RunLock as Option<LockName>,
            checkpoint: NewCheckpoint,
        ) -> () {
            delivery: REPEATABLE,
            needs: Granted(&[Write], Object::thread(&checkpoint.key.thread)),
            run: |permit| self.store_checkpoint(permit, checkpoint),
        }

        pub(in crate::api) fn put_writes_under(
            &self,
            _lock: RunLock as Option<LockName>,
            key: CheckpointKey,
            writes: Vec<TaskWrite>,
        ) -> () {
            delivery: REPEATABLE,
            needs: Granted(&[Write], Object::thread(&key.thread)),
            run: |permit| self.store_writes(&permit, key, writes),
        }

        /// Adds checkpoints from elsewhere in one commit, and says how many were not here yet.
        pub fn import(&self, checkpoints: Vec<(NewCheckpoint, Vec<TaskWrite>)>) -> usize {
            delivery: ONCE,
            // And to write each thread.
            needs: AnyRight,
            run: |permit| self.store_imported(permit.rights, checkpoints),
        }

        pub fn add_attempt(&self, attempt: FailedAttempt) -> () {
            delivery: ONCE,
            needs: Granted(&[Write], Object::thread(&attempt.checkpoint.thread)),
            run: |permit| {
                let event = permit.write_event("agent.attempts", &attempt.checkpoint.thread);
                self.write(vec![event], move |tables| tables.add_attempt(&attempt))
            },
        }

        pub fn delete_threads(&self, threads: Vec<String>) -> () {
            delivery: ONCE,
            // And to write each thread, which must be under no hold.
            needs: AnyRight,
            run: |permit| {
                let doomed = threads.clone();
                self.write(self.permit_deletions(&permit.rights, &threads)?, move |tables| {
                    doomed.iter().try_for_each(|thread| tables.delete_thread(thread))
                })?;
                delete_effects_of(&permit.context, &threads)
            },
        }

        /// Deletes all but the newest checkpoint of each namespace, whose state stays whole.
        pub fn keep_latest(&self, threads: Vec<String>) -> () {
            delivery: ONCE,
            // And to write each thread, which must be under no hold.
            needs: AnyRight,
            run: |permit| {
                self.write(self.permit_deletions(&permit.rights, &threads)?, move |tables| {
                    threads.iter().try_for_each(|thread| tables.keep_latest(thread))
                })
            },
        }

        /// Deletes the checkpoints of these runs. The state of every other checkpoint stays whole.
        pub fn delete_runs(&self, runs: Vec<String>) -> () {
            delivery: ONCE,
            // And write and time_travel on each of the runs' threads.
            needs: Granted(&[Write], Object::part_of(CHECKPOINTS)),
            run: |permit| self.delete_checkpoints_of(permit.rights, runs),
        }

        pub fn copy_thread(&self, source: String, target: String) -> () {
            delivery: ONCE,
            // And to read as much of the source as the caller could then read of the copy.
            needs: Granted(&[Write], Object::thread(&target)),
            run: |permit| {
                permit.rights.read(self.branch.name(), Object::thread(&source))?;
                if permit.rights.allows(TimeTravel, Object::thread(&target)) {
                    permit.rights.require(TimeTravel, Object::thread(&source))?;
                }
                let event = permit.write_event(CHECKPOINTS, &target);
                self.write(vec![event], move |tables| tables.copy_thread(&source, &target))
            },
        }

        /// Keeps other holders of this lock, in any process, off the thread.
        pub fn lock(&self, thread: &str as String, wait: Duration) -> ThreadLock {
            delivery: ONCE.in_session().untimed(),
            needs: Granted(&[Write], Object::thread(thread)),
            run: |permit| ThreadLock::take(&self.branch.db, &permit.view()?, thread, wait),
        }

        /// Fails as `Busy` if another run, in any process, has claimed the thread.
        pub fn claim(&self, thread: &str as String) -> RunClaim {
            delivery: ONCE.in_session(),
            needs: Granted(&[Write], Object::thread(thread)),
            run: |permit| RunClaim::take(&self.branch.db, &permit.view()?, thread),
        }

        /// For a run without a claim: shows that its worker is alive. Fails as `Busy` if another does so.
        pub fn attend(&self, thread: &str as String) -> RunClaim {
            delivery: ONCE.in_session(),
            needs: Granted(&[Write], Object::thread(thread)),
            run: |permit| {
                RunClaim::take_lock(&self.branch.db, &permit.view()?, thread, WorkerLock::Presence)
            },
        }

        /// Says that a run goes on from the thread's newest checkpoint, or has stopped there on purpose.
        pub fn note_run(&self, key: CheckpointKey, is_going: bool) -> () {
            delivery: REPEATABLE,
            needs: Granted(&[Write], Object::thread(&key.thread)),
            run: |permit| self.store_run_note(&permit, key, is_going),
        }

        /// A framework's threads that have been answered or abandoned, oldest first. `pattern` is as in `GLOB`.
        pub fn resumable(&self, pattern: &str as String) -> Vec<String> {
            delivery: REPEATABLE,
            // It leaves out the threads that the caller may not read and write.
            needs: AnyRight,
            run: |permit| self.find_resumable(&permit, pattern),
        }

        /// For a worker that holds the thread's lock, and is about to go on from `key`.
        /// `may_have_stopped` says that it is at a breakpoint, where its run may have died unnoted.
        pub fn begin_resumption(&self, key: CheckpointKey, max_attempts: u32, may_have_stopped: bool) -> Resumption {
            delivery: ONCE,
            needs: Granted(&[Read, Write], Object::thread(&key.thread)),
            run: |permit| self.count_resumption(&permit, key, max_attempts, may_have_stopped),
        }

        pub(in crate::api) fn require_current(
            &self,
            _lock: RunLock as Option<LockName>,
            key: CheckpointKey,
        ) -> () {
            delivery: REPEATABLE,
            needs: Granted(&[Write], Object::thread(&key.thread)),
            run: |permit| {
                permit.context.agents.read(&permit.view()?, |tables| tables.require_current(&key))
            },
        }

        /// The checkpoint with this id, or the newest. With it comes a time that the ids of a run which
        /// goes on from there must be later than, whatever the caller's clock says.
        pub fn load(
            &self,
            thread: String,
            namespace: String,
            id: Option<String>,
        ) -> (Option<Checkpoint>, Option<Timestamp>) {
            delivery: REPEATABLE,
            // And time_travel, for any but the newest.
            needs: AuditedRead(Object::thread(&thread)),
            run: |permit| permit.context.agents.read(&permit.view()?, |tables| {
                if id.is_none() && let Some(key) = tables.latest(&thread, &namespace)? {
                    return Ok((tables.checkpoint(&key)?, time_of(&key.id)));
                }
                let newest = tables.newest_id_time(&thread, &namespace)?;
                let Some(id) = id else { return Ok((None, newest)) };
                let key = CheckpointKey { thread, namespace, id };
                permit_past(&permit.rights, tables, &key)?;
                Ok((tables.checkpoint(&key)?, newest))
            }),
        }
    }

    impl Reader {
        /// Newest first.
        pub fn keys(&self, query: &Query as Query) -> Vec<CheckpointKey> {
            delivery: REPEATABLE,
            // And time_travel, for any but the newest.
            needs: AuditedRead(threads_of(query)),
            run: |permit| self.readable_keys(&permit.rights, query),
        }

        pub fn latest(
            &self,
            thread: &str as String,
            namespace: &str as String,
        ) -> Option<CheckpointKey> {
            delivery: REPEATABLE,
            needs: AuditedRead(Object::thread(thread)),
            run: |_| self.read(|tables| tables.latest(thread, namespace)),
        }

        pub fn get(&self, key: &CheckpointKey as CheckpointKey) -> Option<Checkpoint> {
            delivery: REPEATABLE,
            // And time_travel, for any but the newest.
            needs: AuditedRead(Object::thread(&key.thread)),
            run: |permit| self.read_at(&permit.rights, key, |tables| tables.checkpoint(key)),
        }

        pub fn metadata(&self, key: &CheckpointKey as CheckpointKey) -> Option<Arc<Part>> {
            delivery: REPEATABLE,
            // And time_travel, for any but the newest.
            needs: AuditedRead(Object::thread(&key.thread)),
            run: |permit| self.read_at(&permit.rights, key, |tables| tables.metadata(key)),
        }

        /// For each channel, what rebuilds its value at `key`.
        pub fn channel_histories(
            &self,
            key: &CheckpointKey as CheckpointKey,
            channels: &[String] as Vec<String>,
        ) -> Vec<ChannelHistory> {
            delivery: REPEATABLE,
            // And time_travel, for any but the newest, and for a channel that is not rebuilt.
            needs: AuditedRead(Object::thread(&key.thread)),
            run: |permit| self.read_at(&permit.rights, key, |tables| {
                permit_unless(&permit.rights, &key.thread, || tables.rebuilds(key, channels))?;
                tables.channel_histories(key, channels)
            }),
        }

        pub fn progress(&self, key: &CheckpointKey as CheckpointKey) -> Option<Progress> {
            delivery: REPEATABLE,
            needs: AuditedRead(Object::thread(&key.thread)),
            run: |_| self.read(|tables| Progress::at(tables, key)),
        }

        /// The id of the newest checkpoint that is `key` or descends from it.
        pub fn tip(&self, key: &CheckpointKey as CheckpointKey) -> Option<String> {
            delivery: REPEATABLE,
            needs: AuditedRead(Object::thread(&key.thread)),
            run: |_| self.read(|tables| tables.tip(key)),
        }

        pub fn transcript(
            &self,
            thread: &str as String,
            namespace: &str as String,
            id: &str as String,
            head: i64,
        ) -> Transcript {
            delivery: REPEATABLE,
            // And time_travel, for more than the newest checkpoint has of it.
            needs: AuditedRead(Object::thread(thread)),
            run: |permit| self.read(|tables| {
                let is_present = || tables.is_in_newest(thread, namespace, id, head);
                permit_unless(&permit.rights, thread, is_present)?;
                tables.transcript(thread, namespace, id, head)
            }),
        }

        /// Fails if the commit is the unpublished work of another thread, and was not copied with it.
        pub fn require_own(&self, thread: &str as String, commit: CommitId) -> () {
            delivery: REPEATABLE,
            needs: AuditedRead(Object::thread(thread)),
            run: |permit| require_own(&permit.context, self.view.here()?, thread, commit),
        }
    }
}
