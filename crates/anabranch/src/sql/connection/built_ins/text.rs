//! `instr`, `trim` and `unhex`, on bytes that SQLite takes for UTF-8 even when they are not.

use anabranch_store::{Result, interrupt};
use memchr::memmem;

fn is_continuation(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

/// The text as C would see it.
#[inline]
pub(super) fn until_nul(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}

/// Takes the bytes of the first character.
fn next_bytes<'a>(text: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (first, rest) = text.split_first()?;
    let more = rest.iter().take_while(|it| *first >= 0xc0 && is_continuation(**it)).count();
    text.split_off(..1 + more)
}

/// Takes the first character, as SQLite decodes it. Zero at the end.
#[inline]
pub(super) fn next_char(text: &mut &[u8]) -> u32 {
    match text.split_first() {
        None => 0,
        Some((&byte @ ..0xc0, rest)) => {
            *text = rest;
            byte.into()
        }
        Some((&first, _)) => {
            let start = u32::from(first) & (0xff >> (first.leading_ones() + 1));
            let rest = next_bytes(text).into_iter().flatten().skip(1);
            match rest.fold(start, |code, byte| code << 6 | u32::from(byte & 0x3f)) {
                ..0x80 | 0xd800..0xe000 => 0xfffd,
                code => code,
            }
        }
    }
}

/// From 1, in characters for text. Zero if it is not there.
pub(super) fn position(haystack: &[u8], needle: &[u8], is_text: bool) -> usize {
    // Only the start of the text counts as the start of a character whatever its byte.
    if is_text && needle.first().copied().is_some_and(is_continuation) {
        return haystack.starts_with(needle).into();
    }
    match memmem::find(haystack, needle) {
        None => 0,
        Some(at @ 1..) if is_text => {
            1 + haystack[1..=at].iter().filter(|it| !is_continuation(**it)).count()
        }
        Some(at) => 1 + at,
    }
}

/// Takes the characters of `set` off one end, as often as `strip` finds one there.
pub(super) fn trim<'a>(
    mut text: &'a [u8],
    set: &[u8],
    strip: fn(&'a [u8], &[u8]) -> Option<&'a [u8]>,
) -> Result<&'a [u8]> {
    loop {
        let mut rest = set;
        let shorter = std::iter::from_fn(|| next_bytes(&mut rest)).find_map(|it| strip(text, it));
        interrupt::spend(set.len() - rest.len())?;
        let Some(shorter) = shorter else { return Ok(text) };
        text = shorter;
    }
}

/// Decodes into `out`, which has room, and gives the length. The characters of `ignored` can stand
/// between pairs of digits. `None` if anything else does.
pub(super) fn unhex(mut text: &[u8], ignored: &[u8], out: &mut [u8]) -> Result<Option<usize>> {
    let digit = |code| char::from_u32(code)?.to_digit(16);
    let mut length = 0;
    while !text.is_empty() {
        let first = next_char(&mut text);
        if let Some(high) = digit(first) {
            let Some(low) = digit(next_char(&mut text)) else { return Ok(None) };
            out[length] = (high << 4 | low) as u8;
            length += 1;
            continue;
        }
        let mut rest = ignored;
        let mut others = std::iter::from_fn(|| (!rest.is_empty()).then(|| next_char(&mut rest)));
        if !others.any(|it| it == first) {
            return Ok(None);
        }
        interrupt::spend(ignored.len() - rest.len())?;
    }
    Ok(Some(length))
}
