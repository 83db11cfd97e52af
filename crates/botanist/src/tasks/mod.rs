//! The steps that the flows are made of. Each may be stopped at any point and run again.

pub(crate) mod check;
pub(crate) mod cleanup;
pub(crate) mod cluster;
pub(crate) mod configs;
pub(crate) mod connect;
pub(crate) mod delivery;
mod extension;
pub(crate) mod inspect;
pub(crate) mod lifecycle;
mod machines;
pub(crate) mod migration;
pub(crate) mod nodes;
pub(crate) mod objects;
pub(crate) mod plan;
pub(crate) mod stages;
pub(crate) mod tokens;
pub(crate) mod worker;

type Result<T = (), E = flow::TaskError> = std::result::Result<T, E>;

/// How many requests one task has under way at a time.
const PARALLEL_REQUESTS: usize = 8;

/// Awaits `requests` a few at a time, and gives their results in order.
pub(crate) async fn in_parallel<T>(
    requests: Vec<impl Future<Output = Result<T>>>,
) -> Result<Vec<T>> {
    use futures::{StreamExt, TryStreamExt};
    futures::stream::iter(requests).buffered(PARALLEL_REQUESTS).try_collect().await
}
