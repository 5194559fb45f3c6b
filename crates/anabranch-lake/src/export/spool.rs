//! A query's rows in a temporary file. Its columns' names and types are known only at its end.

use std::fs::File;
use std::io::{BufReader, Read, Seek, Write};

use anabranch::{Connection, Error, Result, Value, interrupt};

const BYTES_PER_BLOCK: usize = 4 << 20;

pub(super) struct Spool {
    file: File,
    /// The length of each block of rows.
    blocks: Vec<usize>,
    pub names: Vec<String>,
    pub rows: u64,
}

fn failed(error: std::io::Error) -> Error {
    Error::io("cannot use a temporary file", &error)
}

impl Spool {
    pub fn of(connection: &mut Connection, sql: &str) -> Result<Self> {
        let (file, mut blocks) = (tempfile::tempfile().map_err(failed)?, Vec::new());
        let (mut block, mut bytes, mut rows) = (Vec::new(), 0, 0);
        let mut store = |block: Vec<Vec<Value>>| {
            let encoded = postcard::to_stdvec(&block).expect("any value can be encoded");
            blocks.push(encoded.len());
            (&file).write_all(&encoded).map_err(failed)
        };
        let result = connection.stream(sql, (), &mut |row| {
            (bytes, rows) = (bytes + row.iter().map(Value::bytes).sum::<usize>(), rows + 1);
            block.push(row);
            if bytes >= BYTES_PER_BLOCK {
                bytes = 0;
                store(std::mem::take(&mut block))?;
            }
            Ok(true)
        })?;
        store(block)?;
        if result.columns.is_empty() {
            return Err(Error::invalid("the statement to export gives no columns"));
        }
        Ok(Self { file, blocks, names: result.columns, rows })
    }

    pub fn each_block(&self, mut visit: impl FnMut(Vec<Vec<Value>>) -> Result<()>) -> Result<()> {
        let mut input = BufReader::new(&self.file);
        input.rewind().map_err(failed)?;
        self.blocks.iter().try_for_each(|length| {
            interrupt::check()?;
            let mut encoded = vec![0; *length];
            input.read_exact(&mut encoded).map_err(failed)?;
            visit(postcard::from_bytes(&encoded).map_err(Error::corrupt)?)
        })
    }

    pub fn each_row(&self, mut visit: impl FnMut(&[Value]) -> Result<()>) -> Result<()> {
        self.each_block(|rows| rows.iter().try_for_each(|row| visit(row)))
    }
}
