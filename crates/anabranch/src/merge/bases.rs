//! The base of a merge: the data of the common ancestor, or a merge of several.

use std::collections::BTreeMap;

use anabranch_store::{CommitId, Error, ErrorKind, MergeBase, Result, Volume};

use super::conflict::{ConflictHandler, ConflictPolicy};
use super::three_way::three_way;
use crate::context::Context;

/// Works out the data that a merge or a diff starts from.
pub(crate) struct MergeBases<'a>(pub &'a Context);

impl MergeBases<'_> {
    /// It goes one level deeper for each round of merges in both directions at once.
    #[recursive::recursive]
    pub fn volume(&self, base: &MergeBase) -> Result<Volume> {
        let Some((&first, others)) = base.commits.split_first() else {
            return Err(Error::invalid(
                "the two histories are unrelated: they have no common ancestor",
            ));
        };
        let mut volume = self.data_of(first)?;
        for (index, &other) in others.iter().enumerate() {
            volume = self.take_in(&volume, &base.commits[..=index], other, None)?;
        }
        // Newest first, since that one mostly holds all the others.
        let mut taken = Vec::<(CommitId, Vec<String>)>::new();
        for merge in base.partial.iter().rev() {
            let mut by_heads = BTreeMap::<_, Vec<String>>::new();
            for table in &merge.tables {
                if let Some(heads) =
                    self.heads_lacking(merge.commit, table, &base.commits, &taken)?
                {
                    by_heads.entry(heads).or_default().push(table.clone());
                }
            }
            for (heads, tables) in by_heads {
                volume = self.take_in(&volume, &heads, merge.commit, Some(&tables))?;
                taken.push((merge.commit, tables));
            }
        }
        Ok(volume)
    }

    /// The commits that the base so far stands for in one table of `commit`. `None` if they hold it.
    fn heads_lacking(
        &self,
        commit: CommitId,
        table: &String,
        whole: &[CommitId],
        taken: &[(CommitId, Vec<String>)],
    ) -> Result<Option<Vec<CommitId>>> {
        let (named, others): (Vec<_>, Vec<_>) =
            taken.iter().partition(|(_, tables)| tables.contains(table));
        let mut heads: Vec<_> =
            whole.iter().copied().chain(named.iter().map(|(head, _)| *head)).collect();
        if self.0.store.is_in_history(commit, &heads)? {
            return Ok(None);
        }
        // The table may have been taken under another name.
        let id_in = |commit, name: &str| -> Result<_> {
            Ok(self
                .0
                .readers
                .open(&self.data_of(commit)?)?
                .schema
                .table(name)
                .map(|table| table.id))
        };
        let id = id_in(commit, table)?;
        for (head, names) in others {
            for name in names {
                if id.is_some() && id_in(*head, name)? == id {
                    heads.push(*head);
                }
            }
        }
        Ok((!self.0.store.is_in_history(commit, &heads)?).then_some(heads))
    }

    /// Merges `commit` into `volume`, which stands for `heads`.
    fn take_in(
        &self,
        volume: &Volume,
        heads: &[CommitId],
        commit: CommitId,
        only: Option<&[String]>,
    ) -> Result<Volume> {
        let base = self.volume(&self.0.store.merge_base(&[commit], heads)?)?;
        let mut handler = ConflictHandler::new(ConflictPolicy::Base, "one base");
        let merged = three_way(
            &self.0.readers,
            [&base, &self.data_of(commit)?, volume],
            only,
            &mut handler,
        )?;
        match handler.open.first() {
            None => Ok(merged),
            Some(conflict) => Err(Error::invalid(format!(
                "the branches have several merge bases, which do not merge with each other: {}",
                if self.0.caller.is_admin()? {
                    conflict.to_string()
                } else {
                    conflict.table.clone()
                }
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
        Ok(self.0.store.snapshot(commit).map_err(explain)?.volume)
    }
}
