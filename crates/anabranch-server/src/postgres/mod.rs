//! The Postgres protocol.

use std::io;
use std::sync::Arc;

use crate::peer::Peer;

pub(crate) fn serve(_: &Arc<Peer>) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
