//! Operations on one thread, for an agent without a framework.

use std::sync::Arc;
use std::time::Duration;

use super::operations;
use super::rules::{AuditedRead, CheckedInside, Granted};
use crate::agent::{Checkpoint, Part, Query};
use crate::api::thread::Position;
use crate::api::{AnswerOptions, ForkOptions, Step, StoredState, Thread};
use crate::protocol::{Handle, ONCE, REPEATABLE};
use crate::rights::Object;
use crate::rights::Privilege::{Read, Write};

operations! {
    impl Thread {
        pub(in crate::api) fn read_state(
            &self,
            at: Option<&str> as Option<String>,
        ) -> (Option<Checkpoint>, Position) {
            delivery: REPEATABLE,
            // And time_travel, for any but the newest.
            needs: AuditedRead(Object::thread(self.id())),
            run: |permit| self.find_with_position(&permit, at),
        }

        pub(in crate::api) fn append_state(&self, state: StoredState) -> String {
            delivery: ONCE,
            needs: Granted(&[Write], Object::thread(self.id())),
            run: |permit| self.append(&permit, state),
        }

        /// Begins a transaction whose SQL and next checkpoint commit together or not at all.
        /// It starts from the thread's newest state, unless an earlier one was just loaded.
        pub fn step(&self, message: Option<&str> as Option<String>) -> Step {
            delivery: ONCE.in_session(),
            // And to read the thread.
            needs: Granted(&[Write], Object::thread(self.id())),
            run: |permit| Step::begin(self, &permit.rights, message),
        }

        pub(in crate::api) fn commit_step(
            &self,
            step: Step as Handle,
            state: StoredState,
        ) -> String {
            delivery: ONCE,
            needs: Granted(&[Write], Object::thread(self.id())),
            run: |permit| step.commit_here(&permit, state),
        }

        #[doc(hidden)]
        pub fn answer_stored(&self, value: Arc<Part>, options: AnswerOptions) -> () {
            delivery: ONCE,
            needs: Granted(&[Read, Write], Object::thread(self.id())),
            run: |permit| self.store_answer(&permit, value, options),
        }

        #[doc(hidden)]
        pub fn stored_answers(&self) -> Vec<(String, Arc<Part>)> {
            delivery: REPEATABLE,
            needs: AuditedRead(Object::thread(self.id())),
            run: |permit| {
                let run = permit.context.agents.read(&permit.view()?, |it| it.run(self.id()))?;
                Ok(run.map(|it| it.answers).unwrap_or_default())
            },
        }

        pub fn history_stored(&self, limit: Option<u32>) -> Vec<Checkpoint> {
            delivery: REPEATABLE,
            // Those of `Reader::keys`.
            needs: CheckedInside,
            run: |_| {
                let (thread, namespace) = (Some(self.id().to_owned()), Some(String::new()));
                let reader = self.branch.checkpoints().reader()?;
                let keys = reader.keys(&Query { thread, namespace, limit, ..Query::default() })?;
                reader.read(|tables| {
                    keys.iter().filter_map(|key| tables.checkpoint(key).transpose()).collect()
                })
            },
        }

        /// This thread on a new branch, with its state and the data as they were at checkpoint
        /// `at`. Without `at`, both are as they are now.
        pub fn fork(
            &self,
            name: Option<&str> as Option<String>,
            at: Option<&str> as Option<String>,
            ttl: Option<Duration>,
        ) -> Thread {
            delivery: ONCE,
            // And those of a fork.
            needs: AuditedRead(Object::thread(self.id())),
            run: |permit| {
                let options = ForkOptions { name: name.map(str::to_owned), at: None, ttl };
                self.fork_at(&permit, at, options)
            },
        }
    }
}
