//! The server's HTTP side. A connection's thread runs a runtime of its own, so handlers simply block.
//!
//! It is a crate of its own because it is large, and need not be optimized for speed.

mod api;
mod session;

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};

use anabranch::Database;
use anabranch_server::{Peer, STACK_BYTES};
use axum::Router;
use axum::body::Body;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tower_service::Service;

const MAX_HEAD_BYTES: usize = 64 << 10;

static ROUTER: LazyLock<Router> = LazyLock::new(api::router);

pub fn serve(peer: &Arc<Peer>) -> io::Result<()> {
    let socket = peer.socket().0.try_clone()?;
    socket.set_nonblocking(true)?;
    let upgraded = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()?
        .block_on(async {
            let socket = TcpStream::from_std(socket)?;
            Ok::<_, io::Error>(match &peer.server.tls {
                Some(tls) => {
                    let stream = TlsAcceptor::from(tls.clone()).accept(socket).await?;
                    answer(peer, stream).await?.map(|(db, stream, early)| {
                        let (socket, tls) = stream.into_inner();
                        (db, socket.into_std(), Some(tls), early)
                    })
                }
                None => answer(peer, socket)
                    .await?
                    .map(|(db, socket, early)| (db, socket.into_std(), None, early)),
            })
        })?;
    let Some((db, socket, tls, early)) = upgraded else { return Ok(()) };
    let socket = socket?;
    socket.set_nonblocking(false)?;
    let link = anabranch_client::accept(socket, tls, early, peer.server.limits.max_message_bytes);
    session::serve(peer, &db, link)
}

/// If the client turns the connection into a session, gives it back, with what was read ahead.
async fn answer<S: AsyncRead + AsyncWrite + Unpin>(
    peer: &Arc<Peer>,
    stream: S,
) -> io::Result<Option<(Database, S, Vec<u8>)>> {
    let upgrade = Cell::new(None);
    let service = service_fn(|mut request: Request<Incoming>| {
        let accepted = session::accept(peer, &request).map(|(db, response)| {
            upgrade.set(Some(db));
            response
        });
        request.extensions_mut().insert(peer.clone());
        Box::pin(async move {
            match accepted {
                Some(response) => Ok(response),
                None => ROUTER.clone().call(request.map(Body::new)).await,
            }
        })
    });
    let mut builder = http1::Builder::new();
    builder.half_close(true).max_buf_size(MAX_HEAD_BYTES);
    let connection = builder.serve_connection(TokioIo::new(stream), service).without_shutdown();
    let parts = connection.await.map_err(io::Error::other)?;
    let mut stream = parts.io.into_inner();
    match upgrade.take() {
        Some(db) => Ok(Some((db, stream, parts.read_buf.into()))),
        None => {
            // The client may have closed first.
            let _ = poll_fn(|context| Pin::new(&mut stream).poll_shutdown(context)).await;
            Ok(None)
        }
    }
}
