//! Noticing that the bucket has been restored to an earlier state.
//!
//! A record's file lists its last writes, so it shows whether it follows from the one that was seen
//! before. That is checked at each read of a record. But a restore can undo what a node has cached
//! without touching the records that it reads next. So it also keeps reading two *witnesses*: the
//! counter of batch numbers, which must go back before an id can be used again, and its own heartbeat.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anabranch::{Error, Result};
use anabranch_store::{BATCH_COUNTER_RECORD, Unpoisoned};
use futures_util::future::try_join_all;

use super::bucket::File;
use super::keys::key_of;
use super::version::{Body, Version};

/// No request can check one file and change another. So a look at the witnesses counts for this long,
/// which is far less than it takes to restore a bucket.
const TRUSTED_FOR: Duration = Duration::from_millis(250);

pub(super) struct Restores {
    /// Each with its key, as it was last seen.
    witnesses: Mutex<Vec<(String, Version)>>,
    /// When the last look began. It is locked during a look, which the others then share.
    looked_at: futures_util::lock::Mutex<Option<Instant>>,
    has_happened: AtomicBool,
}

impl Restores {
    pub fn new() -> Self {
        let witnesses = Mutex::new(vec![(key_of(BATCH_COUNTER_RECORD), Version::NONE)]);
        Self { witnesses, looked_at: None.into(), has_happened: AtomicBool::new(false) }
    }

    pub fn has_happened(&self) -> bool {
        self.has_happened.load(Ordering::SeqCst)
    }

    /// `earlier` was seen before the request for `now` was sent.
    pub fn compare(&self, earlier: &Version, now: &Version) -> Result<()> {
        // The tombstones of some names are deleted in the end.
        let is_cleared = earlier.body == Body::Gone && now.count == 0;
        self.has_happened.fetch_or(!is_cleared && !now.follows(earlier), Ordering::SeqCst);
        if self.has_happened() { Err(Error::restored()) } else { Ok(()) }
    }

    /// For a record that this node has written.
    pub fn note_write(&self, name: &str, version: &Version, is_heartbeat: bool) {
        let mut witnesses = self.witnesses.lock().unpoisoned();
        if is_heartbeat {
            witnesses.truncate(1);
            witnesses.push((key_of(name), version.clone()));
        } else if name == BATCH_COUNTER_RECORD && version.count > witnesses[0].1.count {
            witnesses[0].1 = version.clone();
        }
    }

    /// Fails if the bucket was restored more than a moment ago.
    pub async fn rule_out<F: Future<Output = Result<Option<File>>>>(
        &self,
        get: impl Fn(String) -> F,
    ) -> Result<()> {
        let asked_at = Instant::now();
        let mut looked_at = self.looked_at.lock().await;
        if self.has_happened() {
            return Err(Error::restored());
        }
        if looked_at.is_some_and(|it| asked_at.saturating_duration_since(it) < TRUSTED_FOR) {
            return Ok(());
        }
        let (started, earlier) = (Instant::now(), self.witnesses.lock().unpoisoned().clone());
        let files = try_join_all(earlier.iter().map(|(key, _)| get(key.clone()))).await?;
        for ((key, earlier), file) in earlier.iter().zip(files) {
            let now = file.as_ref().map_or(Ok(Version::NONE), Version::parse)?;
            self.compare(earlier, &now)?;
            let mut witnesses = self.witnesses.lock().unpoisoned();
            let older = witnesses.iter_mut().find(|it| it.0 == *key && it.1.count < now.count);
            older.into_iter().for_each(|it| it.1 = now.clone());
        }
        *looked_at = Some(started);
        Ok(())
    }
}
