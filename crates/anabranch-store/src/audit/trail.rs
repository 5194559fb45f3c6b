//! The events of one record that are not sealed yet. The newest are in the record itself, so most
//! swaps need no object for theirs.

use serde::{Deserialize, Serialize};

use super::{Event, Link, StoredEvent, decode_events};
use crate::backend::ObjectId;
use crate::history::{Batch, Objects};
use crate::{Error, Result, decode, encode, random_u64};

const MAX_RECENT_BYTES: usize = 400;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Trail {
    pub(super) id: u64,
    /// The events up to here are in the log.
    pub(super) sealed: Link,
    pub(super) head: Link,
    pub(super) recent: Stretch,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Stretch {
    events_before: u64,
    previous: Option<ObjectId>,
    #[serde(with = "serde_bytes")]
    events: Vec<u8>,
}

impl Trail {
    pub fn start() -> Self {
        let (sealed, head, recent) = Default::default();
        Self { id: random_u64(), sealed, head, recent }
    }

    pub fn append(&mut self, events: &[Event], batch: &mut Batch) -> Result<()> {
        for event in events.iter().map(encode) {
            self.head = self.head.after_bytes(&event);
            self.recent.events.extend(event);
        }
        if self.recent.events.len() > MAX_RECENT_BYTES {
            let previous = Some(batch.add(encode(&self.recent))?);
            self.recent = Stretch { events_before: self.head.count, previous, events: Vec::new() };
        }
        Ok(())
    }

    /// Newest first, each with its object, as far back as there are unsealed events.
    fn stretches(&self, objects: &Objects) -> Result<Vec<(Option<ObjectId>, Stretch)>> {
        let mut all = vec![(None, self.recent.clone())];
        while let Some((_, newer)) = all.last().filter(|it| it.1.events_before > self.sealed.count)
        {
            let broken = || Error::corrupt("an audit trail is cut off");
            let id = newer.previous.ok_or_else(broken)?;
            let older: Stretch = objects.read_once(id, |bytes| decode(bytes))?;
            if older.events_before >= newer.events_before {
                return Err(broken());
            }
            all.push((Some(id), older));
        }
        Ok(all)
    }

    pub fn objects(&self, objects: &Objects) -> Result<Vec<ObjectId>> {
        Ok(self.stretches(objects)?.into_iter().filter_map(|(id, _)| id).collect())
    }

    /// Oldest first, and whether they match the chain.
    pub(super) fn unsealed(&self, objects: &Objects) -> Result<(Vec<StoredEvent>, bool)> {
        let mut events = Vec::new();
        for (_, stretch) in self.stretches(objects)?.into_iter().rev() {
            let known = self.sealed.count.saturating_sub(stretch.events_before) as usize;
            events.extend(decode_events(&stretch.events)?.into_iter().skip(known));
        }
        let is_whole = events.iter().fold(self.sealed, Link::after) == self.head;
        Ok((events, is_whole))
    }
}
