//! A folder on a disk or in a cloud, through blocking calls.

use std::sync::Arc;

use anabranch::{Error, ErrorKind, Result};
use anabranch_backends::credentials::{cause_in, error_code};
use bytes::Bytes;
use delta_kernel::object_store::local::LocalFileSystem;
use delta_kernel::object_store::path::Path;
use delta_kernel::object_store::{self, DynObjectStore, ListResult, ObjectStoreExt, PutMode};
use delta_kernel::{Engine, KernelError};
use delta_kernel_default_engine::executor::TaskExecutor;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use url::Url;

use super::clouds::{Cloud, Lent};
use super::engine::MendedEngine;

#[derive(Clone)]
pub(super) struct Folder {
    /// It ends with a slash.
    pub url: Url,
    store: Arc<DynObjectStore>,
    executor: Arc<TokioMultiThreadExecutor>,
    pub engine: Arc<dyn Engine>,
}

pub(super) fn unusable(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Format, without_reply(&error))
}

/// A store's reply can repeat the request's credentials, and a job's last error is stored.
fn without_reply(error: &impl std::fmt::Display) -> String {
    let text = error.to_string();
    match ["<?xml", "<Error"].iter().filter_map(|it| text.find(it)).min() {
        Some(start) => format!("{}{}", &text[..start], error_code(&text).unwrap_or_default()),
        None => text,
    }
}

fn store_failed(error: object_store::Error) -> Error {
    use object_store::Error::{AlreadyExists, NotFound, PermissionDenied, Unauthenticated};
    if let Some(cause) = cause_in(&error) {
        return cause;
    }
    let text = without_reply(&error);
    let kind = match error {
        NotFound { .. } => ErrorKind::NotFound,
        AlreadyExists { .. } => ErrorKind::AlreadyExists,
        PermissionDenied { .. } | Unauthenticated { .. } => ErrorKind::PermissionDenied,
        // A listing's error has no kind of its own.
        _ if ["code: 401", "code: 403"].iter().any(|it| text.contains(it)) => {
            ErrorKind::PermissionDenied
        }
        _ => ErrorKind::Storage,
    };
    Error::new(kind, text)
}

/// Without the backtrace, which is no part of a message.
pub(super) fn bare(error: KernelError) -> KernelError {
    if let KernelError::Backtraced { source, .. } = error { bare(*source) } else { error }
}

pub(super) fn kernel_failed(error: KernelError) -> Error {
    match bare(error) {
        KernelError::ObjectStore(error) => store_failed(error),
        KernelError::Unsupported(what) => {
            unusable(format_args!("the Delta table has a feature that cannot be read: {what}"))
        }
        error @ KernelError::FileNotFound(_) => Error::not_found(error.to_string()),
        error => unusable(error),
    }
}

pub(super) fn url_of(location: &str) -> Result<Url> {
    let wrong = || {
        Error::invalid(
            "a Delta table is at a path, or at an s3://, abfss:// or gs:// URL with no password or query",
        )
    };
    let mut url = match location.contains("://") || location.starts_with("file:/") {
        true => Url::parse(location).map_err(|_| wrong())?,
        false => {
            let path = std::path::absolute(location)
                .map_err(|error| Error::io(format_args!("{location:?}"), &error))?;
            // Parsing it again resolves any `..`.
            Url::from_directory_path(path)
                .ok()
                .and_then(|it| it.as_str().parse().ok())
                .ok_or_else(wrong)?
        }
    };
    let cloud = Cloud::of(&url);
    // On Azure, a container stands where a user's name would.
    let has_user = !url.username().is_empty() && cloud != Some(Cloud::Azure);
    let is_plain = !has_user && url.password().is_none() && url.query().is_none();
    if !is_plain || (cloud.is_none() && url.scheme() != "file") {
        return Err(wrong());
    }
    url.path_segments_mut().map_err(|()| wrong())?.pop_if_empty().push("");
    Ok(url)
}

fn shown(url: &Url) -> String {
    let path = url.to_file_path().ok().filter(|_| url.scheme() == "file");
    path.map_or_else(|| url.to_string(), |path| path.display().to_string())
        .trim_end_matches('/')
        .to_owned()
}

pub(super) fn absolute(location: &str) -> Result<String> {
    url_of(location).map(|url| shown(&url))
}

impl std::fmt::Display for Folder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&shown(&self.url))
    }
}

impl Folder {
    pub fn open(location: &str, lent: Option<Lent>) -> Result<Self> {
        let url = url_of(location)?;
        let store: Arc<DynObjectStore> = match Cloud::of(&url) {
            Some(cloud) => cloud.connect(&url, lent)?,
            None => Arc::new(LocalFileSystem::new().with_fsync(true)),
        };
        let executor = Arc::new(
            TokioMultiThreadExecutor::new_owned_runtime(Some(2), None).map_err(kernel_failed)?,
        );
        let engine = Arc::new(MendedEngine::new(store.clone(), executor.clone()));
        Ok(Self { url, store, executor, engine })
    }

    pub fn child(&self, name: &str) -> Self {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("it has a path").pop_if_empty().extend([name, ""]);
        Self { url, ..self.clone() }
    }

    /// `name` is relative, and escaped as in a URL.
    fn call<T: Send + 'static, F: Future<Output = object_store::Result<T>> + Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(Arc<DynObjectStore>, Path) -> F,
    ) -> Result<T> {
        let url =
            self.url.join(name).ok().filter(|url| url.as_str().starts_with(self.url.as_str()));
        let url =
            url.ok_or_else(|| unusable(format_args!("the file {name:?} is outside {self}")))?;
        let path = Path::from_url_path(url.path()).map_err(unusable)?;
        self.executor.block_on(work(self.store.clone(), path)).map_err(store_failed)
    }

    pub fn read(&self, name: &str) -> Result<Bytes> {
        self.call(name, |store, path| async move { store.get(&path).await?.bytes().await })
    }

    pub fn has(&self, name: &str) -> Result<bool> {
        match self.call(name, |store, path| async move { store.head(&path).await }) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            found => found.map(|_| true),
        }
    }

    /// Durable when it returns. It fails as `AlreadyExists` rather than overwrite.
    pub fn create(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let bytes = Bytes::from(bytes);
        let payload = bytes.clone().into();
        let put = |store: Arc<DynObjectStore>, path| async move {
            store.put_opts(&path, payload, PutMode::Create.into()).await
        };
        match self.call(name, put) {
            // The request may have been sent twice, and the file be our own.
            Err(error)
                if error.kind() == ErrorKind::AlreadyExists
                    && self.read(name).is_ok_and(|found| found == bytes) =>
            {
                Ok(())
            }
            created => created.map(drop),
        }
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        match self.call(name, |store, path| async move { store.delete(&path).await }) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            deleted => deleted,
        }
    }

    /// What is directly in it.
    pub fn list(&self) -> Result<ListResult> {
        self.call("", |store, path| async move { store.list_with_delimiter(Some(&path)).await })
    }

    /// A write to a disk that is cut short leaves a file `name#1`, which no listing shows.
    pub fn delete_unfinished(&self) -> Result<()> {
        let Some(path) =
            self.url.to_file_path().ok().filter(|it| self.url.scheme() == "file" && it.exists())
        else {
            return Ok(());
        };
        let delete = || {
            std::fs::read_dir(&path)?.try_for_each(|entry| {
                let entry = entry?;
                let is_unfinished = entry.file_name().to_string_lossy().contains('#');
                if is_unfinished { std::fs::remove_file(entry.path()) } else { Ok(()) }
            })
        };
        delete().map_err(|error| Error::io(path.display(), &error))
    }
}
