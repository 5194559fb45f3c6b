//! Running the database's sync jobs, each on a thread of its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anabranch::{Database, Direction, ErrorKind, SyncJob, SyncMode, SyncRunner, interrupt};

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

#[derive(Default)]
pub(crate) struct Jobs(HashMap<String, Running>);

fn work(db: &Database, job: &SyncJob, pause: Duration, order: &AtomicU8) {
    let (mut runner, mut backoff) = (SyncRunner::new(db, &job.name), Duration::ZERO);
    let is_outbound = matches!(job.direction, Direction::ToDelta { .. });
    loop {
        let is_last = order.load(Ordering::Relaxed) == FINISH;
        match runner.run(false) {
            Ok(report) => {
                backoff = Duration::ZERO;
                if report.rows > 0 {
                    tracing::debug!(job = job.name, rows = report.rows, "synced");
                }
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => return,
            Err(error) => {
                // The message may quote a row, so it is only in `system.syncs`.
                tracing::warn!(job = job.name, kind = ?error.kind(), "sync failed");
                backoff = (backoff * 2).clamp(Duration::from_secs(1), LONGEST_BACKOFF);
            }
        }
        let ended = Instant::now();
        while ended.elapsed() < pause.max(backoff) && order.load(Ordering::Relaxed) == GO_ON {
            std::thread::sleep(NAP);
        }
        match order.load(Ordering::Relaxed) {
            GO_ON => {}
            FINISH if is_outbound && !is_last => {}
            _ => return,
        }
    }
}

impl Jobs {
    /// Starts and stops threads to match the stored definitions.
    pub fn adjust(&mut self, db: &Database) {
        let Ok(defined) = db.syncs() else { return };
        self.0.retain(|_, running| {
            if !defined.contains(&running.job) {
                running.order.store(STOP, Ordering::Relaxed);
            }
            !running.thread.is_finished() || running.order.load(Ordering::Relaxed) == GO_ON
        });
        for job in defined {
            let Some(pause) = job.pause().filter(|_| !self.0.contains_key(&job.name)) else {
                continue;
            };
            let order = Arc::new(AtomicU8::new(GO_ON));
            let (db, own, orders) = (db.clone(), job.clone(), [order.clone(), order.clone()]);
            let run = move || {
                let [order, stop] = orders;
                interrupt::scope(
                    move || stop.load(Ordering::Relaxed) == STOP,
                    || work(&db, &own, pause, &order),
                )
            };
            match std::thread::Builder::new().name("sync".into()).spawn(run) {
                Ok(thread) => _ = self.0.insert(job.name.clone(), Running { job, order, thread }),
                Err(error) => tracing::warn!(%error, "cannot start a sync job"),
            }
        }
    }

    /// Its changes come without any client, so nothing would start the server for them.
    pub fn follow_a_source(&self) -> bool {
        let mut jobs = self.0.values().map(|running| &running.job);
        jobs.any(|it| {
            it.mode == SyncMode::Continuous && matches!(it.direction, Direction::FromDelta { .. })
        })
    }

    /// Lets each run end, and writes what is new to Delta, until `should_stop`.
    pub fn finish(self, should_stop: impl Fn() -> bool) {
        while self.0.values().any(|running| !running.thread.is_finished()) {
            let order = if should_stop() { STOP } else { FINISH };
            self.0
                .values()
                .for_each(|running| _ = running.order.fetch_max(order, Ordering::Relaxed));
            std::thread::sleep(NAP / 10);
        }
    }
}
