//! Running the database's sync jobs, each on a thread of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anabranch::{
    Database, Direction, ErrorKind, SyncJob, SyncMode, SyncReport, SyncRunner, interrupt,
};

const NAP: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

const GO_ON: u8 = 0;
const FINISH: u8 = 1;
const STOP: u8 = 2;

struct Running {
    job: SyncJob,
    order: Arc<AtomicU8>,
    thread: JoinHandle<()>,
}

/// A job that has been replaced stays until its thread ends. The job's lock keeps the two apart.
#[derive(Default)]
pub(crate) struct Jobs(Vec<Running>);

impl Running {
    fn goes_on(&self) -> bool {
        self.order.load(Ordering::Relaxed) == GO_ON
    }
}

/// Whether its run goes on until it is stopped.
fn is_streamed(job: &SyncJob) -> bool {
    job.has_slot() && job.mode == SyncMode::Continuous && job.every.is_none()
}

/// It waits for `wait` before the first run, and for `pause` before each of the others.
fn work(db: &Database, job: &SyncJob, mut wait: Duration, pause: Duration, order: &AtomicU8) {
    let (mut runner, mut backoff) = (SyncRunner::new(db, &job.name), Duration::ZERO);
    let is_outbound = matches!(job.direction, Direction::ToDelta { .. });
    loop {
        let since = Instant::now();
        while since.elapsed() < wait && order.load(Ordering::Relaxed) == GO_ON {
            std::thread::sleep(NAP);
        }
        let is_last = match order.load(Ordering::Relaxed) {
            GO_ON => false,
            FINISH if is_outbound => true,
            _ => return,
        };
        let mut note = |report: SyncReport| {
            backoff = Duration::ZERO;
            if report.rows > 0 {
                tracing::debug!(job = job.name, rows = report.rows, "synced");
            }
        };
        let outcome = match is_streamed(job) {
            true => runner.run_on(&mut note),
            false => runner.run(false).map(note),
        };
        match outcome {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::Interrupted => return,
            Err(error) => {
                // The message may quote a row, so it is only in `system.syncs`.
                tracing::warn!(job = job.name, kind = ?error.kind(), "sync failed");
                backoff = (backoff * 2).clamp(Duration::from_secs(1), LONGEST_BACKOFF);
            }
        }
        if is_last {
            return;
        }
        wait = pause.max(backoff);
    }
}

impl Jobs {
    /// Runs the stored jobs at once, for what has changed while no server ran.
    pub fn start(&mut self, db: &Database) {
        self.match_definitions(db, |_| Duration::ZERO);
    }

    /// Whoever defines a job also runs it, and is told of its rows. So a new one first pauses.
    pub fn adjust(&mut self, db: &Database) {
        self.match_definitions(db, |pause| pause);
    }

    /// Starts and stops threads to match the stored definitions.
    fn match_definitions(&mut self, db: &Database, first_wait: fn(Duration) -> Duration) {
        let Ok(defined) = db.syncs() else { return };
        self.0.retain(|running| {
            if !defined.contains(&running.job) {
                running.order.store(STOP, Ordering::Relaxed);
            }
            !running.thread.is_finished() || running.goes_on()
        });
        for job in defined {
            let has_thread = self.0.iter().any(|it| it.job == job && it.goes_on());
            let Some(pause) = job.pause().filter(|_| !has_thread) else { continue };
            let order = Arc::new(AtomicU8::new(GO_ON));
            let (db, own, orders) = (db.clone(), job.clone(), [order.clone(), order.clone()]);
            let run = move || {
                let [order, stop] = orders;
                let last_order = if is_streamed(&own) { FINISH } else { STOP };
                interrupt::scope(
                    move || stop.load(Ordering::Relaxed) >= last_order,
                    || work(&db, &own, first_wait(pause), pause, &order),
                )
            };
            match std::thread::Builder::new().name("sync".into()).spawn(run) {
                Ok(thread) => self.0.push(Running { job, order, thread }),
                Err(error) => tracing::warn!(%error, "cannot start a sync job"),
            }
        }
    }

    /// Its changes come without any client, so nothing would start the server for them.
    pub fn follow_a_source(&self) -> bool {
        let mut jobs = self.0.iter().map(|running| &running.job);
        jobs.any(|it| {
            it.mode == SyncMode::Continuous && !matches!(it.direction, Direction::ToDelta { .. })
        })
    }

    /// Lets each run end, and writes what is new to Delta, until `should_stop`.
    pub fn finish(self, should_stop: impl Fn() -> bool) {
        while self.0.iter().any(|running| !running.thread.is_finished()) {
            let order = if should_stop() { STOP } else { FINISH };
            self.0.iter().for_each(|running| _ = running.order.fetch_max(order, Ordering::Relaxed));
            std::thread::sleep(NAP / 10);
        }
    }
}
