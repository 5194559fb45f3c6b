//! `LIKE` and `GLOB`.

use anabranch_store::{Result, interrupt};

use super::text::next_char;

/// Steps between two reports of the work done.
const STEPS_PER_REPORT: usize = 1 << 16;
const UNREPORTED_STEPS: usize = 256;

/// The meanings of a pattern's characters, laid out as SQLite's `compareInfo`. Zero is no character.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Wildcards {
    any: u8,
    one: u8,
    set: u8,
    ignores_case: u8,
}

pub(super) static LIKE: Wildcards = Wildcards { any: b'%', one: b'_', set: 0, ignores_case: 1 };
pub(super) static GLOB: Wildcards = Wildcards { any: b'*', one: b'?', set: b'[', ignores_case: 0 };

enum Piece {
    End,
    Any,
    One,
    Set,
    Just(u32),
    /// An escape character with nothing after it.
    Unfinished,
}

impl Wildcards {
    #[inline(always)]
    fn next_piece(self, pattern: &mut &[u8], escape: u32) -> Piece {
        match next_char(pattern) {
            0 => Piece::End,
            it if it == escape => match next_char(pattern) {
                0 => Piece::Unfinished,
                escaped => Piece::Just(escaped),
            },
            it if it == u32::from(self.any) => Piece::Any,
            it if it == u32::from(self.one) => Piece::One,
            it if it == u32::from(self.set) => Piece::Set,
            it => Piece::Just(it),
        }
    }

    /// The other case of an ASCII letter, if that matches too.
    #[inline]
    fn twin(self, character: u32) -> u32 {
        let is_letter = u8::try_from(character).is_ok_and(|it| it.is_ascii_alphabetic());
        if is_letter && self.ignores_case != 0 { character ^ 0x20 } else { character }
    }

    /// Neither has a NUL. On a mismatch only the last `%` needs to take one more character.
    pub fn matches(self, mut pattern: &[u8], mut text: &[u8], escape: u32) -> Result<bool> {
        let (mut retry, mut steps) = (None, 0);
        let is_match = loop {
            let before = pattern.len();
            let fits = match self.next_piece(&mut pattern, escape) {
                Piece::Any if pattern.is_empty() => break true,
                Piece::Any => {
                    text = self.skip_to_candidate(pattern, text, escape);
                    retry = Some((pattern, text));
                    continue;
                }
                Piece::End if text.is_empty() => break true,
                _ if text.is_empty() => break false,
                Piece::End | Piece::Unfinished => false,
                Piece::One => next_char(&mut text) != 0,
                Piece::Set => is_in_set(&mut pattern, next_char(&mut text)),
                Piece::Just(wanted) => [wanted, self.twin(wanted)].contains(&next_char(&mut text)),
            };
            steps += 1 + before - pattern.len();
            if steps >= STEPS_PER_REPORT {
                interrupt::spend(std::mem::take(&mut steps))?;
            }
            if !fits {
                let Some((after_any, from)) = &mut retry else { break false };
                next_char(from);
                *from = self.skip_to_candidate(after_any, from, escape);
                (pattern, text) = (*after_any, *from);
            }
        };
        // SQLite looks for an interrupt often enough between short calls.
        if steps < UNREPORTED_STEPS {
            Ok(is_match)
        } else {
            interrupt::spend(steps).map(|()| is_match)
        }
    }

    /// Passes over the text at which the pattern's first character cannot match.
    #[inline]
    fn skip_to_candidate<'a>(self, mut pattern: &[u8], text: &'a [u8], escape: u32) -> &'a [u8] {
        let Piece::Just(first @ ..0x80) = self.next_piece(&mut pattern, escape) else {
            return text;
        };
        &text[memchr::memchr2(first as u8, self.twin(first) as u8, text).unwrap_or(text.len())..]
    }
}

/// Reads a set such as `[^a-z]`, from after its bracket. One that is not closed has nothing.
fn is_in_set(pattern: &mut &[u8], wanted: u32) -> bool {
    let [caret, dash, close] = [b'^', b'-', b']'].map(u32::from);
    let (mut next, mut is_found, mut low) = (next_char(pattern), false, 0);
    let is_inverted = next == caret;
    if is_inverted {
        next = next_char(pattern);
    }
    if next == close {
        (is_found, next) = (wanted == close, next_char(pattern));
    }
    while next != 0 && next != close {
        if next == dash && low != 0 && pattern.first().is_some_and(|it| *it != b']') {
            is_found |= (std::mem::take(&mut low)..=next_char(pattern)).contains(&wanted);
        } else {
            (is_found, low) = (is_found || wanted == next, next);
        }
        next = next_char(pattern);
    }
    next != 0 && is_found != is_inverted
}
