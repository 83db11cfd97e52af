//! An HTTP server on loopback, whose answers a test scripts.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, Response, Uri};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) method: Method,
    pub(crate) target: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

pub(crate) struct Server {
    pub(crate) url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    _runtime: Runtime,
}

pub(crate) fn answer(status: u16, headers: &[(&str, &str)], body: &str) -> Response<String> {
    let response = Response::builder().status(status);
    let response =
        headers.iter().fold(response, |response, &(name, value)| response.header(name, value));
    response.body(body.to_owned()).unwrap()
}

impl Server {
    /// `script` also gets the number of earlier requests for the same target.
    pub(crate) fn start(
        script: impl Fn(&Request, usize) -> Response<String> + Clone + Send + Sync + 'static,
    ) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::<Request>::new()));
        let log = requests.clone();
        let handle = move |method, uri: Uri, headers, body| async move {
            let request = Request { method, target: uri.to_string(), headers, body };
            let mut log = log.lock().unwrap();
            let earlier = log.iter().filter(|other| other.target == request.target).count();
            log.push(request.clone());
            script(&request, earlier)
        };
        runtime.spawn(axum::serve(listener, Router::new().fallback(handle)).into_future());
        Self { url, requests, _runtime: runtime }
    }

    pub(crate) fn requests(&self, target: &str) -> Vec<Request> {
        let all = self.requests.lock().unwrap();
        all.iter().filter(|request| request.target == target).cloned().collect()
    }
}
