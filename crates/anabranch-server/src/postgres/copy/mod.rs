//! `COPY`, in and out. Rows are streamed both ways, whatever the sizes of the client's messages.

mod input;
mod lines;
mod output;

use anabranch_pgsql::{Copy, CopyFormat, Error};
pub(super) use input::receive;
pub(super) use output::send;

const BINARY_SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
/// Alone on a line, it ends the data.
const END_MARKER: &[u8] = b"\\.";
/// The letters that follow a backslash in the text format, and the bytes that they stand for.
const ESCAPES: [(u8, u8); 6] =
    [(b'b', 8), (b'f', 12), (b'n', b'\n'), (b'r', b'\r'), (b't', b'\t'), (b'v', 11)];

/// Builds the `CopyInResponse` or `CopyOutResponse`.
fn response<M>(copy: &Copy, new: fn(i8, i16, Vec<i16>) -> M) -> M {
    let (is_binary, count) = (copy.format == CopyFormat::Binary, copy.columns.len());
    new(is_binary.into(), count as i16, vec![is_binary.into(); count])
}

fn bad_format(message: impl Into<String>) -> Error {
    Error::new("22P04", message)
}
