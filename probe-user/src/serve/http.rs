//! Connections: one request each, with limits on their number and on how slow they may be.

use std::{convert::Infallible, io::Write, net, sync::Arc, thread, time::Duration};

use anyhow::Result;
use http_body_util::Full;
use hyper::{body::Bytes, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Notify, Semaphore},
    time::sleep,
};

use super::{Shared, lock, routes};

const MOST_CONNECTIONS: usize = 64;
const MOST_REQUEST_BYTES: usize = 16 << 10;
/// How long a client has to send its request, and to take the answer.
const REQUEST_PATIENCE: Duration = Duration::from_secs(5);
const ANSWER_PATIENCE: Duration = Duration::from_secs(30);
/// The wait after `accept` fails: while descriptors are short, it fails again at once.
const RETRY: Duration = Duration::from_millis(100);
const TOO_MANY: &[u8] = b"HTTP/1.1 503 Too Many Connections\r\ncontent-length: 0\r\n\r\n";

pub fn spawn(listener: net::TcpListener, shared: Arc<Shared>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
    let serve = move || runtime.block_on(accept(listener, shared));
    thread::Builder::new().name("http".into()).spawn(serve)?;
    Ok(())
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(RETRY).await;
            continue;
        };
        let Ok(place) = places.clone().try_acquire_owned() else {
            lock(&shared.metrics).refused_requests.inc();
            // It is closed whether or not it can be told why.
            _ = stream.into_std().and_then(|mut stream| stream.write(TOO_MANY));
            continue;
        };
        let shared = shared.clone();
        tokio::spawn(async move {
            converse(stream, &shared).await;
            drop(place);
        });
    }
}

async fn converse(stream: TcpStream, shared: &Shared) {
    let answered = Notify::new();
    let service = service_fn(|request| async {
        let answer = routes::respond(shared, request).await;
        answered.notify_one();
        Ok::<_, Infallible>(answer.map(|body| Full::new(Bytes::from(body))))
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_PATIENCE)
        .max_buf_size(MOST_REQUEST_BYTES)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service);
    tokio::select! {
        outcome = connection => outcome.unwrap_or_else(|error| log::debug!("a client: {error}")),
        () = async { answered.notified().await; sleep(ANSWER_PATIENCE).await } => {}
    }
}
