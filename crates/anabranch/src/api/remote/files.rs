//! Calls with a file. It is always the client's, and travels in pieces: no client names a path on
//! the server.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use anabranch_store::message::encode;
use anabranch_store::{Error, Result};
use serde_bytes::ByteBuf;
use tempfile::TempDir;

use super::calls::calls;
use super::{Call, SnapshotName, Subject};
use crate::api::Snapshot;
use crate::protocol::{Client, ONCE, Question, ask, unexpected};
use crate::sql::{ImportedTable, copy_source};

/// Below the least limit on a message that a server can be given.
const PIECE_BYTES: u64 = 60_000;

fn failed(error: std::io::Error) -> Error {
    Error::io("cannot use a temporary file", &error)
}

fn next_piece(file: &File) -> Result<ByteBuf> {
    let mut piece = Vec::new();
    file.take(PIECE_BYTES).read_to_end(&mut piece).map_err(failed)?;
    Ok(piece.into())
}

fn send_file(write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let folder = TempDir::new().map_err(failed)?;
    let path = folder.path().join("file");
    write(&path)?;
    let file = File::open(path).map_err(failed)?;
    while let Some(piece) = Some(next_piece(&file)?).filter(|piece| !piece.is_empty()) {
        ask::<()>(Question::TakeBytes(piece))?;
    }
    Ok(())
}

calls! { it:
    /// `place` is only for the audit trail.
    Backup { place: String } -> (), ONCE.untimed(),
        send_file(|path| it.db.back_up(path, &format!("a client's {place}")));
    ExportSqlite { snapshot: SnapshotName } -> (), ONCE.in_session().untimed(),
        send_file(|path| Snapshot::find(snapshot, it)?.copy_pages(path));
    ImportSqlite { branch: String, message: String } -> Vec<ImportedTable>, ONCE.untimed(), {
        let folder = TempDir::new().map_err(failed)?;
        let path = folder.path().join("source");
        let mut file = File::create(&path).map_err(failed)?;
        while let Some(piece) = Some(ask::<ByteBuf>(Question::MoreBytes)?).filter(|it| !it.is_empty()) {
            file.write_all(&piece).map_err(failed)?;
        }
        it.branch(&branch).import_with_message(&path, &message)
    };
}

pub(in crate::api) fn download_backup(
    client: &Arc<Client>,
    path: &Path,
    place: &str,
) -> Result<()> {
    download(client, Backup { place: place.to_owned() }, path)
}

pub(in crate::api) fn download_sqlite(
    client: &Arc<Client>,
    snapshot: SnapshotName,
    path: &Path,
) -> Result<()> {
    download(client, ExportSqlite { snapshot }, path)
}

fn download(client: &Arc<Client>, call: impl Call<Reply = ()>, path: &Path) -> Result<()> {
    let unwritable = |error| Error::io("cannot write the file", &error);
    let mut file = File::create(path).map_err(unwritable)?;
    call.converse(client, &mut |question| match question {
        Question::TakeBytes(piece) => {
            file.write_all(&piece).map(|()| Vec::new()).map_err(unwritable)
        }
        _ => Err(unexpected()),
    })
}

pub(in crate::api) fn upload_sqlite(
    client: &Arc<Client>,
    branch: String,
    path: &Path,
    message: String,
) -> Result<Vec<ImportedTable>> {
    // The file itself may have a log beside it, or a writer.
    let folder = TempDir::new().map_err(failed)?;
    let copy = folder.path().join("source");
    copy_source(path, &copy)?;
    let file = File::open(copy).map_err(failed)?;
    ImportSqlite { branch, message }.converse(client, &mut |_| Ok(encode(&next_piece(&file)?)))
}
