//! Whether a record's quotes are as the parser expects. It would drop any others without a word.

use memchr::memchr;

pub(super) enum Fault {
    NeverClosed,
    TextAfterQuote,
}

/// `record` is as it was written.
pub(super) fn fault(record: &[u8], delimiter: u8) -> Option<Fault> {
    let mut at = 0;
    while let Some(offset) = memchr(b'"', &record[at..]) {
        let opens = at + offset == 0 || record[at + offset - 1] == delimiter;
        at += offset + 1;
        if !opens {
            continue;
        }
        loop {
            let Some(offset) = memchr(b'"', &record[at..]) else { return Some(Fault::NeverClosed) };
            at += offset + 1;
            if record.get(at) != Some(&b'"') {
                break;
            }
            at += 1;
        }
        let next = record[at..].iter().find(|it| **it == delimiter || !b" \x1a".contains(it));
        if next.is_some_and(|it| ![delimiter, b'\r', b'\n'].contains(it)) {
            return Some(Fault::TextAfterQuote);
        }
    }
    None
}
