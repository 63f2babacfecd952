//! `/metrics`, `/healthz` and `/readyz`.

use std::{
    collections::VecDeque,
    future::ready,
    io,
    net::{Shutdown, TcpListener, TcpStream},
    os::fd::AsFd,
    thread,
    time::{Duration, Instant},
};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
    serve::ListenerExt,
};

use super::{Metrics, lock};

pub const MAX_CONNECTIONS: usize = 32;
/// Long, since a failed probe gets the monitor killed, and a busy node may starve it for a while.
pub const MAX_SILENCE: Duration = Duration::from_secs(30);
/// The library's own constant names no charset, and a sandbox's name need not be ASCII.
const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn start(metrics: &Metrics, listener: TcpListener) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = {
        let _context = runtime.enter();
        tokio::net::TcpListener::from_std(listener)?
    };
    // Idle clients must not use up the monitor's descriptors, so the oldest makes way for the newest.
    let mut clients = VecDeque::new();
    let listener = listener.tap_io(move |client| {
        clients.extend(client.as_fd().try_clone_to_owned().map(TcpStream::from));
        if clients.len() > MAX_CONNECTIONS
            && let Some(oldest) = clients.pop_front()
        {
            let _ = oldest.shutdown(Shutdown::Both);
        }
    });
    let page = |State(metrics): State<Metrics>| {
        ready(([(CONTENT_TYPE, TEXT_FORMAT)], metrics.render(Instant::now())))
    };
    let routes = Router::new()
        .route("/metrics", get(page))
        .route("/healthz", get(|State(metrics)| ready(liveness(&metrics, Instant::now()))))
        .route("/readyz", get(|State(metrics)| ready(readiness(&metrics))))
        .with_state(metrics.clone());
    let serve = move || runtime.block_on(async { axum::serve(listener, routes).await });
    thread::Builder::new().name("metrics".into()).spawn(serve).map(drop)
}

/// A full disk or a dead receiver leaves this at 200, since a restart would cure neither.
pub fn liveness(metrics: &Metrics, now: Instant) -> (StatusCode, String) {
    let silence = metrics.silence(now);
    if silence > MAX_SILENCE {
        let why = format!("stalled: no events have been read for {} s\n", silence.as_secs());
        return (StatusCode::SERVICE_UNAVAILABLE, why);
    }
    (StatusCode::OK, "ok\n".into())
}

fn readiness(metrics: &Metrics) -> (StatusCode, &'static str) {
    if lock(&metrics.0.heartbeat).is_some() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "starting\n")
    }
}
