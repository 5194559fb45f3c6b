//! The change feed, wherever the database is.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anabranch_store::{Result, Unpoisoned, interrupt};

use super::branch::Branch;
use super::remote::Located::{self, Here};
use crate::context::Context;
use crate::feed::{FeedEntry, FeedOptions, FeedReader};
use crate::protocol::Handle;

const POLL: Duration = Duration::from_millis(50);

/// A branch's changes, in the order of their commits.
pub struct Feed {
    pub(super) branch: Branch,
    pub(super) reader: Located<Box<Mutex<FeedReader>>, Handle>,
}

impl Feed {
    pub(super) fn open(branch: &Branch, context: Context, options: FeedOptions) -> Result<Self> {
        let reader = FeedReader::open(context, branch.view()?, options)?;
        Ok(Self { branch: branch.clone(), reader: Here(Box::new(Mutex::new(reader))) })
    }

    pub(super) fn reader(&self) -> Result<MutexGuard<'_, FeedReader>> {
        Ok(self.reader.here()?.lock().unpoisoned())
    }

    /// The next few entries, or none if there is no news. Asking for them moves the cursor past the
    /// whole commits that were fetched before.
    pub fn fetch(&mut self) -> Result<Vec<FeedEntry>> {
        self.fetch_batch()
    }

    /// [`Self::fetch`], but it waits for news.
    pub fn wait(&mut self) -> Result<Vec<FeedEntry>> {
        loop {
            let entries = self.fetch()?;
            if !entries.is_empty() {
                return Ok(entries);
            }
            interrupt::check()?;
            std::thread::sleep(POLL);
        }
    }

    /// For a reader that stops early: it is done with the first `count` of the last entries.
    pub fn acknowledge(&mut self, count: usize) -> Result<()> {
        self.acknowledge_batch(count)
    }
}
