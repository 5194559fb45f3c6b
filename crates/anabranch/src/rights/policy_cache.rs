//! A process's copy of the policy, and what it has worked out from that.

use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};

use anabranch_store::{BranchView, CommitId, Event, Result, Store, Unpoisoned, VersionId};
use quick_cache::sync::Cache;

use super::change::PolicyChange;
use super::lock_holders::LockHolders;
use super::policy::Policy;
use super::scope::Scope;

const RECORD: &str = "policy";
/// How long another process's new forks may be missed in the sum of a role's bytes.
const FORKS_TRUSTED_FOR: Duration = Duration::from_secs(1);
const CACHED_SCOPES: usize = 1024;
const REMEMBERED_COMMITS: usize = 1 << 16;

/// The policy's number, the role's hash, the branch's id, and whether it is for a fork's token.
pub(super) type ScopeKey = (u64, u64, u64, bool);

struct Known {
    read_at: Instant,
    /// Advances when the policy changes.
    number: u64,
    policy: Arc<Policy>,
}

pub(crate) struct PolicyCache {
    pub store: Store,
    /// How long this process goes by what it has read. Whoever changes that waits as long.
    pub trusted_for: Duration,
    known: RwLock<Known>,
    pub(super) scopes: Cache<ScopeKey, Arc<Scope>>,
    /// By the hash of a role or a fork's token, the commits that its workspaces have been given.
    pub(super) worked_on: Cache<(u64, CommitId), ()>,
    pub(super) lock_holders: LockHolders,
    forks_of: Cache<String, (Instant, Arc<[String]>)>,
    fork_bytes: Cache<(u64, CommitId, VersionId), u64>,
    /// By a fork's id and head.
    script_bytes: Cache<(u64, CommitId), u64>,
}

fn read(store: &Store) -> Result<Policy> {
    let mut policy: Policy = store.audited_record(RECORD)?.unwrap_or_default();
    for job in policy.syncs.values_mut().filter(|it| it.has_slot()) {
        job.is_copy = store.note::<bool>(&job.owner_note())?.is_none();
    }
    Ok(policy)
}

impl PolicyCache {
    pub fn new(store: Store) -> Result<Self> {
        let (read_at, policy) = (Instant::now(), Arc::new(read(&store)?));
        Ok(Self {
            trusted_for: store.backend().timings().trust,
            store,
            known: RwLock::new(Known { read_at, number: 0, policy }),
            scopes: Cache::new(CACHED_SCOPES),
            worked_on: Cache::new(REMEMBERED_COMMITS),
            lock_holders: LockHolders::default(),
            forks_of: Cache::new(CACHED_SCOPES),
            fork_bytes: Cache::new(CACHED_SCOPES),
            script_bytes: Cache::new(CACHED_SCOPES),
        })
    }

    pub fn policy(&self) -> Result<Arc<Policy>> {
        Ok(self.numbered()?.1)
    }

    pub(super) fn numbered(&self) -> Result<(u64, Arc<Policy>)> {
        let known = self.known.read().unpoisoned();
        let trust = self.store.trust();
        if known.read_at.elapsed() < trust {
            return Ok((known.number, known.policy.clone()));
        }
        drop(known);
        self.read_again(trust)
    }

    fn read_again(&self, if_older_than: Duration) -> Result<(u64, Arc<Policy>)> {
        let (mut known, read_at) = (self.known.write().unpoisoned(), Instant::now());
        if known.read_at.elapsed() >= if_older_than {
            let policy = read(&self.store)?;
            if policy != *known.policy {
                (known.number, known.policy) = (known.number + 1, Arc::new(policy));
            }
            known.read_at = read_at;
        }
        Ok((known.number, known.policy.clone()))
    }

    /// All or none.
    pub(super) fn change(&self, changes: &[PolicyChange], events: Vec<Event>) -> Result<()> {
        // After an error it may have been stored all the same.
        let changed = self.store.change_audited_record(RECORD, events, |policy| {
            let mut policy = policy.unwrap_or_default();
            changes.iter().try_for_each(|change| change.clone().apply(&mut policy))?;
            Ok(Some(policy))
        });
        let is_known_here = self.read_again(Duration::ZERO).is_ok();
        if !is_known_here || self.store.has_other_handles().unwrap_or(true) {
            std::thread::sleep(self.trusted_for);
        }
        changed
    }

    /// The names of the forks that `role` owns, as they are now.
    pub fn list_forks_of(&self, role: &str) -> Result<Arc<[String]>> {
        let is_own = |view: &BranchView| view.record.owner.as_deref() == Some(role);
        let all = self.store.branches()?.into_iter().filter(is_own).map(|view| view.name);
        let names: Arc<[_]> = all.collect();
        self.forks_of.insert(role.to_owned(), (Instant::now(), names.clone()));
        Ok(names)
    }

    pub fn note_fork_of(&self, role: &str) {
        self.forks_of.remove(role);
    }

    /// What its owner's quota leaves for a fork's pages.
    pub fn room_for(&self, fork: &BranchView) -> Result<Option<u64>> {
        let (policy, owner) = (self.policy()?, fork.record.owner.as_deref().unwrap_or_default());
        let Some(mut room) = policy.roles.get(owner).and_then(|role| role.quota.bytes) else {
            return Ok(None);
        };
        let listed = self.forks_of.get(owner).filter(|it| it.0.elapsed() < FORKS_TRUSTED_FOR);
        let names = listed.map_or_else(|| self.list_forks_of(owner), |it| Ok(it.1))?;
        let all = names.iter().filter_map(|name| self.store.branch(name).ok());
        for other in all.filter(|other| other.record.id != fork.record.id) {
            let key = (other.record.id, other.record.head, other.agent_id());
            room = room
                .saturating_sub(self.fork_bytes.get_or_insert_with(&key, || other.own_bytes())?)
                .saturating_sub(self.script_bytes_of(&other)?);
        }
        Ok(Some(room.saturating_sub(self.script_bytes_of(fork)?)))
    }

    /// The size of the statements that the fork's own commits keep.
    fn script_bytes_of(&self, fork: &BranchView) -> Result<u64> {
        let (record, mut bytes) = (&fork.record, 0);
        for commit in self.store.line(record.head) {
            let commit = commit?;
            if let Some(known) = self.script_bytes.get(&(record.id, commit.id)) {
                bytes += known;
                break;
            }
            if commit.branch != fork.name || Some(commit.id) == record.fork_commit() {
                break;
            }
            bytes += self.store.script(&commit)?.map_or(0, |script| script.len() as u64);
        }
        self.script_bytes.insert((record.id, record.head), bytes);
        Ok(bytes)
    }
}
