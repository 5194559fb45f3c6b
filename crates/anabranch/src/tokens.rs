//! The tokens with which clients of a server log in. Only hashes of them are stored.
//!
//! SCRAM names its salt before the client shows which token it has, so all tokens of a database
//! share one. That weakens nothing, since a token is 256 random bits.

use std::time::Duration;

use anabranch_store::{
    BranchView, CommitId, Error, ErrorKind, Result, Store, Timestamp, interrupt, random_u64,
};
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::rights::{Caller, PolicyChange};

const TOKENS: &str = "token/";
const SALT: &str = "token-salt";
const PREFIX: &str = "anb_";
const MAX_NOTE_BYTES: usize = 256;
const LOGIN_CODE_TTL: Duration = Duration::from_secs(600);
const SESSION_TTL: Duration = Duration::from_secs(12 * 3600);
/// The least that SCRAM clients accept.
const SCRAM_ITERATIONS: u32 = 4096;

type Hash = [u8; 32];

/// What is known of a token, which is not the token itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TokenInfo {
    /// Names it in lists and logs. It is no secret.
    pub id: String,
    pub role: String,
    pub note: Option<String>,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// The only branch that it opens, and ends with.
    pub branch: Option<String>,
    pub(crate) branch_id: Option<u64>,
    /// That branch's head when the token was made.
    #[serde(default)]
    pub(crate) branch_head: Option<CommitId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TokenOptions {
    pub ttl: Option<Duration>,
    /// Says what it is for.
    pub note: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Purpose {
    Any,
    /// It opens nothing, and is exchanged once for a session.
    LoginCode,
    Session,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Record {
    info: TokenInfo,
    purpose: Purpose,
    /// The id of the token that it was derived from, and ends with.
    origin: Option<String>,
    digest: Hash,
    stored_key: Hash,
    server_key: Hash,
}

#[derive(Serialize, Deserialize)]
struct Salt {
    salt: Vec<u8>,
    iterations: u32,
}

pub(crate) struct Tokens(pub Store);

fn sha256(bytes: &[u8]) -> Hash {
    Sha256::digest(bytes).into()
}

fn hmac(key: &Hash, message: &[u8]) -> Hash {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("a key can have any length");
    mac.chain_update(message).finalize().into_bytes().into()
}

fn id_of(digest: &Hash) -> String {
    digest[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn refused() -> Error {
    Error::new(
        ErrorKind::PermissionDenied,
        "the token is wrong, expired or revoked; make one with `anabranch token DATABASE create`",
    )
}

/// A role's tokens end with it, or a new role of its name would have them.
pub(crate) fn change_policy(caller: &Caller, changes: &[PolicyChange]) -> Result<()> {
    caller.change_policy(changes)?;
    let (tokens, is_dropped) = (Tokens(caller.policies.store.clone()), |role: &String| {
        changes.iter().any(|change| matches!(change, PolicyChange::DropRole(it) if it == role))
    });
    if changes.iter().any(|change| matches!(change, PolicyChange::DropRole(_))) {
        // A server interrupts a caller who has dropped its own role.
        interrupt::shielded(|| {
            let mut ended = tokens.live()?.filter(|it| is_dropped(&it.info.role));
            ended.try_for_each(|it| tokens.remove(&it).map(drop))
        })?;
    }
    Ok(())
}

impl Tokens {
    pub fn create(
        &self,
        caller: &Caller,
        role: &str,
        options: TokenOptions,
        fork: Option<&BranchView>,
    ) -> Result<String> {
        let TokenOptions { ttl, note } = options;
        caller.policies.policy()?.role(role)?;
        if ttl == Some(Duration::ZERO) {
            return Err(Error::invalid("a token's ttl must be longer than zero"));
        }
        if note.as_ref().is_some_and(|note| note.len() > MAX_NOTE_BYTES) {
            return Err(Error::limit(format!("a token's note can hold {MAX_NOTE_BYTES} bytes")));
        }
        let now = self.0.now();
        let info = TokenInfo {
            id: String::new(),
            role: role.to_owned(),
            note,
            created_at: now,
            expires_at: ttl.map(|ttl| now.plus(ttl)),
            branch: fork.map(|fork| fork.name.clone()),
            branch_id: fork.map(|fork| fork.record.id),
            branch_head: fork.map(|fork| fork.record.head),
        };
        self.mint(caller, &info, Purpose::Any, None)
    }

    /// With the rights of the caller's own `token`, or else of `role`.
    pub fn create_login_code(
        &self,
        caller: &Caller,
        role: &str,
        token: Option<&TokenInfo>,
    ) -> Result<String> {
        let foreign =
            || Error::invalid("an OIDC token makes no login link; paste it into the console");
        let origin = token.map(|it| self.find(&it.id)?.ok_or_else(foreign)).transpose()?;
        if origin.as_ref().is_some_and(|it| it.purpose == Purpose::Session) {
            return Err(Error::invalid("a session of the console cannot start another"));
        }
        let now = self.0.now();
        let info = TokenInfo {
            id: String::new(),
            role: role.to_owned(),
            note: Some("console".to_owned()),
            created_at: now,
            expires_at: Some(now.plus(LOGIN_CODE_TTL)),
            branch: token.and_then(|it| it.branch.clone()),
            branch_id: token.and_then(|it| it.branch_id),
            branch_head: token.and_then(|it| it.branch_head),
        };
        self.mint(caller, &info, Purpose::LoginCode, origin.map(|it| it.info.id))
    }

    pub fn start_session(&self, caller: &Caller, code: &str) -> Result<String> {
        let code = self.find_by_secret(code)?.filter(|it| it.purpose == Purpose::LoginCode);
        let Some(code) =
            code.map(|it| self.remove(&it).map(|won| won.then_some(it))).transpose()?.flatten()
        else {
            return Err(Error::new(
                ErrorKind::PermissionDenied,
                "this login link has been used, or has expired; `anabranch ui DATABASE` makes a new one",
            ));
        };
        let info = TokenInfo { expires_at: Some(self.0.now().plus(SESSION_TTL)), ..code.info };
        self.mint(caller, &info, Purpose::Session, code.origin)
    }

    /// Any other kind of token stays.
    pub fn end_session(&self, caller: &Caller, id: &str) -> Result<()> {
        match self.find(id)?.filter(|it| it.purpose == Purpose::Session) {
            Some(_) => self.revoke(caller, id).map(drop),
            None => Ok(()),
        }
    }

    fn mint(
        &self,
        caller: &Caller,
        info: &TokenInfo,
        purpose: Purpose,
        origin: Option<String>,
    ) -> Result<String> {
        let (salt, iterations) = self.scram_salt()?;
        loop {
            let words = [(); 4].map(|()| format!("{:016x}", random_u64()));
            let token = PREFIX.to_owned() + &words.concat();
            let salted =
                pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(token.as_bytes(), &salt, iterations);
            let digest = sha256(token.as_bytes());
            let record = Record {
                info: TokenInfo { id: id_of(&digest), ..info.clone() },
                purpose,
                origin: origin.clone(),
                digest,
                stored_key: sha256(&hmac(&salted, b"Client Key")),
                server_key: hmac(&salted, b"Server Key"),
            };
            let mut event =
                caller.event("token").about(format!("create {} for {}", record.info.id, info.role));
            event.branch.clone_from(&record.info.branch);
            self.0.record_now(event)?;
            if self.0.swap_note(&[TOKENS, &record.info.id].concat(), None, Some(&record), true)? {
                return Ok(token);
            }
        }
    }

    pub fn scram_salt(&self) -> Result<(Vec<u8>, u32)> {
        loop {
            if let Some(Salt { salt, iterations }) = self.0.note(SALT)? {
                return Ok((salt, iterations));
            }
            let salt = [random_u64(), random_u64()].map(u64::to_le_bytes).concat();
            self.0.swap_note(
                SALT,
                None,
                Some(&Salt { salt, iterations: SCRAM_ITERATIONS }),
                true,
            )?;
        }
    }

    fn is_live(&self, record: &Record) -> bool {
        let TokenInfo { expires_at, branch, branch_id, .. } = &record.info;
        // A failure of the storage is no reason to remove it, and fails its requests anyway.
        let has_branch = |name: &String| match self.0.branch(name) {
            Ok(view) => Some(view.record.id) == *branch_id,
            Err(error) => error.kind() != ErrorKind::NotFound,
        };
        let has_origin = |id: &String| !matches!(self.find(id), Ok(None));
        expires_at.is_none_or(|time| time > self.0.now())
            && branch.as_ref().is_none_or(has_branch)
            && record.origin.as_ref().is_none_or(has_origin)
    }

    fn live(&self) -> Result<impl Iterator<Item = Record>> {
        let records = self.0.notes::<Record>(TOKENS)?.into_iter().map(|(_, record)| record);
        Ok(records.filter(|record| self.is_live(record)))
    }

    fn find(&self, id: &str) -> Result<Option<Record>> {
        Ok(self.0.note(&[TOKENS, id].concat())?.filter(|record| self.is_live(record)))
    }

    /// Oldest first.
    pub fn list(&self) -> Result<Vec<TokenInfo>> {
        let mut all: Vec<_> = self.live()?.map(|record| record.info).collect();
        all.sort_by_key(|info| info.created_at);
        Ok(all)
    }

    /// Takes the token or its id. The error repeats neither, as it may be a mistyped token.
    pub fn revoke(&self, caller: &Caller, token: &str) -> Result<TokenInfo> {
        let id = match token.starts_with(PREFIX) {
            true => id_of(&sha256(token.as_bytes())),
            false => token.to_owned(),
        };
        let unknown = || Error::not_found("there is no such token; give a token or its id");
        let record = self.find(&id)?.ok_or_else(unknown)?;
        self.0.record_now(caller.event("token").about(format!("revoke {id}")))?;
        self.remove(&record).map(|_| record.info)
    }

    /// False if someone else has removed it first.
    fn remove(&self, record: &Record) -> Result<bool> {
        self.0.swap_note(&[TOKENS, &record.info.id].concat(), Some(record), None, true)
    }

    pub fn remove_expired(&self) -> Result<()> {
        let records = self.0.notes::<Record>(TOKENS)?;
        records
            .iter()
            .filter(|it| !self.is_live(&it.1))
            .try_for_each(|it| self.remove(&it.1).map(drop))
    }

    fn find_by_secret(&self, token: &str) -> Result<Option<Record>> {
        let digest = sha256(token.as_bytes());
        Ok(self.find(&id_of(&digest))?.filter(|it| it.digest.ct_eq(&digest).into()))
    }

    pub fn verify(&self, token: &str) -> Result<TokenInfo> {
        let record = self.find_by_secret(token)?.filter(|it| it.purpose != Purpose::LoginCode);
        Ok(record.ok_or_else(refused)?.info)
    }

    /// Checks a client's proof as RFC 5802 defines it, and gives the server's signature.
    pub fn verify_scram(
        &self,
        role: &str,
        auth_message: &[u8],
        proof: &[u8],
    ) -> Result<(TokenInfo, Hash)> {
        let is_proven = |record: &Record| {
            let signature = hmac(&record.stored_key, auth_message);
            let client_key: Vec<_> = signature.iter().zip(proof).map(|(a, b)| a ^ b).collect();
            proof.len() == signature.len() && sha256(&client_key).ct_eq(&record.stored_key).into()
        };
        let all = self.0.notes::<Record>(TOKENS)?.into_iter().map(|(_, record)| record);
        let record =
            all.filter(|it| it.info.role == role && is_proven(it)).find(|it| self.is_live(it));
        let record = record.filter(|it| it.purpose != Purpose::LoginCode).ok_or_else(refused)?;
        Ok((record.info, hmac(&record.server_key, auth_message)))
    }

    pub fn require_live(&self, id: &str) -> Result<()> {
        self.find(id)?.map(drop).ok_or_else(refused)
    }
}

#[test]
fn reads_format_1() {
    use anabranch_store::migration::assert_reads_format_1;
    assert_reads_format_1::<Record>("Token");
    assert_reads_format_1::<Salt>("TokenSalt");
}
