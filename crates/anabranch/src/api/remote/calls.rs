//! Calls whose two halves are written by hand, because their data goes back and forth in pieces. The
//! server's half uses the API like any caller, so rights are checked there.

use std::sync::Arc;

use anabranch_store::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::ClientSession;
use crate::protocol::{self, Answers, Client, Delivery, Job, no_answers};

pub(in crate::api) trait Call: Serialize + DeserializeOwned + 'static {
    const NAME: &str;
    type Reply: Serialize + DeserializeOwned + Send + 'static;

    fn delivery(&self) -> Delivery;

    fn serve(self, session: &ClientSession) -> Result<Self::Reply>;

    fn send(self, client: &Arc<Client>) -> Result<Self::Reply> {
        self.converse(client, &mut no_answers)
    }

    /// See [`Client::call_now`].
    fn send_now(self, client: &Arc<Client>) -> Result<Self::Reply> {
        client.call_now(Self::NAME, self.delivery(), &self)
    }

    fn converse(self, client: &Arc<Client>, answers: &mut Answers<'_>) -> Result<Self::Reply> {
        client.call(Self::NAME, self.delivery(), &self, answers)
    }

    fn decode(session: ClientSession, body: &[u8]) -> Result<(Delivery, Job)> {
        let call: Self = protocol::decode(body)?;
        Ok((call.delivery(), Box::new(move || call.serve(&session).map(protocol::reply))))
    }
}

/// `Name { arguments } -> Reply, delivery, what the server does;` with `$session` and the arguments
/// in scope.
macro_rules! calls {
    ($session:ident: $(
        $(#[$doc:meta])*
        $name:ident { $($(#[$attribute:meta])* $field:ident: $kind:ty),* $(,)? } -> $reply:ty,
        $delivery:expr, $work:expr;
    )*) => {
        $(
            $(#[$doc])*
            #[derive(serde::Serialize, serde::Deserialize)]
            pub(in crate::api) struct $name { $($(#[$attribute])* pub $field: $kind),* }

            impl super::Call for $name {
                const NAME: &str = stringify!($name);
                type Reply = $reply;

                #[allow(unused_variables)]
                fn delivery(&self) -> crate::protocol::Delivery {
                    let Self { $($field),* } = self;
                    $delivery
                }

                fn serve(self, $session: &super::ClientSession) -> anabranch_store::Result<$reply> {
                    let Self { $($field),* } = self;
                    $work
                }
            }
        )*

        pub(super) const CALLS: &[super::Entry] =
            &[$((stringify!($name), <$name as super::Call>::decode)),*];
    };
}

pub(super) use calls;
