//! Every call that a client can make: its arguments, its reply, its [`Rule`], and the operation that
//! the server runs for it. A call is found by its name, so that a newer client gets a clear error.

mod agent;
mod database;
mod files;
mod governance;
mod history;
mod merging;
mod moving;
mod sql;
mod workspace;

pub(in crate::api) use agent::*;
use anabranch_store::{Error, Result};
pub(in crate::api) use database::*;
pub(in crate::api) use files::{download_backup, download_sqlite, upload_sqlite};
pub(in crate::api) use governance::*;
pub(in crate::api) use history::*;
pub(in crate::api) use merging::*;
pub(in crate::api) use moving::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub(in crate::api) use sql::*;
pub(in crate::api) use workspace::*;

use super::frames::{self, ToClient};
use super::held::Held;
use crate::api::{Branch, Database};

#[derive(Clone, Copy)]
pub(in crate::api) struct Rule {
    /// Whether running it twice does no more than running it once.
    pub can_repeat: bool,
    /// Whether its effect can outlast the session, and so be in doubt when that is lost.
    pub is_durable: bool,
    /// Whether the server's statement timeout applies.
    pub is_timed: bool,
}

const REPEATABLE: Rule = Rule { can_repeat: true, is_durable: false, is_timed: true };
const ONCE: Rule = Rule { can_repeat: false, is_durable: true, is_timed: true };

impl Rule {
    /// For a call that changes only what the session holds.
    const fn local(self) -> Self {
        Self { is_durable: false, ..self }
    }

    /// For a wait whose length the client has chosen, and for work on the whole database.
    const fn untimed(self) -> Self {
        Self { is_timed: false, ..self }
    }
}

/// What a call works with on the server.
pub(in crate::api) struct Visit<'a> {
    pub(super) db: &'a Database,
    pub(super) held: &'a Held,
    pub(super) max_result_bytes: usize,
}

impl Visit<'_> {
    fn branch(&self, name: &str) -> Branch {
        Branch::new(self.db, name)
    }
}

pub(in crate::api) trait Call: Serialize + DeserializeOwned + 'static {
    const NAME: &str;
    type Reply: Serialize + DeserializeOwned + Send + 'static;

    fn rule(&self) -> Rule;

    fn serve(self, visit: &Visit<'_>) -> Result<Self::Reply>;
}

/// A reply, which is encoded anew for each sending.
pub(super) type Encode = Box<dyn Fn() -> Vec<u8> + Send>;
type Job = Box<dyn FnOnce(&Visit<'_>) -> Result<Encode>>;
type Decoder = fn(&[u8]) -> Result<(Rule, Job)>;

fn decode_as<C: Call>(body: &[u8]) -> Result<(Rule, Job)> {
    let call: C = frames::decode(body)?;
    let rule = call.rule();
    let job = |visit: &Visit<'_>| {
        let reply = call.serve(visit)?;
        Ok(Box::new(move || frames::encode(&ToClient::Reply(None), &reply)) as Encode)
    };
    Ok((rule, Box::new(job)))
}

pub(super) fn decode(name: &str, body: &[u8]) -> Result<(Rule, Job)> {
    let groups = [
        agent::find,
        sql::find,
        history::find,
        workspace::find,
        merging::find,
        database::find,
        governance::find,
        files::find,
        moving::find,
    ];
    let unknown = || Error::invalid(format!("this server has no call {name:.40?}; upgrade it"));
    groups.iter().find_map(|group| group(name)).ok_or_else(unknown)?(body)
}

/// `Name { arguments } -> Reply, rule, what the server does;` with `$visit` and the arguments in scope.
macro_rules! calls {
    ($visit:ident: $(
        $(#[$doc:meta])*
        $name:ident { $($field:ident: $kind:ty),* $(,)? } -> $reply:ty, $rule:expr, $work:expr;
    )*) => {
        $(
            $(#[$doc])*
            #[derive(serde::Serialize, serde::Deserialize)]
            pub(in crate::api) struct $name { $(pub $field: $kind),* }

            #[allow(unused_variables)]
            impl super::Call for $name {
                const NAME: &str = stringify!($name);
                type Reply = $reply;

                fn rule(&self) -> super::Rule {
                    let Self { $($field),* } = self;
                    $rule
                }

                fn serve(self, $visit: &super::Visit<'_>) -> anabranch_store::Result<$reply> {
                    let Self { $($field),* } = self;
                    $work
                }
            }
        )*

        pub(super) fn find(name: &str) -> Option<super::Decoder> {
            match name {
                $(stringify!($name) => Some(super::decode_as::<$name>),)*
                _ => None,
            }
        }
    };
}

use calls;
