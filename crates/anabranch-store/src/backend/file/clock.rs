//! The file system's clock, for a process whose own is wrong.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};

use super::pairing::index_path;
use crate::{Clock, CorrectedClock, Timestamp};

struct FileClock {
    /// The log's index, whose times mean nothing to anyone else.
    index: PathBuf,
    corrected: CorrectedClock,
}

impl FileClock {
    /// Has the file system stamp the index. That fails for a reader that may not write.
    fn ask(&self) {
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        let times = Timestamps { last_access: now, last_modification: now };
        if utimensat(CWD, &self.index, &times, AtFlags::empty()).is_ok()
            && let Ok(index) = self.index.metadata()
        {
            let micros = index.mtime().saturating_mul(1_000_000);
            let time = Timestamp::from_micros(micros.saturating_add(index.mtime_nsec() / 1000));
            self.corrected.note(time, Instant::now());
        }
    }
}

impl Clock for FileClock {
    fn now(&self) -> Timestamp {
        // An earlier answer falls behind while the machine sleeps.
        self.ask();
        self.corrected.now()
    }
}

/// A clock that is right is given back as it is, so it costs no more to read.
pub(super) fn corrected(database: &Path, local: Arc<dyn Clock>) -> Arc<dyn Clock> {
    if !local.is_system() {
        return local;
    }
    let clock =
        FileClock { index: index_path(database), corrected: CorrectedClock::new(local.clone()) };
    clock.ask();
    if clock.corrected.is_off() { Arc::new(clock) } else { local }
}
