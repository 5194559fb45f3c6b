//! The rules of a database. They are one record, which is part of the storage format.

use std::collections::BTreeMap;
use std::time::Duration;

use anabranch_store::{Error, Result};
use serde::{Deserialize, Serialize};

use super::grant::{Grant, Privilege, matches, matches_table};
use super::object::Object;
use super::sync_job::{FollowedTable, SyncJob};

const DISCARDED_BY_DEFAULT: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Policy {
    pub roles: BTreeMap<String, Role>,
    /// By branch.
    pub protections: BTreeMap<String, Protection>,
    pub retention: Retention,
    pub holds: BTreeMap<String, LegalHold>,
    /// Patterns of the tables whose reads are audited.
    pub audited_reads: Vec<String>,
    /// By name.
    pub syncs: BTreeMap<String, SyncJob>,
    /// By the name of the job that fills them from PostgreSQL.
    #[serde(default)]
    pub followed: BTreeMap<String, Vec<FollowedTable>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Role {
    pub grants: Vec<Grant>,
    pub quota: Quota,
}

/// Limits on the forks that a role has made and that still exist.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Quota {
    pub forks: Option<u64>,
    /// Of what they have written, all together.
    pub bytes: Option<u64>,
}

/// A protected branch cannot be reset or discarded, by anyone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Protection {
    Kept,
    /// Its tables also change only by merges.
    MergesOnly,
}

/// How long things are kept. In a change, `None` leaves a setting as it is, and
/// [`Retention::FOREVER`] turns it off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Retention {
    /// How far back every branch can be read and forked.
    pub history: Option<Duration>,
    /// After a finished thread's last checkpoint.
    pub threads: Option<Duration>,
    /// After a store item's last update.
    pub items: Option<Duration>,
    /// After a fork's last write.
    pub forks: Option<Duration>,
    pub audit: Option<Duration>,
    /// How long a discarded branch can be restored.
    #[serde(default)]
    pub discarded: Option<Duration>,
}

/// Stops retention, deletion and erasure. With neither field, it is on the whole database.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LegalHold {
    /// A pattern.
    pub threads: Option<String>,
    pub namespace: Option<Vec<String>>,
}

impl Default for Policy {
    fn default() -> Self {
        let admin = Role { grants: vec![Grant::new(Privilege::Admin)], ..Role::default() };
        let history = Some(Duration::from_secs(7 * 24 * 3600));
        Self {
            roles: [("admin".to_owned(), admin)].into(),
            protections: BTreeMap::new(),
            retention: Retention { history, ..Retention::default() },
            holds: BTreeMap::new(),
            audited_reads: Vec::new(),
            syncs: BTreeMap::new(),
            followed: BTreeMap::new(),
        }
    }
}

impl Role {
    pub fn is_admin(&self) -> bool {
        self.grants.iter().any(|grant| grant.privilege == Privilege::Admin)
    }
}

impl Retention {
    pub const FOREVER: Duration = Duration::MAX;

    /// Each setting with its name.
    pub fn windows(&self) -> [(&'static str, Option<Duration>); 6] {
        let Self { history, threads, items, forks, audit, discarded } = *self;
        [
            ("history", history),
            ("threads", threads),
            ("items", items),
            ("forks", forks),
            ("audit", audit),
            ("discarded", discarded),
        ]
    }

    pub(crate) fn with(self, change: Self) -> Self {
        let pick = |new: Option<Duration>, old| new.or(old).filter(|it| *it != Self::FOREVER);
        Self {
            history: pick(change.history, self.history),
            threads: pick(change.threads, self.threads),
            items: pick(change.items, self.items),
            forks: pick(change.forks, self.forks),
            audit: pick(change.audit, self.audit),
            // Earlier releases stored none, so here `None` stands for the default.
            discarded: change.discarded.or(self.discarded),
        }
    }

    /// The stored settings as they are shown, where `None` is always for ever.
    pub(crate) fn shown(self) -> Self {
        Self { discarded: Some(self.discarded_window()).filter(|it| *it != Self::FOREVER), ..self }
    }

    pub(crate) fn discarded_window(self) -> Duration {
        self.discarded.unwrap_or(DISCARDED_BY_DEFAULT)
    }
}

impl Policy {
    /// The tables that a job fills.
    pub fn tables_of<'a>(&'a self, job: &'a SyncJob) -> Vec<&'a str> {
        let followed = self.followed.get(&job.name).into_iter().flatten();
        followed.map(|it| it.name.as_str()).chain(job.table()).collect()
    }

    pub fn job_filling(&self, branch: &str, table: &str) -> Option<&SyncJob> {
        let is_it = |name: &str| name.eq_ignore_ascii_case(table);
        self.syncs.values().filter(|job| job.branch == branch).find(|job| {
            let mut followed = self.followed.get(&job.name).into_iter().flatten();
            job.table().is_some_and(is_it) || followed.any(|it| is_it(&it.name))
        })
    }

    pub fn role(&self, name: &str) -> Result<&Role> {
        self.roles.get(name).ok_or_else(|| no_role(name))
    }

    pub fn audits_reads_of(&self, table: &str) -> bool {
        self.audited_reads.iter().any(|it| it == "*" || matches_table(Some(it), table))
    }

    fn hold_where(&self, covers: impl Fn(&LegalHold) -> bool) -> Option<&str> {
        let applies = |hold: &LegalHold| *hold == LegalHold::default() || covers(hold);
        self.holds.iter().find(|(_, hold)| applies(hold)).map(|(name, _)| name.as_str())
    }

    /// The name of a hold on the whole database.
    pub fn hold_on_all(&self) -> Option<&str> {
        self.hold_where(|_| false)
    }

    pub fn hold_on_thread(&self, id: &str) -> Option<&str> {
        self.hold_where(|hold| hold.threads.as_ref().is_some_and(|pattern| matches(pattern, id)))
    }

    pub fn hold_on_items_in(&self, path: &[String]) -> Option<&str> {
        self.hold_where(|hold| hold.namespace.as_ref().is_some_and(|own| path.starts_with(own)))
    }

    pub fn hold_on_items_under(&self, path: &[String]) -> Option<&str> {
        let is_below =
            |hold: &LegalHold| hold.namespace.as_ref().is_some_and(|it| it.starts_with(path));
        self.hold_on_items_in(path).or_else(|| self.hold_where(is_below))
    }

    /// Grants go by name. This finds a role that could read `new` and cannot read `old`.
    pub fn who_gains(&self, old: Object<'_>, new: Object<'_>) -> Option<&str> {
        let reads = |role: &Role, it| role.grants.iter().any(|own| own.covers(Privilege::Read, it));
        let gains = |role: &Role| !role.is_admin() && reads(role, new) && !reads(role, old);
        self.roles.iter().find(|(_, role)| gains(role)).map(|(name, _)| name.as_str())
    }
}

pub(super) fn no_role(name: &str) -> Error {
    Error::not_found(format!("there is no role {name:?}"))
}

#[test]
fn reads_format_1() {
    use anabranch_store::migration::assert_reads_format_1;
    assert_reads_format_1::<Policy>("Policy");
}
