//! What each thread's statement uses, and what the process does.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};

use super::{Budget, Purpose, Resource};
use crate::{Error, Result, interrupt, stack};

/// A thread adds SQLite's memory to the process's sum in steps of this size.
const STEP_BYTES: isize = 256 << 10;
/// The last eighth of the process's limit is kept for those who use no more than this.
const MODEST_BYTES: usize = 8 << 20;
/// From this size on, the system is asked whether it has the memory.
const PROBED_BYTES: usize = 4 << 20;
/// SQLite looks for an interrupt only in loops. An expression that has none is stopped from the
/// allocator, each time that it has gone through this much memory.
const UNCHECKED_BYTES: usize = 1 << 30;
/// SQLite limits the depth of what it parses, but not of what it makes by putting views and
/// subqueries together. It allocates as it descends, so it is stopped there at this share of the stack.
/// The rest is for its other walks of the same tree, whose frames are larger.
const STACK_SHARES: usize = 8;

static USED: [AtomicIsize; 2] = [const { AtomicIsize::new(0) }; 2];
static TOTALS: [AtomicUsize; 2] = [const { AtomicUsize::new(usize::MAX) }; 2];

thread_local! {
    pub(super) static METER: Meter = const {
        Meter {
            state: Cell::new(State::IDLE),
            may_refuse: Cell::new(false),
            used: [const { Cell::new(0) }; 2],
            needs: [const { Cell::new(0) }; 3],
            pending: Cell::new(0),
            unchecked: Cell::new(0),
            has_large_values: Cell::new(false),
            has_overdrawn: Cell::new(false),
            refusal: RefCell::new(None),
failure: Cell::new(None),
        }
    };
}

#[derive(Clone, Copy)]
struct State {
    budget: Budget,
    is_in_request: bool,
    is_in_statement: bool,
    /// The addresses at which the stack is too deep.
    too_deep: (usize, usize),
}

impl State {
    const IDLE: Self = Self {
        budget: Budget::UNLIMITED,
        is_in_request: false,
        is_in_statement: false,
        too_deep: (0, 0),
    };

    fn is_idle(self) -> bool {
        !self.is_in_request && !self.is_in_statement
    }
}

pub(super) struct Meter {
    state: Cell<State>,
    /// Whether SQLite's allocations can fail.
    may_refuse: Cell<bool>,
    /// Of each resource, since the statement began.
    used: [Cell<isize>; 2],
    /// For each purpose. They are part of `used`.
    needs: [Cell<usize>; 3],
    /// SQLite's memory that is in neither `used` nor the process's sum yet.
    pending: Cell<isize>,
    /// What SQLite has allocated in large blocks since its progress handler last ran.
    unchecked: Cell<usize>,
    has_large_values: Cell<bool>,
    has_overdrawn: Cell<bool>,
    /// Why SQLite was last refused memory.
    refusal: RefCell<Option<Error>>,
    pub failure: Cell<Option<Error>>,
}

pub(super) fn set_totals(total: Budget) {
    TOTALS[Resource::Memory as usize].store(total.memory_bytes, Relaxed);
    TOTALS[Resource::Disk as usize].store(total.disk_bytes, Relaxed);
}

/// Counts what cannot be refused, or gives it back.
pub(super) fn add(resource: Resource, bytes: isize) {
    USED[resource as usize].fetch_add(bytes, Relaxed);
    let _ = METER.try_with(|meter| meter.used[resource as usize].update(|used| used + bytes));
}

fn shown(bytes: usize) -> String {
    if bytes < 10 << 20 { format!("{bytes} bytes") } else { format!("{} MiB", bytes >> 20) }
}

impl Resource {
    /// In a sentence, and in the name of a setting.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Memory => ("memory", "memory"),
            Self::Disk => ("temporary disk space", "disk"),
        }
    }

    fn over_statement_limit(self, limit: usize) -> Error {
        let ((what, name), limit) = (self.names(), shown(limit));
        Error::limit(format!(
            "the statement needs more {what} than its limit of {limit}; do less at once, or raise \
             --statement-{name} (statement_{name}_bytes of `open`)"
        ))
    }

    fn over_total_limit(self, limit: usize) -> Error {
        let ((what, name), limit) = (self.names(), shown(limit));
        Error::limit(format!(
            "the server's clients together need more {what} than its --total-{name} of {limit}; \
             do less at once, or retry later"
        ))
    }
}

impl Meter {
    pub fn is_in_request(&self) -> bool {
        self.state.get().is_in_request
    }

    pub fn take_refusal(&self) -> Option<Error> {
        self.refusal.take()
    }

    /// Whether the statement has large values, and whether it has been refused memory.
    pub fn note_progress(&self) -> (bool, bool) {
        self.unchecked.set(0);
        (self.has_large_values.get(), self.may_refuse.get() && self.refusal.borrow().is_some())
    }

    /// Counts `bytes` more, if the limits allow. They make something `whole` bytes large.
    pub fn take(&self, resource: Resource, bytes: usize, whole: usize) -> Result<()> {
        let (index, state) = (resource as usize, self.state.get());
        let before = if state.is_idle() { 0 } else { self.used[index].get() };
        let own = whole.max(before.saturating_add_unsigned(bytes).max(0) as usize);
        let limit = [state.budget.memory_bytes, state.budget.disk_bytes][index];
        if own > limit {
            return Err(resource.over_statement_limit(limit));
        }
        let total = TOTALS[index].load(Relaxed);
        let share = if own > MODEST_BYTES { total - total / 8 } else { total };
        let grown = |used: isize| {
            used.checked_add_unsigned(bytes).filter(|sum| (*sum).max(0) as usize <= share)
        };
        if USED[index].fetch_update(Relaxed, Relaxed, grown).is_err() {
            return Err(resource.over_total_limit(total));
        }
        self.used[index].set(before + bytes as isize);
        Ok(())
    }

    pub fn raise(&self, purpose: Purpose, bytes: usize) -> Result<()> {
        let need = &self.needs[purpose as usize];
        if bytes <= need.get() || self.state.get().is_idle() {
            return Ok(());
        }
        let more = bytes - need.get();
        self.take(Resource::Memory, more, bytes)?;
        need.set(bytes);
        // Under a limit on address space, the rest of the process may have taken what we count on.
        let mut probe = Vec::<u8>::new();
        if more >= PROBED_BYTES && std::hint::black_box(&mut probe).try_reserve_exact(more).is_err()
        {
            let more = shown(more);
            return Err(Error::limit(format!("the system has no memory for another {more}")));
        }
        std::hint::black_box(&probe);
        Ok(())
    }

    /// Whether SQLite may have `bytes` more. If so they are counted.
    #[inline]
    pub fn allocate(&self, bytes: isize) -> bool {
        let (pending, (low, high)) = (self.pending.get() + bytes, self.state.get().too_deep);
        if (low..high).contains(&stack::position()) && self.may_refuse.get() {
            return self.refuse(Error::limit(
                "the statement is nested too deeply, with its views and subqueries written out",
            ));
        }
        if pending < STEP_BYTES && bytes < STEP_BYTES {
            self.pending.set(pending);
            return true;
        }
        self.allocate_step(bytes).map_or_else(|error| self.refuse(error), |()| true)
    }

    #[cold]
    fn refuse(&self, error: Error) -> bool {
        self.refusal.replace(Some(error));
        false
    }

    #[cold]
    fn allocate_step(&self, bytes: isize) -> Result<()> {
        let (is_large, may_refuse) = (bytes >= STEP_BYTES, self.may_refuse.get());
        if is_large && may_refuse {
            self.has_large_values.set(true);
            self.unchecked.update(|sum| sum + bytes as usize);
            if self.unchecked.get() > UNCHECKED_BYTES {
                self.unchecked.set(0);
                super::exempt(interrupt::check)?;
            }
        }
        let step = self.pending.get() + bytes;
        match may_refuse.then(|| self.take(Resource::Memory, step as usize, 0)) {
            Some(Ok(())) => {}
            // Any small allocation can be the one that completes a step, even in a point read.
            Some(Err(error)) if is_large || self.has_overdrawn.replace(true) => return Err(error),
            _ => add(Resource::Memory, step),
        }
        self.pending.set(0);
        Ok(())
    }

    /// Counts a change in SQLite's memory that has happened.
    #[inline]
    pub fn adjust(&self, bytes: isize) {
        self.pending.update(|pending| pending + bytes);
        if self.pending.get().abs() >= STEP_BYTES {
            add(Resource::Memory, self.pending.take());
        }
    }

    fn start_afresh(&self) {
        let needed: usize = self.needs.iter().map(Cell::take).sum();
        if needed > 0 {
            USED[Resource::Memory as usize].fetch_sub(needed as isize, Relaxed);
        }
        self.used.iter().for_each(|used| used.set(0));
        self.unchecked.set(0);
        self.has_large_values.set(false);
        self.has_overdrawn.set(false);
        self.refusal.take();
        self.failure.set(None);
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        USED[Resource::Memory as usize].fetch_add(self.pending.get(), Relaxed);
    }
}

/// Puts back the state that the thread had before.
pub(super) struct Scope(State, bool);

impl Scope {
    fn enter(change: impl FnOnce(&Meter, &mut State)) -> Self {
        METER.with(|meter| {
            let (before, mut state) = (meter.may_refuse.get(), meter.state.get());
            // A statement that another one runs is part of that one.
            if !state.is_in_statement {
                meter.start_afresh();
            }
            change(meter, &mut state);
            Self(meter.state.replace(state), before)
        })
    }

    pub fn request(budget: Option<Budget>) -> Self {
        Self::enter(|_, state| {
            (state.budget, state.is_in_request) = (budget.unwrap_or(state.budget), true);
        })
    }

    pub fn statement(budget: Budget) -> Self {
        Self::enter(|meter, state| {
            let (here, room) = (stack::position(), stack::remaining_bytes());
            state.too_deep = (here.saturating_sub(room), here.saturating_sub(room / STACK_SHARES));
            (state.budget, state.is_in_statement) = (budget, true);
            meter.may_refuse.set(!interrupt::is_shielded());
        })
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        METER.with(|meter| {
            meter.state.set(self.0);
            meter.may_refuse.set(self.1);
            if self.0.is_idle() {
                meter.start_afresh();
            }
        });
    }
}

pub(super) struct Exemption(bool);

impl Exemption {
    #[inline]
    pub fn new() -> Self {
        Self(METER.try_with(|meter| meter.may_refuse.replace(false)).unwrap_or(false))
    }
}

impl Drop for Exemption {
    #[inline]
    fn drop(&mut self) {
        if self.0 {
            METER.with(|meter| meter.may_refuse.set(true));
        }
    }
}
