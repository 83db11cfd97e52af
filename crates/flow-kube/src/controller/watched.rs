//! A kind whose changes start runs, as its author describes it.

use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use kube::{Api, Resource, runtime::reflector::ObjectRef};

use super::{
    related::{Aim, Related, Sighting},
    tracked::Target,
};
use crate::{Cached, Object, feed::full_name_of};

type Read<R, T> = Arc<dyn Fn(&R) -> T + Send + Sync>;

/// Objects of the kind `R` whose changes run objects of the kind `K`. Give it to
/// [`Controller::watches`](crate::Controller::watches).
///
/// ```no_run
/// use flow_kube::{Controller, Watched};
/// use k8s_openapi::api::core::v1::{Node, Pod, Service};
/// use kube::{Api, ResourceExt, runtime::reflector::ObjectRef};
///
/// # fn demo(controller: Controller<Service>, pods: Api<Pod>, nodes: Api<Node>) -> Controller<Service> {
/// let phase = |pod: &Pod| pod.status.as_ref()?.phase.clone();
/// let service = |node: &Node| Some(ObjectRef::new(node.labels().get("serves")?).within("edge"));
/// controller
///     .watches(Watched::owned(pods).comparing(phase))
///     .watches(Watched::mapped(nodes, service).labelled("serves"))
/// # }
/// ```
///
/// The `Api` may be of any cluster. It needs `list` and `watch`. With an
/// `Api<PartialObjectMeta<R>>`, only metadata is fetched.
#[must_use = "give it to `Controller::watches`"]
pub struct Watched<K, R> {
    api: Api<R>,
    selector: String,
    targets: Option<Read<R, Vec<Target>>>,
    compared: Option<Read<R, u64>>,
    cached: Option<Cached>,
    is_made: bool,
    kind: std::marker::PhantomData<fn() -> K>,
}

impl<K: Resource<DynamicType = ()> + 'static, R: Object> Watched<K, R> {
    /// Runs the owner of an object that changes or goes. The owner is named by a reference, or by
    /// the labels of [`Owned`](crate::Owned).
    pub fn owned(api: Api<R>) -> Self {
        let kind = std::marker::PhantomData;
        Self {
            api,
            selector: String::new(),
            targets: None,
            compared: None,
            cached: None,
            is_made: false,
            kind,
        }
    }

    /// Runs the objects that `targets` names for one that appears, changes or goes, and those that it
    /// named before the change.
    ///
    /// If its first list takes more than 10 s, the controller starts without it and catches up later.
    ///
    /// Where `targets` learns from runs, make it [`cached`](Self::cached). Otherwise an object that
    /// goes while the watch is broken runs only those that were named when it was last seen.
    pub fn mapped<I>(api: Api<R>, targets: impl Fn(&R) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = ObjectRef<K>>,
    {
        let names = move |object: &R| {
            targets(object).into_iter().map(|it| (it.namespace, it.name)).collect()
        };
        Self { targets: Some(Arc::new(names)), ..Self::owned(api) }
    }

    /// Watches only the objects that match this label selector.
    pub fn labelled(self, selector: &str) -> Self {
        Self { selector: selector.to_owned(), ..self }
    }

    /// Counts a change only if it changes what `part` returns, which may be of the status.
    ///
    /// Without this, a change is a new generation or, for a kind without generations, any write.
    pub fn comparing<H: Hash>(self, part: impl Fn(&R) -> H + Send + Sync + 'static) -> Self {
        let hash = move |object: &R| {
            let mut hasher = DefaultHasher::new();
            part(object).hash(&mut hasher);
            hasher.finish()
        };
        Self { compared: Some(Arc::new(hash)), ..self }
    }

    /// Says that the runs make these [mapped](Self::mapped) objects themselves. A new one then starts
    /// no run. One that someone else changes or deletes is repaired at once: a run whose tasks are
    /// all waiting makes way for that.
    pub fn made_by_runs(self) -> Self {
        Self { is_made: true, ..self }
    }

    /// Also keeps these objects as a [cache](Cached), which shares the watch. The `Api` must be of
    /// the controller's own cluster.
    ///
    /// A [`Controller::caches`](crate::Controller::caches) with the same namespace and selector is
    /// the same cache.
    pub fn cached(self) -> Self
    where
        R: Resource<DynamicType = ()>,
    {
        let all = if R::metadata_api() { Cached::metadata::<R>() } else { Cached::objects::<R>() };
        Self { cached: Some(all.within(self.api.namespace())), ..self }
    }

    pub(super) fn into_related(self) -> Related<K> {
        let Self { api, selector, targets, compared, cached, is_made, .. } = self;
        let aim = match targets {
            Some(_) if is_made => Aim::Made,
            Some(_) => Aim::Mapped,
            None => Aim::Owners,
        };
        let sight = move |object: &R| {
            let mut sighting = Sighting::of(object.meta());
            if let Some(hash) = call(&compared, object) {
                sighting.revision = hash.to_string();
            }
            sighting.targets = call(&targets, object).unwrap_or_default();
            sighting
        };
        let Some(cached) = cached else { return Related::new(api, selector, aim, sight) };
        let kind = cached.resource().clone();
        Related::cached(cached.labelled(&selector), aim, move |object| {
            object.parse(&kind).map(|parsed| sight(&parsed)).unwrap_or_else(|_| {
                // The parser's message can quote the object, which may be a Secret.
                tracing::warn!("cannot parse the {} {}", kind.kind, full_name_of(object));
                Sighting::of(&object.metadata)
            })
        })
    }
}

/// A panic over one object must not end the controller.
fn call<R, T>(read: &Option<Read<R, T>>, object: &R) -> Option<T> {
    let read = read.as_ref()?;
    catch_unwind(AssertUnwindSafe(|| read(object))).ok()
}

impl<K, R> fmt::Debug for Watched<K, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watched").field("selector", &self.selector).finish_non_exhaustive()
    }
}
