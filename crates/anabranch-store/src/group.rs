//! Group commit: requests that arrive while one is being served are served together next.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, Result, Unpoisoned, interrupt};

pub struct Group<Request, Reply> {
    state: Mutex<State<Request, Reply>>,
    served: Condvar,
}

/// How many requests are worth waiting for.
#[derive(Clone, Copy, Default)]
pub struct BatchTarget {
    pub count: usize,
    pub longest_wait: Duration,
}

struct State<Request, Reply> {
    next_ticket: u64,
    waiting: Vec<(u64, Request)>,
    replies: HashMap<u64, Result<Reply>>,
    has_leader: bool,
    /// Waking nobody would still cost a system call.
    sleepers: usize,
    /// How many requests the next turn waits to have, and until when.
    gathering: Option<(usize, Instant)>,
}

impl<Request, Reply> Default for Group<Request, Reply> {
    fn default() -> Self {
        let state = State {
            next_ticket: 0,
            waiting: Vec::new(),
            replies: HashMap::new(),
            has_leader: false,
            sleepers: 0,
            gathering: None,
        };
        Self { state: Mutex::new(state), served: Condvar::new() }
    }
}

impl<Request, Reply> Group<Request, Reply> {
    /// Returns once `request` is served, by this thread's `serve` or by another's.
    ///
    /// `serve` gives one reply for each request, in order, or one error for them all.
    pub fn submit(
        &self,
        request: Request,
        serve: impl FnOnce(Vec<Request>) -> Result<Vec<Result<Reply>>>,
    ) -> Result<Reply> {
        self.submit_with(request, || (), BatchTarget::default(), serve)
    }

    /// Also calls `queued`, which must be quick, as soon as the request has its place. The first
    /// request of a turn sets its quorum, and the one that completes it serves, which wakes nobody.
    pub fn submit_with(
        &self,
        request: Request,
        queued: impl FnOnce(),
        BatchTarget { count, longest_wait }: BatchTarget,
        serve: impl FnOnce(Vec<Request>) -> Result<Vec<Result<Reply>>>,
    ) -> Result<Reply> {
        let mut state = self.state.lock().unpoisoned();
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        state.waiting.push((ticket, request));
        queued();
        loop {
            if let Some(reply) = state.replies.remove(&ticket) {
                return reply;
            }
            let mut wait = None;
            if !state.has_leader {
                let now = Instant::now();
                let (wanted, until) = *state.gathering.get_or_insert((count, now + longest_wait));
                if state.waiting.len() >= wanted || now >= until {
                    break;
                }
                wait = Some(until - now);
            }
            state.sleepers += 1;
            state = match wait {
                Some(wait) => self.served.wait_timeout(state, wait).unpoisoned().0,
                None => self.served.wait(state).unpoisoned(),
            };
            state.sleepers -= 1;
        }
        (state.has_leader, state.gathering) = (true, None);
        let (tickets, requests) = std::mem::take(&mut state.waiting).into_iter().unzip();
        drop(state);

        let mut turn = Turn { group: self, tickets, outcome: Ok(Vec::new()) };
        turn.outcome = interrupt::shielded(|| serve(requests));
        drop(turn);
        let reply = self.state.lock().unpoisoned().replies.remove(&ticket);
        reply.expect("a turn answers every ticket")
    }
}

/// Answers on drop, so that a leader that panics leaves nobody waiting.
struct Turn<'a, Request, Reply> {
    group: &'a Group<Request, Reply>,
    tickets: Vec<u64>,
    outcome: Result<Vec<Result<Reply>>>,
}

impl<Request, Reply> Drop for Turn<'_, Request, Reply> {
    fn drop(&mut self) {
        let (replies, failure) = match std::mem::replace(&mut self.outcome, Ok(Vec::new())) {
            Ok(replies) => (replies, None),
            Err(error) => (Vec::new(), Some(error)),
        };
        let unanswered = || {
            let panicked =
                || Error::new(ErrorKind::UnknownOutcome, "the committing thread panicked");
            Err(failure.clone().unwrap_or_else(panicked))
        };
        let replies = replies.into_iter().chain(std::iter::repeat_with(unanswered));
        let mut state = self.group.state.lock().unpoisoned();
        state.replies.extend(self.tickets.iter().copied().zip(replies));
        state.has_leader = false;
        if state.sleepers > 0 {
            self.group.served.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_waits_for_its_quorum_but_not_for_ever() {
        let group = Group::<(), usize>::default();
        let submit = |count, longest_wait| {
            let turn_size = |requests: Vec<()>| Ok(vec![Ok(requests.len()); requests.len()]);
            group.submit_with((), || (), BatchTarget { count, longest_wait }, turn_size).unwrap()
        };
        assert_eq!(submit(3, Duration::from_millis(1)), 1);
        std::thread::scope(|scope| {
            let all = [(); 3].map(|()| scope.spawn(|| submit(3, Duration::from_secs(600))));
            assert_eq!(all.map(|thread| thread.join().unwrap()), [3; 3]);
        });
    }

    #[test]
    fn requests_that_arrive_during_a_turn_share_the_next() {
        let group = Group::<u32, usize>::default();
        let turn_size = |requests: Vec<u32>| Ok(vec![Ok(requests.len()); requests.len()]);
        std::thread::scope(|scope| {
            let mut followers = Vec::new();
            let first = group.submit(0, |requests| {
                let group = &group;
                followers.extend((1..=5).map(|n| scope.spawn(move || group.submit(n, turn_size))));
                while group.state.lock().unwrap().waiting.len() < 5 {
                    std::thread::yield_now();
                }
                turn_size(requests)
            });
            assert_eq!(first.unwrap(), 1);
            for follower in followers {
                assert_eq!(follower.join().unwrap().unwrap(), 5);
            }
        });
    }
}
