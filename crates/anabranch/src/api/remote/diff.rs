//! Calls that fetch a diff's rows or its patch, in pieces.

use anabranch_store::Result;

use super::calls::calls;
use super::{Call, Subject};
use crate::api::{Changes, Database, Diff};
use crate::diff::{Change, Dialect};
use crate::protocol::{Handle, ONCE, Question, ask, unexpected};

const CHANGES_PER_FETCH: usize = 256;
const PATCH_PIECE_BYTES: usize = 64 << 10;

calls! { it:
    /// None at the end.
    NextChanges { changes: Handle } -> Vec<Change>, ONCE.in_session(),
        it.resources.with(changes.id, |all: &mut Changes| all.take(CHANGES_PER_FETCH).collect());
    /// Hands over the patch's pieces in groups, and gives the last group.
    Patch { diff: Handle, dialect: Dialect } -> Vec<String>, ONCE.in_session(), {
        let (mut pieces, mut bytes) = (Vec::new(), 0);
        Diff::find(diff, it)?.write_patch(dialect, |piece| {
            bytes += piece.len();
            pieces.push(piece.to_owned());
            if bytes < PATCH_PIECE_BYTES {
                return Ok(());
            }
            bytes = 0;
            ask(Question::TakeTexts(std::mem::take(&mut pieces)))
        })?;
        Ok(pieces)
    };
}

pub(super) fn fetch_all(db: Database, changes: Handle) -> impl Iterator<Item = Result<Change>> {
    let mut changes = Some(changes);
    let fetch = move || {
        let call = NextChanges { changes: changes.clone()? };
        let fetched = db.remote().and_then(|client| call.send(client));
        changes.take_if(|_| !fetched.as_ref().is_ok_and(|some| !some.is_empty()));
        Some(
            fetched
                .map_or_else(|error| vec![Err(error)], |some| some.into_iter().map(Ok).collect()),
        )
    };
    std::iter::from_fn(fetch).flatten()
}

pub(in crate::api) fn write_patch(
    diff: &Diff,
    dialect: Dialect,
    write: &mut dyn FnMut(&str) -> Result<()>,
) -> Result<()> {
    let mut write_all = |pieces: Vec<String>| pieces.iter().try_for_each(|piece| write(piece));
    let call = Patch { diff: diff.remote_name()?, dialect };
    let last = call.converse(diff.branch.db.remote()?, &mut |question| match question {
        Question::TakeTexts(pieces) => write_all(pieces).map(|()| Vec::new()),
        _ => Err(unexpected()),
    })?;
    write_all(last)
}
