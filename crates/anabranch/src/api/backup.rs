//! New files that hold a whole database.

use std::path::Path;
use std::time::Duration;

use anabranch_store::backend::{Backend, FileBackend};
use anabranch_store::{Durability, Error, Result, interrupt};

use super::database::Database;
use super::{Options, remote};
use crate::atomic_file::write_new;

impl Database {
    /// Copies the database, with its branches and history, to a new file while writers go on.
    pub fn backup(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        if let Some((scheme, _)) = path.to_str().and_then(|it| it.split_once("://")) {
            return Err(Error::invalid(format!("a backup cannot go to a {scheme}:// URL here")));
        }
        let place = std::path::absolute(path).unwrap_or_else(|_| path.into());
        self.back_up(path, &place.display().to_string())
    }

    /// `place` is where the audit trail says that the copy is.
    pub(super) fn back_up(&self, path: &Path, place: &str) -> Result<()> {
        self.client().is_none().then(|| self.require_admin("backup")).transpose()?;
        write_new(path, "a backup", |partial| match self.client() {
            Some(client) => remote::download_backup(client, partial, place),
            None => self
                .back_up_into(place, || FileBackend::open(partial, true, Duration::MAX))?
                .finish(),
        })
    }

    /// Makes a new file that appears whole, once `fill` has succeeded, or not at all.
    #[doc(hidden)]
    pub fn build<T>(path: &Path, fill: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        write_new(path, "a database", |aside| {
            let durability = Durability::Relaxed;
            let options = Options { durability, automatic_gc: false, ..Options::default() };
            let db = Self::open_with(aside, options)?;
            let (filled, closed) = (fill(&db), interrupt::shielded(|| db.close()));
            let filled = filled?;
            closed
                .and_then(|()| FileBackend::open(aside, false, Duration::MAX)?.finish())
                .map(|()| filled)
        })
    }

    /// Into the empty back end that `create` makes, which it gives back.
    #[doc(hidden)]
    pub fn back_up_into<B: Backend>(
        &self,
        place: &str,
        create: impl FnOnce() -> Result<B>,
    ) -> Result<B> {
        let Some(client) = self.client() else {
            let caller = self.require_admin("backup")?;
            let (target, store) = (create()?, &caller.policies.store);
            store.record_now_if_possible(caller.event("backup").about(place))?;
            return store.copy_to(&target).map(|()| target);
        };
        let folder =
            tempfile::tempdir().map_err(|it| Error::io("cannot use a temporary file", &it))?;
        remote::download_backup(client, &folder.path().join("copy"), place)?;
        let options = Options { automatic_gc: false, ..Options::default() };
        let (copy, target) = (Self::open_with(folder.path().join("copy"), options)?, create()?);
        copy.engine()?.store.copy_to(&target).map(|()| target)
    }
}
