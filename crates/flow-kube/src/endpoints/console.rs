//! The settings of the console, which a controller then fills.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Router,
    extract::{ConnectInfo, Request, State},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
use flow_observe::console::{Console, History};
use http::{Method, StatusCode};

use super::{Content, Endpoints, running_flows};

const DEFAULT_HISTORY: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Settings {
    is_wanted: bool,
    is_local: bool,
    history: Option<usize>,
    trace_url: Option<String>,
    /// Set once a controller has made its console.
    routes: Option<Router>,
}

impl Settings {
    /// What takes the place of the page of running flows, if anything does.
    pub(super) fn into_pages(self, content: &Arc<Content>) -> Option<Router<Arc<Content>>> {
        let all = self.routes?;
        let routes = if self.is_local { only_over_loopback(all, content.clone()) } else { all };
        Some(routes.with_state(()))
    }
}

impl Endpoints {
    /// Serves the console at `/`: all objects with their state and its cause, each one's current and
    /// last runs, and metrics for alerts. It needs the feature `console`.
    ///
    /// ```no_run
    /// # use {flow_kube::{Controller, Endpoints}, k8s_openapi::api::core::v1::Service};
    /// # async fn demo(controller: Controller<Service>) -> std::io::Result<()> {
    /// let controller = controller.endpoints(Endpoints::loopback(8080).await?.console());
    /// # Ok(()) }
    /// ```
    ///
    /// The objects are those of the [`Controller`](crate::Controller) or [`Manager`](crate::Manager)
    /// that gets these endpoints. Served without one, `/` stays the page of running flows.
    pub fn console(mut self) -> Self {
        self.console.is_wanted = true;
        self
    }

    /// Serves the [console](Self::console) only to those who come over loopback, as
    /// `kubectl port-forward` does. Probes, metrics and the page of running flows still answer on all
    /// that is [bound](Self::bind).
    pub fn local_console(mut self) -> Self {
        self.console.is_local = true;
        self.console()
    }

    /// How many bytes the [console](Self::console) may spend on earlier runs: by default 16 MiB.
    /// Each object's last, last failed and last good run are kept besides.
    pub fn history(mut self, bytes: usize) -> Self {
        self.console.history = Some(bytes);
        self
    }

    /// Where the [console](Self::console) links a run's trace to, such as
    /// `https://jaeger.example.com/trace/{id}`. Without `{id}` in it, the id is appended.
    pub fn trace_url(mut self, url: impl Into<String>) -> Self {
        self.console.trace_url = Some(url.into());
        self
    }

    /// Calls `make` only if the console is wanted.
    pub(crate) fn with_console(
        mut self,
        make: impl FnOnce(&Arc<History>, Option<&str>) -> Console,
    ) -> Self {
        let Settings { is_wanted, is_local, history, trace_url, .. } = &self.console;
        if *is_wanted {
            let console =
                make(&History::new(history.unwrap_or(DEFAULT_HISTORY)), trace_url.as_deref());
            self.console.routes = Some(console.routes(self.content.is_loopback || *is_local));
            self.content.console_metrics = Some(Box::new(move || console.metrics()));
        }
        self
    }
}

/// Other peers get the page of running flows, as if there were no console.
fn only_over_loopback(routes: Router, content: Arc<Content>) -> Router {
    async fn guard(
        content: State<Arc<Content>>,
        ConnectInfo(peer): ConnectInfo<SocketAddr>,
        request: Request,
        next: Next,
    ) -> Response {
        if peer.ip().to_canonical().is_loopback() {
            return next.run(request).await;
        }
        if request.uri().path() == "/" && matches!(*request.method(), Method::GET | Method::HEAD) {
            return running_flows(content, request.headers().clone()).await;
        }
        let hint = "the console answers only on loopback; use kubectl port-forward\n";
        (StatusCode::FORBIDDEN, hint).into_response()
    }
    routes.route_layer(from_fn_with_state(content, guard))
}

#[cfg(test)]
mod tests {
    use axum::{
        body::{Body, to_bytes},
        routing::get,
    };
    use tower::ServiceExt;

    use super::*;

    async fn answer(peer: &str, path: &str) -> (u16, String) {
        let console = Router::new().route("/", get("list")).route("/api/objects", get("objects"));
        let request =
            Request::get(path).extension(ConnectInfo::<SocketAddr>(peer.parse().unwrap()));
        let routes = only_over_loopback(console, Arc::default());
        let (head, body) =
            routes.oneshot(request.body(Body::empty()).unwrap()).await.unwrap().into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        (head.status.as_u16(), String::from_utf8(body.into()).unwrap())
    }

    #[tokio::test]
    async fn a_local_console_shows_other_peers_only_the_running_flows() {
        for peer in ["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert_eq!(answer(peer, "/").await, (200, "list".into()), "{peer}");
            assert_eq!(answer(peer, "/api/objects").await, (200, "objects".into()), "{peer}");
        }
        for peer in ["192.0.2.1:1", "[2001:db8::1]:1"] {
            let (status, page) = answer(peer, "/").await;
            assert!(status == 200 && page.contains("Running flows: 0"), "{peer}: {page}");
            assert_eq!(answer(peer, "/api/objects").await.0, 403, "{peer}");
        }
    }
}
