//! Reading a number from text, and knowing whether SQLite can keep every digit of it.

use anabranch::Value;

/// A float keeps any decimal of this many significant digits.
const SAFE_DIGITS: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Number {
    Integer(i64),
    Real(f64),
    /// It has more digits than either holds.
    Inexact,
}

impl Number {
    pub fn value(self) -> Option<Value> {
        match self {
            Self::Integer(number) => Some(number.into()),
            Self::Real(number) => Some(number.into()),
            Self::Inexact => None,
        }
    }
}

pub(crate) fn exact_float(number: i64) -> Option<f64> {
    Some(number as f64).filter(|float| *float as i128 == i128::from(number))
}

/// `text` is a number as JSON writes one.
pub(crate) fn exactly(text: &str) -> Number {
    if let Ok(whole) = text.parse() {
        return Number::Integer(whole);
    }
    let significant = |text: &str| {
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
    };
    let real = text.parse::<f64>().ok().filter(|_| text.contains(['.', 'e', 'E']));
    match real {
        Some(real) if real.is_normal() && text.len() <= SAFE_DIGITS + 1 => Number::Real(real),
        Some(real) if real.is_finite() => {
            // Programs print a float with as few digits as identify it, or else with 17.
            let digits = significant(text);
            let places = digits.len().clamp(1, 17) - 1;
            let printed = [format!("{real:e}"), format!("{real:.places$e}")];
            let is_float = printed.iter().any(|it| significant(it) == digits);
            if is_float { Number::Real(real) } else { Number::Inexact }
        }
        _ => Number::Inexact,
    }
}

/// The same for a decimal, which reads back as it was only through the shortest form of its float.
pub(crate) fn exact_decimal(text: &str) -> Option<Value> {
    let bare =
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text };
    match exactly(bare) {
        Number::Real(real) if bare.len() > SAFE_DIGITS + 1 && real.to_string() != bare => None,
        number => number.value(),
    }
}

/// The commonest number with a fraction, such as `-12.50`, with few enough digits for any float.
pub(crate) fn short_decimal(text: &str) -> Option<f64> {
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let point = digits.iter().position(|byte| !byte.is_ascii_digit())?;
    let (whole, [b'.', fraction @ ..]) = digits.split_at(point) else { return None };
    let is_short = digits.len() <= SAFE_DIGITS
        && matches!(whole, [_] | [b'1'..=b'9', ..])
        && !fraction.is_empty()
        && fraction.iter().all(u8::is_ascii_digit);
    is_short.then(|| text.parse().ok())?
}

/// A number as people write one, with `mark` before its fraction and perhaps groups of thousands.
/// What would lose something as a number, such as `007`, `+49` or the code `12E3`, is none.
pub(crate) fn as_written(text: &str, mark: char) -> Option<Number> {
    let unsigned = text.strip_prefix(['-', '\u{2212}']).unwrap_or(text);
    let (mantissa, exponent) =
        unsigned.split_once(['e', 'E']).map_or((unsigned, None), |it| (it.0, Some(it.1)));
    let (whole, fraction) =
        mantissa.split_once(mark).map_or((mantissa, None), |it| (it.0, Some(it.1)));
    let are_digits =
        |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_exponent = |part: &str| match part.strip_prefix(['+', '-']) {
        Some(digits) => are_digits(digits),
        None => are_digits(part) && fraction.is_some(),
    };
    if (whole.len() > 1 && whole.starts_with('0'))
        || !fraction.is_none_or(are_digits)
        || !exponent.is_none_or(is_exponent)
    {
        return None;
    }
    let is_bare = are_digits(whole) || (whole.is_empty() && fraction.is_some());
    if is_bare && (mark == '.' || fraction.is_none()) && text.is_ascii() {
        return Some(exactly(text));
    }
    // Plain spaces alone also group a telephone number.
    let other = if mark == '.' { ',' } else { '.' };
    let separators = [other, '\u{a0}', '\u{202f}', '\'', '\u{2019}', ' '];
    let separator = whole.chars().find(|c| separators.contains(c));
    let mut groups =
        whole.split(separator.filter(|c| *c != ' ' || fraction.is_some()).unwrap_or(other));
    let is_grouped = groups.next().is_some_and(|first| first.len() <= 3 && are_digits(first))
        && groups.all(|group| group.len() == 3 && are_digits(group));
    (is_bare || is_grouped).then(|| {
        let mut plain = String::from(if unsigned.len() < text.len() { "-" } else { "" });
        plain.extend(whole.chars().filter(char::is_ascii_digit));
        plain.extend(fraction.into_iter().flat_map(|digits| [".", digits]));
        plain.extend(exponent.into_iter().flat_map(|digits| ["e", digits]));
        exactly(&plain)
    })
}
