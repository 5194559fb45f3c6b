//! Moving events from the trails into the log, each exactly once.

use std::collections::HashMap;

use super::log::{BROKEN, LOG_RECORD, LogEdit};
use super::{Event, Link, SYSTEM_ACTOR, StoredEvent, Trail};
use crate::backend::Lock;
use crate::history::audited_record::{self, AuditedRecord};
use crate::{Error, ErrorKind, Result, Store, Timestamp, interrupt};

impl Store {
    pub(crate) fn lock_sealing(&self) -> Result<Lock> {
        let lock = self.backend().lock(LOG_RECORD, self.options.timeout)?;
        lock.ok_or_else(|| Error::busy("another process is sealing the audit trail; retry"))
    }

    pub(crate) fn seal_audit(&self) -> Result<()> {
        self.flush_journal()?;
        let _sealing = self.lock_sealing()?;
        let mut edit = LogEdit::start(self)?;
        let taken: HashMap<_, _> = std::mem::take(&mut edit.log.taken).into_iter().collect();
        let (mut events, mut sealed) = (Vec::new(), Vec::new());
        for (name, bytes) in audited_record::list_all(self.backend())? {
            interrupt::check()?;
            let Some(mut trail) = AuditedRecord::parse(&name, &bytes)?.trail()? else { continue };
            trail.sealed = taken.get(&trail.id).copied().unwrap_or(trail.sealed);
            // A trail keeps its own order, even if its writers' clocks disagree.
            let mut latest = Timestamp::default();
            for stored in self.unsealed(&name, &trail)? {
                latest = latest.max(stored.event.time);
                events.push((latest, stored));
            }
            edit.log.taken.push((trail.id, trail.head));
            sealed.push((name, trail.id, trail.head));
        }
        if sealed.is_empty() {
            return Ok(());
        }
        events.sort_by_key(|it| it.0);
        edit.append(events.into_iter().map(|it| it.1).collect())?;
        let ours = edit.log.taken.clone();
        edit.publish()?;
        sealed.iter().try_for_each(|(name, id, end)| self.trim(name, *id, *end))?;
        let mut edit = LogEdit::start(self)?;
        // If this process has lost its lock meanwhile, they may be another's.
        if edit.log.taken == ours {
            edit.log.taken.clear();
        }
        edit.publish()
    }

    /// A broken trail must not stop the others for good, so it is noted in the log instead.
    fn unsealed(&self, name: &str, trail: &Trail) -> Result<Vec<StoredEvent>> {
        let (mut events, is_whole) = match trail.unsealed(&self.objects) {
            Err(error) if error.kind() == ErrorKind::Corrupt => (Vec::new(), false),
            found => found?,
        };
        let broken = || Event::new(SYSTEM_ACTOR, "audit").about(name).ending(BROKEN);
        events.extend((!is_whole).then(|| Event { time: self.now(), ..broken() }.into()));
        Ok(events)
    }

    fn trim(&self, name: &str, id: u64, end: Link) -> Result<()> {
        interrupt::check()?;
        audited_record::change_trail(self.backend(), name, |trail| match trail.id == id {
            true => (trail.head != end).then_some(Trail { sealed: end, ..trail }),
            false => Some(trail),
        })
    }
}
