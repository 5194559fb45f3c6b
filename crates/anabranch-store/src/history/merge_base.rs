//! Finding where two histories parted.
//!
//! Commits are visited newest first and painted with the sides that reach them. One that both
//! reach is a base, and everything under it is stale. A commit's jump is taken whenever all that
//! it skips is newer than any commit of another colour, so a long stretch costs a few steps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::commit::{Commit, CommitId, PartialMerge};
use super::objects::Objects;
use crate::{Result, Store, Timestamp, interrupt};

const SOURCE: usize = 1;
const TARGET: usize = 2;
const BOTH: usize = SOURCE | TARGET;
const STALE: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MergeBase {
    /// The newest common ancestors. There are several after merges in both directions.
    pub commits: Vec<CommitId>,
    /// Newer commits that are the newest common ancestors for some tables only, oldest first.
    pub partial: Vec<PartialMerge>,
}

/// How far a walk goes.
#[derive(Clone, Copy, PartialEq)]
enum Until {
    /// The first commit that the target lacks.
    Missing,
    /// The source is done. It may miss partial merges.
    SourceIsDone,
    End,
}

#[derive(Default)]
struct Painting {
    /// The commits that wait for their visit, by colour.
    queues: [BTreeMap<(Timestamp, CommitId), Arc<Commit>>; STALE + 1],
    bases: Vec<CommitId>,
    /// Those of the partial merges on the way, whose bases may be newer.
    tables: BTreeSet<String>,
    /// No commit that only the source reaches is older.
    oldest: Option<Timestamp>,
}

impl Painting {
    fn paint(&mut self, commit: Arc<Commit>, colour: usize) {
        let place = (commit.time, commit.id);
        let mut others = (SOURCE..=STALE).filter(|other| *other != colour);
        let old = others.find(|other| self.queues[*other].remove(&place).is_some());
        self.queues[(old.unwrap_or(0) | colour).min(STALE)].insert(place, commit);
    }

    /// The newest waiting commit, and its colour.
    fn newest(&self, except: Option<usize>) -> Option<((Timestamp, CommitId), usize)> {
        let colours = (SOURCE..=STALE).filter(|colour| Some(*colour) != except);
        colours.filter_map(|colour| Some((*self.queues[colour].last_key_value()?.0, colour))).max()
    }
}

impl Objects {
    /// Partial merges that took in `table` count as merges. `steps` counts the commits that it meets.
    fn paint(
        &self,
        source: &[CommitId],
        target: &[CommitId],
        until: Until,
        table: Option<&String>,
        steps: &mut usize,
    ) -> Result<Painting> {
        let mut painting = Painting::default();
        for (heads, colour) in [(source, SOURCE), (target, TARGET)] {
            for head in heads {
                painting.paint(self.commit_at(head.object())?, colour);
            }
        }
        *steps += source.len() + target.len();
        let open: &[usize] =
            if until == Until::End { &[SOURCE, TARGET, BOTH] } else { &[SOURCE, BOTH] };
        let is_open = |it: &Painting| open.iter().any(|colour| !it.queues[*colour].is_empty());
        while is_open(&painting)
            && let Some((_, colour)) = painting.newest(None)
            && let Some(((_, id), commit)) = painting.queues[colour].pop_last()
        {
            interrupt::check()?;
            if colour == BOTH {
                painting.bases.push(id);
            }
            let passed_on = if colour == BOTH { STALE } else { colour };
            if colour == SOURCE && until == Until::Missing {
                painting.oldest = Some(commit.time);
                break;
            }
            // It may have thousands of parents.
            if passed_on == STALE && !is_open(&painting) {
                break;
            }
            let rival = painting.newest(Some(passed_on)).map(|((time, _), _)| time);
            let jump = self.jump_within(&commit, rival)?;
            if colour == SOURCE {
                let oldest =
                    if jump.is_some() { commit.oldest_in_jump } else { commit.oldest_added };
                painting.oldest = Some(painting.oldest.map_or(oldest, |known| known.min(oldest)));
            }
            if passed_on != STALE {
                painting
                    .tables
                    .extend(commit.partial.iter().flat_map(|merge| merge.tables.clone()));
            }
            let counts =
                |merge: &&PartialMerge| table.is_some_and(|table| merge.tables.contains(table));
            let partial = commit.partial.iter().filter(counts).map(|merge| &merge.commit);
            let parents = if jump.is_some() { &[][..] } else { &commit.parents };
            let others = parents.iter().chain(partial).map(|id| self.source_of(&commit, *id));
            for next in jump.map(Ok).into_iter().chain(others.filter_map(Result::transpose)) {
                painting.paint(next?, passed_on);
                *steps += 1;
            }
        }
        Ok(painting)
    }

    /// A time before which `target` lacks no commit of `source`. `None` if it lacks none at all.
    pub(crate) fn oldest_missing(
        &self,
        source: &[CommitId],
        target: &[CommitId],
    ) -> Result<Option<Timestamp>> {
        Ok(self.paint(source, target, Until::SourceIsDone, None, &mut 0)?.oldest)
    }

    /// Whether each of `commits` is one of `heads` or an ancestor of one.
    pub(super) fn holds_all(
        &self,
        commits: &[CommitId],
        heads: &[CommitId],
        steps: &mut usize,
    ) -> Result<bool> {
        Ok(self.paint(commits, heads, Until::Missing, None, steps)?.oldest.is_none())
    }

    pub(super) fn merge_base(
        &self,
        source: &[CommitId],
        target: &[CommitId],
        steps: &mut usize,
    ) -> Result<MergeBase> {
        let Painting { bases, tables, .. } = self.paint(source, target, Until::End, None, steps)?;
        let mut newer = BTreeMap::<_, Vec<_>>::new();
        for table in tables {
            for commit in
                self.paint(source, target, Until::SourceIsDone, Some(&table), steps)?.bases
            {
                if !bases.contains(&commit) {
                    let time = self.commit_at(commit.object())?.time;
                    newer.entry((time, commit)).or_default().push(table.clone());
                }
            }
        }
        let partial =
            newer.into_iter().map(|((_, commit), tables)| PartialMerge { commit, tables });
        let partial = partial.collect();
        Ok(MergeBase { commits: bases, partial })
    }
}

impl Store {
    /// Each side is one head, or several that are being merged.
    pub fn merge_base(&self, source: &[CommitId], target: &[CommitId]) -> Result<MergeBase> {
        self.objects.merge_base(source, target, &mut 0)
    }

    /// Whether each of `commits` is `head` or an ancestor of it.
    pub fn holds_all(&self, head: CommitId, commits: &[CommitId]) -> Result<bool> {
        self.objects.holds_all(commits, &[head], &mut 0)
    }

    /// Whether `commit` is one of `heads` or an ancestor of one.
    pub fn is_in_history(&self, commit: CommitId, heads: &[CommitId]) -> Result<bool> {
        self.objects.holds_all(&[commit], heads, &mut 0)
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::backend::MemoryBackend;
    use crate::{CommitInfo, MergeParents, NewBranch, PAGE_SIZE, Seed, StoreOptions, Update};

    const BRANCHES: usize = 5;
    const TABLES: [&str; 2] = ["a", "b"];

    /// A commit with its ancestors, itself among them: for all tables, and then for each.
    type Ancestry = (CommitId, [BTreeSet<CommitId>; 3]);

    fn random_history(rng: &mut Rng) -> (Store, Vec<Ancestry>) {
        let (info, page) = (CommitInfo::default, || vec![1; PAGE_SIZE]);
        let seed = || Ok(Seed { branch: "b0", main: page(), agent: page(), info: info() });
        let options = StoreOptions { automatic_collection: false, ..StoreOptions::default() };
        let store = Store::open(Arc::new(MemoryBackend::default()), options, seed).unwrap();
        let branch = |index: usize| store.branch(&format!("b{index}")).unwrap();
        let start = branch(0).main().unwrap();
        for id in 1..BRANCHES as u64 {
            let name = Some(&*format!("b{id}"));
            branch(0)
                .fork(NewBranch { name, id, start: &start, ttl: None, agent: None }, "", None)
                .unwrap();
        }
        let mut commits = vec![(start.commit.id, [(); 3].map(|()| [start.commit.id].into()))];
        let (mut current, merge_one_in, switch_one_in) = (0, rng.u8(2..20), rng.u8(1..30));
        for _ in 0..200 {
            if rng.u8(..switch_one_in) == 0 {
                current = rng.usize(..BRANCHES);
            }
            let view = branch(current);
            let count = if rng.u8(..merge_one_in) == 0 { rng.usize(1..3) } else { 0 };
            let any = |_| match rng.usize(..=BRANCHES) {
                BRANCHES => commits[rng.usize(..commits.len())].0,
                other => branch(other).record.head,
            };
            let merged: Vec<_> = (0..count).map(any).collect();
            let (mut update, scope) = (Update::new(&view), rng.usize(..4).saturating_sub(1));
            let in_part = |&commit| PartialMerge { commit, tables: vec![TABLES[scope - 1].into()] };
            let (whole, partial) = if scope == 0 {
                (&merged[..], vec![])
            } else {
                (&[][..], merged.iter().map(in_part).collect())
            };
            let base_of = |head: &CommitId| store.merge_base(&[*head], &[view.record.head]);
            let bases = merged.iter().flat_map(|head| base_of(head).unwrap().commits).collect();
            let intake =
                MergeParents { whole: whole.to_vec(), partial, bases, ..MergeParents::default() };
            update.commit_volume(&start.volume, intake, info(), None).unwrap();
            let id = update.head();
            update.record(crate::Event::default());
            update.publish().unwrap();
            let ancestors = [0, 1, 2].map(|of| {
                let merged = if scope == 0 || scope == of { &merged[..] } else { &[] };
                &reached(&commits, &[merged, &[view.record.head]].concat(), of) | &[id].into()
            });
            commits.push((id, ancestors));
        }
        (store, commits)
    }

    fn reached(commits: &[Ancestry], heads: &[CommitId], scope: usize) -> BTreeSet<CommitId> {
        let heads = commits.iter().filter(|commit| heads.contains(&commit.0));
        heads.flat_map(|head| head.1[scope].clone()).collect()
    }

    #[test]
    fn bases_are_the_newest_common_ancestors() {
        let (mut with_several, mut with_partial) = (0, 0);
        for seed in 0..40 {
            let rng = &mut Rng::with_seed(seed);
            let (store, commits) = random_history(rng);
            for _ in 0..100 {
                let [source, target]: [Vec<_>; 2] = [(); 2].map(|()| {
                    (0..rng.usize(1..3)).map(|_| commits[rng.usize(..commits.len())].0).collect()
                });
                let newest_common = |scope| {
                    let mut common =
                        &reached(&commits, &source, scope) & &reached(&commits, &target, scope);
                    for (id, ancestors) in commits.iter().rev() {
                        if common.contains(id) {
                            common.retain(|other| other == id || !ancestors[scope].contains(other));
                        }
                    }
                    common
                };
                let (found, whole) =
                    (store.merge_base(&source, &target).unwrap(), newest_common(0));
                assert_eq!(BTreeSet::from_iter(found.commits.clone()), whole, "seed {seed}");
                for (scope, table) in (1..).zip(TABLES) {
                    let partial =
                        found.partial.iter().filter(|merge| merge.tables.contains(&table.into()));
                    let partial: BTreeSet<_> = partial.map(|merge| merge.commit).collect();
                    assert_eq!(partial, &newest_common(scope) - &whole, "seed {seed}");
                }
                assert_eq!(
                    store.is_in_history(source[0], &target).unwrap(),
                    reached(&commits, &target, 0).contains(&source[0]),
                    "seed {seed}"
                );
                let mut reachable = store.reachable(&target).unwrap();
                for _ in 0..5 {
                    let other = commits[rng.usize(..commits.len())].0;
                    let [listed, walked] = [
                        reachable.merge_base(other).unwrap().0,
                        store.merge_base(&[other], &target).unwrap(),
                    ];
                    assert_eq!(listed, walked, "seed {seed}");
                    assert_eq!(reachable.contains(other).unwrap(), walked.commits == [other]);
                }
                with_several += u32::from(found.commits.len() > 1);
                with_partial += u32::from(!found.partial.is_empty());
            }
        }
        assert!(with_several > 50 && with_partial > 50, "{with_several}, {with_partial}");
    }
}
