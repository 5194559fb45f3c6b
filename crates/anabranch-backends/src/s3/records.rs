//! Records, each a file that is swapped by a conditional PUT.
//!
//! - A file names its last writes, so that one whose reply was lost can be looked for.
//! - A deleted record leaves a tombstone. A DELETE has no condition, and MinIO lets `If-Match` pass
//!   on a missing key.
//! - A fence is another file, and cannot be checked in the same step. It is read after the record's
//!   tag, and [`Records::touch_all`] changes every tag that a paused writer may still have.

use std::sync::Arc;
use std::time::Duration;

use anabranch::{Error, ErrorKind, Result, Timestamp};
use anabranch_store::backend::{Outcome, Swap};
use anabranch_store::random_u64;
use futures_util::future::{FusedFuture, FutureExt, try_join};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::bucket::{Bucket, Condition, File, in_parallel};
use super::keys::{folder_of, key_of, name_of};
use super::version::{Body, HEADER_BYTES, REMEMBERED_WRITES, Version};
use crate::node::LIVE_PREFIX;
use crate::retry::{Failure, in_doubt};
use crate::storage::{MARK, Stamped};

const CACHE_BYTES: u64 = 16 << 20;
/// These names are random, and never used again.
const SINGLE_USE: [&str; 2] = ["~live/", "lease/"];
const TOMBSTONE_LIFE: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
struct BySize;

impl Weighter<String, Version> for BySize {
    fn weight(&self, name: &String, version: &Version) -> u64 {
        (size_of::<Version>() + name.len() + version.value().map_or(0, Vec::len)) as u64
    }
}

pub(super) struct Records {
    bucket: Arc<Bucket>,
    last_seen: Cache<String, Version, BySize>,
}

impl Records {
    pub fn new(bucket: Arc<Bucket>) -> Self {
        Self { bucket, last_seen: Cache::with_weighter(1024, CACHE_BYTES, BySize) }
    }

    async fn load(&self, name: &str) -> Result<(Version, Timestamp)> {
        let earlier = self.last_seen.get(name).unwrap_or(Version::NONE);
        let file = self.bucket.get(&key_of(name), None, None).await?;
        let version = file.as_ref().map_or(Ok(Version::NONE), Version::parse)?;
        self.bucket.restores.compare(&earlier, &version)?;
        self.last_seen.insert(name.to_owned(), version.clone());
        Ok((version, file.map(|it| it.time).unwrap_or_default()))
    }

    pub async fn read(&self, name: &str) -> Result<Option<Stamped>> {
        let (version, time) = self.load(name).await?;
        Ok(version.value().map(|bytes| Stamped { bytes: bytes.clone(), time }))
    }

    /// Makes `body` the successor of `base`, unless another is. Also gives the newest version.
    async fn replace(&self, name: &str, base: &Version, body: Body) -> Result<(bool, Version)> {
        let mut next =
            Version { count: base.count + 1, body, has_old_prefix: name == MARK, ..base.clone() };
        next.writes.rotate_right(1);
        next.writes[0] = random_u64();
        let (key, mut attempts) = (key_of(name), self.bucket.attempts());
        let settled = loop {
            match self
                .bucket
                .put(&key, next.to_bytes(), base.condition.clone(), &mut attempts)
                .await
            {
                Ok(Some(tag)) => {
                    next.condition = Condition::Matches(tag);
                    self.last_seen.insert(name.to_owned(), next.clone());
                    let is_heartbeat = name.starts_with(LIVE_PREFIX) && next.value().is_some();
                    self.bucket.restores.note_write(name, &next, is_heartbeat);
                    return Ok((true, next));
                }
                Ok(None) => {}
                Err(error) => break Err(error),
            }
            match self.load(name).await {
                // It clashed with a write that has not ended yet, perhaps our own.
                Ok((now, _)) if now.condition == base.condition => {
                    match attempts.after(Failure::Refused("writes keep clashing".to_owned())) {
                        Ok(pause) => tokio::time::sleep(pause).await,
                        Err(error) => break Err(error),
                    }
                }
                found => break found.map(|it| it.0),
            }
        };
        let now =
            settled.map_err(|error| if attempts.is_in_doubt { in_doubt(error) } else { error })?;
        let is_ours = now.writes.contains(&next.writes[0]);
        if attempts.is_in_doubt
            && !is_ours
            && now.count.saturating_sub(base.count) > REMEMBERED_WRITES as u64
        {
            return Err(in_doubt(Error::new(
                ErrorKind::Storage,
                "a reply was lost, and many writes have followed",
            )));
        }
        Ok((is_ours, now))
    }

    /// The swap comes after `upload`, which is finished whatever its outcome.
    pub async fn swap(
        &self,
        Swap { name, expected, new }: Swap,
        fence: Option<&str>,
        upload: impl Future<Output = Result<()>>,
    ) -> Result<Outcome> {
        let mut upload = std::pin::pin!(upload.fuse());
        let mut finish_upload =
            async || if upload.is_terminated() { Ok(()) } else { upload.as_mut().await };
        let mut base = match self.last_seen.get(&name).filter(|it| it.value() == expected.as_ref())
        {
            Some(version) => version,
            None => self.load(&name).await?.0,
        };
        while base.value() == expected.as_ref() {
            if fence.is_some() && base.body == Body::Gone {
                base = self.replace(&name, &base, Body::Reserved).await?.1;
                continue;
            }
            let is_fenced = async {
                let Some(fence) = fence else { return Ok(false) };
                Ok(self.read(fence).await?.is_none())
            };
            if try_join(is_fenced, finish_upload()).await?.0 {
                return Ok(Outcome::Fenced);
            }
            match self.replace(&name, &base, new.clone().map_or(Body::Gone, Body::Value)).await? {
                (true, _) => return Ok(Outcome::Done),
                (false, now) => base = now,
            }
        }
        finish_upload().await.map(|()| Outcome::Lost)
    }

    /// Each with its name.
    async fn files(&self, prefix: &str) -> Result<Vec<(String, File)>> {
        let files = self.bucket.list(&folder_of(prefix)).await?.into_iter();
        let named = files.filter_map(|file| Some((name_of(&file.key)?, file)));
        Ok(named.filter(|it| it.0.starts_with(prefix)).collect())
    }

    async fn listed(&self, name: String, file: File) -> Result<(String, Version)> {
        let is_current =
            |it: &Version| matches!(&it.condition, Condition::Matches(tag) if *tag == file.tag);
        match self.last_seen.get(&name).filter(is_current) {
            Some(version) => Ok((name, version)),
            None => self.load(&name).await.map(|(version, _)| (name, version)),
        }
    }

    async fn all_but_tombstones(&self, prefix: &str) -> Result<Vec<(String, Version)>> {
        let mut files = self.files(prefix).await?;
        files.retain(|it| it.1.bytes != HEADER_BYTES as u64);
        in_parallel(files.into_iter().map(|(name, file)| self.listed(name, file)).collect()).await
    }

    pub async fn list(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let all = self.all_but_tombstones(prefix).await?.into_iter();
        let mut found: Vec<_> =
            all.filter_map(|(name, it)| Some((name, it.value()?.clone()))).collect();
        found.sort_unstable();
        Ok(found)
    }

    /// If another write comes between, that has changed the tag. But one of an earlier release
    /// leaves the record open to its next.
    async fn touch(&self, name: String, mut version: Version) -> Result<()> {
        loop {
            let body = version.value().cloned().map_or(Body::Gone, Body::Value);
            version = self.replace(&name, &version, body).await?.1;
            if !version.has_old_prefix {
                return Ok(());
            }
        }
    }

    pub async fn touch_all(&self, prefix: &str) -> Result<()> {
        let all = match prefix.ends_with('/') {
            true => self.all_but_tombstones(prefix).await?,
            false => vec![(prefix.to_owned(), self.load(prefix).await?.0)],
        };
        let present = all.into_iter().filter(|it| it.1.body != Body::Gone);
        in_parallel(present.map(|(name, it)| self.touch(name, it)).collect()).await.map(drop)
    }

    pub async fn delete_old_tombstones(&self) -> Result<()> {
        for prefix in SINGLE_USE {
            let files = self.files(prefix).await?;
            let horizon =
                files.iter().map(|it| it.1.time).max().unwrap_or_default().minus(TOMBSTONE_LIFE);
            let old =
                files.iter().filter(|(_, it)| it.bytes == HEADER_BYTES as u64 && it.time < horizon);
            in_parallel(old.map(|it| self.bucket.delete(&it.1.key)).collect()).await?;
        }
        Ok(())
    }
}
