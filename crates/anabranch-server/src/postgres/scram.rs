//! The messages of SCRAM-SHA-256 (RFC 5802), without channel binding. The database checks the proof.

use anabranch::{Database, ErrorKind};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pgwire::messages::Message;
use pgwire::messages::startup::{Authentication, SASLInitialResponse, SASLResponse};

use super::channel::Channel;
use super::startup::BEFORE_LOGIN;
use super::{Failure, Result, cancel};

const MECHANISM: &str = "SCRAM-SHA-256";

/// It repeats nothing that the client sent, which might be a token in the clear.
fn malformed() -> Failure {
    Failure::malformed(format!("expected a message of {MECHANISM}, without channel binding"))
}

fn receive<M: Message>(channel: &mut Channel) -> Result<M> {
    let frame = channel.receive_within(BEFORE_LOGIN)?;
    match frame.tag {
        b'p' => frame.decode().map_err(|_| malformed()),
        b'X' => Err(Failure::Closed),
        _ => Err(malformed()),
    }
}

/// The header, the rest, and the client's nonce. The user is the one of the startup message.
fn split_first(message: &[u8]) -> Option<(&str, &str, &str)> {
    let (header, bare) = str::from_utf8(message).ok()?.split_at_checked(3)?;
    let nonce = bare.strip_prefix("n=")?.split(',').nth(1)?.strip_prefix("r=")?;
    (["n,,", "y,,"].contains(&header) && !nonce.is_empty()).then_some((header, bare, nonce))
}

/// What precedes the proof, and the proof.
fn split_last<'a>(message: &'a [u8], header: &str, nonce: &str) -> Option<(&'a str, Vec<u8>)> {
    let (start, proof) = str::from_utf8(message).ok()?.rsplit_once(",p=")?;
    let expected = [format!("c={}", STANDARD.encode(header)), format!("r={nonce}")];
    start.split(',').take(2).eq(expected).then_some((start, STANDARD.decode(proof).ok()?))
}

pub(super) fn authenticate(channel: &mut Channel, role: &str) -> Result<Database> {
    channel.send(Authentication::SASL(vec![MECHANISM.to_owned()]));
    let first: SASLInitialResponse = receive(channel)?;
    let first = first.data.as_deref().filter(|_| first.auth_method == MECHANISM);
    let (header, bare, nonce) = first.and_then(split_first).ok_or_else(malformed)?;

    let (salt, iterations) = channel.peer.server.db.scram_salt()?;
    let nonce = nonce.to_owned() + &STANDARD.encode(cancel::random::<18>()?);
    let challenge = format!("r={nonce},s={},i={iterations}", STANDARD.encode(salt));
    channel.send(Authentication::SASLContinue(challenge.clone().into()));
    let last: SASLResponse = receive(channel)?;
    let (start, proof) = split_last(&last.data, header, &nonce).ok_or_else(malformed)?;

    let signed = format!("{bare},{challenge},{start}");
    match channel.peer.server.db.log_in_by_scram(role, signed.as_bytes(), &proof) {
        Ok((db, signature)) => {
            let verifier = format!("v={}", STANDARD.encode(signature));
            channel.send(Authentication::SASLFinal(verifier.into()));
            Ok(db)
        }
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            channel.peer.note_refused_login();
            let message = format!(
                "password authentication failed: the user must be the token's role, or else {error}"
            );
            Err(Failure::fatal("28P01", message))
        }
        Err(error) => Err(error.into()),
    }
}
