//! Messages that wait to be applied, so that the branch is never locked while the network is slow.
//! What does not fit in memory goes to a file without a name.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};

use anabranch::{Error, Result};

const MEMORY_BYTES: usize = 4 << 20;

/// Each message follows its length. Those in the file come first.
#[derive(Default)]
pub(super) struct Spool {
    file: Option<File>,
    memory: Vec<u8>,
}

fn failed(error: io::Error) -> Error {
    Error::io("cannot keep a large transaction in a temporary file", &error)
}

impl Spool {
    pub fn is_empty(&self) -> bool {
        self.file.is_none() && self.memory.is_empty()
    }

    pub fn push(&mut self, message: &[u8]) -> Result<()> {
        self.memory.extend((message.len() as u32).to_le_bytes());
        self.memory.extend(message);
        if self.memory.len() < MEMORY_BYTES { Ok(()) } else { self.spill().map_err(failed) }
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        let file = self.file.insert(file);
        file.seek(io::SeekFrom::End(0))?;
        file.write_all(&std::mem::take(&mut self.memory))
    }

    /// Leaves `other` empty.
    pub fn append(&mut self, other: &mut Self) -> Result<()> {
        if self.is_empty() {
            std::mem::swap(self, other);
        }
        other.each(&mut |message| self.push(message))?;
        other.clear();
        Ok(())
    }

    pub fn clear(&mut self) {
        self.file = None;
        self.memory.clear();
    }

    pub fn each(&self, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if let Some(mut file) = self.file.as_ref() {
            let mut left = file.metadata().map_err(failed)?.len();
            file.rewind().map_err(failed)?;
            let (mut reader, mut length, mut message) = (BufReader::new(file), [0; 4], Vec::new());
            while left > 0 {
                reader.read_exact(&mut length).map_err(failed)?;
                message.resize(u32::from_le_bytes(length) as usize, 0);
                reader.read_exact(&mut message).map_err(failed)?;
                left -= (length.len() + message.len()) as u64;
                visit(&message)?;
            }
        }
        let mut rest = &self.memory[..];
        while let Some((length, after)) = rest.split_first_chunk() {
            let message;
            (message, rest) = after.split_at(u32::from_le_bytes(*length) as usize);
            visit(message)?;
        }
        Ok(())
    }
}
