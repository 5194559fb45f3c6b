//! A client's message, and the checks that `pgwire` leaves out: it would replace invalid UTF-8, and
//! pass over a missing terminator or bytes that are left.

use anabranch_pgsql::Error;
use bytes::BytesMut;
use pgwire::messages::{DecodeContext, Message};

use super::{Failure, Result};

pub(super) struct Frame {
    pub tag: u8,
    pub body: BytesMut,
}

impl Frame {
    pub fn check_tag(tag: u8) -> Result<u8> {
        let unknown = || Failure::malformed(format!("invalid frontend message type {tag}"));
        b"BCDEFHPQSXcdfp".contains(&tag).then_some(tag).ok_or_else(unknown)
    }

    pub fn decode<M: Message>(mut self) -> Result<M> {
        let (tag, length) = (self.tag, self.body.len() + 4);
        let (skipped, texts) = match tag {
            b'P' | b'B' => (0, 2),
            b'Q' | b'E' => (0, 1),
            b'C' | b'D' => (1, 1),
            _ => (0, 0),
        };
        let texts =
            self.body.get(skipped..).unwrap_or_default().split(|byte| *byte == 0).take(texts);
        if texts.into_iter().any(|text| str::from_utf8(text).is_err()) {
            return Err(Error::new("22021", "invalid byte sequence for encoding \"UTF8\"").into());
        }
        let message = M::decode_body(&mut self.body, length, &DecodeContext::default()).ok();
        let is_exact = |message: &M| self.body.is_empty() && message.message_length() == length;
        message.filter(is_exact).ok_or_else(|| {
            Failure::malformed(format!("invalid format of a message of type {:?}", char::from(tag)))
        })
    }
}
