//! A small set of integer ranges: which numbers of a counter are taken.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// Beyond this many ranges the narrowest gap is filled, so the set may claim more than it was given.
const MAX_RANGES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RangeSet(Vec<(i64, i64)>);

impl RangeSet {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = RangeInclusive<i64>> {
        self.0.iter().map(|&(first, last)| first..=last)
    }

    pub fn overlaps(&self, range: &RangeInclusive<i64>) -> bool {
        self.0.iter().any(|&(first, last)| first <= *range.end() && *range.start() <= last)
    }

    pub fn insert(&mut self, range: RangeInclusive<i64>) {
        if range.is_empty() {
            return;
        }
        let (mut first, mut last) = range.into_inner();
        let from = self.0.partition_point(|&(_, end)| end.saturating_add(1) < first);
        let to = self.0.partition_point(|&(start, _)| start <= last.saturating_add(1));
        if from < to {
            first = first.min(self.0[from].0);
            last = last.max(self.0[to - 1].1);
        }
        self.0.splice(from..to, [(first, last)]);
        while self.0.len() > MAX_RANGES {
            let gap_before = |&i: &usize| self.0[i].0.abs_diff(self.0[i - 1].1);
            let narrowest = (1..self.0.len()).min_by_key(gap_before).unwrap_or(1);
            self.0[narrowest - 1].1 = self.0.remove(narrowest).1;
        }
    }

    pub fn remove(&mut self, range: &RangeInclusive<i64>) {
        if range.is_empty() {
            return;
        }
        let (start, end) = (*range.start(), *range.end());
        let remainders = |&(first, last): &(i64, i64)| {
            let below = (first < start).then(|| (first, last.min(start - 1)));
            let above = (end < last).then(|| (first.max(end + 1), last));
            below.into_iter().chain(above)
        };
        self.0 = self.0.iter().flat_map(remainders).collect();
    }

    /// The lowest stretch above `floor` that is outside the set and holds at least `count` numbers.
    pub fn gap_above(&self, floor: i64, count: u64) -> Option<RangeInclusive<i64>> {
        let mut start = floor.checked_add(1)?;
        for &(first, last) in self.0.iter().filter(|&&(_, last)| last > floor) {
            if first > start && first.abs_diff(start) >= count {
                return Some(start..=first - 1);
            }
            start = last.checked_add(1)?;
        }
        (i64::MAX.abs_diff(start) >= count.saturating_sub(1)).then_some(start..=i64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn agrees_with_a_set_of_numbers() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut ranges, mut numbers) = (RangeSet::default(), BTreeSet::new());
        for _ in 0..2000 {
            let first = rng.i64(0..100);
            let range = first..=first + rng.i64(0..6);
            assert_eq!(ranges.overlaps(&range), numbers.range(range.clone()).next().is_some());
            if rng.bool() {
                ranges.insert(range.clone());
                numbers.extend(range);
            } else {
                ranges.remove(&range);
                numbers.retain(|number| !range.contains(number));
            }
            assert!(ranges.iter().flatten().eq(numbers.iter().copied()));
            let free = (first + 1..).find(|&n| numbers.range(n..n + 3).next().is_none());
            assert_eq!(ranges.gap_above(first, 3).map(|gap| *gap.start()), free);
        }
    }

    #[test]
    fn stays_small_and_keeps_its_widest_gap() {
        let mut ranges = RangeSet::default();
        ranges.insert(1..=3);
        (0..1000).for_each(|n| ranges.insert(i64::MAX - n * 10..=i64::MAX - n * 10));
        assert_eq!(ranges.iter().count(), MAX_RANGES);
        assert_eq!(ranges.gap_above(0, 1), Some(4..=i64::MAX - 9991));
        assert_eq!(ranges.gap_above(i64::MAX, 1), None);
    }
}
