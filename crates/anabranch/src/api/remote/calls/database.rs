//! Calls on the database as a whole.

use std::sync::Arc;
use std::time::Duration;

use anabranch_store::{Collection, CommitId, Verification};

use super::{ONCE, REPEATABLE, calls};
use crate::agent::Part;
use crate::api::remote::Handle;
use crate::api::remote::held::Grip;
use crate::api::{BranchInfo, Claim, Effect};
use crate::effects::OnceOptions;
use crate::tokens::{TokenInfo, TokenOptions};

calls! { it:
    /// It carries released handles, and shows that the client is alive.
    Ping {} -> (), REPEATABLE, Ok(());
    Branches {} -> Vec<BranchInfo>, REPEATABLE, it.db.branches();
    Tags {} -> Vec<(String, CommitId)>, REPEATABLE, it.db.tags();
    DeleteTag { name: String } -> (), ONCE, it.db.delete_tag(&name);
    Collect {} -> Collection, REPEATABLE.untimed(), it.db.gc();
    StoredBytes {} -> u64, REPEATABLE, it.db.stored_bytes();
    Verify {} -> Verification, REPEATABLE.untimed(), it.db.check();

    CreateToken { role: String, options: TokenOptions } -> String, ONCE,
        it.db.create_token(&role, options);
    CreateForkToken { branch: String, options: TokenOptions } -> String, ONCE,
        it.branch(&branch).create_token(options);
    CreateLoginCode {} -> String, ONCE, it.db.create_login_code();
    IsAdmin {} -> bool, REPEATABLE, it.db.is_admin();
    ListTokens {} -> Vec<TokenInfo>, REPEATABLE, it.db.tokens();
    RevokeToken { token: String } -> TokenInfo, ONCE, it.db.revoke_token(&token);

    /// Gives the result if there is one. Otherwise the effect is the client's.
    ClaimEffect { effect: Handle, key: String, options: OnceOptions, wait: Duration }
        -> Option<Arc<Part>>, ONCE.untimed(), match it.db.claim_effect(&key, &options, wait)? {
            Claim::Done(result) => Ok(Some(result)),
            Claim::Ours(claimed) => it.held.insert(effect.id, Grip::Firm, claimed).map(|()| None),
        };
    /// The effect has happened, so its result is recorded even if the claim was lost meanwhile.
    FinishEffect { effect: Handle, key: String, result: Arc<Part> } -> (), ONCE,
        match it.held.take::<Effect>(effect.id) {
            Ok(claimed) => claimed.finish(&result),
            Err(_) => it.db.resolve_stored(&key, &result),
        };
    /// A claim that was lost stays an unknown outcome, as after a crash.
    CancelEffect { effect: Handle } -> (), REPEATABLE,
        it.held.take(effect.id).map_or(Ok(()), Effect::cancel);
    ResolveEffect { key: String, result: Arc<Part> } -> (), ONCE, it.db.resolve_stored(&key, &result);
    ForgetEffect { key: String } -> bool, ONCE, it.db.forget(&key);
}
