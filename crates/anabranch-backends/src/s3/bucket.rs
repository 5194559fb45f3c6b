//! Single requests, with retries. The library's own would hide that a write is in doubt.

use std::ops::Range;
use std::time::Instant;

use anabranch::{Error, ErrorKind, Result, Timestamp};
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, S3ConditionalPut};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{
    GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutPayload, RetryConfig,
    UpdateVersion,
};

use super::hedging::Hedging;
use super::restores::Restores;
use crate::credentials::{cause_in, s3_builder};
use crate::opening::Settings;
use crate::retry::{Attempts, FIRST_TIMEOUT, Failure};

const PARALLEL_REQUESTS: usize = 32;
const FILES_PER_PAGE: usize = 1000;

#[derive(Clone, PartialEq)]
pub(super) enum Condition {
    None,
    Absent,
    Matches(String),
}

pub(super) struct File {
    /// Under the database's prefix.
    pub key: String,
    pub tag: String,
    pub bytes: u64,
    pub time: Timestamp,
    /// Empty in a listing.
    pub content: Vec<u8>,
}

pub(super) struct Bucket {
    store: AmazonS3,
    prefix: Path,
    patience: std::time::Duration,
    pub restores: Restores,
}

/// Only the reply's code is shown, since its body can repeat the request's credentials.
fn classify(error: object_store::Error) -> Failure {
    use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
    match cause_in(&error) {
        Some(cause) if cause.kind() == ErrorKind::Storage => {
            return Failure::Refused(cause.message().to_owned());
        }
        Some(cause) => return cause.into(),
        None => {}
    }
    let text = error.to_string();
    let between =
        |start: &str, end: char| Some(text.split_once(start)?.1.split(end).next()?.to_owned());
    let (code, status) = (between("<Code>", '<'), between("status code: ", ':'));
    let cause =
        std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source()).last();
    let why =
        code.clone().or(status.clone()).or(cause.map(ToString::to_string)).unwrap_or_default();
    let lasting = |kind, advice: &str| Error::new(kind, format!("S3 says {why}{advice}")).into();
    match (&error, code.as_deref(), status.as_deref().and_then(|it| it.get(..3))) {
        (_, Some("RequestTimeTooSkewed"), _) => {
            lasting(ErrorKind::Storage, "; set this machine's clock")
        }
        (_, Some("RequestTimeout" | "IncompleteBody"), _) | (.., Some("408" | "429")) => {
            Failure::Refused(why)
        }
        (_, Some("SlowDown"), _) => Failure::Refused(why),
        (PermissionDenied { .. } | Unauthenticated { .. }, ..) | (.., Some("401" | "403")) => {
            lasting(
                ErrorKind::PermissionDenied,
                "; check the AWS_* variables or profile, and the bucket's policy",
            )
        }
        (NotFound { .. }, ..) | (.., Some("404")) => lasting(ErrorKind::NotFound, ""),
        (.., Some(status)) if !status.starts_with('5') || status == "501" => {
            lasting(ErrorKind::Storage, "; check AWS_REGION and AWS_ENDPOINT_URL")
        }
        _ if why.contains("scheme") => {
            Error::invalid("an http:// endpoint takes AWS_ALLOW_HTTP=true").into()
        }
        _ if why.contains("Connection refused") || text.contains("(Connect)") => {
            Failure::Refused(why)
        }
        _ => Failure::Unanswered(why),
    }
}

/// `None` if the key is missing or the condition false, which are answers and no failures.
fn answered<T>(result: object_store::Result<T>) -> Result<Option<T>, Failure> {
    use object_store::Error::{AlreadyExists, NotFound, NotModified, Precondition};
    match result {
        Err(error) if error.to_string().contains("NoSuchBucket") => {
            Err(Error::not_found("there is no such bucket").into())
        }
        Err(NotFound { .. } | Precondition { .. } | AlreadyExists { .. } | NotModified { .. }) => {
            Ok(None)
        }
        other => other.map(Some).map_err(classify),
    }
}

/// In order.
pub(super) async fn in_parallel<T>(tasks: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(tasks).buffered(PARALLEL_REQUESTS).try_collect().await
}

impl Bucket {
    pub fn new(settings: &Settings) -> Result<Self> {
        let wrong = || {
            Error::invalid(
                "an S3 URL looks like s3://bucket/prefix; credentials go in AWS_* variables",
            )
        };
        let place = settings.url["s3://".len()..].split('?').next().unwrap_or_default();
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        if bucket.is_empty() || bucket.contains(':') || place.contains('@') {
            return Err(wrong());
        }
        let builder = s3_builder()?
            .with_bucket_name(bucket)
            .with_conditional_put(S3ConditionalPut::ETagMatch)
            .with_http_connector(Hedging { patience: settings.patience })
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() });
        let store = builder.build().map_err(|error| Error::invalid(error.to_string()))?;
        Ok(Self {
            store,
            prefix: Path::parse(prefix).map_err(|_| wrong())?,
            patience: settings.patience,
            restores: Restores::new(),
        })
    }

    pub fn attempts(&self) -> Attempts {
        Attempts::new(self.patience)
    }

    fn path(&self, key: &str) -> Path {
        key.split('/').fold(self.prefix.clone(), Path::join)
    }

    fn file(&self, meta: ObjectMeta, content: Vec<u8>) -> File {
        let key =
            meta.location.as_ref()[self.prefix.as_ref().len()..].trim_start_matches('/').to_owned();
        let time = Timestamp::from_micros(meta.last_modified.timestamp_micros());
        File { key, tag: meta.e_tag.unwrap_or_default(), bytes: meta.size, time, content }
    }

    async fn retried<T, F: Future<Output = object_store::Result<T>>>(
        attempts: &mut Attempts,
        attempt: impl Fn() -> F,
    ) -> Result<Option<T>> {
        loop {
            if let Some(answer) = Self::try_once(attempts, attempt()).await? {
                return Ok(answer);
            }
        }
    }

    /// `None` if it is to be tried again.
    async fn try_once<T>(
        attempts: &mut Attempts,
        attempt: impl Future<Output = object_store::Result<T>>,
    ) -> Result<Option<Option<T>>> {
        let started = Instant::now();
        let reply = attempt.await;
        // It may have been sent twice, and the copy that got no reply may have taken effect.
        attempts.is_in_doubt |= started.elapsed() >= FIRST_TIMEOUT;
        match answered(reply) {
            Ok(answer) => return Ok(Some(answer)),
            Err(failure) => tokio::time::sleep(attempts.after(failure)?).await,
        }
        Ok(None)
    }

    /// [`Self::retried`], for a request that changes the bucket. The outage may have been a restore.
    async fn change<T, F: Future<Output = object_store::Result<T>>>(
        &self,
        attempts: &mut Attempts,
        attempt: impl Fn() -> F,
    ) -> Result<Option<T>> {
        loop {
            self.rule_out_restore().await?;
            if let Some(answer) = Self::try_once(attempts, attempt()).await? {
                return Ok(answer);
            }
        }
    }

    pub async fn rule_out_restore(&self) -> Result<()> {
        self.restores.rule_out(|key| async move { self.get(&key, None, None).await }).await
    }

    /// `None` if it is missing, or no longer has `tag`.
    pub async fn get(
        &self,
        key: &str,
        range: Option<Range<usize>>,
        tag: Option<&str>,
    ) -> Result<Option<File>> {
        let (path, range) =
            (self.path(key), range.map(|it| (it.start as u64..it.end as u64).into()));
        let options =
            GetOptions { range, if_match: tag.map(str::to_owned), ..GetOptions::default() };
        let get = || async {
            let found = self.store.get_opts(&path, options.clone()).await?;
            Ok(self.file(found.meta.clone(), found.bytes().await?.into()))
        };
        Self::retried(&mut self.attempts(), get).await
    }

    /// Gives the new tag, or `None` if the condition was false, perhaps through an earlier attempt.
    pub async fn put(
        &self,
        key: &str,
        content: Vec<u8>,
        condition: Condition,
        attempts: &mut Attempts,
    ) -> Result<Option<String>> {
        let (path, payload) = (self.path(key), PutPayload::from(content));
        let mode = match condition {
            Condition::None => PutMode::Overwrite,
            Condition::Absent => PutMode::Create,
            Condition::Matches(tag) => {
                PutMode::Update(UpdateVersion { e_tag: Some(tag), version: None })
            }
        };
        let put = || self.store.put_opts(&path, payload.clone(), mode.clone().into());
        Ok(self.change(attempts, put).await?.map(|it| it.e_tag.unwrap_or_default()))
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        let path = self.path(key);
        self.change(&mut self.attempts(), || self.store.delete(&path)).await.map(drop)
    }

    pub async fn list(&self, folder: &str) -> Result<Vec<File>> {
        self.list_up_to(self.path(folder), usize::MAX).await
    }

    pub async fn first_files(&self) -> Result<Vec<File>> {
        self.list_up_to(self.prefix.clone(), FILES_PER_PAGE).await
    }

    /// Each page is retried by itself, so a listing may take any time.
    async fn list_up_to(&self, path: Path, count: usize) -> Result<Vec<File>> {
        let prefix = (!path.as_ref().is_empty()).then(|| format!("{path}/"));
        let (mut files, mut options) = (Vec::new(), PaginatedListOptions::default());
        loop {
            let list = || self.store.list_paginated(prefix.as_deref(), options.clone());
            let page = Self::retried(&mut self.attempts(), list).await?;
            let page = page.ok_or_else(|| Error::not_found("there is no such bucket"))?;
            files.extend(page.result.objects.into_iter().map(|meta| self.file(meta, Vec::new())));
            options.page_token = page.page_token.filter(|it| !it.is_empty());
            if options.page_token.is_none() || files.len() >= count {
                return Ok(files);
            }
        }
    }

    /// Whether the prefix runs through a `folder` that has `key` beside it, as far as can be seen.
    pub async fn is_under(&self, folder: &str, key: &str) -> bool {
        let mut above = Path::default();
        for part in self.prefix.parts() {
            let beside = key.split('/').fold(above.clone(), Path::join);
            if part.as_ref() == folder && self.store.head(&beside).await.is_ok() {
                return true;
            }
            above = above.join(part);
        }
        false
    }
}
