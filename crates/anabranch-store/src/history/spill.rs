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
    /// `None` once it has been waited for.
    progress: Option<Progress>,
    process: Process,
}

enum Progress {
    Running(JoinHandle<Result<Stored>>),
    Done(Result<Stored>),
}

fn store(base: &Volume, pages: &Pages, keeps_cached: bool) -> Result<Stored> {
    let mut batch = Batch::new(&base.store);
    let store = |(index, page): (&u32, &Arc<Page>)| {
        Ok((*index, base.store_page(&mut batch, *index, page, keeps_cached)?))
    };
    let entries: Vec<_> = pages.iter().map(store).collect::<Result<_>>()?;
    // A large deletion spills too, and the pages that it has freed are zeros.
    let is_deletion = entries.iter().filter(|it| it.1.is_none()).count() > entries.len() / 2;
    batch.flush_as(is_deletion).map(|()| (entries, batch))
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
        let here = || Progress::Done(store(base, &pages, keeps_cached));
        let progress = Some(worker.map_or_else(here, Progress::Running));
        Self { pages, progress, process: Process::current() }
    }

    pub fn is_done(&self) -> bool {
        !matches!(&self.progress, Some(Progress::Running(worker)) if !worker.is_finished())
    }

    pub fn wait(mut self) -> Result<Stored> {
        let stored = self.progress.take().and_then(|progress| match progress {
            Progress::Running(worker) => worker.join().ok(),
            Progress::Done(stored) => Some(stored),
        });
        stored.unwrap_or_else(|| Err(Error::new(ErrorKind::Internal, "storing pages panicked")))
    }
}

impl Drop for Spill {
    /// Nothing may still be writing once a transaction has been rolled back.
    fn drop(&mut self) {
        match self.progress.take() {
            inherited if !self.process.is_current() => std::mem::forget(inherited),
            Some(Progress::Running(worker)) => drop(worker.join()),
            _ => {}
        }
    }
}
