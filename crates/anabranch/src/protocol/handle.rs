//! A client's names for what it has on the server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anabranch_store::{Unpoisoned, random_u64};
use serde::{Deserialize, Serialize};

use super::client::Client;
use super::resources::Keep;

/// The server lets go of the thing when the last clone is dropped.
///
/// The client picks the id, so that a call can create the thing and use it at once.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Handle {
    pub id: u64,
    /// `None` on the server.
    #[serde(skip)]
    owner: Option<Arc<Owner>>,
}

struct Owner {
    id: u64,
    client: Arc<Client>,
}

#[derive(Default)]
pub(super) struct Handles {
    /// The server hears of these with the next call.
    released: Mutex<Vec<u64>>,
    /// Those that cannot be opened again, so that the session must stay alive, perhaps until a time.
    needed: Mutex<HashMap<u64, Option<Instant>>>,
    /// By branch and thread.
    thread_locks: Mutex<HashMap<(String, String), u64>>,
}

impl Handles {
    pub fn take_released(&self) -> Vec<u64> {
        std::mem::take(&mut self.released.lock().unpoisoned())
    }

    pub fn release_later(&self, ids: impl IntoIterator<Item = u64>) {
        self.released.lock().unpoisoned().extend(ids);
    }

    pub fn has_released(&self) -> bool {
        !self.released.lock().unpoisoned().is_empty()
    }

    pub fn need_the_session(&self) -> bool {
        let (mut needed, now) = (self.needed.lock().unpoisoned(), Instant::now());
        needed.retain(|_, until| until.is_none_or(|until| until > now));
        !needed.is_empty()
    }
}

impl Client {
    pub fn new_handle(self: &Arc<Self>, keep: Keep) -> Handle {
        let handle = self.adopt(random_u64());
        if keep != Keep::WhileConnected {
            handle.set_needs_heartbeat(true);
        }
        handle
    }

    pub fn note_thread_lock(&self, branch: String, thread: String, lock: &Handle) {
        self.handles.thread_locks.lock().unpoisoned().insert((branch, thread), lock.id);
    }

    pub fn thread_lock(&self, branch: &str, thread: &str) -> Option<u64> {
        let locks = self.handles.thread_locks.lock().unpoisoned();
        locks.get(&(branch.to_owned(), thread.to_owned())).copied()
    }

    /// For something whose id the server has picked.
    pub fn adopt(self: &Arc<Self>, id: u64) -> Handle {
        Handle { id, owner: Some(Arc::new(Owner { id, client: self.clone() })) }
    }
}

impl Handle {
    fn change_need(&self, change: impl FnOnce(&mut HashMap<u64, Option<Instant>>)) {
        if let Some(owner) = self.owner.as_ref().filter(|it| it.client.process.is_current()) {
            change(&mut owner.client.handles.needed.lock().unpoisoned());
        }
    }

    pub fn set_needs_heartbeat(&self, needs_heartbeat: bool) {
        self.change_need(|needed| {
            let _ = if needs_heartbeat {
                needed.insert(self.id, None)
            } else {
                needed.remove(&self.id)
            };
        });
    }

    pub fn keep_session_for(&self, time: Duration) {
        self.change_need(|needed| _ = needed.insert(self.id, Some(Instant::now() + time)));
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let Self { id, client } = self;
        if !client.process.is_current() {
            return;
        }
        client.handles.release_later([*id]);
        let need = client.handles.needed.lock().unpoisoned().remove(id);
        if need == Some(None) {
            client.handles.thread_locks.lock().unpoisoned().retain(|_, lock| lock != id);
            // If the server is out of reach, it lets go by itself.
            let _ = client.ping();
        }
    }
}
