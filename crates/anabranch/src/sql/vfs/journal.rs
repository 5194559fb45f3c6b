//! A connection's rollback journal. It only serves `ROLLBACK`, never recovery, so it is private:
//! the start is in memory and the rest in a temporary file, which keeps memory bounded.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::Contents;
use crate::{Error, Result};

const MEMORY_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Journal {
    memory: Vec<u8>,
    /// Once it exists, it holds everything.
    file: Option<File>,
    length: u64,
}

fn failed(error: io::Error) -> Error {
    let folder = std::env::temp_dir();
    Error::io(format_args!("cannot keep a transaction's journal in {}", folder.display()), &error)
}

impl Contents for Journal {
    fn read(&mut self, offset: u64, out: &mut [u8]) -> Result<bool> {
        let available = (self.length.saturating_sub(offset) as usize).min(out.len());
        match &self.file {
            _ if available == 0 => {}
            Some(file) => file.read_exact_at(&mut out[..available], offset).map_err(failed)?,
            None => out[..available].copy_from_slice(&self.memory[offset as usize..][..available]),
        }
        Ok(available == out.len())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let end = offset + bytes.len() as u64;
        if end > MEMORY_BYTES && self.file.is_none() {
            let file = tempfile::tempfile().map_err(failed)?;
            file.write_all_at(&self.memory, 0).map_err(failed)?;
            (self.file, self.memory) = (Some(file), Vec::new());
        }
        if let Some(file) = &self.file {
            file.write_all_at(bytes, offset).map_err(failed)?;
        } else {
            self.memory.resize(self.length.max(end) as usize, 0);
            self.memory[offset as usize..end as usize].copy_from_slice(bytes);
        }
        self.length = self.length.max(end);
        Ok(())
    }

    fn truncate(&mut self, length: u64) -> Result<()> {
        self.length = self.length.min(length);
        self.memory.truncate(self.length as usize);
        self.file.as_ref().map_or(Ok(()), |file| file.set_len(self.length).map_err(failed))
    }

    fn length(&self) -> u64 {
        self.length
    }
}
