//! Writing a file so that it is either whole or not there.

use std::fs::File;
use std::path::Path;

use anabranch_store::{Error, ErrorKind, Result};

/// `write` makes the file under another name. `what` says what it is, such as "a backup".
pub fn write_new<T>(path: &Path, what: &str, write: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let failed =
        |error| Error::io(format_args!("cannot write {what} to {}", path.display()), &error);
    if path.symlink_metadata().is_ok() {
        let message = format!("{} already exists; {what} never overwrites a file", path.display());
        return Err(Error::new(ErrorKind::AlreadyExists, message));
    }
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let scratch =
        tempfile::Builder::new().prefix(".anabranch-").tempdir_in(folder).map_err(failed)?;
    let partial = scratch.path().join("partial");
    let written = write(&partial)?;
    File::open(&partial).and_then(|file| file.sync_all()).map_err(failed)?;
    tempfile::TempPath::try_from_path(partial)
        .map_err(failed)?
        .persist_noclobber(path)
        .map_err(|error| failed(error.error))?;
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed).map(|()| written)
}
