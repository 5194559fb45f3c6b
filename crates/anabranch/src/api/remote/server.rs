//! The server's half of the API: finding the operation that a call names, and running it.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use anabranch_store::{Error, Result};
use serde::de::DeserializeOwned;

use super::{Reply, Subject, diff, files, sql};
use crate::api::{Branch, Database, operations};
use crate::protocol::{
    self, Delivery, Handle, Job, Keep, Link, Resources, ServerConnection, SessionLimits, Sessions,
};

/// A call's name, and what decodes its arguments.
pub(in crate::api) type Entry = (&'static str, Decoder);
type Decoder = fn(ClientSession, &[u8]) -> Result<(Delivery, Job)>;

fn entries() -> impl Iterator<Item = Entry> {
    let calls = [sql::CALLS, files::CALLS, diff::CALLS];
    operations::TABLE.into_iter().chain(calls).flatten().copied()
}

/// What a call works with on the server.
#[derive(Clone)]
pub(in crate::api) struct ClientSession {
    pub(super) db: Database,
    pub(super) resources: Arc<Resources>,
    pub(super) max_result_bytes: usize,
}

impl ClientSession {
    pub(super) fn branch(&self, name: &str) -> Branch {
        Branch::new(&self.db, name)
    }

    pub(super) fn keep(&self, id: u64, keep: Keep, value: impl Any + Send) -> Result<()> {
        self.resources.insert(id, keep, Box::new(value))
    }
}

#[doc(hidden)]
impl Database {
    pub fn client_sessions(&self, limits: SessionLimits) -> Arc<Sessions> {
        Sessions::new(self.options().cache_bytes, limits)
    }

    /// Greets a client. This is the handle that its token gave.
    pub fn accept(
        &self,
        sessions: &Arc<Sessions>,
        link: Box<dyn Link>,
    ) -> Result<ServerConnection> {
        static DECODERS: LazyLock<HashMap<&str, Decoder>> = LazyLock::new(|| entries().collect());
        let token = self.token().map_or("", |token| &token.id);
        ServerConnection::handshake(sessions, token, link, |hello, resources| {
            let db = self.for_client(hello.actor, hello.lock_timeout);
            let max_result_bytes = sessions.limits.max_message_bytes;
            let session = ClientSession { db, resources, max_result_bytes };
            Box::new(move |name, body| {
                let unknown = || Error::invalid(format!("this server has no call {name:.60?}"));
                DECODERS.get(name).ok_or_else(unknown)?(session.clone(), body)
            })
        })
    }
}

/// The server's half of an operation. [`forward`](super::forward) is the other.
pub(in crate::api) fn serve<S: Subject, A: DeserializeOwned + 'static, R: Reply<S>>(
    session: ClientSession,
    body: &[u8],
    delivery: fn(&A) -> Delivery,
    run: fn(&S, A, &ClientSession) -> Result<R>,
) -> Result<(Delivery, Job)> {
    let (subject, handle, arguments): (S::Name, Option<Handle>, A) = protocol::decode(body)?;
    let delivery = delivery(&arguments);
    let job = move || {
        let (reply, kept) = run(&*S::find(subject, &session)?, arguments, &session)?.send();
        if let Some((kept, keep)) = kept.zip(R::KEEP) {
            session.resources.insert(handle.ok_or_else(protocol::unexpected)?.id, keep, kept)?;
        }
        Ok(protocol::reply(reply))
    };
    Ok((delivery, Box::new(job)))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    #[test]
    fn no_two_calls_have_one_name() {
        let mut names = HashSet::new();
        assert_eq!(super::entries().map(|it| it.0).find(|name| !names.insert(*name)), None);
        assert!(names.contains("Branch.reset"));
    }
}
