//! A receiver for both OTLP transports, made of the official protobuf types.

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::HeaderMap;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use prost::Message;
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;

#[derive(Clone, Default)]
pub(crate) struct Collector(Arc<Mutex<Vec<(HeaderMap, ExportTraceServiceRequest)>>>);

impl Collector {
    /// Serves one protocol until the test ends, and returns the endpoint.
    pub(crate) async fn serve(&self, protocol: &str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (endpoint, this) = (format!("http://{}", listener.local_addr().unwrap()), self.clone());
        if protocol == "grpc" {
            let (service, incoming) = (TraceServiceServer::new(this), TcpIncoming::from(listener));
            tokio::spawn(
                tonic::transport::Server::builder().serve_with_incoming(service, incoming),
            );
        } else {
            let receive = async move |headers: HeaderMap, body: Bytes| {
                this.0.lock().unwrap().push((headers, Message::decode(body).unwrap()));
            };
            let routes = axum::Router::new().route("/v1/traces", axum::routing::post(receive));
            tokio::spawn(axum::serve(listener, routes).into_future());
        }
        endpoint
    }

    pub(crate) fn first(&self) -> (HeaderMap, ResourceSpans) {
        let (headers, mut request) = self.0.lock().unwrap()[0].clone();
        (headers, request.resource_spans.remove(0))
    }

    pub(crate) fn spans(&self) -> Vec<Span> {
        let requests = self.0.lock().unwrap().clone().into_iter();
        let resources = requests.flat_map(|(_, request)| request.resource_spans);
        resources.flat_map(|resource| resource.scope_spans).flat_map(|scope| scope.spans).collect()
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> tonic::Result<tonic::Response<ExportTraceServiceResponse>> {
        let headers = request.metadata().clone().into_headers();
        self.0.lock().unwrap().push((headers, request.into_inner()));
        Ok(ExportTraceServiceResponse::default().into())
    }
}
