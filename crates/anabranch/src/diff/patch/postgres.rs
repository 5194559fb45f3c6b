//! The patch for PostgreSQL, whose foreign keys stay on and so decide the order of the rows.

use anabranch_store::Result;

use super::statements::label;
use super::{Dialect, Patch};
use crate::diff::change::Op;
use crate::diff::rows::RowChange;

const START: &str = "BEGIN;
SET CONSTRAINTS ALL DEFERRED;
CREATE TEMP TABLE anabranch_guard (what text, matched bigint CONSTRAINT \"the database no longer has the patch's old values\" CHECK (matched = 1)) ON COMMIT DROP;";

impl Patch<'_> {
    /// Rows that others refer to are deleted last, so that nothing cascades or dangles. The rest
    /// go first, to free their unique values.
    pub(super) fn postgres(&mut self, pairs: Vec<usize>) -> Result<()> {
        let pairs = self.parents_first(pairs);
        let is_parent =
            |pair: usize| (0..self.comparison.pairs.len()).any(|child| self.refers(child, pair));
        let (parents, leaves): (Vec<usize>, Vec<usize>) =
            pairs.iter().rev().partition(|&&pair| is_parent(pair));
        (self.write)(START)?;
        leaves.into_iter().try_for_each(|pair| self.each_row(pair, |op| op == Op::Delete))?;
        pairs.iter().try_for_each(|&pair| self.each_row(pair, |op| op != Op::Delete))?;
        parents.into_iter().try_for_each(|pair| self.each_row(pair, |op| op == Op::Delete))?;
        (self.write)("COMMIT;")
    }

    fn parents_first(&self, mut waiting: Vec<usize>) -> Vec<usize> {
        let mut ordered = Vec::new();
        while !waiting.is_empty() {
            let waits = |pair: usize| {
                waiting.iter().any(|&other| other != pair && self.refers(pair, other))
            };
            let next = waiting.iter().position(|&pair| !waits(pair)).unwrap_or(0);
            ordered.push(waiting.remove(next));
        }
        ordered
    }

    fn refers(&self, child: usize, parent: usize) -> bool {
        let [child, parent] = [child, parent].map(|pair| self.comparison.pairs[pair].table());
        child.references.iter().any(|reference| reference.parent.eq_ignore_ascii_case(&parent.name))
    }

    fn each_row(&mut self, index: usize, wanted: fn(Op) -> bool) -> Result<()> {
        let pair = &self.comparison.pairs[index];
        for change in self.comparison.rows(index)? {
            let RowChange { before, after } = change?;
            let (before, after) = (before.as_ref(), after.as_ref());
            if wanted(Op::of(before, after)) {
                let statement = Dialect::Postgres.statement(pair, before, after)?;
                let what = Dialect::Postgres.literal(&label(pair, before, after).into())?;
                (self.write)(&format!(
                    "WITH changed AS ({statement} RETURNING 1) INSERT INTO anabranch_guard SELECT {what}, count(*) FROM changed;"
                ))?;
            }
        }
        Ok(())
    }
}
