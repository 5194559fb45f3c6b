//! The database file as one connection sees it: a draft of some version of a volume.
//!
//! SQLite keeps its page cache while the header's change counter is unchanged, and its parsed
//! schema while the schema cookie is. Two branches can reach the same values with different
//! contents, so stored pages hold zeros there, and each connection is shown values of its own.

use std::mem::MaybeUninit;

use anabranch_store::backend::ObjectId;
use anabranch_store::{
    Draft, Error, ErrorKind, FutureVersion, PAGE_SIZE, Result, VersionId, Volume,
};

use super::Contents;
use super::recent::{RecentPages, SharedPage};

const CHANGE_COUNTER: usize = 24;
const SCHEMA_COOKIE: usize = 40;
/// Must repeat the change counter, or SQLite distrusts the header's page count.
const VERSION_VALID_FOR: usize = 92;
const PAGE_BYTES: u64 = PAGE_SIZE as u64;
/// A copy pays only in a transaction that is long enough to use the page again.
const LOANS_TO_A_WRITER: u32 = 32;

#[derive(Default)]
pub(in crate::sql) struct Pager {
    draft: Option<Draft>,
    pub writable: bool,
    /// Whether SQLite has committed the writes in the draft.
    pub committed: bool,
    /// The cause of the I/O error that SQLite was last given.
    pub failure: Option<Error>,
    /// What SQLite's caches hold, if that is known.
    cached_version: Option<VersionId>,
    /// After a commit they hold its result instead.
    cached_draft: Option<FutureVersion>,
    pub cached_schema: Option<Option<ObjectId>>,
    /// Makes the transaction count as a change of schema, although SQLite's cookie stays.
    pub schema_touched: bool,
    /// Hides the journal from SQLite, so that a rollback copies no pages.
    pub(super) is_abandoned: bool,
    /// How many more pages a writer may borrow.
    loans_left: u32,
    change_counter: u32,
    schema_cookie: u32,
    cookie_at_start: u32,
    recent: RecentPages,
}

impl Pager {
    pub fn cached_version(&self) -> Option<VersionId> {
        self.cached_draft.as_ref().map_or(self.cached_version, |it| it.get().copied())
    }

    /// Shows `volume` from now on. True if its schema may differ from the one SQLite has parsed.
    pub fn point_at(&mut self, volume: Volume) -> bool {
        let new_schema = self.cached_schema != Some(volume.schema_id());
        if new_schema {
            self.schema_cookie = self.schema_cookie.wrapping_add(1);
        }
        if new_schema || self.cached_version() != volume.image() {
            // SQLite may be one ahead of us, after a commit that failed part way.
            self.change_counter = self.change_counter.wrapping_add(2);
        }
        (self.cached_version, self.cached_schema) = (volume.image(), Some(volume.schema_id()));
        self.cached_draft = None;
        (self.committed, self.failure, self.cookie_at_start) = (false, None, self.schema_cookie);
        (self.writable, self.schema_touched) = (false, false);
        (self.draft, self.loans_left) = (Some(Draft::new(volume)), LOANS_TO_A_WRITER);
        new_schema
    }

    /// For when the ids of versions have come to mean other data.
    pub fn forget_caches(&mut self) {
        (self.cached_version, self.cached_draft, self.cached_schema) = (None, None, None);
        self.recent = RecentPages::default();
    }

    pub fn schema_changed(&self) -> bool {
        self.schema_touched || self.schema_cookie != self.cookie_at_start
    }

    pub fn abandon(&mut self) {
        (self.is_abandoned, self.cached_version, self.cached_draft) = (true, None, None);
    }

    /// Lets go of the volume. Returns the draft if it holds committed writes.
    pub fn release(&mut self) -> Option<Draft> {
        (self.writable, self.is_abandoned) = (false, false);
        if self.schema_changed() {
            self.cached_schema = None;
        }
        let mut draft = self.draft.take().filter(Draft::was_written)?;
        (self.cached_version, self.cached_draft) = (None, Some(draft.outcome()));
        self.committed.then_some(draft)
    }

    /// What the open transaction began on, unless an earlier one has been committed to the draft.
    pub(super) fn start(&self) -> Option<&Volume> {
        self.draft.as_ref().filter(|_| !self.committed).map(Draft::base)
    }

    /// A page for SQLite to read in place. Without one it reads a copy, and keeps that in its own cache.
    pub(super) fn lend(&mut self, offset: u64) -> Result<Option<SharedPage>> {
        let index = (offset / PAGE_BYTES) as u32;
        let is_in_base =
            |draft: &&Draft| !draft.was_written() && (1..draft.page_count()).contains(&index);
        let Some(base) = self.draft.as_ref().filter(is_in_base).map(Draft::base) else {
            return Ok(None);
        };
        if !self.writable {
            return self.recent.get(base, index).map(Some);
        }
        let Some(loans_left) = self.loans_left.checked_sub(1) else { return Ok(None) };
        self.loans_left = loans_left;
        self.recent.get_once(base, index).map(Some)
    }

    fn only_reads(&self) -> bool {
        !self.writable && !self.draft.as_ref().is_some_and(Draft::was_written)
    }

    fn draft(&mut self) -> Result<&mut Draft> {
        self.draft.as_mut().ok_or_else(|| unexpected("write outside a transaction"))
    }
}

fn unexpected(what: &str) -> Error {
    Error::new(ErrorKind::Internal, format!("SQLite made an unexpected {what}"))
}

fn field(page: &mut [u8; PAGE_SIZE], offset: usize) -> &mut [u8; 4] {
    page[offset..].first_chunk_mut().expect("the header is inside the first page")
}

impl Contents for Pager {
    fn read(&mut self, offset: u64, out: &mut [MaybeUninit<u8>]) -> Result<bool> {
        let (index, start) = ((offset / PAGE_BYTES) as u32, (offset % PAGE_BYTES) as usize);
        let Some(draft) = self.draft.as_ref().filter(|draft| index < draft.page_count()) else {
            out.fill(MaybeUninit::new(0));
            return Ok(false);
        };
        let page = match self.only_reads() {
            true => self.recent.get(draft.base(), index)?,
            false => draft.page_or(index, |base, index| self.recent.get_once(base, index))?,
        };
        let part =
            page.get(start..start + out.len()).ok_or_else(|| unexpected("read across pages"))?;
        let out = out.write_copy_of_slice(part);
        let own_fields = [
            (CHANGE_COUNTER, self.change_counter),
            (VERSION_VALID_FOR, self.change_counter),
            (SCHEMA_COOKIE, self.schema_cookie),
        ];
        for (field, value) in own_fields.into_iter().filter(|_| index == 0) {
            let place = field.checked_sub(start).and_then(|at| out.get_mut(at..at + 4));
            place.into_iter().for_each(|place| place.copy_from_slice(&value.to_be_bytes()));
        }
        Ok(true)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let (Ok(page), 0) = (<&[u8; PAGE_SIZE]>::try_from(bytes), offset % PAGE_BYTES) else {
            return Err(unexpected("partial write"));
        };
        if offset > 0 {
            return self.draft()?.write_page((offset / PAGE_BYTES) as u32, page);
        }
        let mut page = *page;
        let mut take = |offset| u32::from_be_bytes(std::mem::take(field(&mut page, offset)));
        (self.change_counter, self.schema_cookie) = (take(CHANGE_COUNTER), take(SCHEMA_COOKIE));
        take(VERSION_VALID_FOR);
        self.draft()?.write_page(0, &page)
    }

    fn truncate(&mut self, length: u64) -> Result<()> {
        self.draft()?.truncate(length.div_ceil(PAGE_BYTES) as u32);
        Ok(())
    }

    fn length(&self) -> u64 {
        self.draft.as_ref().map_or(0, |draft| u64::from(draft.page_count()) * PAGE_BYTES)
    }
}
