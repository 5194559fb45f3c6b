//! Advisory locks, and the calls by which a query names the rows that it locks.

use anabranch::Value;
use anabranch::dialect::{LockMode, WhenLocked, is_row_locked, request_row_lock};

use super::signature::Code;
use super::{Call, Library};
use crate::advisory::{self, Request, Scope};
use crate::types::array;
use crate::{Result, waiting};

/// A translation names each by its place here.
pub(crate) const ROW_LOCK_MODES: &[LockMode] =
    &[LockMode::KeyShare, LockMode::Share, LockMode::NoKeyUpdate, LockMode::Update];
pub(crate) const ROW_LOCK_OPTIONS: &[WhenLocked] =
    &[WhenLocked::Wait, WhenLocked::Fail, WhenLocked::Skip];

/// Each takes one key of 64 bits, or two of 32.
macro_rules! advisory {
    ($library:ident: $($name:literal $result:literal $code:expr,)*) => {$(
        let code: Code = $code;
        $library.scalar(concat!($name, "(int8) ", $result), code).volatile();
        $library.scalar(concat!($name, "(int4, int4) ", $result), code).volatile();
    )*};
}

pub(super) fn define(library: &mut Library) {
    use LockMode::{Exclusive, Shared};
    use Scope::{Session, Transaction};
    advisory! { library:
        "pg_advisory_lock" "text" |c| lock(c, Exclusive, Session),
        "pg_advisory_lock_shared" "text" |c| lock(c, Shared, Session),
        "pg_advisory_xact_lock" "text" |c| lock(c, Exclusive, Transaction),
        "pg_advisory_xact_lock_shared" "text" |c| lock(c, Shared, Transaction),
        "pg_try_advisory_lock" "bool" |c| try_lock(c, Exclusive, Session),
        "pg_try_advisory_lock_shared" "bool" |c| try_lock(c, Shared, Session),
        "pg_try_advisory_xact_lock" "bool" |c| try_lock(c, Exclusive, Transaction),
        "pg_try_advisory_xact_lock_shared" "bool" |c| try_lock(c, Shared, Transaction),
        "pg_advisory_unlock" "bool" |c| unlock(c, Exclusive),
        "pg_advisory_unlock_shared" "bool" |c| unlock(c, Shared),
    }
    library
        .scalar("pg_advisory_unlock_all() text", |_| {
            advisory::in_use(|it| {
                it.unlock_all();
                Ok("".into())
            })
        })
        .volatile();
    library
        .scalar("pg_blocking_pids(int4) int4[]", |c| {
            Ok(array::store(
                &waiting::blockers(c.int(0)?).into_iter().map(Value::from).collect::<Vec<_>>(),
            ))
        })
        .volatile();
    let row_calls: [(_, Code); _] = [
        ("#lock_row(any...) bool", |c| {
            let (mode, when_locked, identity) = row(c)?;
            // An outer join gives NULLs where it has no row.
            if identity.iter().any(|value| *value != Value::Null) {
                request_row_lock(&c.text(0), identity, mode, when_locked);
            }
            Ok(true.into())
        }),
        ("#is_row_free(any...) bool", |c| {
            row(c).map(|(mode, _, identity)| (!is_row_locked(&c.text(0), identity, mode)).into())
        }),
    ];
    for (signature, code) in row_calls {
        library.scalar(signature, code).takes_null().volatile();
    }
}

fn row<'a>(call: &Call<'a>) -> Result<(LockMode, WhenLocked, &'a [Value])> {
    let (mode, option) =
        (ROW_LOCK_MODES.get(call.int(1)? as usize), ROW_LOCK_OPTIONS.get(call.int(2)? as usize));
    let (mode, option) = mode.zip(option).ok_or_else(super::misdirected)?;
    Ok((*mode, *option, &call.values[3..]))
}

fn request(call: &Call<'_>, mode: LockMode) -> Result<Request> {
    Ok(Request { key: (call.int(0)?, call.has(1).then(|| call.int(1)).transpose()?), mode })
}

fn lock(call: &Call<'_>, mode: LockMode, scope: Scope) -> Result<Value> {
    advisory::in_use(|it| it.lock(request(call, mode)?, scope, true)).map(|_| "".into())
}

fn try_lock(call: &Call<'_>, mode: LockMode, scope: Scope) -> Result<Value> {
    advisory::in_use(|it| it.lock(request(call, mode)?, scope, false)).map(Value::from)
}

fn unlock(call: &Call<'_>, mode: LockMode) -> Result<Value> {
    advisory::in_use(|it| Ok(it.unlock(request(call, mode)?))).map(Value::from)
}
