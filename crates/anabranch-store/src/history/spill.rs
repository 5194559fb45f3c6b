//! Pages that a draft stores ahead of its commit. Many are compressed and written by a thread of
//! their own, while the transaction goes on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};

use super::batch::Batch;
use super::page::Page;
use super::tree::Entry;
use super::volume::Volume;
use crate::process::Process;
use crate::{Error, ErrorKind, Result};

const PAGES_WORTH_A_THREAD: usize = 256;

pub(super) type Pages = BTreeMap<u32, Arc<Page>>;
/// Where each page is now, and what keeps them from collection.
type Stored = (Vec<(u32, Option<Entry>)>, Batch);

pub(super) struct Spill {
    pub pages: Arc<Pages>,
    worker: Option<JoinHandle<Result<Stored>>>,
    stored: Option<Result<Stored>>,
    process: Process,
}

fn store(base: &Volume, pages: &Pages, keeps_cached: bool) -> Result<Stored> {
    let mut batch = Batch::new(&base.store);
    let store = |(index, page): (&u32, &Arc<Page>)| {
        Ok((*index, base.store_page(&mut batch, *index, page, keeps_cached)?))
    };
    let entries = pages.iter().map(store).collect::<Result<_>>()?;
    batch.flush().map(|()| (entries, batch))
}

impl Spill {
    pub fn start(base: &Volume, pages: Pages, keeps_cached: bool) -> Self {
        let pages = Arc::new(pages);
        let spawn = || {
            let (base, pages) = (base.clone(), pages.clone());
            let thread = Builder::new().name("anabranch-spill".into());
            thread.spawn(move || store(&base, &pages, keeps_cached)).ok()
        };
        let worker = (pages.len() >= PAGES_WORTH_A_THREAD).then(spawn).flatten();
        let stored = worker.is_none().then(|| store(base, &pages, keeps_cached));
        Self { pages, worker, stored, process: Process::current() }
    }

    pub fn is_done(&self) -> bool {
        self.worker.as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub fn wait(mut self) -> Result<Stored> {
        let stored = self.stored.take().or_else(|| self.worker.take()?.join().ok());
        stored.unwrap_or_else(|| Err(Error::new(ErrorKind::Internal, "storing pages panicked")))
    }
}

impl Drop for Spill {
    /// Nothing may still be writing once a transaction has been rolled back.
    fn drop(&mut self) {
        match self.worker.take() {
            Some(worker) if self.process.is_current() => drop(worker.join()),
            inherited => std::mem::forget(inherited),
        }
    }
}
