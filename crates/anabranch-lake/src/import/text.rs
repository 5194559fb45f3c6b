//! A file as UTF-8.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch::{Error, ErrorKind, Result};
use encoding_rs::{Encoding, UTF_8, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::encoding::{detect, unmarked_utf_16};

const CHUNK_BYTES: usize = 128 << 10;

pub(super) type Input<'a> = BufReader<Box<dyn Read + Send + 'a>>;

pub(super) fn rewound(mut file: &File) -> io::Result<&File> {
    file.rewind().map(|()| file)
}

pub(super) fn unreadable(error: io::Error) -> Error {
    Error::io("cannot read it", &error)
}

pub(super) struct Text<'a> {
    file: &'a File,
    encoding: &'static Encoding,
    /// The file's length.
    pub bytes: u64,
    position: AtomicU64,
}

impl<'a> Text<'a> {
    pub fn open(file: &'a File, label: Option<&str>, notes: &mut Vec<String>) -> Result<Self> {
        let given = label.map(|label| {
            Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
                Error::invalid(format!(
                    "{label:?} is not an encoding, such as utf-8 or windows-1252"
                ))
            })
        });
        let (given, mut start) = (given.transpose()?, Vec::new());
        rewound(file).and_then(|it| it.take(4096).read_to_end(&mut start)).map_err(unreadable)?;
        // The label "utf-16" leaves the order of the bytes open.
        let known = Encoding::for_bom(&start).map(|it| it.0).or(given.filter(|it| *it != UTF_16LE));
        let encoding = known.or_else(|| unmarked_utf_16(&start)).or(given);
        let encoding = encoding.map_or_else(|| detect(file, notes), Ok)?;
        let bytes = file.metadata().map_err(unreadable)?.len();
        Ok(Self { file, encoding, bytes, position: AtomicU64::new(0) })
    }

    /// From the start, up to `max_bytes` of text. The reader before it must be done.
    pub fn reader(&self, max_bytes: u64) -> Input<'_> {
        self.position.store(0, Ordering::Relaxed);
        // UTF-8 passes as it is, so that `checked` can name a line that is damaged.
        let encoding = Some(self.encoding).filter(|it| *it != UTF_8);
        let mut builder = DecodeReaderBytesBuilder::new();
        let text = builder.encoding(encoding).utf8_passthru(true).strip_bom(true).build(self);
        BufReader::with_capacity(CHUNK_BYTES, Box::new(text.take(max_bytes)))
    }

    /// How much of the file the last reader has taken.
    pub fn position(&self) -> u64 {
        self.position.load(Ordering::Relaxed)
    }

    /// The decoder writes U+FFFD for bytes that a code page lacks.
    pub fn checked<'b>(&self, decoded: &'b [u8]) -> Result<&'b str> {
        let is_code_page = self.encoding.output_encoding() != UTF_8;
        let text =
            str::from_utf8(decoded).ok().filter(|it| !(is_code_page && it.contains('\u{fffd}')));
        text.ok_or_else(|| {
            let why = format!(
                "this is not {}; repair it, or give the right encoding",
                self.encoding.name()
            );
            Error::new(ErrorKind::Format, why)
        })
    }
}

impl Read for &Text<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(out, self.position())?;
        self.position.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}
