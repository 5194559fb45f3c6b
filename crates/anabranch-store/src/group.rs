//! Group commit: requests that arrive while one is being served are served together next.

use std::collections::HashMap;
use std::sync::Mutex;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, Result, Unpoisoned, interrupt};

pub struct Group<Request, Reply>(Mutex<State<Request, Reply>>);

/// How many requests are worth waiting for.
#[derive(Clone, Copy, Default)]
pub struct BatchTarget {
    pub count: usize,
    pub longest_wait: Duration,
}

/// A request's number, and the thread that waits for its reply.
type Ticket = (u64, Thread);

struct State<Request, Reply> {
    next_ticket: u64,
    /// Earlier tickets have been taken by a turn.
    first_waiting: u64,
    waiting: Vec<(Ticket, Request)>,
    replies: HashMap<u64, Result<Reply>>,
    has_leader: bool,
    /// How many requests the next turn waits to have, and until when.
    gathering: Option<(usize, Instant)>,
}

impl<Request, Reply> Default for Group<Request, Reply> {
    fn default() -> Self {
        let state = State {
            next_ticket: 0,
            first_waiting: 0,
            waiting: Vec::new(),
            replies: HashMap::new(),
            has_leader: false,
            gathering: None,
        };
        Self(Mutex::new(state))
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
        target: BatchTarget,
        serve: impl FnOnce(Vec<Request>) -> Result<Vec<Result<Reply>>>,
    ) -> Result<Reply> {
        self.submit_in_stages(request, queued, target, |requests, _| serve(requests))
    }

    /// `serve` is also given a function that lets the next turn begin before this one has its replies.
    pub fn submit_in_stages(
        &self,
        request: Request,
        queued: impl FnOnce(),
        BatchTarget { count, longest_wait }: BatchTarget,
        serve: impl FnOnce(Vec<Request>, &mut dyn FnMut()) -> Result<Vec<Result<Reply>>>,
    ) -> Result<Reply> {
        let mut state = self.0.lock().unpoisoned();
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        state.waiting.push(((ticket, thread::current()), request));
        queued();
        loop {
            if let Some(reply) = state.replies.remove(&ticket) {
                return reply;
            }
            let mut wait = None;
            if !state.has_leader && ticket >= state.first_waiting {
                let now = Instant::now();
                let (wanted, until) = *state.gathering.get_or_insert((count, now + longest_wait));
                if state.waiting.len() >= wanted || now >= until {
                    break;
                }
                wait = Some(until - now);
            }
            drop(state);
            wait.map_or_else(thread::park, thread::park_timeout);
            state = self.0.lock().unpoisoned();
        }
        (state.has_leader, state.gathering, state.first_waiting) = (true, None, state.next_ticket);
        let (tickets, requests) = std::mem::take(&mut state.waiting).into_iter().unzip();
        drop(state);

        let mut turn = Turn { group: self, leads: true, tickets, outcome: Ok(Vec::new()) };
        turn.outcome = interrupt::shielded(|| serve(requests, &mut || turn.pass_on()));
        drop(turn);
        let reply = self.0.lock().unpoisoned().replies.remove(&ticket);
        reply.expect("a turn answers every ticket")
    }
}

/// Answers on drop, so that a leader that panics leaves nobody waiting.
struct Turn<'a, Request, Reply> {
    group: &'a Group<Request, Reply>,
    leads: bool,
    tickets: Vec<Ticket>,
    outcome: Result<Vec<Result<Reply>>>,
}

impl<Request, Reply> Turn<'_, Request, Reply> {
    fn pass_on(&mut self) {
        if std::mem::take(&mut self.leads) {
            let mut state = self.group.0.lock().unpoisoned();
            state.has_leader = false;
            // Of those that wait for the next turn, only the one that will lead it has work.
            let next_leader = state.waiting.first().map(|(ticket, _)| ticket.1.clone());
            drop(state);
            next_leader.iter().for_each(Thread::unpark);
        }
    }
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
        let numbers = self.tickets.iter().map(|it| it.0);
        self.group.0.lock().unpoisoned().replies.extend(numbers.zip(replies));
        self.pass_on();
        let leader = thread::current().id();
        self.tickets.iter().filter(|it| it.1.id() != leader).for_each(|it| it.1.unpark());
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
    fn a_turn_that_passes_on_lets_the_next_finish_first() {
        let group = Group::<u32, u32>::default();
        let echo = |requests: Vec<u32>| Ok(requests.into_iter().map(Ok).collect());
        let serve = |requests, pass_on: &mut dyn FnMut()| {
            pass_on();
            assert_eq!(group.submit(2, echo).unwrap(), 2);
            echo(requests)
        };
        assert_eq!(group.submit_in_stages(1, || (), BatchTarget::default(), serve).unwrap(), 1);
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
                while group.0.lock().unwrap().waiting.len() < 5 {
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
