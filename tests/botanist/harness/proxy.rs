//! A loopback proxy in front of a real API server, which injects faults.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use kube::Client;
use kube::client::Body;
use sandbox::{Cluster, User};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    /// Answers with this status code, and forwards nothing.
    Status(u16),
    /// Closes the connection, and forwards nothing.
    Drop,
    /// Forwards the request, but closes the connection instead of answering.
    DropAnswer,
    /// Neither forwards nor answers.
    Hang,
    /// Forwards the request, but never answers.
    HangAnswer,
    /// Passes a watch's events on only at multiples of this interval, as a poller would see them.
    Poll(Duration),
}

/// What a rule is told of a request.
pub(crate) struct Call<'a> {
    pub(crate) path: &'a str,
    pub(crate) is_write: bool,
    pub(crate) is_watch: bool,
}

type Rule = Box<dyn FnMut(&Call) -> Option<Fault> + Send>;
type Answer = Response<StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>>;

pub(crate) struct Proxy {
    url: String,
    state: Arc<State>,
    _server: JoinSet<Infallible>,
}

struct State {
    /// It has no credentials: each request brings its own.
    upstream: Client,
    rule: Mutex<Rule>,
    expire: Notify,
    disconnect: Notify,
    withheld: Notify,
    warnings: Mutex<Vec<String>>,
}

impl Proxy {
    pub(crate) async fn start(cluster: &Cluster) -> Self {
        let mut config = cluster.admin().config().unwrap();
        (config.auth_info.token, config.default_retry) = (None, false);
        let state = Arc::new(State {
            upstream: config.try_into().unwrap(),
            rule: Mutex::new(Box::new(|_| None)),
            expire: Notify::new(),
            disconnect: Notify::new(),
            withheld: Notify::new(),
            warnings: Mutex::default(),
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mut server = JoinSet::new();
        server.spawn(accept(listener, state.clone()));
        Self { url, state, _server: server }
    }

    pub(crate) fn user(&self, user: &User) -> User {
        user.via(&self.url)
    }

    /// Lets `rule` decide on each request from now on.
    pub(crate) fn rule(&self, rule: impl FnMut(&Call) -> Option<Fault> + Send + 'static) {
        *self.state.rule.lock().unwrap() = Box::new(rule);
    }

    /// Ends every open watch with a 410 event.
    pub(crate) fn expire_watches(&self) {
        self.state.expire.notify_waiters();
    }

    pub(crate) fn drop_connections(&self) {
        self.state.disconnect.notify_waiters();
    }

    /// The warnings that the server has sent so far.
    pub(crate) fn warnings(&self) -> Vec<String> {
        self.state.warnings.lock().unwrap().clone()
    }

    /// Waits until the server has answered a request that met [`Fault::HangAnswer`].
    pub(crate) async fn answer_withheld(&self) {
        self.state.withheld.notified().await;
    }
}

async fn accept(listener: TcpListener, state: Arc<State>) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        let (socket, _) = listener.accept().await.unwrap();
        socket.set_nodelay(true).unwrap();
        while connections.try_join_next().is_some() {}
        let state = state.clone();
        connections.spawn(async move {
            let service = hyper::service::service_fn(|request| state.clone().handle(request));
            tokio::select! {
                _ = http1::Builder::new().serve_connection(TokioIo::new(socket), service) => (),
                () = state.disconnect.notified() => (),
            }
        });
    }
}

impl State {
    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> io::Result<Answer> {
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
        let is_write = request.method() != Method::GET;
        let fault =
            self.rule.lock().unwrap()(&Call { path: request.uri().path(), is_write, is_watch });
        match fault {
            Some(Fault::Status(code)) => return Ok(refusal(code)),
            Some(Fault::Drop) => return Err(io::ErrorKind::ConnectionReset.into()),
            Some(Fault::Hang) => std::future::pending().await,
            _ => (),
        }
        let (head, body) = request.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        let answer = self.upstream.send(Request::from_parts(head, body.into())).await;
        let (head, body) = answer.map_err(io::Error::other)?.into_parts();
        let warnings = head.headers.get_all("warning").iter().map(|warning| format!("{warning:?}"));
        self.warnings.lock().unwrap().extend(warnings);
        let chunks = match fault {
            Some(Fault::DropAnswer) => return Err(io::ErrorKind::ConnectionReset.into()),
            Some(Fault::HangAnswer) => {
                self.withheld.notify_one();
                std::future::pending().await
            }
            Some(Fault::Poll(interval)) if is_watch => in_batches(self.events(body), interval),
            _ if is_watch && head.status.is_success() => self.events(body),
            _ => body.into_data_stream().map(|chunk| chunk.map_err(io::Error::other)).boxed(),
        };
        Ok(Response::from_parts(head, framed(chunks)))
    }

    /// A watch's events, in whole lines, so that an injected one never lands inside another.
    fn events(self: Arc<Self>, body: Body) -> Chunks {
        let next = async |watch: Option<(Arc<Self>, Body, Vec<u8>)>| {
            let (state, mut body, mut partial) = watch?;
            let frame = tokio::select! {
                frame = body.frame() => frame?,
                () = state.expire.notified() => {
                    let event = json!({"type": "ERROR", "object": status(410)});
                    return Some((Ok(format!("{event}\n").into()), None));
                }
            };
            let Ok(frame) = frame else {
                return Some((Err(io::ErrorKind::ConnectionReset.into()), None));
            };
            partial.extend(frame.into_data().unwrap_or_default());
            let whole = partial.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
            let rest = partial.split_off(whole);
            Some((Ok(partial.into()), Some((state, body, rest))))
        };
        stream::unfold(Some((self, body, Vec::new())), next).boxed()
    }
}

type Chunks = BoxStream<'static, io::Result<Bytes>>;

fn in_batches(mut chunks: Chunks, interval: Duration) -> Chunks {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let start = Instant::now();
    let mut reader = JoinSet::new();
    reader.spawn(async move {
        while let Some(chunk) = chunks.next().await {
            let due = start + interval.mul_f64(start.elapsed().div_duration_f64(interval).ceil());
            let _ = sender.send((due, chunk));
        }
    });
    let arrivals = stream::poll_fn(move |context| {
        let _lives_as_long_as_the_stream = &reader;
        receiver.poll_recv(context)
    });
    let hold = async |(due, chunk)| {
        sleep_until(due).await;
        chunk
    };
    arrivals.then(hold).boxed()
}

fn framed(chunks: Chunks) -> StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>> {
    StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data)).boxed())
}

fn status(code: u16) -> Value {
    let reason = match code {
        409 => "Conflict",
        410 => "Expired",
        429 => "TooManyRequests",
        _ => "InternalError",
    };
    json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": code, "reason": reason, "message": "an injected fault",
    })
}

fn refusal(code: u16) -> Answer {
    let body = stream::iter([Ok(status(code).to_string().into())]).boxed();
    let head = Response::builder().status(code).header("content-type", "application/json");
    head.body(framed(body)).unwrap()
}
