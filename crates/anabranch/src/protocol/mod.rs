//! The protocol between the library and its server: calls by name, each run at most once.
//!
//! It knows nothing of what the calls do, which is the API's business. What outlasts a call, such as
//! a transaction or a lock, stays among the [`Resources`] of the client's session, under a
//! [`Handle`]. The transport is another crate's: a [`Link`].

mod client;
mod handle;
mod heartbeat;
mod messages;
mod resources;
mod server_connection;
mod sessions;
mod version;

use std::time::Duration;

use anabranch_store::Result;

pub(crate) use self::client::{Answers, Client, Clients, closed, no_answers};
pub(crate) use self::handle::Handle;
pub(crate) use self::messages::{Question, decode, reply, unexpected};
pub(crate) use self::resources::{Keep, Resources, lost};
pub use self::server_connection::{Host, ServerConnection};
pub(crate) use self::server_connection::{Job, ask};
pub use self::sessions::{SessionLimits, Sessions};

/// A connection that carries whole messages. Any error ends it.
pub trait Link: Send {
    fn send(&mut self, message: Vec<u8>) -> Result<()>;

    /// `None` if no whole message has come within `wait`.
    fn receive(&mut self, wait: Option<Duration>) -> Result<Option<Vec<u8>>>;
}

/// Connects and logs in. It fails as `Busy` if trying again may help.
pub type Dial = Box<dyn Fn() -> Result<Box<dyn Link>> + Send + Sync>;

/// How a call is treated when its link breaks, or when it runs long.
#[derive(Clone, Copy)]
pub(crate) struct Delivery {
    /// Whether running it twice does no more than running it once.
    can_repeat: bool,
    /// Whether its effect can outlast the session, and so be in doubt when that is lost.
    is_durable: bool,
    /// Whether the server's statement timeout applies.
    is_timed: bool,
}

pub(crate) const REPEATABLE: Delivery =
    Delivery { can_repeat: true, is_durable: false, is_timed: true };
pub(crate) const ONCE: Delivery = Delivery { can_repeat: false, is_durable: true, is_timed: true };

impl Delivery {
    /// For a call that changes only what the session holds.
    pub const fn in_session(self) -> Self {
        Self { is_durable: false, ..self }
    }

    /// For a wait whose length the client has chosen, and for work on the whole database.
    pub const fn untimed(self) -> Self {
        Self { is_timed: false, ..self }
    }
}
