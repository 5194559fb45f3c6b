//! A file as UTF-8 with plain line ends, however it was saved.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;

use anabranch::{Error, ErrorKind, Result, interrupt};
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

const CHUNK_BYTES: usize = 256 << 10;
const SAMPLE_BYTES: usize = 1 << 20;

pub(super) fn rewound(mut file: &File) -> io::Result<&File> {
    file.rewind().map(|()| file)
}

pub(super) fn unreadable(error: io::Error) -> Error {
    Error::io("cannot read it", &error)
}

pub(super) fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

fn malformed(message: String) -> Error {
    Error::new(ErrorKind::Format, message)
}

pub(super) struct Text<'a> {
    file: &'a File,
    encoding: &'static Encoding,
    /// Its length once it is UTF-8.
    pub bytes: u64,
    line_end: LineEnd,
}

#[derive(Clone, Copy, PartialEq)]
enum LineEnd {
    Lf,
    CrLf,
    Cr,
}

/// What a pass over the file in one encoding has found.
#[derive(Default)]
struct Survey {
    bytes: u64,
    line_end: Option<LineEnd>,
    /// The first line that is not in the encoding.
    bad_line: Option<u64>,
    /// Characters beyond ASCII, and sequences that are none.
    good: u64,
    bad: u64,
}

fn survey(file: &File, encoding: &'static Encoding) -> Result<Survey> {
    let mut input = BufReader::with_capacity(CHUNK_BYTES, rewound(file).map_err(unreadable)?);
    let (mut decoder, mut text) =
        (encoding.new_decoder_with_bom_removal(), String::with_capacity(CHUNK_BYTES));
    let (mut found, mut line) = (Survey::default(), 1);
    loop {
        interrupt::check()?;
        let chunk = input.fill_buf().map_err(unreadable)?;
        let is_last = chunk.is_empty();
        text.clear();
        let (result, read) =
            decoder.decode_to_string_without_replacement(chunk, &mut text, is_last);
        input.consume(read);
        found.bytes += text.len() as u64;
        if !text.is_ascii() {
            found.good += text.bytes().filter(|byte| *byte >= 0xc0).count() as u64;
        }
        line += count_lines(text.as_bytes());
        found.line_end =
            found.line_end.or_else(|| match &text.as_bytes()[text.find(['\r', '\n'])?..] {
                [b'\n', ..] => Some(LineEnd::Lf),
                [_, b'\n', ..] | [_, b'\r', b'\n', ..] | [_] => Some(LineEnd::CrLf),
                _ => Some(LineEnd::Cr),
            });
        if let DecoderResult::Malformed(..) = result {
            (found.bad, found.bad_line) = (found.bad + 1, found.bad_line.or(Some(line)));
        } else if is_last {
            return Ok(found);
        }
    }
}

/// The encoding that its first bytes give away.
fn evident(file: &File) -> Result<Option<&'static Encoding>> {
    let mut start = Vec::new();
    rewound(file).and_then(|it| it.take(4096).read_to_end(&mut start)).map_err(unreadable)?;
    let zeros = |first| start.iter().skip(first).step_by(2).filter(|byte| **byte == 0).count();
    Ok(match (Encoding::for_bom(&start), zeros(0) * 8 > start.len(), zeros(1) * 8 > start.len()) {
        (_, true, true) => {
            return Err(malformed("it is not text in UTF-8, UTF-16 or a code page".into()));
        }
        (Some((encoding, _)), ..) => Some(encoding),
        (None, true, _) => Some(UTF_16BE),
        (None, _, true) => Some(UTF_16LE),
        _ => None,
    })
}

/// `None` if Windows-1252 reads it as the likeliest encoding does.
fn likelier_than_western(file: &File) -> Result<Option<&'static Encoding>> {
    let mut sample = Vec::new();
    for line in BufReader::new(rewound(file).map_err(unreadable)?).split(b'\n') {
        let line = line.map_err(unreadable)?;
        if !line.is_ascii() {
            sample.extend(line.iter().chain(b"\n"));
        }
        if sample.len() > SAMPLE_BYTES {
            break;
        }
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&sample, true);
    let guess = detector.guess(None, Utf8Detection::Deny);
    Ok(Some(guess).filter(|guess| guess.decode(&sample).0 != WINDOWS_1252.decode(&sample).0))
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
        let known = match given.transpose()? {
            Some(given) if given != UTF_16LE => Some(given),
            // The label "utf-16" leaves the order of the bytes open.
            given => evident(file)?.or(given),
        };
        let mut encoding = known.unwrap_or(UTF_8);
        let mut found = survey(file, encoding)?;
        if let Some(line) = found.bad_line {
            let name = encoding.name();
            if known.is_some() || found.good >= found.bad {
                return Err(malformed(format!(
                    "line {line} is not {name}, unlike the rest; repair it, or give the right encoding"
                )));
            }
            if let Some(guess) = likelier_than_western(file)? {
                return Err(malformed(format!(
                    "line {line} is not UTF-8, and may be {} or windows-1252; give the encoding",
                    guess.name()
                )));
            }
            notes.push(format!("line {line} is not UTF-8, so the file was read as Windows-1252"));
            (encoding, found) = (WINDOWS_1252, survey(file, WINDOWS_1252)?);
        }
        Ok(Self {
            file,
            encoding,
            bytes: found.bytes,
            line_end: found.line_end.unwrap_or(LineEnd::Lf),
        })
    }

    /// From the start.
    pub fn read(&self) -> impl Read + Send + use<'a> {
        let mut decoding = DecodeReaderBytesBuilder::new();
        let encoding = Some(self.encoding).filter(|it| *it != UTF_8);
        decoding.encoding(encoding).utf8_passthru(true).strip_bom(true).bom_override(true);
        let text = decoding.build(Positioned(self.file, 0));
        LineEnds(BufReader::with_capacity(CHUNK_BYTES, text), self.line_end, false)
    }
}

/// It leaves the file's own position alone, so that several can read at once.
struct Positioned<'a>(&'a File, u64);

impl Read for Positioned<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(out, self.1).inspect(|count| self.1 += *count as u64)
    }
}

/// Makes line feeds of the file's own line ends. The flag says that a carriage return is held back.
struct LineEnds<R>(BufReader<R>, LineEnd, bool);

impl<R: Read> Read for LineEnds<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Self(input, line_end, is_held) = self;
        if *line_end == LineEnd::Lf {
            return input.read(out);
        }
        let mut length = 0;
        while length == 0 && !out.is_empty() {
            let (chunk, mut taken) = (input.fill_buf()?, 0);
            if chunk.is_empty() {
                break;
            }
            while let Some(&byte) = chunk.get(taken).filter(|_| length < out.len()) {
                let is_alone = std::mem::take(is_held) && byte != b'\n';
                taken += usize::from(!is_alone);
                *is_held = !is_alone && byte == b'\r';
                let lone = if *line_end == LineEnd::Cr { b'\n' } else { b'\r' };
                out[length] = if is_alone { lone } else { byte };
                length += usize::from(!*is_held);
            }
            input.consume(taken);
        }
        Ok(length)
    }
}
