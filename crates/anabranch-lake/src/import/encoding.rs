//! The encoding of a file for which none is given.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use anabranch::{Error, ErrorKind, Result, interrupt};
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::text::{rewound, unreadable};

const SAMPLE_BYTES: usize = 256 << 10;

/// UTF-16 that has no byte-order mark, which neither the detector nor the decoder knows.
pub(super) fn unmarked_utf_16(start: &[u8]) -> Option<&'static Encoding> {
    let has_zeros =
        |at| start.iter().skip(at).step_by(2).filter(|it| **it == 0).count() * 8 > start.len();
    [UTF_16BE, UTF_16LE].into_iter().zip(0..).find(|it| has_zeros(it.1)).map(|it| it.0)
}

/// The first lines that are not ASCII, and whether those are all.
fn sample(file: &File) -> io::Result<(Vec<u8>, bool)> {
    let (mut input, mut sample) = (BufReader::new(rewound(file)?), Vec::new());
    while sample.len() < SAMPLE_BYTES && interrupt::check().is_ok() {
        let start = sample.len();
        if input.by_ref().take(SAMPLE_BYTES as u64).read_until(b'\n', &mut sample)? == 0 {
            return Ok((sample, true));
        }
        if sample[start..].is_ascii() {
            sample.truncate(start);
        }
    }
    Ok((sample, false))
}

/// The detector's answer. Among code pages it can err, so only the commonest is taken unasked.
pub(super) fn detect(file: &File, notes: &mut Vec<String>) -> Result<&'static Encoding> {
    let (sample, is_all) = sample(file).map_err(unreadable)?;
    interrupt::check()?;
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&sample, is_all);
    let guess = detector.guess(None, Utf8Detection::Allow);
    // In UTF-8 with some damaged lines, the reader names the first of those.
    let is_utf_8 = |line: &[u8]| !line.is_ascii() && str::from_utf8(line).is_ok();
    if guess == UTF_8 || sample.split(|it| *it == b'\n').any(is_utf_8) {
        return Ok(UTF_8);
    }
    if guess.decode(&sample).0 != WINDOWS_1252.decode(&sample).0 {
        let why = format!(
            "it is not UTF-8, and may be {} or windows-1252; give the encoding",
            guess.name()
        );
        return Err(Error::new(ErrorKind::Format, why));
    }
    notes.push("the file is not UTF-8, so it was read as Windows-1252".to_owned());
    Ok(WINDOWS_1252)
}
