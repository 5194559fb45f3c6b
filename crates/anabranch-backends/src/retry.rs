//! Trying again, for a bounded time.

use std::time::{Duration, Instant};

use anabranch::{Error, ErrorKind, Result, interrupt};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// AWS advises sending a small request again after 2 s, and then after 4 s more.
pub(crate) const FIRST_TIMEOUT: Duration = Duration::from_secs(2);
const SLOW_BYTES_PER_SECOND: f64 = (512 << 10) as f64;

/// How much longer a request of this size may take before it counts as hung.
pub(crate) fn upload_time(bytes: usize) -> Duration {
    Duration::from_secs_f64(bytes as f64 / SLOW_BYTES_PER_SECOND)
}

pub(crate) enum Failure {
    /// Another attempt would end the same way.
    Lasting(Error),
    /// The storage has not acted on the request.
    Refused(String),
    /// It may have.
    Unanswered(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

/// The attempts at one request.
pub(crate) struct Attempts {
    started: Instant,
    patience: Duration,
    pause: Duration,
    /// Whether one of them may have taken effect.
    pub is_in_doubt: bool,
}

impl Attempts {
    pub fn new(patience: Duration) -> Self {
        Self { started: Instant::now(), patience, pause: FIRST_PAUSE, is_in_doubt: false }
    }

    /// How long to wait before the next, or the error to give up with.
    pub fn after(&mut self, failure: Failure) -> Result<Duration> {
        self.is_in_doubt |= matches!(failure, Failure::Unanswered(_));
        let why = match failure {
            Failure::Lasting(error) => return Err(error),
            Failure::Refused(why) | Failure::Unanswered(why) => why,
        };
        if self.started.elapsed() >= self.patience {
            let seconds = self.started.elapsed().as_secs();
            return Err(Error::new(
                ErrorKind::Storage,
                format!("it has not worked for {seconds} s: {why}"),
            ));
        }
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        Ok(self.pause.mul_f64(0.5 + fastrand::f64() / 2.0))
    }

    /// It doubles with each attempt that hangs. The last has all of the patience, so that a request
    /// which is only slow can finish.
    fn timeout(&self) -> Duration {
        let elapsed = self.started.elapsed();
        let timeout = elapsed + FIRST_TIMEOUT;
        if elapsed + timeout < self.patience { timeout } else { self.patience }
    }

    /// Each attempt is given its timeout.
    pub fn run<T>(&mut self, mut attempt: impl FnMut(Duration) -> Result<T, Failure>) -> Result<T> {
        loop {
            match attempt(self.timeout()) {
                Ok(value) => return Ok(value),
                Err(failure) => std::thread::sleep(self.after(failure)?),
            }
            interrupt::check()?;
        }
    }
}

pub(crate) fn in_doubt(error: Error) -> Error {
    let message = format!("{error}. The write may have been stored or not; look before you retry");
    Error::new(ErrorKind::UnknownOutcome, message)
}
