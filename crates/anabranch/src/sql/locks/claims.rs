//! The locks that a change of a row needs, which are those that PostgreSQL would wait for.

use std::sync::Arc;

use anabranch_store::Result;
use rusqlite::Connection;

use super::history::{Event, Since};
use super::requests::WhenLocked;
use super::shape::{Key, Shape};
use super::table::{LockKey, LockMode};
use crate::sql::value::Value;

/// What a key is locked for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    /// Its row is updated or deleted.
    Changed,
    /// Its row is only locked.
    Locked,
    /// With SQLite's name for the key.
    Added(Arc<str>),
    Removed,
    /// A new row refers to it. If the foreign key is deferred, it is locked at the commit.
    Parent {
        is_deferred: bool,
    },
    /// Nobody waits for this, but a statement that fails because of a row that is on its way out.
    Leaving,
}

#[derive(Clone)]
pub(crate) struct Claim {
    pub key: LockKey,
    pub mode: LockMode,
    pub role: Role,
    pub when_locked: WhenLocked,
    pub table: Arc<Shape>,
}

/// Held by whoever removes this key from its index.
pub(super) fn leaving(key: LockKey) -> LockKey {
    LockKey::of((key, "leaving"))
}

/// Held by whoever removes a row that refers to this key.
pub(super) fn child_leaving(key: LockKey) -> LockKey {
    LockKey::of((key, "child leaving"))
}

impl Claim {
    /// Whether a commit since the snapshot has changed what the claim was made on.
    pub fn is_outdated(&self, since: &Since) -> bool {
        let [event] = match (&self.role, self.mode) {
            (Role::Leaving, _) => return false,
            (Role::Added(_), _) => {
                let [added, removed] = since.times(self.key, [Event::Added, Event::Removed]);
                return added.is_some() && added >= removed;
            }
            (_, LockMode::KeyShare) => since.times(self.key, [Event::Removed]),
            (Role::Removed, _) => since.times(self.key, [Event::Referenced]),
            _ => since.times(self.key, [Event::Changed]),
        };
        event.is_some()
    }

    pub(super) fn event(&self) -> Option<(LockKey, Event)> {
        let event = match self.role {
            Role::Changed => Event::Changed,
            Role::Added(_) => Event::Added,
            Role::Removed => Event::Removed,
            Role::Parent { .. } => Event::Referenced,
            Role::Locked | Role::Leaving => return None,
        };
        Some((self.key, event))
    }
}

impl Shape {
    fn claim(self: &Arc<Self>, key: LockKey, mode: LockMode, role: Role) -> Claim {
        Claim { key, mode, role, when_locked: WhenLocked::Wait, table: self.clone() }
    }

    /// False if the row has a NULL in its primary key, which SQLite allows, and so has no identity.
    pub fn can_identify(&self, row: &[Value]) -> bool {
        !self.has_primary_key || self.identity.values(row).all(|value| *value != Value::Null)
    }

    pub(super) fn claim_on_row(
        self: &Arc<Self>,
        branch: LockKey,
        identity: &[Value],
        mode: LockMode,
    ) -> Claim {
        self.claim(self.identity.of_values(branch, identity.iter()), mode, Role::Locked)
    }

    /// `FOR UPDATE` also keeps new children off the row, whichever key they refer to.
    pub(super) fn claims_on_other_keys(
        self: &Arc<Self>,
        (db, branch): (&Connection, LockKey),
        row: &[Value],
        claims: &mut Vec<Claim>,
    ) -> Result<()> {
        for key in &self.keys[usize::from(self.has_primary_key)..] {
            let key = key.of_row(db, branch, row)?;
            claims.extend(key.map(|key| self.claim(key, LockMode::Update, Role::Locked)));
        }
        Ok(())
    }

    pub(super) fn claims_of_change(
        self: &Arc<Self>,
        (db, branch): (&Connection, LockKey),
        rows: [Option<&[Value]>; 2],
        claims: &mut Vec<Claim>,
    ) -> Result<()> {
        let both = |key: &Key| -> Result<[Option<LockKey>; 2]> {
            let [old, new] = rows.map(|row| row.map_or(Ok(None), |it| key.of_row(db, branch, it)));
            Ok([old?, new?])
        };
        let keys = self.keys.iter().map(|key| Ok((key, both(key)?))).collect::<Result<Vec<_>>>()?;
        let moves_key = rows[1].is_none()
            || keys.iter().any(|(key, [old, new])| old != new && key.can_be_referred_to());
        if let Some(old) = rows[0] {
            let mode = if moves_key { LockMode::Update } else { LockMode::NoKeyUpdate };
            let key = self.identity.of_values(branch, self.identity.values(old));
            claims.push(self.claim(key, mode, Role::Changed));
        }
        for (key, [old, new]) in keys {
            if old == new {
                let kept = old.filter(|_| moves_key);
                claims.extend(kept.map(|it| self.claim(it, LockMode::Update, Role::Locked)));
                continue;
            }
            if let Some(old) = old {
                claims.push(self.claim(old, LockMode::Update, Role::Removed));
                claims.push(self.claim(leaving(old), LockMode::Share, Role::Leaving));
            }
            claims.extend(
                new.map(|it| self.claim(it, LockMode::Update, Role::Added(key.label.clone()))),
            );
        }
        for reference in &self.references {
            let [old, new] = both(&reference.key)?;
            if old != new {
                let role = Role::Parent { is_deferred: reference.is_deferred };
                claims.extend(
                    old.map(|it| self.claim(child_leaving(it), LockMode::Share, Role::Leaving)),
                );
                claims.extend(new.map(|it| self.claim(it, LockMode::KeyShare, role)));
            }
        }
        Ok(())
    }
}
