//! Objects and records under one prefix of a bucket.

mod batches;
mod bucket;
mod hedging;
mod keys;
mod records;
mod restores;
mod version;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use anabranch::{Error, ErrorKind, Result, interrupt};
use anabranch_store::backend::{Object, ObjectId, Outcome, Timings, Write};
use anabranch_store::random_u64;
use futures_util::FutureExt;
use futures_util::future::try_join;
use tokio::runtime::Runtime;

use self::batches::Batches;
use self::bucket::{Bucket, Condition};
pub use self::hedging::Hedging;
use self::records::Records;
use crate::opening::Settings;
use crate::shown;
use crate::storage::{MARK, Stamped, Storage, Traits};

const INTERRUPT_POLL: Duration = Duration::from_millis(100);

const PROBES: &str = "probes/";

struct Parts {
    bucket: Arc<Bucket>,
    batches: Batches,
    records: Records,
}

pub(crate) struct S3 {
    place: String,
    parts: Arc<Parts>,
    /// Only taken when this is dropped.
    runtime: Option<Runtime>,
}

impl S3 {
    pub fn new(settings: &Settings) -> Result<Self> {
        let bucket = Arc::new(Bucket::new(settings)?);
        let (batches, records) = (Batches::new(bucket.clone()), Records::new(bucket.clone()));
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(2).thread_name("anabranch-s3").enable_all().build();
        let runtime = Some(runtime.map_err(|error| Error::io("cannot start a thread", &error))?);
        Ok(Self {
            place: shown(&settings.url),
            parts: Arc::new(Parts { bucket, batches, records }),
            runtime,
        })
    }

    /// The calling thread may be inside another runtime, so it only waits.
    fn call<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Parts>) -> F,
    ) -> Result<T> {
        let (sender, answer) = mpsc::sync_channel(1);
        let work = work(self.parts.clone()).map(move |result| drop(sender.send(result)));
        let task = self.runtime.as_ref().expect("it is not being dropped").spawn(work);
        loop {
            match answer.recv_timeout(INTERRUPT_POLL) {
                Ok(result) => return result.map_err(|error| error.context(&self.place)),
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    interrupt::check().inspect_err(|_| task.abort())?
                }
                Err(_) => {
                    return Err(Error::new(ErrorKind::UnknownOutcome, "a request to S3 panicked"));
                }
            }
        }
    }

    /// [`Self::call`], for what is not from a restored bucket.
    fn look_up<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Parts>) -> F,
    ) -> Result<T> {
        self.call(|it| {
            let work = work(it.clone());
            async move {
                // The first spares the second its round trip, unless the work has taken long.
                let (found, ()) = try_join(work, it.bucket.rule_out_restore()).await?;
                it.bucket.rule_out_restore().await.map(|()| found)
            }
        })
    }
}

async fn require_own_prefix(bucket: &Bucket) -> Result<()> {
    let taken = |why: String| {
        Err(Error::new(ErrorKind::AlreadyExists, format!("{why}; choose another prefix")))
    };
    if let Some(other) = bucket.first_files().await?.iter().find(|it| !it.key.starts_with(PROBES)) {
        return taken(format!("it is not empty, and has {:?}", other.key));
    }
    for folder in [batches::FOLDER, keys::RECORDS, keys::NODES] {
        if bucket.is_under(folder, &keys::key_of(MARK)).await {
            return taken(format!("it is inside another database's {folder}"));
        }
    }
    Ok(())
}

/// A store that ignores the conditions would let two commits both win.
async fn require_conditional_writes(bucket: &Bucket) -> Result<()> {
    let key = format!("{PROBES}{:016x}", random_u64());
    let put = async |body: &str, condition| {
        Ok::<_, Error>(
            bucket.put(&key, body.into(), condition, &mut bucket.attempts()).await?.is_some(),
        )
    };
    let tag = async || {
        Ok::<_, Error>(Condition::Matches(
            bucket.get(&key, None, None).await?.map(|it| it.tag).unwrap_or_default(),
        ))
    };
    put("first", Condition::Absent).await?;
    let first = tag().await?;
    let overwrites = put("second", Condition::Absent).await?;
    put("third", first.clone()).await?;
    let is_sound = !overwrites && tag().await? != first && !put("fourth", first).await?;
    bucket.delete(&key).await?;
    let message =
        "this store does not honour If-Match and If-None-Match on PUT, so commits could be lost";
    is_sound.then_some(()).ok_or_else(|| Error::new(ErrorKind::Format, message))
}

impl Storage for S3 {
    fn traits(&self) -> Traits {
        let [poll, tick, trust, linger] = [100, 1000, 500, 100].map(Duration::from_millis);
        let remnants = "old versions and replicas of the bucket's objects, if it keeps those";
        Traits { timings: Timings { poll, tick, trust, is_remote: true }, linger, remnants }
    }

    fn prepare(&self) -> Result<()> {
        self.call(async |it| {
            require_own_prefix(&it.bucket).await?;
            require_conditional_writes(&it.bucket).await
        })
    }

    fn write(&self, Write { objects, swap, fence, .. }: Write) -> Result<Outcome> {
        let write = async move |it: Arc<Parts>| {
            let upload = it.batches.write(objects);
            match swap {
                Some(swap) => it.records.swap(swap, fence.as_deref(), upload).await,
                None => upload.await.map(|()| Outcome::Done),
            }
        };
        interrupt::shielded(|| self.call(write))
    }

    fn read(&self, name: &str) -> Result<Option<Stamped>> {
        let (is_mark, name) = (name == MARK, name.to_owned());
        let read = async move |it: Arc<Parts>| it.records.read(&name).await;
        // It is read before a database is known to be there, and leads to no object.
        if is_mark { self.call(read) } else { self.look_up(read) }
    }

    fn list(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let prefix = prefix.to_owned();
        self.look_up(async move |it| it.records.list(&prefix).await)
    }

    fn fetch(&self, id: ObjectId, ahead_bytes: usize) -> Result<Vec<Object>> {
        self.look_up(async move |it| it.batches.fetch(id, ahead_bytes).await)
    }

    fn has_object(&self, id: ObjectId) -> Result<bool> {
        self.look_up(async move |it| it.batches.has(id).await)
    }

    fn list_objects(&self) -> Result<Vec<ObjectId>> {
        self.look_up(async |it| it.batches.list().await)
    }

    fn drop_objects(&self, ids: &[ObjectId]) -> Result<()> {
        let ids = ids.to_vec();
        self.call(async move |it| it.batches.remove(&ids).await)
    }

    fn stored_bytes(&self) -> Result<u64> {
        self.call(async |it| {
            Ok(it.bucket.list(batches::FOLDER).await?.iter().map(|file| file.bytes).sum())
        })
    }

    fn reclaim(&self, _: bool) -> Result<()> {
        self.call(async |it| it.records.delete_old_tombstones().await)
    }

    /// Dropping an object has rewritten its batch already.
    fn scrub(&self) -> Result<()> {
        Ok(())
    }

    fn is_restored(&self) -> bool {
        self.parts.bucket.restores.has_happened()
    }

    fn enforce_fences(&self, prefixes: &[&str]) -> Result<()> {
        prefixes
            .iter()
            .map(|it| it.to_string())
            .try_for_each(|prefix| self.call(async move |it| it.records.touch_all(&prefix).await))
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        // A plain drop would panic inside another runtime.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
