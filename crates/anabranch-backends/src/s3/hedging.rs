//! Sends a request again when it hangs, and takes the first reply. The earlier copies are left
//! running, so a request that is only slow loses no time.
//!
//! Any copy may take effect. So a write must be harmless to repeat, or have a condition, and its
//! caller must allow that its own copy made that condition false.

use std::io;
use std::pin::Pin;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anabranch_store::Unpoisoned;
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryStreamExt};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};

use crate::retry::{FIRST_TIMEOUT, upload_time};

/// An upload shows no progress. It is given up when it is this many times slower than a slow one.
const SLOWEST_UPLOAD: u32 = 8;

type Reply = Result<HttpResponse, HttpError>;

#[derive(Debug)]
pub struct Hedging {
    /// A request fails when no copy has been heard from for this long.
    pub patience: Duration,
}

#[derive(Debug)]
struct Hedged {
    client: HttpClient,
    patience: Duration,
}

impl HttpConnector for Hedging {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client =
            ReqwestConnector::default().connect(&options.clone().with_timeout_disabled())?;
        Ok(HttpClient::new(Hedged { client, patience: self.patience }))
    }
}

impl Hedged {
    /// It reads the body too, since that can hang as well.
    async fn send_once(&self, request: HttpRequest, heard_at: &Mutex<Instant>) -> Reply {
        let (head, body) = self.client.execute(request).await?.into_parts();
        let (mut pieces, mut content) = (body.bytes_stream(), Vec::new());
        while let Some(piece) = pieces.try_next().await? {
            *heard_at.lock().unpoisoned() = Instant::now();
            content.extend_from_slice(&piece);
        }
        Ok(HttpResponse::from_parts(head, content.into()))
    }

    async fn send(&self, request: HttpRequest) -> Reply {
        let upload = upload_time(request.body().content_length());
        let (first, limit) = (FIRST_TIMEOUT + upload, self.patience + upload * SLOWEST_UPLOAD);
        let heard_at = Mutex::new(Instant::now());
        let (mut copies, mut next_copy) = (FuturesUnordered::new(), Duration::ZERO);
        loop {
            let silence = heard_at.lock().unpoisoned().elapsed();
            if silence >= limit {
                let why = format!("no reply in {} s", silence.as_secs());
                return Err(HttpError::new(HttpErrorKind::Timeout, io::Error::other(why)));
            }
            if silence >= next_copy {
                copies.push(self.send_once(request.clone(), &heard_at));
                next_copy = next_copy * 2 + first;
            }
            let wait = next_copy.min(limit).saturating_sub(silence);
            if let Ok(Some(reply)) = tokio::time::timeout(wait, copies.next()).await {
                return reply;
            }
        }
    }
}

impl HttpService for Hedged {
    fn call<'a, 'b>(
        &'a self,
        request: HttpRequest,
    ) -> Pin<Box<dyn Future<Output = Reply> + Send + 'b>>
    where
        'a: 'b,
        Self: 'b,
    {
        Box::pin(self.send(request))
    }
}
