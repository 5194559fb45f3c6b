//! Where PostgreSQL reads a regular expression otherwise than the library does.

use std::iter::Peekable;
use std::str::Chars;

use regex_syntax::ast::{self, Ast, RepetitionKind, RepetitionRange};
use regex_syntax::hir::{Hir, HirKind};

/// The library's POSIX classes have only ASCII.
const CLASSES: &[(&str, &str)] = &[
    ("alpha", r"\p{Alphabetic}[\p{Nd}--0-9]"),
    ("alnum", r"\p{Alphabetic}\p{Nd}"),
    ("word", r"\p{Alphabetic}\p{Nd}_"),
    ("upper", r"\p{Uppercase}\p{Lt}"),
    ("lower", r"\p{Lowercase}"),
    ("space", r"[\s--\x85\xa0\x{2007}\x{202f}]"),
    ("cntrl", r"\p{Cc}"),
    ("print", r"[^\p{Cc}\p{Cn}\p{Zl}\p{Zp}]"),
    ("graph", r"[^\p{Cc}\p{Cn}\s]\xa0\x{2007}\x{202f}"),
    ("punct", r"[^\p{Cc}\p{Cn}\s\p{Alphabetic}\p{Nd}]\xa0\x{2007}\x{202f}"),
    ("blank", "[:blank:]"),
    ("digit", "0-9"),
    ("xdigit", "[:xdigit:]"),
    ("ascii", "[:ascii:]"),
];

fn class(name: &str) -> Option<&'static str> {
    CLASSES.iter().find(|class| class.0 == name).map(|class| class.1)
}

/// PostgreSQL has its own letters for the edges of a word and of the text, and its own classes.
fn escape(letter: char) -> String {
    let name = match letter {
        'y' => return r"\b".into(),
        'Y' => return r"\B".into(),
        'm' => return r"\b{start}".into(),
        'M' => return r"\b{end}".into(),
        'Z' => return r"\z".into(),
        'b' => return r"\x08".into(),
        'B' => return r"\\".into(),
        '<' | '>' => return format!(r"\x{:x}", letter as u8),
        'd' | 'D' => "digit",
        's' | 'S' => "space",
        'w' | 'W' => "word",
        _ => return format!(r"\{letter}"),
    };
    format!("[{}{}]", if letter.is_uppercase() { "^" } else { "" }, class(name).unwrap_or_default())
}

/// In the library's syntax. The error says why it has no such spelling.
pub(super) fn respell(pattern: &str) -> Result<String, &'static str> {
    let (mut result, mut chars) = (String::new(), pattern.chars().peekable());
    while let Some(next) = chars.next() {
        match next {
            '\\' => result += &escape(chars.next().ok_or("invalid escape \\ sequence")?),
            '[' => result += &brackets(&mut chars)?,
            // It opens a bound only before a digit.
            '{' if !chars.peek().is_some_and(char::is_ascii_digit) => result += r"\{",
            other => result.push(other),
        }
    }
    Ok(result)
}

/// What follows a `[`. The library would take `[`, `&&` and `~~` in there for operations on sets.
fn brackets(chars: &mut Peekable<Chars<'_>>) -> Result<String, &'static str> {
    let mut result = String::from("[");
    result.extend(chars.next_if_eq(&'^'));
    result.extend(chars.next_if_eq(&']').map(|_| r"\]"));
    loop {
        match chars.next().ok_or("brackets [] not balanced")? {
            ']' => return Ok(result + "]"),
            '\\' => result += &escape(chars.next().ok_or("invalid escape \\ sequence")?),
            '[' if chars.next_if_eq(&':').is_some() => {
                let name: String = chars.by_ref().take_while(|&it| it != ']').collect();
                result +=
                    name.strip_suffix(':').and_then(class).ok_or("invalid character class")?;
            }
            '[' if matches!(chars.peek(), Some('.' | '=')) => {
                return Err("collating elements are not supported");
            }
            '-' if result.ends_with('-') => result += r"\-",
            sign @ ('[' | '&' | '~') => result.extend(['\\', sign]),
            other => result.push(other),
        }
    }
}

/// Which of the matches that start at one place is taken.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Preference {
    /// The one that the library finds, since that is known to be the same.
    First,
    Longest,
    Shortest,
}

impl Preference {
    pub fn of(respelled: &str, tree: &Hir) -> Self {
        match ast::parse::Parser::new().parse(respelled).ok().as_ref().and_then(is_greedy) {
            Some(false) => Self::Shortest,
            _ if choices(tree) <= 1 => Self::First,
            _ => Self::Longest,
        }
    }
}

/// The first part that has a preference decides for the whole.
fn is_greedy(syntax: &Ast) -> Option<bool> {
    match syntax {
        Ast::Alternation(_) => Some(true),
        Ast::Concat(all) => all.asts.iter().find_map(is_greedy),
        Ast::Group(group) => is_greedy(&group.ast),
        Ast::Repetition(it) => match it.op.kind {
            RepetitionKind::Range(RepetitionRange::Exactly(_)) => is_greedy(&it.ast),
            _ => Some(it.greedy),
        },
        _ => None,
    }
}

/// 0 if all matches have one length, 1 if a single greedy repetition varies it, and otherwise more.
fn choices(tree: &Hir) -> usize {
    match tree.kind() {
        HirKind::Alternation(_) => 2,
        HirKind::Concat(all) => all.iter().map(choices).sum(),
        HirKind::Capture(group) => choices(&group.sub),
        HirKind::Repetition(it) => {
            2 * choices(&it.sub).min(1)
                + usize::from(it.max != Some(it.min))
                + usize::from(!it.greedy)
        }
        _ => 0,
    }
}

/// Whether the library might divide a match among the groups otherwise than PostgreSQL does.
pub(super) fn has_doubtful_groups(tree: &Hir) -> bool {
    let parts =
        if let HirKind::Concat(all) = tree.kind() { all } else { std::slice::from_ref(tree) };
    tree.properties().explicit_captures_len() > 0
        && parts.iter().any(|part| choices(part) > 1 || repeats_group(part))
}

fn repeats_group(tree: &Hir) -> bool {
    match tree.kind() {
        HirKind::Capture(group) => repeats_group(&group.sub),
        HirKind::Concat(all) => all.iter().any(repeats_group),
        HirKind::Repetition(it) => it.sub.properties().explicit_captures_len() > 0,
        _ => false,
    }
}
