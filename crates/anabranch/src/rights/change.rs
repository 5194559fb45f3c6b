//! Every change of the policy, with its audit event.

use anabranch_store::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::grant::Grant;
use super::policy::{LegalHold, Policy, Protection, Quota, Retention, Role, no_role};
use super::sync_job::{FollowedTable, SyncJob};

const MAX_NAME_BYTES: usize = 63;
/// The first is the database's own actor, and the second a user name of the Postgres protocol.
const RESERVED_ROLES: [&str; 2] = [anabranch_store::SYSTEM_ACTOR, "oidc"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum PolicyChange {
    CreateRole(String),
    DropRole(String),
    SetQuota(String, Quota),
    Grant(String, Grant),
    Revoke(String, Grant),
    Protect(String, Option<Protection>),
    Retain(Retention),
    Hold(String, LegalHold),
    Release(String),
    AuditReads(Vec<String>),
    Sync(Box<SyncJob>),
    /// What the job did, and its name.
    Unsync(String, String),
    /// A job's name, and all the tables that it fills from PostgreSQL.
    Follow(String, Vec<FollowedTable>),
}

fn validate_name(kind: &str, name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    if name.len() <= MAX_NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(is_plain)
    {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the name of a {kind} has up to {MAX_NAME_BYTES} ASCII letters, digits, _ and -, and starts \
         with a letter or a digit"
    )))
}

fn taken(kind: &str, name: &str) -> Error {
    Error::new(ErrorKind::AlreadyExists, format!("a {kind} named {name:?} already exists"))
}

impl PolicyChange {
    /// Its action and its object in the audit trail, where no namespace may be kept.
    pub(super) fn describe(&self) -> (&'static str, String) {
        let shown = |grant: &Grant| {
            let namespace = grant.namespace.as_ref().map(|_| vec!["...".to_owned()]);
            Grant { namespace, ..grant.clone() }
        };
        match self {
            Self::CreateRole(role) => ("role", format!("create {role}")),
            Self::DropRole(role) => ("role", format!("drop {role}")),
            Self::SetQuota(role, Quota { forks, bytes }) => {
                let [forks, bytes] =
                    [forks, bytes].map(|it| it.map_or("any".into(), |n| n.to_string()));
                ("role", format!("quota of {role}: {forks} forks, {bytes} bytes"))
            }
            Self::Grant(role, grant) => ("grant", format!("{} to {role}", shown(grant))),
            Self::Revoke(role, grant) => ("revoke", format!("{} from {role}", shown(grant))),
            Self::Protect(branch, Some(Protection::MergesOnly)) => {
                ("protect", format!("{branch}, merges only"))
            }
            Self::Protect(branch, Some(_)) => ("protect", branch.clone()),
            Self::Protect(branch, None) => ("unprotect", branch.clone()),
            Self::Retain(retention) => {
                let shown =
                    retention.windows().into_iter().filter_map(|(name, window)| match window? {
                        Retention::FOREVER => Some(format!("{name} forever")),
                        window => Some(format!("{name} {window:?}")),
                    });
                ("retention", shown.collect::<Vec<_>>().join(", "))
            }
            Self::Hold(name, _) => ("hold", name.clone()),
            Self::Release(name) => ("release", name.clone()),
            Self::AuditReads(tables) => ("audit", format!("reads of [{}]", tables.join(", "))),
            Self::Sync(job) => ("sync", job.describe()),
            Self::Unsync(what, _) => ("unsync", what.clone()),
            Self::Follow(job, tables) => {
                let names: Vec<_> = tables.iter().map(|it| it.name.as_str()).collect();
                ("sync", format!("{job} fills [{}]", names.join(", ")))
            }
        }
    }

    pub(super) fn apply(self, policy: &mut Policy) -> Result<()> {
        fn role<'a>(policy: &'a mut Policy, name: &str) -> Result<&'a mut Role> {
            policy.roles.get_mut(name).ok_or_else(|| no_role(name))
        }
        match self {
            Self::CreateRole(name) => {
                validate_name("role", &name)?;
                if RESERVED_ROLES.contains(&name.as_str()) {
                    return Err(Error::invalid(format!("the name {name:?} is reserved")));
                }
                if policy.roles.insert(name.clone(), Role::default()).is_some() {
                    return Err(taken("role", &name));
                }
            }
            Self::DropRole(name) => _ = policy.roles.remove(&name).ok_or_else(|| no_role(&name))?,
            Self::SetQuota(name, quota) => role(policy, &name)?.quota = quota,
            Self::Grant(name, grant) => {
                let grants = &mut role(policy, &name)?.grants;
                for grant in grant.normalised()? {
                    grants.extend((!grants.contains(&grant)).then_some(grant));
                }
            }
            Self::Revoke(name, grant) => revoke(&name, role(policy, &name)?, grant)?,
            Self::Protect(branch, Some(how)) => _ = policy.protections.insert(branch, how),
            Self::Protect(branch, None) => {
                let unprotected =
                    || Error::not_found(format!("branch {branch:?} is not protected"));
                policy.protections.remove(&branch).ok_or_else(unprotected)?;
            }
            Self::Retain(change) => policy.retention = policy.retention.with(change),
            Self::Hold(name, hold) => {
                validate_name("hold", &name)?;
                if policy.holds.insert(name.clone(), hold).is_some() {
                    return Err(taken("hold", &name));
                }
            }
            Self::Release(name) => {
                let unknown = || Error::not_found(format!("there is no hold {name:?}"));
                policy.holds.remove(&name).ok_or_else(unknown)?;
            }
            Self::AuditReads(tables) => {
                policy.audited_reads = tables.iter().map(|it| it.to_ascii_lowercase()).collect()
            }
            Self::Sync(job) => define_sync(policy, *job)?,
            Self::Unsync(_, name) => {
                _ = (policy.syncs.remove(&name), policy.followed.remove(&name))
            }
            Self::Follow(name, tables) => {
                let unknown = || Error::not_found(format!("there is no sync job {name:?}"));
                let job = policy.syncs.get(&name).ok_or_else(unknown)?;
                tables.iter().try_for_each(|table| require_unfilled(policy, job, &table.name))?;
                policy.followed.insert(name, tables);
            }
        }
        if policy.roles.values().any(Role::is_admin) {
            return Ok(());
        }
        Err(Error::invalid("the last admin cannot be removed; grant admin to another role first"))
    }
}

fn define_sync(policy: &mut Policy, job: SyncJob) -> Result<()> {
    validate_name("sync job", &job.name)?;
    let clashes = |other: &&SyncJob| {
        (other.name == job.name || other.has_target_of(&job))
            && (other.id, &other.name, &other.branch) != (job.id, &job.name, &job.branch)
    };
    if let Some(other) = policy.syncs.values().find(clashes) {
        let message = format!(
            "there is already the sync job {}, on branch {:?}; drop it, or choose another name \
             and another target",
            other.describe(),
            other.branch
        );
        return Err(Error::new(ErrorKind::AlreadyExists, message));
    }
    job.table().map_or(Ok(()), |table| require_unfilled(policy, &job, table))?;
    policy.syncs.insert(job.name.clone(), job);
    Ok(())
}

fn require_unfilled(policy: &Policy, job: &SyncJob, table: &str) -> Result<()> {
    let Some(other) = policy.job_filling(&job.branch, table).filter(|it| it.id != job.id) else {
        return Ok(());
    };
    let message = format!(
        "the sync job {} already fills table {table:?}; drop it, or use another branch",
        other.describe()
    );
    Err(Error::new(ErrorKind::AlreadyExists, message))
}

/// It never succeeds while the role keeps some of what was to go.
fn revoke(name: &str, role: &mut Role, revoked: Grant) -> Result<()> {
    let before = role.grants.clone();
    for part in revoked.clone().normalised()? {
        role.grants.retain_mut(|own| match (&part.columns, part.includes(own), &mut own.columns) {
            (None, is_included, _) => !is_included,
            (Some(gone), true, Some(columns)) => {
                columns.retain(|column| !gone.contains(column));
                !columns.is_empty()
            }
            _ => true,
        });
        if let Some(wider) = role.grants.iter().find(|own| own.overlaps(&part)) {
            return Err(Error::invalid(format!(
                "role {name:?} would keep that through its grant of {wider}; revoke that one, and \
                 grant what it should keep"
            )));
        }
    }
    match role.grants == before {
        true => Err(Error::not_found(format!("role {name:?} has no grant of {revoked}"))),
        false => Ok(()),
    }
}
