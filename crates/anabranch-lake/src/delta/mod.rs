//! Delta Lake, in both directions.
//!
//! `delta_kernel` reads every table, and writes our checkpoints. Commits are written here: they keep
//! to the oldest protocol, which any engine reads, and a removed file leaves no statistics behind,
//! which an erasure needs.

mod clouds;
mod engine;
mod erase;
mod fields;
mod files;
mod history;
mod inbound;
mod mirror;
mod outbound;
mod sink;
mod source;
mod storage;
mod table;
mod tampering;
mod unity;
mod upkeep;

use anabranch::lake::{Connector, Erasing, Worker};
use anabranch::{Direction, Error, Result, SyncJob, SyncMode, UnityCatalog};

pub(crate) struct Delta;

impl Connector for Delta {
    fn locate(&self, job: &SyncJob) -> Result<String> {
        job.catalog.iter().try_for_each(|catalog| unity::check_url(&catalog.url).map(drop))?;
        let schema = job.catalog.as_ref().map(|UnityCatalog { schema, .. }| schema.as_deref());
        let has_parts =
            |name: &str, count| name.split('.').filter(|it| !it.is_empty()).count() == count;
        let wrong = match (&job.direction, schema) {
            (Direction::FromDelta { key, .. }, _) if key.is_empty() => "name the key's columns",
            (Direction::FromDelta { .. }, Some(None)) if has_parts(&job.location, 3) => {
                return Ok(job.location.clone());
            }
            (Direction::FromDelta { .. }, Some(_)) => {
                "with a catalog, the source is catalog.schema.table"
            }
            (Direction::ToDelta { .. }, _) if job.mode == SyncMode::Snapshot => {
                "a sync to Delta keeps a history, so it is triggered or continuous"
            }
            (_, Some(schema)) if !schema.is_some_and(|it| has_parts(it, 2)) => {
                "name where the catalog is to list the tables, as catalog.schema"
            }
            _ => return storage::absolute(&job.location),
        };
        Err(Error::invalid(wrong))
    }

    fn open(&self, job: &SyncJob) -> Result<Box<dyn Worker>> {
        Ok(match &job.direction {
            Direction::FromDelta { table, key } => {
                Box::new(inbound::Inbound::open(job, table, key)?)
            }
            _ => Box::new(outbound::Outbound::open(job)?),
        })
    }

    fn erase(&self, job: &SyncJob, note: &[u8], erasing: &Erasing) -> Result<Vec<String>> {
        erase::erase(job, &outbound::written_folders(note)?, erasing)
    }
}
