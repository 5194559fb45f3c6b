//! The upper pages of the trees that a connection has last read, and the page map on the way to
//! the others. SQLite asks anew, at each use, for a page that it reads in place.

use std::sync::Arc;

use anabranch_store::{PAGE_SIZE, RecentNodes, Result, VersionId, Volume};

const SLOTS: usize = 256;
const INTERIOR_PAGE_TYPES: [u8; 2] = [2, 5];

pub(super) type SharedPage = Arc<[u8; PAGE_SIZE]>;

#[derive(Default)]
pub(super) struct RecentPages {
    version: Option<VersionId>,
    slots: Vec<Option<(u32, SharedPage)>>,
    nodes: RecentNodes,
}

impl RecentPages {
    /// For a writer, whose next transaction is on another version.
    pub fn get_once(&mut self, volume: &Volume, index: u32) -> Result<SharedPage> {
        volume.page_through(&mut self.nodes, index)
    }

    pub fn get(&mut self, volume: &Volume, index: u32) -> Result<SharedPage> {
        if self.version != volume.image() || self.slots.is_empty() {
            self.version = volume.image();
            self.slots.clear();
            self.slots.resize(SLOTS, None);
        }
        match &mut self.slots[index as usize % SLOTS] {
            Some((known, page)) if *known == index => Ok(page.clone()),
            slot => volume.page_through(&mut self.nodes, index).inspect(|page| {
                if index == 0 || INTERIOR_PAGE_TYPES.contains(&page[0]) {
                    *slot = Some((index, page.clone()));
                }
            }),
        }
    }
}
