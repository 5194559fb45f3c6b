//! A credential that is fetched when it is first needed, and again before it expires.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use anabranch::{Error, Result};
use anabranch_store::Unpoisoned;
use jiff::{SignedDuration, Timestamp};
use object_store::CredentialProvider;

/// It is renewed this long before it expires, or halfway there if that is later.
const MARGIN: SignedDuration = SignedDuration::from_mins(5);
/// With more than this left, a store's requests go on during the renewal. A node's heartbeat is one.
const AMPLE: SignedDuration = SignedDuration::from_secs(30);

pub struct Expiring<T> {
    pub value: T,
    /// `None` if it lasts.
    pub expires: Option<Timestamp>,
}

struct Held<T> {
    value: Arc<T>,
    expires: Timestamp,
    renew_at: Timestamp,
    is_being_renewed: bool,
}

impl<T> Held<T> {
    fn new(value: Arc<T>, expires: Option<Timestamp>) -> Self {
        let expires = expires.unwrap_or(Timestamp::MAX);
        let left = expires.duration_since(Timestamp::now());
        let margin = (left / 2).clamp(SignedDuration::ZERO, MARGIN);
        let renew_at = expires.checked_sub(margin).unwrap_or(expires);
        Self { value, expires, renew_at, is_being_renewed: false }
    }

    fn if_fresh(&self) -> Option<Arc<T>> {
        (Timestamp::now() < self.renew_at).then(|| self.value.clone())
    }
}

type Fetch<T> = Box<dyn Fn() -> Result<Expiring<T>> + Send + Sync>;

struct Shared<T> {
    held: Mutex<Option<Held<T>>>,
    /// Locked while it runs, so that one call serves all who wait.
    fetch: Mutex<Fetch<T>>,
}

impl<T> Shared<T> {
    fn renew(&self) -> Result<Arc<T>> {
        let fetch = self.fetch.lock().unpoisoned();
        if let Some(value) = self.held.lock().unpoisoned().as_ref().and_then(Held::if_fresh) {
            return Ok(value);
        }
        let (fetched, mut held) = (fetch(), self.held.lock().unpoisoned());
        let (value, expires) = match (fetched, held.take()) {
            (Ok(new), _) => (Arc::new(new.value), new.expires),
            (Err(_), Some(old)) if Timestamp::now() < old.expires => (old.value, Some(old.expires)),
            (Err(error), _) => return Err(error),
        };
        *held = Some(Held::new(value.clone(), expires));
        Ok(value)
    }
}

pub struct Renewed<T>(Arc<Shared<T>>);

impl<T: Send + Sync + 'static> Renewed<T> {
    /// `fetch` may block.
    pub fn new(
        first: Option<Expiring<T>>,
        fetch: impl Fn() -> Result<Expiring<T>> + Send + Sync + 'static,
    ) -> Self {
        let held = first.map(|it| Held::new(Arc::new(it.value), it.expires));
        Self(Arc::new(Shared { held: Mutex::new(held), fetch: Mutex::new(Box::new(fetch)) }))
    }

    pub fn get(&self) -> Result<Arc<T>> {
        self.0.renew()
    }

    /// For when the service has refused it.
    pub fn forget(&self) {
        *self.0.held.lock().unpoisoned() = None;
    }

    /// `None` if the caller has to wait for a renewal.
    fn at_once(&self) -> Option<Arc<T>> {
        let mut held = self.0.held.lock().unpoisoned();
        let held = held.as_mut()?;
        if let Some(value) = held.if_fresh() {
            return Some(value);
        }
        if held.expires.duration_since(Timestamp::now()) < AMPLE {
            return None;
        }
        if !std::mem::replace(&mut held.is_being_renewed, true) {
            let shared = self.0.clone();
            tokio::task::spawn_blocking(move || shared.renew());
        }
        Some(held.value.clone())
    }
}

impl<T> fmt::Debug for Renewed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Renewed")
    }
}

impl<T: Send + Sync + 'static> CredentialProvider for Renewed<T> {
    type Credential = T;

    fn get_credential<'a, 'b>(
        &'a self,
    ) -> Pin<Box<dyn Future<Output = object_store::Result<Arc<T>>> + Send + 'b>>
    where
        'a: 'b,
        Self: 'b,
    {
        Box::pin(async move {
            if let Some(value) = self.at_once() {
                return Ok(value);
            }
            let shared = self.0.clone();
            tokio::task::spawn_blocking(move || shared.renew()).await?.map_err(|error| {
                object_store::Error::Generic { store: "credentials", source: Box::new(error) }
            })
        })
    }
}

/// Why a request had no credentials, if that is why it failed.
pub fn cause_in(error: &(dyn std::error::Error + 'static)) -> Option<Error> {
    let mut chain = std::iter::successors(Some(error), |it| it.source());
    chain.find_map(|it| it.downcast_ref::<Error>()).map(|it| Error::new(it.kind(), it.message()))
}

#[test]
fn a_credential_that_is_due_serves_during_its_renewal_and_after_a_failed_one() {
    let (replies, awaited) = std::sync::mpsc::channel();
    let (awaited, expires) = (Mutex::new(awaited), Some(Timestamp::now() + MARGIN));
    let renewed = Renewed::new(Some(Expiring { value: 1, expires }), move || {
        awaited.lock().unwrap().recv().unwrap()
    });
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    for (reply, then) in [(Err(Error::busy("down")), 1), (Ok(Expiring { value: 2, expires }), 2)] {
        renewed.0.held.lock().unwrap().as_mut().unwrap().renew_at = Timestamp::MIN;
        assert_eq!(*runtime.block_on(renewed.get_credential()).unwrap(), 1);
        replies.send(reply).unwrap();
        assert_eq!(*renewed.get().unwrap(), then);
    }
}
