//! Tokens, and the handles that a server gives to those who show one.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use anabranch_store::{ErrorKind, Event, Result, Store, Timestamp, Unpoisoned};

use super::branch::Branch;
use super::database::Database;
use super::operations::BranchPermit;
use crate::rights::{Identity, Policy};
use crate::tokens::{self, TokenInfo, TokenOptions, Tokens};

pub(super) struct Login {
    pub token: TokenInfo,
    /// `None` if another issuer vouches for it, so that only its expiry ends it.
    checked_at: Option<Mutex<Instant>>,
}

impl Login {
    pub fn require_live(&self, store: &Store) -> Result<()> {
        if self.token.expires_at.is_some_and(|time| time <= store.now()) {
            return Err(tokens::refused());
        }
        let Some(checked_at) = &self.checked_at else { return Ok(()) };
        let now = Instant::now();
        if now.duration_since(*checked_at.lock().unpoisoned()) >= store.trust() {
            Tokens(store.clone()).require_live(&self.token.id)?;
            *checked_at.lock().unpoisoned() = now;
        }
        Ok(())
    }
}

pub(super) fn an_admin(policy: &Policy) -> &str {
    let found = policy.roles.iter().filter(|(_, role)| role.is_admin());
    found.min_by_key(|(name, _)| *name != "admin").expect("the last admin cannot be removed").0
}

impl Database {
    fn token_records(&self) -> Result<Tokens> {
        Ok(Tokens(self.engine()?.store.clone()))
    }

    /// Exchanges a login code for a token.
    #[doc(hidden)]
    pub fn start_session(&self, code: &str) -> Result<String> {
        self.token_records()?.start_session(&self.require_admin("token")?, code)
    }

    /// Revokes this handle's token, if [`Self::start_session`] made it.
    #[doc(hidden)]
    pub fn end_session(&self) -> Result<()> {
        let Some(token) = self.token() else { return Ok(()) };
        self.token_records()?.end_session(&self.caller()?, &token.id)
    }

    /// `checked_at` is from before the token was read.
    fn logged_in(&self, token: TokenInfo, actor: String, checked_at: Option<Instant>) -> Self {
        // Its holder is not the admin who made it.
        let actor =
            if token.branch_id.is_some() { format!("{actor}:token-{}", token.id) } else { actor };
        let (role, fork, fork_head) =
            (Some(token.role.clone()), token.branch_id, token.branch_head);
        let identity =
            Identity { actor, role, fork, fork_head, sync: None, token: Some(token.id.clone()) };
        let login = Login { token, checked_at: checked_at.map(Mutex::new) };
        self.with(self.options().clone(), identity, Some(Arc::new(login)))
    }

    /// A handle that acts as the token's role, for as long as the token works.
    #[doc(hidden)]
    pub fn log_in(&self, token: &str) -> Result<Self> {
        let (now, token) = (Instant::now(), self.token_records()?.verify(token)?);
        Ok(self.logged_in(token.clone(), token.role, Some(now)))
    }

    /// For a subject whom the server has identified by itself. `None` if there is no such role.
    #[doc(hidden)]
    pub fn log_in_as(&self, role: &str, subject: &str, until: Timestamp) -> Result<Option<Self>> {
        let policies = self.require_admin("login")?.policies;
        if until <= policies.store.now() {
            return Err(tokens::refused());
        }
        let token = TokenInfo {
            id: format!("oidc:{role}:{subject}"),
            role: role.to_owned(),
            note: None,
            created_at: policies.store.now(),
            expires_at: Some(until),
            branch: None,
            branch_id: None,
            branch_head: None,
        };
        Ok(policies
            .policy()?
            .role(role)
            .ok()
            .map(|_| self.logged_in(token, format!("{role}:{subject}"), None)))
    }

    /// Whether its token has been revoked or has expired, or its role has been dropped. A failure of
    /// the storage is none of these.
    #[doc(hidden)]
    pub fn has_lost_access(&self) -> bool {
        let Some(token) = self.token() else { return false };
        match self.caller() {
            Ok(caller) => caller.policies.policy().is_ok_and(|it| it.role(&token.role).is_err()),
            Err(error) => {
                error.kind() == ErrorKind::PermissionDenied
                    && error.message() == tokens::refused().message()
            }
        }
    }

    /// The salt and the number of iterations of SCRAM-SHA-256.
    #[doc(hidden)]
    pub fn scram_salt(&self) -> Result<(Vec<u8>, u32)> {
        self.token_records()?.scram_salt()
    }

    /// [`Self::log_in`] by a SCRAM proof. Also gives the server's signature.
    #[doc(hidden)]
    pub fn log_in_by_scram(
        &self,
        role: &str,
        auth_message: &[u8],
        proof: &[u8],
    ) -> Result<(Self, [u8; 32])> {
        let now = Instant::now();
        let (token, signature) = self.token_records()?.verify_scram(role, auth_message, proof)?;
        Ok((self.logged_in(token, role.to_owned(), Some(now)), signature))
    }

    /// Records a login of this handle or, if it has no token, a refused one. Nothing that the client
    /// claimed is kept then, since that may be a mistyped secret.
    #[doc(hidden)]
    pub fn record_login(&self, from: &str) {
        let Ok(caller) = self.caller() else { return };
        caller.policies.store.record(match self.token() {
            Some(token) => caller.event("login").about(format!("token {} {from}", token.id)),
            None => Event::new("", "login").about(from).refused(),
        });
    }
}

impl Branch {
    pub(super) fn create_fork_token(
        &self,
        permit: &BranchPermit,
        mut options: TokenOptions,
    ) -> Result<String> {
        let (view, rights, store) = (permit.view()?, &permit.rights, &permit.context.store);
        let caller = if rights.is_owner() {
            rights.caller.clone()
        } else {
            self.db.require_admin("token")?
        };
        if let Some(end) = self.db.token().and_then(|token| token.expires_at) {
            let left =
                std::time::Duration::from_micros(end.micros().abs_diff(store.now().micros()));
            options.ttl = Some(options.ttl.map_or(left, |ttl| ttl.min(left)));
        }
        let role = caller.role().unwrap_or_else(|| an_admin(&rights.policy));
        Tokens(store.clone()).create(&caller, role, options, Some(&view))
    }
}
