//! Probes, metrics and a page of the running flows.

#[cfg(feature = "console")]
mod console;
mod page;

use std::{
    fmt, io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use axum::{
    Router,
    extract::State,
    response::{Html, IntoResponse, Response},
    routing::get,
};
use http::{HeaderMap, StatusCode, header, uri::Authority};
use tokio::net::TcpListener;

use crate::Runs;

/// A small read-only HTTP server, without authentication.
///
/// | Path | Answers |
/// | --- | --- |
/// | `/healthz` | 200 while the runtime is responsive |
/// | `/readyz` | 200, or 503 while a check of [`Self::ready_when`] fails |
/// | `/metrics` | The text from [`Self::metrics`] and a controller's queue metrics, or 404 without either |
/// | `/` | With the feature `console`, what the method of that name describes. Else the running flows, with each unfinished task and what it waits for, and tolerated failures |
///
/// ```no_run
/// # async fn demo() -> std::io::Result<()> {
/// let endpoints = flow_kube::Endpoints::loopback(8080).await?;
/// endpoints.metrics(|| "up 1\n".into()).serve().await
/// # }
/// ```
#[must_use]
pub struct Endpoints {
    listener: TcpListener,
    address: SocketAddr,
    content: Content,
    #[cfg(feature = "console")]
    console: console::Settings,
}

type Source<T> = Box<dyn Fn() -> T + Send + Sync>;

#[derive(Default)]
struct Content {
    checks: Vec<Source<bool>>,
    metrics: Option<Source<String>>,
    queue_metrics: Option<Source<String>>,
    console_metrics: Option<Source<String>>,
    runs: Vec<Runs>,
    is_loopback: bool,
}

impl Endpoints {
    /// Listens on 127.0.0.1. Port 0 picks a free one.
    ///
    /// # Errors
    /// If the port is taken.
    pub async fn loopback(port: u16) -> io::Result<Self> {
        Self::bind((Ipv4Addr::LOCALHOST, port).into()).await
    }

    /// Listens on `address`. A kubelet's probes need more than loopback.
    ///
    /// # Errors
    /// If the address is taken or is not one of this machine's. The message names it.
    pub async fn bind(address: SocketAddr) -> io::Result<Self> {
        let named = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
        };
        let listener = TcpListener::bind(address).await.map_err(named)?;
        let content = Content { is_loopback: address.ip().is_loopback(), ..Content::default() };
        Ok(Self {
            address: listener.local_addr()?,
            listener,
            content,
            #[cfg(feature = "console")]
            console: console::Settings::default(),
        })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves what `render` returns, in the Prometheus or the OpenMetrics text format.
    pub fn metrics(mut self, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.content.metrics = Some(Box::new(render));
        self
    }

    /// `render` gives only gauges and histograms, which read the same in both text formats.
    pub(crate) fn queue_metrics(
        mut self,
        render: impl Fn() -> String + Send + Sync + 'static,
    ) -> Self {
        self.content.queue_metrics = Some(Box::new(render));
        self
    }

    /// Adds a check to `/readyz`.
    pub fn ready_when(mut self, check: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.content.checks.push(Box::new(check));
        self
    }

    /// Adds these runs to the page.
    pub fn showing(mut self, runs: &Runs) -> Self {
        self.content.runs.push(runs.clone());
        self
    }

    /// Serves until it is dropped.
    ///
    /// # Errors
    /// Only if the listener itself fails. A connection that does is dropped.
    pub async fn serve(self) -> io::Result<()> {
        let content = Arc::new(self.content);
        let pages = Router::new().route("/", get(running_flows));
        #[cfg(feature = "console")]
        let pages = self.console.into_pages(&content).unwrap_or(pages);
        let routes = pages
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .with_state(content);
        axum::serve(self.listener, routes.into_make_service_with_connect_info::<SocketAddr>()).await
    }
}

impl fmt::Debug for Endpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Endpoints({})", self.address)
    }
}

async fn readiness(State(content): State<Arc<Content>>) -> (StatusCode, &'static str) {
    if content.checks.iter().all(|check| check()) {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}

/// The console's metrics take a look at every object, which must hold up no run.
async fn metrics(State(content): State<Arc<Content>>) -> Response {
    let rendered = tokio::task::spawn_blocking(move || render_metrics(&content)).await;
    rendered.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

fn render_metrics(content: &Content) -> Response {
    let sources = [&content.queue_metrics, &content.console_metrics, &content.metrics];
    if sources.iter().all(|source| source.is_none()) {
        return (StatusCode::NOT_FOUND, "no metrics are configured\n").into_response();
    }
    // The user's come last, since they may end in the mark of the OpenMetrics format.
    let text: String = sources.into_iter().flatten().map(|render| render()).collect();
    let format = if text.trim_end().ends_with("# EOF") {
        "application/openmetrics-text; version=1.0.0; charset=utf-8"
    } else {
        "text/plain; version=0.0.4; charset=utf-8"
    };
    ([(header::CONTENT_TYPE, format)], text).into_response()
}

async fn running_flows(State(content): State<Arc<Content>>, headers: HeaderMap) -> Response {
    if content.is_loopback && !is_local_host(&headers) {
        return (StatusCode::FORBIDDEN, "open this page as localhost\n").into_response();
    }
    let running: Vec<_> = content.runs.iter().flat_map(Runs::running).collect();
    let tolerated: Vec<_> = content.runs.iter().flat_map(Runs::tolerated).collect();
    let policy = (header::CONTENT_SECURITY_POLICY, "default-src 'none'; style-src 'unsafe-inline'");
    ([policy], Html(page::render(&running, &tolerated))).into_response()
}

/// Guards against DNS rebinding, where a web site points its own name at loopback.
fn is_local_host(headers: &HeaderMap) -> bool {
    let host = headers.get(header::HOST).and_then(|it| Authority::try_from(it.as_bytes()).ok());
    host.is_none_or(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host == "localhost" || host.parse::<IpAddr>().is_ok()
    })
}
