//! Dividing a match among an expression's groups as PostgreSQL does.
//!
//! The library gives each part its first way of matching. PostgreSQL gives each, from left to right, the
//! longest text that lets the rest match, or the shortest if the part is not greedy.

use std::collections::BTreeSet;
use std::ops::Range;

use anabranch::interrupt;
use regex_automata::util::look::{Look, LookMatcher};
use regex_syntax::hir::{Class, Hir, HirKind, Repetition};

use super::call::require_items;
use super::expression::too_long;
use crate::Result;

/// So many take about a second.
const MAX_STEPS: usize = 20_000_000;

/// Offsets in the text.
type Places = BTreeSet<usize>;
pub(super) type Groups = Vec<Option<Range<usize>>>;

pub(super) struct Divider<'a> {
    text: &'a str,
    /// No step leaves it.
    span: Range<usize>,
    steps: usize,
}

fn has_groups(tree: &Hir) -> bool {
    tree.properties().explicit_captures_len() > 0
}

/// The first part that has a preference decides.
fn is_greedy(tree: &Hir) -> Option<bool> {
    match tree.kind() {
        HirKind::Alternation(_) => Some(true),
        HirKind::Concat(all) => all.iter().find_map(is_greedy),
        HirKind::Capture(group) => is_greedy(&group.sub),
        HirKind::Repetition(it) if it.max == Some(it.min) => is_greedy(&it.sub),
        HirKind::Repetition(it) => Some(it.greedy),
        _ => None,
    }
}

impl<'a> Divider<'a> {
    pub fn new(text: &'a str, span: Range<usize>) -> Self {
        Self { text, span, steps: 0 }
    }

    /// Where the matches end that begin at the start of the span.
    pub fn ends(&mut self, tree: &Hir) -> Result<Places> {
        self.reach(tree, [self.span.start].into(), false)
    }

    /// For a span that the tree matches. Group 0 is the whole.
    pub fn groups(&mut self, tree: &Hir, count: usize) -> Result<Groups> {
        let mut groups = vec![None; count];
        groups[0] = Some(self.span.clone());
        self.divide(tree, self.span.clone(), &mut groups).map(|()| groups)
    }

    /// Where one can be after matching the tree from any of these places, forwards or backwards.
    fn reach(&mut self, tree: &Hir, from: Places, is_backwards: bool) -> Result<Places> {
        self.steps += 1 + from.len();
        if self.steps > MAX_STEPS {
            return Err(too_long());
        }
        interrupt::spend(16 * from.len())?;
        require_items(from.len() / 4, 0)?;
        let (text, Range { start, end }) = (self.text, self.span.clone());
        let over = |at: usize, length| if is_backwards { at - length } else { at + length };
        let ahead = |at: usize| if is_backwards { start..at } else { at..end };
        Ok(match tree.kind() {
            _ if from.is_empty() => from,
            HirKind::Empty => from,
            HirKind::Literal(literal) => {
                let is_there = |&at: &usize| match is_backwards {
                    true => text.as_bytes()[ahead(at)].ends_with(&literal.0),
                    false => text.as_bytes()[ahead(at)].starts_with(&literal.0),
                };
                from.into_iter().filter(is_there).map(|at| over(at, literal.0.len())).collect()
            }
            HirKind::Class(class) => {
                let step = |at: usize| {
                    let mut chars = text.get(ahead(at))?.chars();
                    let next = if is_backwards { chars.next_back() } else { chars.next() }?;
                    contains(class, next).then(|| over(at, next.len_utf8()))
                };
                from.into_iter().filter_map(step).collect()
            }
            HirKind::Look(look) => {
                let (matcher, look) = (LookMatcher::new(), Look::from_repr(look.as_repr()));
                let holds =
                    |&at: &usize| look.is_some_and(|it| matcher.matches(it, text.as_bytes(), at));
                from.into_iter().filter(holds).collect()
            }
            HirKind::Capture(group) => self.reach(&group.sub, from, is_backwards)?,
            HirKind::Concat(all) => self.through(all, from, is_backwards)?,
            HirKind::Alternation(all) => {
                let mut reached = Places::new();
                for branch in all {
                    reached.extend(self.reach(branch, from.clone(), is_backwards)?);
                }
                reached
            }
            HirKind::Repetition(it) => {
                self.repeat(&it.sub, (it.min, it.max), from, is_backwards)?
            }
        })
    }

    fn through(&mut self, all: &[Hir], from: Places, is_backwards: bool) -> Result<Places> {
        match is_backwards {
            true => all.iter().try_rfold(from, |at, part| self.reach(part, at, true)),
            false => all.iter().try_fold(from, |at, part| self.reach(part, at, false)),
        }
    }

    fn repeat(
        &mut self,
        tree: &Hir,
        (min, max): (u32, Option<u32>),
        from: Places,
        is_backwards: bool,
    ) -> Result<Places> {
        let mut new = (0..min).try_fold(from, |at, _| self.reach(tree, at, is_backwards))?;
        let (mut reached, mut left) = (new.clone(), max.map_or(u32::MAX, |max| max - min));
        while left > 0 && !new.is_empty() {
            (new, left) = (self.reach(tree, new, is_backwards)?, left - 1);
            new.retain(|&at| reached.insert(at));
            require_items(reached.len() / 4, 0)?;
        }
        Ok(reached)
    }

    fn divide(&mut self, tree: &Hir, span: Range<usize>, groups: &mut Groups) -> Result<()> {
        match tree.kind() {
            _ if !has_groups(tree) => {}
            HirKind::Capture(group) => {
                groups[group.index as usize] = Some(span.clone());
                self.divide(&group.sub, span, groups)?;
            }
            HirKind::Alternation(all) => {
                for branch in all {
                    if self.reach(branch, [span.start].into(), false)?.contains(&span.end) {
                        return self.divide(branch, span, groups);
                    }
                }
            }
            HirKind::Concat(all) => {
                // Neighbours without groups count as one part, unless their preferences differ.
                let is_plain = |part: &Hir| !has_groups(part) && is_greedy(part) != Some(false);
                let (mut start, mut done) = (span.start, 0);
                for parts in all.chunk_by(|a, b| is_plain(a) && is_plain(b)) {
                    done += parts.len();
                    let ends = self.through(parts, [start].into(), false)?;
                    let rest = self.through(&all[done..], [span.end].into(), true)?;
                    let end = choose(&ends, &rest, is_greedy(&parts[0])).unwrap_or(span.end);
                    self.divide(&parts[0], start..end, groups)?;
                    start = end;
                }
            }
            HirKind::Repetition(it) => {
                if let Some(start) = self.last_round(it, span.clone())? {
                    self.divide(&it.sub, start..span.end, groups)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Where the last round of a repetition starts, which is the one that its groups report.
    fn last_round(&mut self, it: &Repetition, span: Range<usize>) -> Result<Option<usize>> {
        let fewer = |count: u32| it.max.map(|max| max.saturating_sub(count));
        if it.min > 0 {
            let earlier =
                self.repeat(&it.sub, (it.min - 1, fewer(1)), [span.start].into(), false)?;
            let last = self.reach(&it.sub, [span.end].into(), true)?;
            let preference =
                if it.max == Some(it.min) { is_greedy(&it.sub) } else { Some(it.greedy) };
            return Ok(choose(&earlier, &last, preference));
        }
        if span.is_empty() {
            let is_taken = it.max != Some(0) && is_greedy(&it.sub) != Some(false);
            let can_be_empty = self.reach(&it.sub, [span.start].into(), false)?.contains(&span.end);
            return Ok((is_taken && can_be_empty).then_some(span.start));
        }
        let (mut start, mut rest) = (span.start, Places::new());
        for round in 1.. {
            if round == 1 || it.max.is_some() {
                rest = self.repeat(&it.sub, (0, fewer(round)), [span.end].into(), true)?;
            }
            let ends = self.reach(&it.sub, [start].into(), false)?.split_off(&(start + 1));
            match choose(&ends, &rest, is_greedy(&it.sub)) {
                Some(end) if end < span.end => start = end,
                _ => break,
            }
        }
        Ok(Some(start))
    }
}

/// The place where one part ends and the next begins.
fn choose(ends: &Places, starts: &Places, is_greedy: Option<bool>) -> Option<usize> {
    let mut both = ends.iter().copied().filter(|at| starts.contains(at));
    if is_greedy == Some(false) { both.next() } else { both.next_back() }
}

fn contains(class: &Class, wanted: char) -> bool {
    match class {
        Class::Unicode(class) => {
            let at = class.ranges().partition_point(|range| range.end() < wanted);
            class.ranges().get(at).is_some_and(|range| range.start() <= wanted)
        }
        Class::Bytes(class) => {
            class.iter().any(|it| (it.start().into()..=it.end().into()).contains(&wanted))
        }
    }
}
