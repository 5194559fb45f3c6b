//! Where data came from: the commit that wrote a row, and what each commit read and wrote.

mod blame;
mod open_lineage;

pub use blame::Blame;
pub(crate) use blame::Blamer;
pub(crate) use open_lineage::lineage_events;
