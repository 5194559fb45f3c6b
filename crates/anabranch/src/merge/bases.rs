//! The base of a merge: the data of the common ancestor, or a merge of several.

use anabranch_store::{CommitId, MergeBase, Volume};

use super::conflict::{Judge, Policy};
use super::job::Merger;
use super::three_way::three_way;
use crate::{Error, ErrorKind, Result};

/// Each level is one more round of merges in both directions at once.
const MAX_DEPTH: usize = 100;

impl Merger {
    pub(super) fn base_volume(&self, base: &MergeBase) -> Result<Volume> {
        self.base_at_depth(base, 0)
    }

    fn base_at_depth(&self, base: &MergeBase, depth: usize) -> Result<Volume> {
        let Some((&first, others)) = base.commits.split_first() else {
            return Err(Error::invalid(
                "the two histories are unrelated: they have no common ancestor",
            ));
        };
        if depth > MAX_DEPTH {
            return Err(Error::limit(format!("the histories cross more than {MAX_DEPTH} times")));
        }
        let mut volume = self.data_of(first)?;
        for (index, &other) in others.iter().enumerate() {
            volume = self.take_in(&volume, &base.commits[..=index], other, None, depth)?;
        }
        let mut tables: Vec<_> = base.partial.iter().flat_map(|merge| &merge.tables).collect();
        tables.sort();
        tables.dedup();
        for table in tables {
            let mut heads = base.commits.clone();
            // Newest first, since that one mostly holds all the others.
            for merge in base.partial.iter().rev().filter(|merge| merge.tables.contains(table)) {
                if !self.store.is_in_history(merge.commit, &heads)? {
                    volume = self.take_in(
                        &volume,
                        &heads,
                        merge.commit,
                        Some(std::slice::from_ref(table)),
                        depth,
                    )?;
                    heads.push(merge.commit);
                }
            }
        }
        Ok(volume)
    }

    /// Merges `commit` into `volume`, which stands for `heads`.
    fn take_in(
        &self,
        volume: &Volume,
        heads: &[CommitId],
        commit: CommitId,
        only: Option<&[String]>,
        depth: usize,
    ) -> Result<Volume> {
        let base = self.base_at_depth(&self.store.merge_base(&[commit], heads)?, depth + 1)?;
        let mut judge = Judge::new(Policy::Base, "one base");
        let merged =
            three_way(&self.readers, [&base, &self.data_of(commit)?, volume], only, &mut judge)?;
        match judge.open.first() {
            None => Ok(merged),
            Some(conflict) => Err(Error::invalid(format!(
                "the branches have several merge bases, which do not merge with each other: {conflict}"
            ))),
        }
    }

    fn data_of(&self, commit: CommitId) -> Result<Volume> {
        let explain = |error: Error| {
            if error.kind() == ErrorKind::NotFound {
                error.context("the merge base is gone")
            } else {
                error
            }
        };
        Ok(self.store.snapshot(commit).map_err(explain)?.volume)
    }
}
