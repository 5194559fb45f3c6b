//! `to_char` for numbers.

use anabranch::Value;
use bigdecimal::RoundingMode;

use super::maths::FLOATS;
use super::{Call, Library};
use crate::types::numeric;
use crate::{Error, Result, Type};

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    /// `9`, or `0` if it is true.
    Digit(bool),
    Point,
    Separator,
    /// `S`, which clings to the digits.
    Sign,
    /// `MI`
    Minus,
    /// `PR`
    Brackets,
    /// `FM`
    Compact,
    Text(char),
}

/// Each before those that it starts with. Those without a piece are refused.
const PATTERNS: &[(&str, Option<Piece>)] = &[
    ("9", Some(Piece::Digit(false))),
    ("0", Some(Piece::Digit(true))),
    (".", Some(Piece::Point)),
    ("D", Some(Piece::Point)),
    (",", Some(Piece::Separator)),
    ("G", Some(Piece::Separator)),
    ("FM", Some(Piece::Compact)),
    ("MI", Some(Piece::Minus)),
    ("PR", Some(Piece::Brackets)),
    // The `C` locale has no sign for its currency.
    ("L", Some(Piece::Text(' '))),
    ("SG", None),
    ("SP", None),
    ("S", Some(Piece::Sign)),
    ("PL", None),
    ("RN", None),
    ("TH", None),
    ("EEEE", None),
    ("V", None),
    ("B", None),
    ("C", None),
];

pub(super) fn define(library: &mut Library) {
    let exact = &[Type::Numeric, Type::Int4, Type::Int8];
    library.each(exact, "to_char(T, text) text", to_char);
    library.each(FLOATS, "to_char(T, text) text", to_char);
}

fn pieces(mut template: &str) -> Result<Vec<Piece>> {
    super::call::require_items(template.len() / 16, 0)?;
    let mut pieces = Vec::new();
    while let Some(first) = template.chars().next() {
        let starts =
            |name: &str| template.starts_with(name) || template.starts_with(&name.to_lowercase());
        template = match PATTERNS.iter().find(|pattern| starts(pattern.0)) {
            Some((name, piece)) => {
                pieces.push(piece.ok_or_else(|| {
                    Error::unsupported(format!("the pattern {name} in to_char()"))
                })?);
                &template[name.len()..]
            }
            None if first == '\\' => return Err(Error::unsupported("a backslash in to_char()")),
            None if first == '"' => {
                let (inside, after) = template[1..].split_once('"').unwrap_or((&template[1..], ""));
                pieces.extend(inside.chars().map(Piece::Text));
                after
            }
            None => {
                pieces.push(Piece::Text(first));
                &template[first.len_utf8()..]
            }
        };
    }
    Ok(pieces)
}

fn is_digit(piece: &Piece) -> bool {
    matches!(piece, Piece::Digit(_))
}

fn is_numeral(piece: &Piece) -> bool {
    is_digit(piece) || *piece == Piece::Point
}

/// The piece that shows the sign, and whether it follows the digits.
fn sign_of(pieces: &[Piece]) -> Result<Option<(Piece, bool)>> {
    if pieces.iter().filter(|piece| **piece == Piece::Point).count() > 1 {
        return Err(Error::syntax("multiple decimal points"));
    }
    let mut signs = pieces
        .iter()
        .enumerate()
        .filter(|it| matches!(it.1, Piece::Sign | Piece::Minus | Piece::Brackets));
    let Some((at, &sign)) = signs.next() else { return Ok(None) };
    let (follows, precedes) =
        (pieces[..at].iter().any(is_numeral), pieces[at..].iter().any(is_numeral));
    match (signs.next(), sign) {
        (Some(_), _) => Err(Error::syntax("to_char() takes only one of S, MI and PR")),
        (_, Piece::Brackets) if precedes => Err(Error::syntax("the digits must be ahead of PR")),
        (_, Piece::Sign) if follows && precedes => {
            Err(Error::unsupported("S among the digits in to_char()"))
        }
        _ => Ok(Some((sign, follows))),
    }
}

/// The number as decimal text. A float shows no more digits than it is sure of.
fn decimal_text(call: &Call<'_>, decimals: usize) -> Result<String> {
    if !call.kind.is_float() {
        return Ok(numeric::round(&call.decimal(0)?, decimals as i64, RoundingMode::HalfUp)
            .to_plain_string());
    }
    let number = Some(call.real(0)?).filter(|number| number.is_finite());
    let number =
        number.ok_or_else(|| Error::unsupported("to_char() of a number that is not finite"))?;
    let sure: usize = if call.kind == Type::Float4 { 6 } else { 15 };
    let decimals = decimals.min(sure.saturating_sub(format!("{:.0}", number.abs()).len()));
    Ok(format!("{number:.decimals$}"))
}

fn to_char(call: &Call<'_>) -> Result<Value> {
    let pieces = pieces(&call.text(1))?;
    let (sign, is_compact) = (sign_of(&pieces)?, pieces.contains(&Piece::Compact));
    let places: Vec<_> = pieces.iter().copied().filter(is_numeral).collect();
    let width = places.iter().take_while(|piece| is_digit(piece)).count();
    let decimals = places.len().saturating_sub(width + 1);
    let text = decimal_text(call, decimals)?;
    let is_negative = text.starts_with('-');
    let shown = numerals(text.trim_start_matches('-'), &places, width, is_compact);

    let blank = if is_compact { "" } else { " " };
    let choose = |negative, positive| if is_negative { negative } else { positive };
    let (mut before, after) = match sign {
        None => (choose("-", blank), ""),
        Some((Piece::Sign, false)) => (choose("-", "+"), ""),
        Some((Piece::Sign, true)) => ("", choose("-", "+")),
        Some((Piece::Brackets, _)) => (choose("<", blank), choose(">", blank)),
        Some(_) => ("", ""),
    };
    let last = shown.iter().rposition(Option::is_some);
    let (mut result, mut shown, mut has_begun) =
        (String::new(), shown.into_iter().enumerate(), false);
    for piece in pieces {
        match piece {
            Piece::Digit(_) | Piece::Point => match shown.next() {
                Some((at, Some(numeral))) => {
                    result += std::mem::take(&mut before);
                    result.push(numeral);
                    result += if Some(at) == last { after } else { "" };
                    has_begun = true;
                }
                _ => result += if has_begun { "" } else { blank },
            },
            Piece::Separator => result += if has_begun { "," } else { blank },
            Piece::Minus => result += choose("-", blank),
            Piece::Text(character) => result.push(character),
            Piece::Sign | Piece::Brackets | Piece::Compact => {}
        }
    }
    Ok(result.into())
}

/// What stands in each place of a digit or of the point. `width` of them come before the point.
fn numerals(unsigned: &str, places: &[Piece], width: usize, is_compact: bool) -> Vec<Option<char>> {
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.len() > width {
        let mark = |piece| if is_digit(piece) { Some('#') } else { Some('.') };
        return places.iter().map(mark).collect();
    }
    // A lone zero is left out before decimals.
    let whole = if whole == "0" && !fraction.is_empty() { "" } else { whole };
    let is_zero = |piece: &Piece| *piece == Piece::Digit(true);
    let (start, first_zero) =
        (width - whole.len(), places.iter().position(is_zero).unwrap_or(width));
    let forced = places.iter().rposition(is_zero).map_or(0, |at| at.saturating_sub(width));
    let kept = if is_compact {
        fraction.trim_end_matches('0').len().max(forced).min(fraction.len())
    } else {
        fraction.len()
    };
    let mut shown: Vec<_> = (0..start).map(|at| (at >= first_zero).then_some('0')).collect();
    shown.extend(whole.chars().map(Some));
    // Unless nothing else would be left.
    if let (Some(units), "", 0) = (shown.last_mut(), whole, kept) {
        *units = Some('0');
    }
    shown.extend((!fraction.is_empty()).then_some(Some('.')));
    shown.extend(fraction[..kept].chars().map(Some));
    shown
}
