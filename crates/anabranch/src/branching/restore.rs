//! Bringing a discarded branch back.

use anabranch_store::{
    BranchView, CommitId, CommitInfo, DiscardedBranch, Draft, Error, ErrorKind, Result, Timestamp,
    Update,
};
use serde::{Deserialize, Serialize};

use super::life_cycle::Branches;
use crate::context::Context;
use crate::retention::{Fate, fate_of};
use crate::rights::{Object, Privilege, Rights};
use crate::sql::{Catalog, Counters};
use crate::tokens::Tokens;

/// A discarded branch that can be restored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DiscardedInfo {
    pub name: String,
    /// Tells it from others of the same name.
    pub id: String,
    /// The branch that it was forked from, if that existed when it was discarded.
    pub parent: Option<String>,
    pub head: CommitId,
    pub discarded_at: Timestamp,
    pub discarded_by: String,
    /// `None` if it is kept for ever, or by a hold.
    pub expires_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RestoreOptions {
    /// Which of several with the same name. Default: the last to be discarded.
    pub id: Option<String>,
    /// Default: the name that it had.
    pub new_name: Option<String>,
}

impl Branches<'_> {
    /// Those on which the caller has some right, by name, and the last to be discarded first.
    pub fn discarded(&self) -> Result<Vec<DiscardedInfo>> {
        let all = self.restorable(None)?.into_iter();
        Ok(all.filter_map(|(info, _, rights)| rights.map(|_| info)).collect())
    }

    /// Each with the caller's rights on it, if it has any.
    fn restorable(
        &self,
        name: Option<&str>,
    ) -> Result<Vec<(DiscardedInfo, DiscardedBranch, Option<Rights>)>> {
        let (policy, mut all) = (self.0.caller.policies.policy()?, Vec::new());
        for branch in self.0.store.discarded()? {
            let DiscardedBranch { view, discard } = &branch;
            if name.is_some_and(|name| name != view.name) {
                continue;
            }
            let expires_at = match fate_of(self.0, (&policy, policy.retention), &branch)? {
                Fate::KeptUntil(time) => time,
                Fate::Held(_) => None,
                Fate::Due => continue,
            };
            let info = DiscardedInfo {
                name: view.name.clone(),
                id: format!("{:016x}", view.record.id),
                parent: discard.parent.clone(),
                head: view.record.head,
                discarded_at: discard.time,
                discarded_by: discard.actor.clone(),
                expires_at,
            };
            let rights = self.0.caller.try_on(view)?;
            all.push((info, branch, rights));
        }
        Ok(all)
    }

    /// Returns the name that it has now.
    pub fn restore(&self, name: &str, options: RestoreOptions) -> Result<String> {
        let (Context { store, caller, .. }, id) = (self.0, options.id);
        // A role cannot undo what an admin has decided.
        let is_own = |branch: &DiscardedBranch, rights: &Rights| {
            rights.is_owner() && branch.discard.is_by_owner
        };
        let namesakes = self.restorable(Some(name))?.into_iter();
        let found =
            namesakes.filter(|(info, ..)| id.as_ref().is_none_or(|id| *id == info.id)).min_by_key(
                |(_, it, rights)| !rights.as_ref().is_some_and(|rights| is_own(it, rights)),
            );
        let Some((_, branch, _)) = found else {
            let which = id.map(|id| format!(" with the id {id:?}")).unwrap_or_default();
            return Err(Error::not_found(format!(
                "there is no discarded branch {name:?}{which} that can be restored"
            )));
        };
        let (view, rights) = (&branch.view, caller.on(&branch.view)?);
        let own_role = caller.role().filter(|_| is_own(&branch, &rights));
        let _counting = match own_role {
            Some(role) => {
                rights.require(Privilege::Fork, Object::Anything)?;
                let lock = self.count_fork(&rights, role, name)?;
                self.require_room(&branch, role).map(|()| lock)?
            }
            None => caller.require_admin(caller.event("restore").on(name)).map(|_| None)?,
        };
        // Or those that ended with the branch would work again.
        Tokens(store.clone()).remove_expired()?;
        let name = options.new_name.unwrap_or_else(|| name.to_owned());
        let update = self.rejoin_counters(view, &name)?;
        branch.restore(&name, update, caller.actor()).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => Error::new(
                error.kind(),
                format!("{}; restore it under a new name", error.message()),
            ),
            _ => error,
        })?;
        view.record.owner.iter().for_each(|role| caller.policies.note_fork_of(role));
        Ok(name)
    }

    fn require_room(&self, branch: &DiscardedBranch, role: &str) -> Result<()> {
        let (caller, view) = (&self.0.caller, &branch.view);
        let Some(room) = caller.policies.room_for(view)? else { return Ok(()) };
        let (name, bytes) = (&view.name, view.own_bytes()?);
        if bytes <= room {
            return Ok(());
        }
        self.0.store.record(caller.event("restore").on(name).refused());
        Err(Error::limit(format!(
            "fork {name:?} takes {bytes} bytes, and the quota of role {role:?} leaves {room} for it; \
             discard a fork, or have the quota raised"
        )))
    }

    /// While it was discarded, another branch may have made one of its tables anew, with ids from 1.
    fn rejoin_counters(&self, view: &BranchView, name: &str) -> Result<Update> {
        let mut view = view.clone();
        name.clone_into(&mut view.name);
        let (volume, mut update) = (view.main()?.volume, Update::new(&view));
        let mut catalog = Catalog::of(&volume)?;
        if Counters(&self.0.store).rejoin(&mut catalog)? {
            let message = Some("keep generated ids apart from those of other branches".to_owned());
            let actor = self.0.caller.actor().to_owned();
            let mut draft = Draft::new(volume);
            draft.set_schema_notes(catalog.to_notes());
            update.commit(draft, CommitInfo { actor, message, ..CommitInfo::default() }, None)?;
        }
        Ok(update)
    }
}
