//! The change feed, wherever the database is.

use std::time::Duration;

use anabranch_store::{Result, interrupt};

use super::branch::Branch;
use super::database::Database;
use super::remote::Located::{self, Here, There};
use super::remote::{Handle, calls, forward};
use crate::feed::{FeedEntry, FeedOptions, FeedReader, drop_cursor};

const POLL: Duration = Duration::from_millis(50);

/// A branch's changes, in the order of their commits.
pub struct Feed {
    db: Database,
    reader: Located<Box<FeedReader>, Handle>,
}

impl Branch {
    pub fn changes(&self, options: FeedOptions) -> Result<Feed> {
        let reader = match self.db.client() {
            Some(client) => {
                let feed = client.new_handle();
                client.call(calls::OpenFeed {
                    feed: feed.clone(),
                    branch: self.named(),
                    options,
                })?;
                There(feed)
            }
            None => Here(Box::new(FeedReader::open(self.db.context()?, self.view()?, options)?)),
        };
        Ok(Feed { db: self.db.clone(), reader })
    }

    /// Forgets a cursor of the change feed, and lets go of the history that it kept.
    pub fn drop_cursor(&self, name: &str) -> Result<()> {
        forward!(self.db, calls::DropCursor { branch: self.named(), name: name.into() });
        drop_cursor(&self.db.context()?, &self.view()?, name)
    }
}

impl Feed {
    /// The next few entries, or none if there is no news. Asking for them moves the cursor past the
    /// whole commits that were fetched before.
    pub fn fetch(&mut self) -> Result<Vec<FeedEntry>> {
        match &mut self.reader {
            Here(reader) => self.db.engine().and_then(|_| reader.fetch()),
            There(feed) => self.db.remote()?.call(calls::FetchFeed { feed: feed.clone() }),
        }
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
        match &mut self.reader {
            Here(reader) => self.db.engine().and_then(|_| reader.acknowledge(count)),
            There(feed) => self.db.remote()?.call(calls::Acknowledge { feed: feed.clone(), count }),
        }
    }
}
