//! Compiling a regular expression, and searching with it in a way that a timeout can stop.
//!
//! A search can take the size of the expression times the length of the text, and the library cannot
//! be interrupted. So where that product is large we step its automata ourselves to find the match,
//! and leave only that part of the text to the library.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use anabranch::budget::{self, Held, Purpose};
use anabranch::interrupt;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, MatchKind, meta};
use regex_syntax::hir::{Hir, HirKind};

use super::expression_groups::{Divider, Groups};
use super::expression_syntax::{Preference, has_doubtful_groups, respell};
use crate::{Error, Result};

const CACHED_EXPRESSIONS: usize = 8;
/// Room for `\w{255}`, PostgreSQL's longest repetition of a class that spans all of Unicode.
const MAX_COMPILED_BYTES: usize = 32 << 20;
/// Each can take kilobytes, and a millisecond to fold its case.
const MAX_CLASSES: usize = 5_000;
/// Steps of a search at its worst. So many take about a second.
const UNSUPERVISED_STEPS: usize = 50_000_000;
/// A search that we cannot step ourselves is refused beyond this.
const MAX_STEPS: usize = 1_000_000_000;
const BYTES_PER_REPORT: usize = 64;

type Automaton = RefCell<(DFA, Cache)>;

pub(super) struct Expression {
    regex: meta::Regex,
    tree: Hir,
    /// How many steps one byte of text can take.
    width: usize,
    preference: Preference,
    /// One for each [`Scan`].
    automata: [OnceCell<Option<Automaton>>; 3],
    has_doubtful_groups: bool,
    _memory: Held,
}

fn too_complex() -> Error {
    Error::new("2201B", "invalid regular expression: regular expression is too complex")
}

pub(super) fn too_long() -> Error {
    Error::new("54000", "the regular expression is too complex for such a long text")
}

/// The library's lines before the last quote the expression as it was respelled.
fn invalid(error: impl ToString) -> Error {
    let text = error.to_string();
    let why = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
    Error::new("2201B", format!("invalid regular expression: {why}"))
}

/// The places that a search can be in at once, with repetitions written out.
fn places(tree: &Hir) -> usize {
    match tree.kind() {
        HirKind::Empty | HirKind::Class(_) | HirKind::Look(_) => 1,
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Capture(group) => places(&group.sub).saturating_add(1),
        HirKind::Repetition(it) => {
            places(&it.sub).saturating_mul(it.max.unwrap_or(it.min).max(1) as usize)
        }
        HirKind::Concat(all) | HirKind::Alternation(all) => {
            all.iter().map(places).fold(0, usize::saturating_add)
        }
    }
}

impl Expression {
    pub fn compile(pattern: &str, flags: &str) -> Result<Rc<Self>> {
        thread_local!(static RECENT: RefCell<Vec<(String, Rc<Expression>)>> = RefCell::default());
        if let Some(flag) = flags.chars().find(|flag| !"gicnms".contains(*flag)) {
            return Err(Error::unsupported(format!("the regular expression flag \"{flag}\"")));
        }
        let key = format!("{flags}/{pattern}");
        RECENT.with_borrow_mut(|recent| {
            if let Some((_, found)) = recent.iter().find(|(other, _)| *other == key) {
                return Ok(found.clone());
            }
            recent.truncate(CACHED_EXPRESSIONS - 1);
            let expression = Rc::new(Self::new(pattern, flags)?);
            recent.insert(0, (key, expression.clone()));
            Ok(expression)
        })
    }

    fn new(pattern: &str, flags: &str) -> Result<Self> {
        let is_class =
            |pair: &&[u8]| matches!(pair, [b'[', _] | [b'\\', b'w' | b'W' | b'p' | b'P']);
        let classes = pattern.as_bytes().windows(2).filter(is_class).count();
        if classes > MAX_CLASSES {
            return Err(too_complex());
        }
        let tree_bytes = 512 * pattern.len() + (8 << 10) * classes;
        budget::require(Purpose::Work, tree_bytes)?;
        interrupt::check()?;
        let has_lines = flags.contains(['n', 'm']);
        let options = syntax::Config::new()
            .case_insensitive(flags.contains('i'))
            .multi_line(has_lines)
            .dot_matches_new_line(!has_lines);
        let respelled = respell(pattern).map_err(invalid)?;
        let tree = syntax::parse_with(&respelled, &options).map_err(invalid)?;
        let has_doubtful_groups = has_doubtful_groups(&tree);
        let preference = Preference::of(&respelled, &tree);
        let config = meta::Config::new().nfa_size_limit(Some(MAX_COMPILED_BYTES));
        let regex = meta::Builder::new().configure(config).build_from_hir(&tree);
        let regex = regex.map_err(|_| too_complex())?;
        // A search keeps each group's ends for each state, twice. A state takes about 16 bytes.
        let groups = regex.captures_len();
        let search_bytes = regex.memory_usage().saturating_mul(groups);
        let _memory = Held::memory(search_bytes.saturating_add(tree_bytes + regex.memory_usage()))?;
        let width = places(&tree).saturating_mul(1 + groups / 8);
        Ok(Self {
            regex,
            tree,
            width,
            preference,
            automata: Default::default(),
            has_doubtful_groups,
            _memory,
        })
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        let input = Input::new(text).earliest(true);
        if self.steps(&input) > UNSUPERVISED_STEPS
            && let Scanned::Edge(end) = self.scan(&input, Scan::FirstEnd)?
        {
            return Ok(end.is_some());
        }
        self.permit(&input).map(|()| self.regex.is_match(input))
    }

    /// The matches from left to right.
    pub fn matches<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Result<Match<'a>>> {
        let mut from = Some(0);
        let mut next = move || {
            let Some(start) = from.take() else { return Ok(None) };
            let Some(found) = self.find(text, start)? else { return Ok(None) };
            let found = self.preferred(found)?;
            let Range { start, end } = found.range();
            let after_one_more = || text[end..].chars().next().map(|it| end + it.len_utf8());
            from = if start < end { Some(end) } else { after_one_more() };
            Ok(Some(found))
        };
        std::iter::from_fn(move || next().transpose())
    }

    /// The library takes the first alternative that matches, and PostgreSQL the longest or the shortest.
    fn preferred<'a>(&self, first: Match<'a>) -> Result<Match<'a>> {
        let Match { text, whole: Range { start, end }, .. } = first;
        let is_shortest = self.preference == Preference::Shortest;
        let input = Input::new(text).range(start..).anchored(Anchored::Yes).earliest(is_shortest);
        let best = match self.preference {
            Preference::First => None,
            _ if end == if is_shortest { start } else { text.len() } => None,
            _ if let Scanned::Edge(best) = self.scan(&input, Scan::AnyEnd)? => best,
            Preference::Shortest => Divider::new(text, start..end).ends(&self.tree)?.pop_first(),
            Preference::Longest => {
                Divider::new(text, start..text.len()).ends(&self.tree)?.pop_last()
            }
        };
        let whole = start..best.unwrap_or(end);
        if whole.end == end && !self.has_doubtful_groups {
            return Ok(first);
        }
        let groups =
            Divider::new(text, whole.clone()).groups(&self.tree, self.regex.captures_len())?;
        Ok(Match { text, whole, groups })
    }

    fn find<'a>(&self, text: &'a str, from: usize) -> Result<Option<Match<'a>>> {
        let mut input = Input::new(text).range(from..);
        if self.steps(&input) > UNSUPERVISED_STEPS
            && let Scanned::Edge(end) = self.scan(&input, Scan::FirstEnd)?
        {
            let Some(end) = end else { return Ok(None) };
            input.set_end(end);
            if let Scanned::Edge(Some(start)) =
                self.scan(&input.clone().anchored(Anchored::Yes), Scan::Start)?
            {
                input = input.range(start..end).anchored(Anchored::Yes);
                if self.regex.captures_len() == 1 {
                    return Ok(Some(Match {
                        text,
                        whole: start..end,
                        groups: vec![Some(start..end)],
                    }));
                }
            }
        }
        self.permit(&input)?;
        let mut groups = self.regex.create_captures();
        self.regex.search_captures(&input, &mut groups);
        let spans = groups.iter().map(|span| Some(span?.range())).collect();
        Ok(groups.get_match().map(|it| Match { text, whole: it.range(), groups: spans }))
    }

    fn steps(&self, input: &Input<'_>) -> usize {
        self.width.saturating_mul(input.get_span().len())
    }

    /// Call it before each search that is left to the library.
    fn permit(&self, input: &Input<'_>) -> Result<()> {
        if self.steps(input) > MAX_STEPS {
            return Err(too_long());
        }
        Ok(interrupt::spend(self.steps(input))?)
    }

    fn scan(&self, input: &Input<'_>, scan: Scan) -> Result<Scanned> {
        let Some(automaton) =
            self.automata[scan as usize].get_or_init(|| self.build_automaton(scan))
        else {
            return Ok(Scanned::GaveUp);
        };
        let ((dfa, cache), is_backwards) = (&mut *automaton.borrow_mut(), scan == Scan::Start);
        let (text, Range { start, end }) = (input.haystack(), input.get_span().range());
        let (first, mut found) = match is_backwards {
            true => (dfa.start_state_reverse(cache, input), None),
            false => (dfa.start_state_forward(cache, input), None),
        };
        let Ok(mut state) = first else { return Ok(Scanned::GaveUp) };
        // A state tells of a match one byte late.
        for count in 0..=end - start {
            let at = if is_backwards { end - count } else { start + count };
            let next = match text.get(at.wrapping_sub(is_backwards.into())) {
                Some(byte) => dfa.next_state(cache, state, *byte),
                None => dfa.next_eoi_state(cache, state),
            };
            let Some(next) = next.ok().filter(|it| !it.is_quit()) else {
                return Ok(Scanned::GaveUp);
            };
            state = next;
            found = state.is_match().then_some(at).or(found);
            if state.is_dead() || (found.is_some() && input.get_earliest()) {
                break;
            }
            if count % BYTES_PER_REPORT == 0 {
                interrupt::spend(self.width.saturating_mul(BYTES_PER_REPORT))?;
            }
        }
        Ok(Scanned::Edge(found))
    }

    fn build_automaton(&self, scan: Scan) -> Option<Automaton> {
        let config = DFA::config()
            .match_kind(if scan == Scan::FirstEnd {
                MatchKind::LeftmostFirst
            } else {
                MatchKind::All
            })
            .unicode_word_boundary(true)
            .skip_cache_capacity_check(true);
        let compiling = thompson::Config::new()
            .nfa_size_limit(Some(MAX_COMPILED_BYTES))
            .which_captures(WhichCaptures::None)
            .reverse(scan == Scan::Start);
        let nfa = thompson::Compiler::new().configure(compiling).build_from_hir(&self.tree).ok()?;
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa).ok()?;
        let cache = dfa.create_cache();
        Some(RefCell::new((dfa, cache)))
    }
}

/// Which edge of a match is looked for.
#[derive(Clone, Copy, PartialEq)]
enum Scan {
    FirstEnd,
    /// Backwards from its end.
    Start,
    /// The last place where a match can end or, if the input asks for the earliest, the first.
    AnyEnd,
}

enum Scanned {
    /// `None` if there is no match.
    Edge(Option<usize>),
    /// The automata cannot tell the edge of a word next to a letter outside ASCII.
    GaveUp,
}

pub(super) struct Match<'a> {
    text: &'a str,
    whole: Range<usize>,
    groups: Groups,
}

impl<'a> Match<'a> {
    pub fn range(&self) -> Range<usize> {
        self.whole.clone()
    }

    /// The whole match is group 0, and counts.
    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    pub fn group(&self, index: usize) -> Option<&'a str> {
        self.text.get(self.groups.get(index)?.clone()?)
    }
}
