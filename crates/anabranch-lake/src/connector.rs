//! What the core calls to run sync jobs. Each call goes to Delta Lake or to PostgreSQL.

use anabranch::lake::{Connector, Erasing, Follower, Following, IdleSessions, Upstream, Worker};
use anabranch::{Result, SyncJob};

use crate::delta::Delta;
use crate::postgres;

pub(crate) struct Lake;

impl Connector for Lake {
    fn locate(&self, job: &SyncJob) -> Result<String> {
        if job.is_from_postgres() { postgres::locate(job) } else { Delta.locate(job) }
    }

    fn open(&self, job: &SyncJob) -> Result<Box<dyn Worker>> {
        Delta.open(job)
    }

    fn erase(&self, job: &SyncJob, note: &[u8], erasing: &Erasing) -> Result<Vec<String>> {
        Delta.erase(job, note, erasing)
    }

    fn admit(&self, job: &SyncJob, given: &str) -> Result<()> {
        if job.is_from_postgres() { postgres::admit(job, given) } else { Ok(()) }
    }

    fn follower(&self, following: Following) -> Result<Box<dyn Follower>> {
        Ok(Box::new(postgres::follower::LogFollower::new(following)))
    }

    fn upstream(&self, following: Following, idle: &IdleSessions) -> Result<Box<dyn Upstream>> {
        Ok(Box::new(postgres::write_back::Session::open(following, idle)))
    }

    fn release(&self, following: &Following) -> Result<()> {
        postgres::slot::release(following)
    }

    fn retained_bytes(&self, job: &SyncJob) -> Option<i64> {
        job.has_slot().then(|| postgres::slot::retained_bytes(job))?
    }
}
