//! Starts the watches of one term: those that fill the caches, and those that only trigger runs.

use std::{marker::PhantomData, sync::Arc};

use flow::TaskError;
use futures::{StreamExt, future::try_join_all, stream::BoxStream};
use kube::{Resource, api::ApiResource};

use super::{
    drift,
    health::Health,
    reconcile::Reconciler,
    tracked::{Objects, Target},
};
use crate::{
    Cached,
    cache::{Raw, Setup},
    feed::{Events, Meta},
};

/// One of the controller's objects, and the generation that its status is about.
pub(super) type Seen = (Meta, Option<i64>);

/// The events of the controller's own kind, and the objects that other kinds' changes concern.
///
/// It returns once all watches are in place. The caches last for as long as those events are kept.
pub(super) async fn start<K: Resource<DynamicType = ()> + 'static>(
    reconciler: &Reconciler<K>,
    objects: &Arc<Objects>,
    health: Health,
) -> Result<(Events<Seen>, Vec<BoxStream<'static, Target>>), TaskError> {
    let Reconciler { name, client, api, cache, .. } = reconciler;
    let mut setup = Setup::default();
    for declaration in reconciler.all_declarations.iter().filter(|it| it.is_home()) {
        let place = declaration.place(client, api.namespace());
        place.iter().for_each(|place| setup.add(drift::cached(place, name, false)));
    }
    let own = Cached::unasked(&ApiResource::erase::<K>(&()), false)
        .within(api.namespace())
        .labelled(&reconciler.selector)
        .with_managed_fields()
        .read_by(|it| Some((it.namespace.clone(), it.name.clone()?)));
    setup.require(own.clone());
    setup.observe(own.clone(), move |is_current| health.set(is_current));
    let events = setup.tap(own, |object: &Raw| {
        let metadata = kube::api::ObjectMeta { managed_fields: None, ..object.metadata.clone() };
        (Meta { types: None, metadata, _phantom: PhantomData }, object.observed_generation())
    });
    // The first cache that can answer does, and the user's may lack fields that ours have.
    reconciler.cached.iter().for_each(|kind| setup.add(kind.clone()));
    let related = reconciler.related.iter();
    let related: Vec<_> =
        related.map(|it| it.triggers(objects.clone(), &mut setup, cache.stores())).collect();
    let (filled, others) = futures::try_join!(setup.start(cache.stores()), try_join_all(related))?;
    Ok((events.inspect(move |_| _ = &filled).boxed(), others))
}
