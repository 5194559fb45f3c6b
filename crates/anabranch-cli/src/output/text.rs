//! Making stored text safe to show, and making it fit.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Whether a terminal would obey the character instead of showing it: the control characters,
/// the line and paragraph separators, and those that reorder the text around them.
pub fn is_command(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out what a terminal would obey, as `\n` or `\u{1b}`.
pub fn escape(text: &str) -> Cow<'_, str> {
    replace_commands(text, |c| c.escape_default().to_string())
}

pub(super) fn replace_commands(text: &str, spell: impl Fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(is_command) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_command(c) { safe.push_str(&spell(c)) } else { safe.push(c) }
    }
    safe.into()
}

/// At most `columns` wide, ending in `…` if anything is missing.
pub fn cut(text: &str, columns: usize) -> Cow<'_, str> {
    if text.width() <= columns {
        return text.into();
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used < columns
    };
    let mut start: String = text.chars().take_while(fits).collect();
    // Some emoji are wider than the sum of their characters.
    while start.width() >= columns && start.pop().is_some() {}
    (start + "…").into()
}

pub fn hex(bytes: &[u8]) -> String {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_counts_columns_and_never_overshoots() {
        assert_eq!(cut("abcde", 5), "abcde");
        assert_eq!(cut("abcdef", 5), "abcd…");
        assert_eq!(cut("日本語です", 6), "日本…");
        assert!(cut(&"❤\u{fe0f}".repeat(9), 7).width() <= 7);
    }
}
