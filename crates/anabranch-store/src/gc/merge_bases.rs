//! The merge bases of all pairs of branches, found in one walk rather than pair by pair.
//!
//! Commits are visited newest first, each with the set of heads that reach it. A commit is a base if
//! heads meet there, which is when none of its children has all of that set. A base then counts as a
//! head itself, since several bases are first merged with each other.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::history::Objects;
use crate::random::IdSet;
use crate::{CommitId, Result, interrupt};

/// One bit for each head.
#[derive(Default)]
struct Heads(Vec<u64>);

impl Heads {
    fn add(&mut self, head: usize) {
        self.0.resize(self.0.len().max(head / 64 + 1), 0);
        self.0[head / 64] |= 1 << (head % 64);
    }

    fn union(sets: &[Rc<Self>]) -> Self {
        let mut words = vec![0; sets.iter().map(|set| set.0.len()).max().unwrap_or(0)];
        for set in sets {
            words.iter_mut().zip(&set.0).for_each(|(word, other)| *word |= other);
        }
        Self(words)
    }
}

/// `heads`, and every commit whose data a merge of any two of them may need.
pub(super) fn merge_bases_among(
    objects: &Objects,
    mut heads: IdSet<CommitId>,
) -> Result<IdSet<CommitId>> {
    let mut tables = BTreeSet::new();
    loop {
        add_bases(objects, &mut heads, None, &mut tables)?;
        let known = heads.len();
        // A table that was merged by itself has bases of its own.
        for table in tables.clone() {
            add_bases(objects, &mut heads, Some(&table), &mut tables)?;
        }
        if heads.len() == known {
            return Ok(heads);
        }
    }
}

/// Partial merges count if they took in `table`. The tables of all that it meets go into `tables`.
fn add_bases(
    objects: &Objects,
    heads: &mut IdSet<CommitId>,
    table: Option<&String>,
    tables: &mut BTreeSet<String>,
) -> Result<()> {
    let place = |id: CommitId| objects.commit_at(id.object()).map(|commit| (commit.time, id));
    // Each commit with the sets of its children.
    let mut waiting = BTreeMap::<_, Vec<Rc<Heads>>>::new();
    for head in heads.iter() {
        waiting.insert(place(*head)?, Vec::new());
    }
    let mut count = 0;
    while let Some(((_, id), children)) = waiting.pop_last() {
        interrupt::check()?;
        let is_head = heads.contains(&id);
        let reached_by = match &children[..] {
            [only] if !is_head => only.clone(),
            _ => {
                let mut all = Heads::union(&children);
                if is_head || children.iter().all(|child| child.0 != all.0) {
                    heads.insert(id);
                    all.add(count);
                    count += 1;
                }
                Rc::new(all)
            }
        };
        // Every head reaches this one, so none meet below it.
        if waiting.is_empty() {
            break;
        }
        let commit = objects.commit_at(id.object())?;
        tables.extend(commit.partial.iter().flat_map(|merge| merge.tables.clone()));
        let partial = commit.partial.iter();
        let partial = partial.filter(|merge| table.is_some_and(|it| merge.tables.contains(it)));
        for parent in commit.parents.iter().chain(partial.map(|merge| &merge.commit)) {
            if let Some(parent) = objects.source_of(&commit, *parent)? {
                waiting.entry((parent.time, parent.id)).or_default().push(reached_by.clone());
            }
        }
    }
    Ok(())
}
