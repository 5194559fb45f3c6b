//! `COPY ... FROM STDIN`: the client's messages as one stream of bytes, and the binary format.

use anabranch::budget::Held;
use anabranch::{Value, interrupt};
use anabranch_pgsql::{Copy, CopyFormat, Error, RowSource};
use bytes::{Buf, BytesMut};
use pgwire::messages::copy::CopyInResponse;

use super::lines::Lines;
use super::{BINARY_SIGNATURE, bad_format, response};
use crate::peer::Phase;
use crate::postgres::channel::{Channel, Limit};
use crate::postgres::rows::Detour;
use crate::postgres::{Failure, Result};

pub(in crate::postgres) fn receive(
    channel: &mut Channel,
    copy: &Copy,
    run: impl FnOnce(&mut RowSource<'_>) -> Result<String, Error>,
) -> Result<String> {
    let mut input = Input {
        channel,
        arrived: BytesMut::new(),
        has_ended: false,
        row_bytes: 0,
        row_memory: Held::default(),
    };
    let (mut lines, mut number, mut detour) = (Lines::new(copy), 0u64, Detour::default());
    let mut next = || {
        (number, input.row_bytes) = (number + 1, 0);
        // Only now, so that a statement that fails at once starts no copy.
        if number == 1 {
            input.channel.send(response(copy, CopyInResponse::new));
        }
        let row = match copy.format {
            CopyFormat::Binary => input.binary_row(copy, number == 1),
            _ => lines.row(&mut input, number == 1),
        };
        row.map_err(|failure| match failure {
            Failure::Statement(error) if error.detail.is_none() => {
                error.with_detail(format!("In row {number} of the COPY.")).into()
            }
            other => other,
        })
    };
    let tag = run(&mut || detour.enter(next()));
    detour.leave(tag)
}

pub(super) struct Input<'a> {
    channel: &'a mut Channel,
    arrived: BytesMut,
    has_ended: bool,
    row_bytes: usize,
    /// For the longest row so far: its line, a field, its values, and those as they are stored.
    row_memory: Held,
}

impl Input<'_> {
    /// The bytes that have arrived, after waiting for some. Empty only at the end.
    pub fn peek(&mut self) -> Result<&[u8]> {
        while self.arrived.is_empty() && !self.has_ended {
            let frame = self.channel.receive(Phase::InTransaction)?;
            interrupt::check()?;
            match frame.tag {
                b'd' => self.arrived = frame.body,
                b'c' => self.has_ended = true,
                b'f' => {
                    let reason = String::from_utf8_lossy(&frame.body);
                    let message = format!("COPY from stdin failed: {}", reason.trim_matches('\0'));
                    return Err(Error::new("57014", message).into());
                }
                // Clients send these before they know that the statement is a `COPY`.
                b'H' | b'S' => {}
                b'X' => return Err(Failure::Closed),
                tag => {
                    let message = format!("a message of type {:?} came in a COPY", char::from(tag));
                    return Err(Failure::malformed(message));
                }
            }
        }
        Ok(&self.arrived)
    }

    /// Moves bytes that have been peeked at into the row.
    pub fn take(&mut self, count: usize, into: &mut Vec<u8>) -> Result<()> {
        let Limit(limit, name) = self.channel.limit();
        self.row_bytes += count;
        if self.row_bytes > limit {
            return Err(
                Error::new("54000", format!("a row is over {name} of {limit} bytes")).into()
            );
        }
        self.row_memory.grow_to(5 * self.row_bytes)?;
        into.extend_from_slice(&self.arrived[..count]);
        self.arrived.advance(count);
        Ok(())
    }

    /// Reads up to `CopyDone`. Rows after the marker would be lost, so they are refused.
    pub fn expect_end(&mut self) -> Result<Option<Vec<Value>>> {
        match self.peek()? {
            [] => Ok(None),
            _ => Err(bad_format("data follows the marker that ends the COPY").into()),
        }
    }

    fn exactly(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            match self.peek()?.len().min(length - bytes.len()) {
                0 => return Err(bad_format("the COPY data ends in the middle of a row").into()),
                count => self.take(count, &mut bytes)?,
            }
        }
        Ok(bytes)
    }

    fn number<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.exactly(N)?.try_into().expect("it has that length"))
    }

    fn binary_row(&mut self, copy: &Copy, is_first: bool) -> Result<Option<Vec<Value>>> {
        if is_first {
            // The upper half of the flags announces things that a reader must understand.
            let is_known = self.exactly(BINARY_SIGNATURE.len())? == BINARY_SIGNATURE
                && u32::from_be_bytes(self.number()?) >> 16 == 0;
            if !is_known {
                return Err(bad_format("COPY file signature not recognized").into());
            }
            let extension = u32::from_be_bytes(self.number()?);
            self.exactly(extension as usize)?;
        }
        if self.peek()?.is_empty() {
            return Ok(None);
        }
        let (count, wanted) = (i16::from_be_bytes(self.number()?), copy.columns.len());
        if count == -1 {
            return self.expect_end();
        }
        if usize::try_from(count) != Ok(wanted) {
            return Err(bad_format(format!("row field count is {count}, expected {wanted}")).into());
        }
        let read = |column: &anabranch_pgsql::Column| match i32::from_be_bytes(self.number()?) {
            -1 => Ok(Value::Null),
            ..-1 => Err(bad_format("invalid field size").into()),
            length => Ok(column.kind.parse_binary(&self.exactly(length as usize)?)?),
        };
        copy.columns.iter().map(read).collect::<Result<_>>().map(Some)
    }
}
