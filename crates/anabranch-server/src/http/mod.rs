//! HTTP. A connection's thread runs a runtime of its own, so handlers simply block.

mod api;

use std::io;
use std::sync::{Arc, LazyLock};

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

use crate::peer::Peer;

const MAX_HEAD_BYTES: usize = 64 << 10;

static ROUTER: LazyLock<Router> = LazyLock::new(api::router);

pub(crate) fn serve(peer: &Arc<Peer>) -> io::Result<()> {
    let socket = peer.socket().0.try_clone()?;
    socket.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let socket = TcpStream::from_std(socket)?;
        match &peer.server.tls {
            Some(tls) => answer(peer, TlsAcceptor::from(tls.clone()).accept(socket).await?).await,
            None => answer(peer, socket).await,
        }
    })
}

async fn answer(peer: &Arc<Peer>, stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        ROUTER.clone().call(request.map(Body::new))
    });
    let mut builder = http1::Builder::new();
    builder.half_close(true).max_buf_size(MAX_HEAD_BYTES);
    builder.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}
