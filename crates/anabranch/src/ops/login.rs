//! Tokens, and the handles that a server gives to those who show one.

use std::sync::atomic::{AtomicI64, Ordering};

use anabranch_store::Store;

use super::database::Database;
use super::remote::{calls, forward};
use crate::tokens::Tokens;
use crate::{Result, TokenInfo, TokenOptions};

/// How long a handle may go on after its token has ended.
const RECHECK_MICROS: u64 = 100_000;

pub(super) struct Login {
    pub token: TokenInfo,
    checked_at_micros: AtomicI64,
}

impl Login {
    pub fn new(token: TokenInfo) -> Self {
        Self { token, checked_at_micros: AtomicI64::new(0) }
    }

    pub fn require_live(&self, store: &Store) -> Result<()> {
        let now = store.now().micros();
        if now.abs_diff(self.checked_at_micros.load(Ordering::Relaxed)) > RECHECK_MICROS {
            Tokens(store.clone()).require_live(&self.token.id)?;
            self.checked_at_micros.store(now, Ordering::Relaxed);
        }
        Ok(())
    }
}

impl Database {
    fn token_records(&self) -> Result<Tokens> {
        Ok(Tokens(self.engine()?.store.clone()))
    }

    /// Makes a token for the server. Only its hashes are stored, so it cannot be shown again.
    pub fn create_token(&self, role: &str, options: TokenOptions) -> Result<String> {
        forward!(self, calls::CreateToken { role: role.into(), options });
        self.token_records()?.create(role, options)
    }

    /// The tokens that still work, oldest first.
    pub fn tokens(&self) -> Result<Vec<TokenInfo>> {
        forward!(self, calls::ListTokens {});
        self.token_records()?.list()
    }

    /// Takes the token or its id. Open connections lose it too.
    pub fn revoke_token(&self, token: &str) -> Result<TokenInfo> {
        forward!(self, calls::RevokeToken { token: token.into() });
        self.token_records()?.revoke(token)
    }

    /// A handle that acts as the token's role, for as long as the token works.
    #[doc(hidden)]
    pub fn log_in(&self, token: &str) -> Result<Self> {
        Ok(self.logged_in(self.token_records()?.verify(token)?))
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
        let (token, signature) = self.token_records()?.verify_scram(role, auth_message, proof)?;
        Ok((self.logged_in(token), signature))
    }
}
