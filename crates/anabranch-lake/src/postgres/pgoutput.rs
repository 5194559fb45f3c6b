//! The messages of `pgoutput`, in version 1 of its protocol and with values as text.

use anabranch::Result;

use super::unexpected;

pub(super) enum Message<'a> {
    /// `lsn` is where the transaction's commit starts, and `time` when that was.
    Begin {
        lsn: u64,
        time: i64,
    },
    Commit {
        end_lsn: u64,
    },
    /// It comes before the first row of a table, and again whenever the table may have changed.
    Relation {
        oid: u32,
        columns: Vec<Attribute<'a>>,
    },
    /// An insert has no `old`, and a delete no `new`. An update has `old` if its identity changed.
    Row {
        oid: u32,
        is_insert: bool,
        old: Option<Vec<Cell<'a>>>,
        new: Option<Vec<Cell<'a>>>,
    },
    Truncate(Vec<u32>),
    /// From `pg_logical_emit_message`, inside a transaction.
    Note {
        prefix: &'a str,
        content: &'a [u8],
    },
    Other,
}

pub(super) struct Attribute<'a> {
    pub name: &'a str,
    pub is_in_identity: bool,
    pub source_type: (u32, i32),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cell<'a> {
    Null,
    /// A long value that the update has left alone.
    Unchanged,
    Text(&'a str),
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn u32(&mut self) -> Option<u32> {
        self.bytes().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.bytes().map(u64::from_be_bytes)
    }

    fn name(&mut self) -> Option<&'a str> {
        let name = self.0.split_off(..memchr::memchr(0, self.0)?)?;
        self.byte().and(str::from_utf8(name).ok())
    }

    fn counted(&mut self) -> Option<&'a [u8]> {
        let length = self.u32()? as usize;
        self.0.split_off(..length)
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..u16::from_be_bytes(self.bytes()?)).map(|_| item(self)).collect()
    }

    /// `None` inside if no tuple with one of these tags is next.
    fn tuple(&mut self, tags: &[u8]) -> Option<Option<Vec<Cell<'a>>>> {
        if !self.0.first().is_some_and(|tag| tags.contains(tag)) {
            return Some(None);
        }
        self.byte()?;
        let cell = |reader: &mut Self| match reader.byte()? {
            b'n' => Some(Cell::Null),
            b'u' => Some(Cell::Unchanged),
            b't' => str::from_utf8(reader.counted()?).ok().map(Cell::Text),
            _ => None,
        };
        self.list(cell).map(Some)
    }

    fn message(&mut self) -> Option<Message<'a>> {
        Some(match self.byte()? {
            b'B' => Message::Begin { lsn: self.u64()?, time: self.u64()? as i64 },
            b'C' => Message::Commit { end_lsn: self.bytes::<9>().and_then(|_| self.u64())? },
            b'R' => {
                let (oid, _schema, _name, _identity) =
                    (self.u32()?, self.name()?, self.name()?, self.byte()?);
                let columns = self.list(|reader| {
                    let (is_in_identity, name) = (reader.byte()? & 1 == 1, reader.name()?);
                    let source_type = (reader.u32()?, reader.u32()? as i32);
                    Some(Attribute { name, is_in_identity, source_type })
                })?;
                Message::Relation { oid, columns }
            }
            tag @ (b'I' | b'U' | b'D') => {
                let (oid, old, new) = (self.u32()?, self.tuple(b"KO")?, self.tuple(b"N")?);
                Message::Row { oid, is_insert: tag == b'I', old, new }
            }
            b'T' => {
                let (count, _options) = (self.u32()?, self.byte()?);
                Message::Truncate((0..count).map(|_| self.u32()).collect::<Option<_>>()?)
            }
            // Anybody can emit one, so one that makes no sense is not an error.
            b'M' => match (self.byte()? & 1, self.u64()?, self.name(), self.counted()) {
                (1, _, Some(prefix), Some(content)) => Message::Note { prefix, content },
                _ => Message::Other,
            },
            b'O' | b'Y' => Message::Other,
            _ => return None,
        })
    }
}

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        Reader(bytes).message().ok_or_else(|| unexpected("a change that cannot be read"))
    }

    /// Whether it changes rows. It is quicker than parsing.
    pub fn is_change(bytes: &[u8]) -> bool {
        matches!(bytes.first(), Some(b'I' | b'U' | b'D' | b'T'))
    }
}
