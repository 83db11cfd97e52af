//! Reads that only the API server may answer, whichever client sends them.

use http::{HeaderValue, Request, header::CACHE_CONTROL};

/// A controller's caches pass on any request with this header.
pub(crate) fn past_caches(
    built: Result<Request<Vec<u8>>, kube::core::request::Error>,
) -> kube::Result<Request<Vec<u8>>> {
    let mut request = built.map_err(kube::Error::BuildRequest)?;
    request.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    Ok(request)
}
