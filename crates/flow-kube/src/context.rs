//! The ready-made context of a controller's runs.

use std::{
    fmt,
    ops::Deref,
    sync::{Arc, OnceLock},
    time::Duration,
};

use flow::{ResultExt, TaskError};
use k8s_openapi::{NamespaceResourceScope, jiff::Timestamp};
use kube::{Api, Client, Resource, core::object::HasStatus, runtime::events::EventType};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Owned,
    cache::Stores,
    inventory::Inventory,
    own_writes::OwnWrites,
    plan::Draft,
    status::{CONDITIONS, Event, MAX_MESSAGE_BYTES, Notes, PAUSED, clip},
};

tokio::task_local! {
    static CURRENT: Arc<Shared>;
}

/// What a controller and the tasks of one run share.
pub(crate) struct Shared {
    pub(crate) manager: String,
    pub(crate) writes: OwnWrites,
    pub(crate) notes: Notes,
    pub(crate) inventory: Inventory,
    /// Present if the run is only a plan.
    pub(crate) draft: Option<Draft>,
    /// It reads from the caches.
    pub(crate) client: Client,
    pub(crate) live_client: Client,
    /// Those behind `client`, if it has any.
    pub(crate) stores: Option<Stores>,
    /// Made on first use, since each client has a Tokio task of its own.
    noting_client: OnceLock<Client>,
    noting_live_client: OnceLock<Client>,
}

impl Shared {
    pub(crate) fn new(manager: &str, client: Client, writes: OwnWrites, notes: Notes) -> Self {
        Self {
            manager: manager.to_owned(),
            writes,
            notes,
            inventory: Inventory::default(),
            draft: None,
            live_client: client.clone(),
            stores: None,
            client,
            noting_client: OnceLock::new(),
            noting_live_client: OnceLock::new(),
        }
    }

    /// Lets [`Context::of`] and [`Owned::by`] find this run while `work` is polled.
    pub(crate) fn scope<F: Future>(
        self: &Arc<Self>,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), self.writes.scope(work))
    }
}

/// The context of a run for an object of the kind `K`, to which it derefs.
///
/// It gives tasks the client, and lets them add to the object's status. `D` is any
/// [data of your own](Self::with). Clones are about the same run.
///
/// ```no_run
/// use flow::Graph;
/// use flow_kube::{Context, Controller};
/// use k8s_openapi::api::core::v1::{Pod, Service};
///
/// # async fn demo(services: kube::Api<Service>) -> Result<(), flow::BuildError> {
/// let mut graph = Graph::<Context<Service>>::new("count");
/// graph.task("pods").run(|cx| async move {
///     let count = cx.api::<Pod>().list(&Default::default()).await?.items.len();
///     cx.set_condition("Backed", count > 0, "Counted", format!("there are {count} pods"))
/// });
/// let controller = Controller::new("counter", services, graph.build()?, Context::of);
/// # Ok(()) }
/// ```
///
/// Fields, conditions and Events go out with the controller's next write, so within its
/// [status period](crate::Controller::status_period), and also if the run fails or is cancelled.
/// A crash before that loses them: have every run set what it finds to be true.
#[derive(Clone)]
#[non_exhaustive]
pub struct Context<K, D = ()> {
    /// What [`with`](Self::with) was given.
    pub data: D,
    object: Arc<K>,
    owned: Owned,
    pub(crate) shared: Arc<Shared>,
}

impl<K: Resource<DynamicType = ()>> Context<K> {
    /// The context of the run that is being prepared. Give this function to a
    /// [`Controller`](crate::Controller), or call it in a context function of your own.
    ///
    /// # Errors
    /// If no controller is calling.
    pub async fn of(object: Arc<K>) -> Result<Self, TaskError> {
        let shared = CURRENT.try_with(Arc::clone).map_err(|_| {
            TaskError::severe("`Context::of` works only in the context function of a `Controller`")
        })?;
        Ok(Self { data: (), owned: Owned::by(&*object, &shared.manager)?, object, shared })
    }
}

impl<K: Resource<DynamicType = ()>, D> Context<K, D> {
    /// The same context with other data, as for the items of a fan-out.
    pub fn with<E>(&self, data: E) -> Context<K, E> {
        let Self { object, owned, shared, .. } = self;
        Context { data, object: object.clone(), owned: owned.clone(), shared: shared.clone() }
    }

    /// The object, as it was when the run began.
    pub fn object(&self) -> &Arc<K> {
        &self.object
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        self.object.meta().name.as_deref().unwrap_or_default()
    }

    /// The value of one of the object's annotations.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.object.meta().annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// The controller's client. What tasks write or delete through it starts no run of this object,
    /// unless it changes the object's own spec.
    ///
    /// It reads the object's own kind, declared objects and what is [cached](crate::Cached) from
    /// memory, and never a state older than its own writes.
    pub fn client(&self) -> Client {
        let Shared { noting_client, writes, client, .. } = &*self.shared;
        noting_client.get_or_init(|| writes.noting(client.clone())).clone()
    }

    /// Like [`client`](Self::client), but each read reaches the API server. Use it before a step
    /// that cannot be taken back, and for what was written through a client of your own.
    pub fn live_client(&self) -> Client {
        let Shared { noting_live_client, writes, live_client, .. } = &*self.shared;
        noting_live_client.get_or_init(|| writes.noting(live_client.clone())).clone()
    }

    /// A kind in the object's namespace or, if it has none, in the client's default one.
    pub fn api<R: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<R> {
        match &self.object.meta().namespace {
            Some(namespace) => Api::namespaced(self.client(), namespace),
            None => Api::default_namespaced(self.client()),
        }
    }

    /// Applies and deletes the object's children, under the controller's name.
    pub fn owned(&self) -> &Owned {
        &self.owned
    }

    /// Changes the fields that the status has beside those of a [`FlowStatus`](crate::FlowStatus).
    /// `edit` sees the earlier changes of this run.
    ///
    /// # Errors
    /// Severe if the status is no JSON object, or does not parse.
    pub fn set_status(&self, edit: impl FnOnce(&mut K::Status)) -> Result<(), TaskError>
    where
        K: HasStatus<Status: Default + Serialize + DeserializeOwned>,
    {
        self.shared.notes.edit_fields(edit).severe().during("cannot set the status")
    }

    /// Sets a condition to `true`, `false` or, with `None`, to `Unknown`. The message is cut to 1 KiB.
    ///
    /// # Errors
    /// Severe for the controller's own types: `Ready`, `Reconciling`, `Stalled` and `Paused`.
    pub fn set_condition(
        &self,
        type_: &str,
        status: impl Into<Option<bool>>,
        reason: &str,
        message: impl AsRef<str>,
    ) -> Result<(), TaskError> {
        let status = status.into().map_or("Unknown", |it| if it { "True" } else { "False" });
        let message = clip(message.as_ref(), MAX_MESSAGE_BYTES);
        self.shared.notes.set_condition(unreserved(type_)?, status, reason, &message);
        Ok(())
    }

    /// Sets a condition that has other fields than Kubernetes' usual ones.
    ///
    /// The controller keeps its `lastTransitionTime`, and its `lastUpdateTime` if it has that key.
    ///
    /// # Errors
    /// Severe if it has no `type`, or one of the controller's own.
    pub fn put_condition(&self, condition: impl Serialize) -> Result<(), TaskError> {
        let condition = serde_json::to_value(condition).severe()?;
        let type_ = condition["type"].as_str().unwrap_or_default().to_owned();
        self.shared.notes.put_condition(unreserved(&type_)?, Some(condition));
        Ok(())
    }

    /// Removes a condition, if the object has it.
    ///
    /// # Errors
    /// Severe for the controller's own types.
    pub fn remove_condition(&self, type_: &str) -> Result<(), TaskError> {
        self.shared.notes.put_condition(unreserved(type_)?, None);
        Ok(())
    }

    /// Publishes a normal Event about the object. Past 20 in one status period, Events are dropped.
    pub fn event(&self, reason: &str, note: impl Into<String>) {
        self.publish(EventType::Normal, reason, note.into());
    }

    /// Like [`event`](Self::event), for a warning.
    pub fn warning(&self, reason: &str, note: impl Into<String>) {
        self.publish(EventType::Warning, reason, note.into());
    }

    fn publish(&self, type_: EventType, reason: &str, note: String) {
        self.shared.notes.add_event(Event { type_, reason: reason.to_owned(), note });
    }

    /// Asks for the next run at most this long after this one has ended. The soonest request counts,
    /// but never one below the first delay of the [backoff](crate::Controller::backoff).
    pub fn run_again_in(&self, delay: Duration) {
        self.shared.notes.run_again_in(delay);
    }

    /// [Suspends](TaskError::suspend) the task if `time` has yet to come, as for a maintenance window.
    ///
    /// # Errors
    /// The answer that suspends it, to be passed on with `?`.
    pub fn not_before(&self, time: Timestamp, reason: &str) -> Result<(), TaskError> {
        match Duration::try_from(time.duration_since(Timestamp::now())) {
            Ok(delay) => {
                Err(TaskError::suspend(format!("{reason}, until {time:.0}")).retry_after(delay))
            }
            Err(_) => Ok(()),
        }
    }
}

fn unreserved(type_: &str) -> Result<&str, TaskError> {
    if type_.is_empty() {
        Err(TaskError::severe("a condition needs a type"))
    } else if CONDITIONS.contains(&type_) || type_ == PAUSED {
        Err(TaskError::severe(format!("the condition {type_} is the controller's own")))
    } else {
        Ok(type_)
    }
}

impl<K, D> Deref for Context<K, D> {
    type Target = K;

    fn deref(&self) -> &K {
        &self.object
    }
}

impl<K: Resource<DynamicType = ()>, D> fmt::Debug for Context<K, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("name", &self.name()).finish_non_exhaustive()
    }
}
