//! The part of `anabranch_store::migration` that is particular to PostgreSQL and S3: the statements
//! and requests that upgrade format 1, and that shut the old release out.

use std::sync::Arc;
use std::time::Duration;

use anabranch::{ErrorKind, Result, Timestamp, interrupt};
use anabranch_store::backend::locks::Deadline;
use anabranch_store::migration::{NOTICE, end_old_leases};

use crate::node::{LIVE_PREFIX, Node};
use crate::opening::Settings;
use crate::postgres::{Postgres, SCHEMA};
use crate::storage::{MARK, Storage};

/// On S3, a record's value followed this. The old release cannot read or swap one that does not.
pub(crate) const OLD_VALUE_PREFIX: &[u8] = b"v:";

const OLD_MARK: &[u8] = &[1, 1];
/// The old release reads the first two bytes, and so refuses it as format 2.
const UPGRADING_MARK: &[u8] = &[2, 1, 1];
const NEW_MARK: &[u8] = &[2, 1];
const POLL: Duration = Duration::from_millis(100);

/// Whether this mark is of a whole database that is yet to be upgraded.
pub(crate) fn is_due(mark: &[u8]) -> bool {
    [OLD_MARK, UPGRADING_MARK].contains(&mark)
}

/// Any number of processes may run it at once, and one finishes what another has left.
pub(crate) fn upgrade(settings: &Settings, storage: &Arc<dyn Storage>) -> Result<()> {
    let upgraded = match settings.is_s3() {
        true => upgrade_s3(settings, storage),
        false => upgrade_postgres(settings, &**storage),
    };
    upgraded.map_err(|error| error.context("cannot upgrade the database from format 1 to format 2"))
}

fn upgrade_postgres(settings: &Settings, storage: &dyn Storage) -> Result<()> {
    let script = include_str!("postgres.sql").replace("{notice}", NOTICE);
    let Err(error) = Postgres::new(settings)?.run_script(&script.replace("{schema.sql}", SCHEMA))
    else {
        return Ok(());
    };
    // The script also fails if it has already run, in another process or with its reply lost.
    match storage.read(MARK)? {
        Some(mark) if !is_due(&mark.bytes) => Ok(()),
        _ if error.kind() == ErrorKind::PermissionDenied => {
            Err(error.context("open it once as the role that owns its tables"))
        }
        _ => Err(error),
    }
}

fn upgrade_s3(settings: &Settings, storage: &Arc<dyn Storage>) -> Result<()> {
    // If a swap is lost, another process has taken that step.
    change_mark(&**storage, OLD_MARK, UPGRADING_MARK)?;
    let node = Node::new(settings.clone(), storage.clone());
    end_old_leases(&node, || dismiss_old_nodes(&**storage, settings.lease))?;
    change_mark(&**storage, UPGRADING_MARK, NEW_MARK).map(drop)
}

fn change_mark(storage: &dyn Storage, old: &[u8], new: &[u8]) -> Result<bool> {
    storage.swap(MARK, [Some(old.to_vec()), Some(new.to_vec())], true)
}

/// An old node looks at the mark's time five times in a lease, and stops for good once that differs
/// from the first that it saw.
fn dismiss_old_nodes(storage: &dyn Storage, lease: Duration) -> Result<()> {
    let time_of = |name: &str| -> Result<Timestamp> {
        Ok(storage.read(name)?.map(|it| it.time).unwrap_or_default())
    };
    // S3 gives whole seconds, and a node may have first seen the mark in this one.
    let before = time_of(MARK)?;
    while time_of(MARK)? == before {
        sleep(POLL)?;
        if !change_mark(storage, UPGRADING_MARK, UPGRADING_MARK)? {
            return Ok(());
        }
    }
    for (node, _) in storage.list(LIVE_PREFIX)? {
        if time_of(&node)?.plus(lease) >= before {
            return sleep(lease / 2);
        }
    }
    Ok(())
}

fn sleep(duration: Duration) -> Result<()> {
    let deadline = Deadline::after(duration);
    while !deadline.remaining().is_zero() {
        interrupt::check()?;
        std::thread::sleep(POLL.min(deadline.remaining()));
    }
    Ok(())
}
