//! A statement with its parameters, and the rows that it has yet to send.
//!
//! SQLite cannot set a statement aside while its connection runs others. So a portal runs to its
//! end at once, and rows beyond the limit of an `Execute` wait in a temporary file.

use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use anabranch::budget::Held;
use anabranch::{Value, interrupt};
use anabranch_pgsql::{Error, Prepared};
use tempfile::SpooledTempFile;

use super::Result;
use super::channel::{Channel, Limit};
use super::rows::Formats;

const IN_MEMORY_BYTES: usize = 256 << 10;

pub(super) struct Portal {
    /// `None` if the query was empty.
    pub prepared: Option<Prepared>,
    pub formats: Formats,
    pub progress: Progress,
    /// For its parameters.
    pub _memory: Held,
}

pub(super) enum Progress {
    Bound(Vec<Value>),
    /// It has run. With the tag that it ended with.
    Suspended(Waiting, String),
    Done(Option<String>),
}

fn failed(error: io::Error) -> Error {
    Error::new("58030", format!("cannot keep a portal's rows in a temporary file: {error}"))
}

/// Takes `DataRow` messages.
pub(super) struct Spool {
    file: BufWriter<SpooledTempFile>,
    rows: usize,
    bytes: usize,
    disk: Held,
}

impl Spool {
    pub fn new() -> Self {
        Self {
            file: BufWriter::new(SpooledTempFile::new(IN_MEMORY_BYTES)),
            rows: 0,
            bytes: 0,
            disk: Held::empty_file(),
        }
    }

    pub fn push(&mut self, message: &[u8], Limit(limit, name): Limit) -> Result<(), Error> {
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + message.len());
        if self.bytes > limit {
            let message =
                format!("the rows that wait in a portal are over {name} of {limit} bytes");
            let hint = "Fetch all rows at once, which streams them, or use LIMIT.";
            return Err(Error::new("54000", message).with_hint(hint));
        }
        self.disk.grow_to(self.bytes)?;
        self.file.write_all(message).map_err(failed)
    }

    pub fn finish(self) -> Result<Waiting, Error> {
        let mut file = self.file.into_inner().map_err(|error| failed(error.into_error()))?;
        file.rewind().map_err(failed)?;
        Ok(Waiting { file: BufReader::new(file), rows: self.rows, _disk: self.disk })
    }
}

pub(super) struct Waiting {
    file: BufReader<SpooledTempFile>,
    pub rows: usize,
    _disk: Held,
}

impl Waiting {
    /// Sends up to `limit` rows, and says how many those were.
    pub fn send(&mut self, limit: usize, channel: &mut Channel) -> Result<usize> {
        let (count, mut message) = (limit.min(self.rows), Vec::new());
        for _ in 0..count {
            self.read(&mut message).map_err(failed)?;
            channel.output.extend_from_slice(&message);
            channel.flush_if_full()?;
            interrupt::check()?;
        }
        self.rows -= count;
        Ok(count)
    }

    fn read(&mut self, message: &mut Vec<u8>) -> io::Result<()> {
        let mut head = [0; 5];
        self.file.read_exact(&mut head)?;
        let [_, length @ ..] = head;
        message.clear();
        message.extend(head);
        message.resize(u32::from_be_bytes(length) as usize + 1, 0);
        self.file.read_exact(&mut message[head.len()..])
    }
}
