use flow::TaskError;
use futures::{StreamExt, future::ready, stream, stream::BoxStream};
use kube::{Api, runtime::watcher::Event};

use crate::{
    Object,
    feed::{Meta, feed, labelled, metadata_in, plural},
    outage::Outage,
};

pub(super) fn metadata_of<K: Object>(api: &Api<K>) -> Api<Meta> {
    metadata_in(api.clone().into_client(), api.namespace(), api)
}

/// A watch whose first list has succeeded, and which from then on only logs its errors.
///
/// `is_current` hears whenever the watch breaks or catches up.
pub(super) async fn synced(
    api: Api<Meta>,
    selector: &str,
    is_current: impl Fn(bool) + Send + 'static,
) -> Result<BoxStream<'static, Event<Meta>>, TaskError> {
    let kind = plural(&api).to_owned();
    let mut events = feed(api, labelled(selector), Outage::at_start_up());
    let mut first_list = Vec::new();
    while !matches!(first_list.last(), Some(Ok(Event::InitDone))) {
        match events.next().await {
            Some(Err(refusal)) if refusal.is_final => {
                return Err(refusal.error.into_task_error().during(format!("cannot list {kind}")));
            }
            Some(Err(failure)) => tracing::warn!("cannot list {kind}: {failure}"),
            Some(event) => first_list.push(event),
            None => break,
        }
    }
    let events = stream::iter(first_list).chain(events).filter_map(move |event| {
        match &event {
            Ok(Event::InitDone) => is_current(true),
            Ok(_) => {}
            Err(failure) => {
                tracing::warn!("the watch on {kind} broke: {failure}");
                is_current(false);
            }
        }
        ready(event.ok())
    });
    Ok(events.boxed())
}
