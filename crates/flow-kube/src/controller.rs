//! A custom resource and a flow, as a whole controller.

mod announce;
mod attempt;
#[cfg(feature = "console")]
mod console;
mod drift;
mod health;
mod loops;
mod manager;
mod metrics;
mod periodic;
mod planning;
mod prepare;
mod queue;
mod reason;
mod reconcile;
mod referrers;
mod related;
mod rights;
mod session;
mod tracked;
mod triggers;
mod watched;
mod watching;
mod workers;

use std::{collections::HashSet, fmt, sync::Arc, time::Duration};

use flow::{Failure, Flow, Observer, Run, TaskError};
use futures::{FutureExt, Stream, StreamExt};
use kube::{Api, Resource, runtime::reflector::ObjectRef};

use self::{
    announce::Announcer,
    prepare::{Prepare, prepare},
    reconcile::{Reconciler, Teardown},
    related::Related,
    rights::Rights,
    session::{Extras, Member, Session},
};
pub use self::{manager::Manager, periodic::Periodic, watched::Watched};
use crate::{
    Cached, Endpoints, Lease, Object, Runs,
    cache::Cache,
    declared::{Cluster, Declaration},
    feed::{full_name, metadata_of},
    status::{DEFAULT_PERIOD, MIN_PERIOD},
};

/// Runs a flow for each object of a kind, and keeps the object's [status](crate::FlowStatus).
///
/// ```no_run
/// use flow::Graph;
/// use flow_kube::{Controller, FlowStatus};
/// use kube::{Api, CustomResource};
///
/// #[derive(CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
/// #[kube(group = "example.com", version = "v1", kind = "Greeting", namespaced)]
/// #[kube(status = "FlowStatus")]
/// pub struct GreetingSpec {
///     text: String,
/// }
///
/// # async fn demo(client: kube::Client) -> Result<(), Box<dyn std::error::Error>> {
/// let mut graph = Graph::<String>::new("greet");
/// graph.task("print").run(|text| async move { Ok(println!("{}", *text)) });
///
/// let greetings = Api::<Greeting>::all(client);
/// Controller::new("greeter", greetings, graph.build()?, async |it| Ok(it.spec.text.clone()))
///     .run(flow_kube::termination()?)
///     .await?;
/// # Ok(()) }
/// ```
///
/// # When a flow runs
/// - When the controller starts, when an object appears, and when its generation, labels or
///   annotations change. A status write starts nothing.
/// - After a minor failure, with a [backoff](Self::backoff) per object. A request that was denied
///   counts as one, since mending a role does not touch the object. So does a task that
///   [gave up](flow::Retry::give_up_after).
/// - After a run that ended on [waiting](TaskError::waiting) answers alone, at the soonest time that
///   they [ask for](TaskError::retry_after), or else with the backoff. That is no failure.
/// - After a success or a severe failure, at the [resync](Self::resync).
/// - When the [retry annotation](Self::retry_annotation) is set, which the controller then removes.
/// - When an object that it [owns](Self::owns), [refers to](Self::references) or
///   [watches](Self::watches) changes, unless its own run did that through [`Owned`](crate::Owned)
///   or a [`Context`](crate::Context). Runs that keep triggering the next are slowed by the backoff.
///
/// A new generation, a deletion, a [pause](Self::paused_if) and a shutdown cancel the object's run,
/// which ends before the next begins. A run whose tasks are all waiting is also cancelled by a retry
/// request, and by the deletion of an owned object that it has applied. A [run-once](flow::TaskBuilder::run_once) task runs once per generation, by a
/// [`ClusterJournal`](crate::ClusterJournal).
///
/// # Rights
/// [`role`](Self::role) lists them.
#[must_use = "a controller does nothing until `run` is awaited"]
pub struct Controller<K> {
    reconciler: Reconciler<K>,
    /// Starts the flow's own teardown, should `teardown_hooks` ask for it.
    hooks: Prepare<K>,
    lease: Option<Lease>,
    shards: Option<usize>,
    endpoints: Option<Endpoints>,
    extras: Extras<K>,
    /// What its watches and journals need.
    rights: Rights,
    runs_hooks: bool,
}

impl<K: Object + Resource<DynamicType = ()>> Controller<K> {
    /// A controller for the objects of `api`. `name` appears in its Events.
    ///
    /// `context` makes each run's context from the latest state of the object. Its error is reported
    /// and retried like a task's. [`Context::of`](crate::Context::of) is a ready-made one.
    pub fn new<C, F>(
        name: &str,
        api: Api<K>,
        flow: Flow<C>,
        context: impl Fn(Arc<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        C: Send + Sync + 'static,
        F: Future<Output = Result<C, TaskError>> + Send + 'static,
    {
        let client = api.clone().into_client();
        let context = Arc::new(context);
        let reversible = flow.clone();
        let same_context = context.clone();
        let teardown_name = format!("{}-teardown", flow.name());
        let hooks = prepare(
            move |object| same_context(object),
            move |context| reversible.teardown(context).named(&teardown_name),
        );
        let declarations = flow.marks::<Declaration>();
        let mut rights = Rights::default();
        if flow.uses_journal() {
            rights.add_journal();
        }
        let related = drift::watches(&declarations, name, &client, api.namespace());
        let reconciler = Reconciler {
            name: name.to_owned(),
            api: metadata_of(&api),
            announcer: Announcer::new(client.clone(), name),
            cache: Cache::new(client.clone()),
            cached: Vec::new(),
            client,
            selector: String::new(),
            filter: None,
            pause: None,
            prepare: prepare(move |object| context(object), move |context| flow.run(context)),
            teardown: None,
            adjustments: Vec::new(),
            related,
            all_declarations: declarations.clone(),
            declarations,
            runs: Runs::new(),
            status_period: DEFAULT_PERIOD,
            #[cfg(feature = "console")]
            console: console::Keeping::default(),
        };
        let extras = Extras {
            workers: None,
            concurrency: None,
            periodic: Vec::new(),
            sources: Vec::new(),
            side_jobs: Vec::new(),
        };
        Self {
            reconciler,
            hooks,
            lease: None,
            shards: None,
            endpoints: None,
            extras,
            rights,
            runs_hooks: false,
        }
    }

    /// Holds each object with `finalizer`, runs `flow` when it is deleted, and lets go only when
    /// that has succeeded.
    pub fn teardown<C, F>(
        mut self,
        finalizer: &str,
        flow: Flow<C>,
        context: impl Fn(Arc<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        C: Send + Sync + 'static,
        F: Future<Output = Result<C, TaskError>> + Send + 'static,
    {
        self.include(&flow.marks(), flow.uses_journal());
        self.runs_hooks = false;
        self.on_delete(finalizer, prepare(context, move |context| flow.run(context)))
    }

    /// Like [`teardown`](Self::teardown), but runs the [teardown hooks](Flow::teardown) of the
    /// controller's own flow. They also run for tasks that never did, so each must accept that
    /// there is nothing to remove. Reports and metrics call such a run `FLOW-teardown`.
    pub fn teardown_hooks(mut self, finalizer: &str) -> Self {
        self.runs_hooks = true;
        let hooks = self.hooks.clone();
        self.on_delete(finalizer, hooks)
    }

    /// Takes note of what a further flow needs.
    fn include(&mut self, declarations: &[Arc<Declaration>], uses_journal: bool) {
        self.reconciler.all_declarations.extend_from_slice(declarations);
        if uses_journal {
            self.rights.add_journal();
        }
    }

    fn also_watch(mut self, related: Related<K>) -> Self {
        self.rights.add_watch(&related.url);
        self.reconciler.related.push(related);
        self
    }

    fn on_delete(mut self, finalizer: &str, prepare: Prepare<K>) -> Self {
        self.reconciler.teardown = Some(Teardown { finalizer: finalizer.to_owned(), prepare });
        self
    }

    /// Handles only the objects that match this label selector, under a lease of their own.
    ///
    /// An object that stops matching has its run cancelled, and keeps its finalizer for the next
    /// controller. [Shards](Self::shards) divide the selected objects further.
    pub fn selector(mut self, selector: &str) -> Self {
        self.reconciler.selector = selector.to_owned();
        self
    }

    /// Leaves alone the objects for which `filter` is false, except to tear down one that already
    /// carries the finalizer. It is asked again after any write to them, also to their status. An
    /// object that does not parse cannot be judged, and is left alone too.
    pub fn only_if(mut self, filter: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        self.reconciler.filter = Some(Box::new(filter));
        self
    }

    /// Starts nothing for an object while `is_paused` holds, not even its teardown, and sets its
    /// condition `Paused`.
    ///
    /// A run that is under way is cancelled, so its tasks and groups finish within their
    /// [grace](flow::TaskBuilder::grace). `Ready` stays as it was.
    pub fn paused_if(mut self, is_paused: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        self.reconciler.pause = Some(Box::new(is_paused));
        self
    }

    /// Also runs `flow` for each object once a period, beside the main flow: a backup, or a health check.
    ///
    /// - It begins when the object's first run has ended, and again soon after each start of the
    ///   controller. Work that must not be repeated then needs [`once_per`](flow::TaskBuilder::once_per).
    /// - The period counts from the end of a run, less up to a tenth of jitter. After a minor failure
    ///   the [backoff](Self::backoff) applies instead, up to the period.
    /// - A pause or a deletion cancels it, and the teardown waits for it.
    /// - It leaves `Ready` and `lastOperation` alone. A failure gives an Event, and its tasks can set
    ///   fields and conditions through a [`Context`](crate::Context).
    /// - It has [`workers`](Self::workers) and a [`concurrency`](Self::concurrency) of its own, as many
    ///   as the main flow. The settings of [`each_run`](Self::each_run) do not apply.
    pub fn every(mut self, period: Duration, flow: impl Into<Periodic<K>>) -> Self {
        let flow = flow.into();
        self.include(&flow.declarations, flow.uses_journal);
        self.extras.periodic.push((period.max(MIN_PERIOD), flow));
        self
    }

    /// Also runs an object when one in `api` that it refers to appears, changes or goes.
    pub fn references<R, I>(
        self,
        api: Api<R>,
        referents: impl Fn(&K) -> I + Send + Sync + 'static,
    ) -> Self
    where
        R: Object + Resource<DynamicType = ()>,
        I: IntoIterator<Item = ObjectRef<R>>,
    {
        let name =
            |referent: ObjectRef<R>| full_name(referent.namespace.as_deref(), &referent.name);
        let names = move |object: &K| referents(object).into_iter().map(name).collect();
        self.also_watch(Related::plain(&api, Some(Box::new(names))))
    }

    /// Also runs an object when one in `api` that names it as an owner changes or goes.
    ///
    /// Here and in [`references`](Self::references), a change is a new generation or, for a kind
    /// without generations, any write.
    pub fn owns<R: Object>(self, api: Api<R>) -> Self {
        self.also_watch(Related::plain(&api, None))
    }

    /// Also runs objects on the changes that `watched` describes: those of a status, for one, or
    /// those in another cluster.
    pub fn watches<R: Object>(self, watched: Watched<K, R>) -> Self {
        self.also_watch(watched.into_related())
    }

    /// Keeps these objects in memory for each term, so that tasks read them without a request.
    ///
    /// The controller's own kind and its [declared objects](crate::Declared) are cached anyway.
    pub fn caches(mut self, objects: Cached) -> Self {
        let kind = objects.resource();
        self.rights.add(&kind.group, &kind.plural, &["get", "list", "watch"]);
        self.reconciler.cached.push(objects);
        self
    }

    /// Also runs the objects that `triggers` names, as for a webhook or a message queue.
    ///
    /// The stream is read only while this replica leads. Names of unknown objects are ignored, and
    /// so are those in the [shards](Self::shards) of other replicas.
    pub fn trigger_on(
        mut self,
        triggers: impl Stream<Item = ObjectRef<K>> + Send + 'static,
    ) -> Self {
        let targets = triggers.map(|target| (target.namespace, target.name)).fuse().boxed();
        self.extras.sources.push(Arc::new(targets.into()));
        self
    }

    /// Adjusts each run before it starts, as in `|_, run| run.fail_fast()`.
    pub fn each_run(mut self, adjust: impl Fn(&K, Run) -> Run + Send + Sync + 'static) -> Self {
        self.reconciler.adjustments.push(Box::new(adjust));
        self
    }

    /// Gives each run an observer.
    pub fn observe<O: Observer>(self, observer: impl Fn(&K) -> O + Send + Sync + 'static) -> Self {
        self.each_run(move |object, run| run.observe(observer(object)))
    }

    /// Gives each run a deadline. Missing it is a minor failure.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.each_run(move |_, run| run.timeout(timeout))
    }

    /// How many runs work at once: at least 1. Unless it is set, that is the
    /// [concurrency](Self::concurrency) or else 32.
    ///
    /// A run whose tasks are all [waiting](flow::Cx::waiting) or pausing holds no worker. A task
    /// whose wait ends goes on at once, and the run's next attempt or task needs a worker again.
    ///
    /// Deletions, new objects, edits and repairs get a worker before start-up runs, resyncs and the
    /// runs that a shared object's change asks for. Those still get every eighth.
    pub fn workers(mut self, runs: usize) -> Self {
        self.extras.workers = Some(runs.max(1));
        self
    }

    /// How many objects run at once, waiting or not: at least 1 and at most 65,535.
    ///
    /// Unless it is set, any number may be waiting, and only the [workers](Self::workers) are bounded.
    pub fn concurrency(mut self, objects: usize) -> Self {
        self.extras.concurrency = Some(objects.clamp(1, u16::MAX.into()));
        self
    }

    /// See [`Runs::backoff`]: from 1 s to 5 min unless set.
    pub fn backoff(mut self, first: Duration, max: Duration) -> Self {
        self.reconciler.runs = self.reconciler.runs.backoff(first, max);
        self
    }

    /// See [`Runs::resync`]: hourly unless set.
    pub fn resync(mut self, period: Duration) -> Self {
        self.reconciler.runs = self.reconciler.runs.resync(period);
        self
    }

    /// See [`Runs::retry_annotation`]: `espalier.dev/retry` unless set.
    pub fn retry_annotation(mut self, key: &str) -> Self {
        self.reconciler.runs = self.reconciler.runs.retry_annotation(key);
        self
    }

    /// See [`Runs::retry_values`]: any value unless set.
    pub fn retry_values(mut self, values: impl IntoIterator<Item: Into<String>>) -> Self {
        self.reconciler.runs = self.reconciler.runs.retry_values(values);
        self
    }

    /// See [`StatusWriter::period`](crate::StatusWriter::period): 5 s unless set.
    pub fn status_period(mut self, period: Duration) -> Self {
        self.reconciler.status_period = period;
        self
    }

    /// Works only while it holds the [shard](Lease::shard) of `lease` for its selector.
    ///
    /// When it cannot renew in time, it drops all runs without a grace period and stands again.
    /// A spawned or blocking task can take a moment longer: give it a [fenced](Lease::fenced) client.
    pub fn lease(mut self, lease: Lease) -> Self {
        self.lease = Some(lease);
        self
    }

    /// Puts the objects into `count` shards, by a hash of their namespace and name, and has the live
    /// replicas divide those evenly. Each shard has a Lease, named after the [lease](Self::lease).
    ///
    /// ```no_run
    /// # use {flow_kube::{Controller, Lease}, k8s_openapi::api::core::v1::Service};
    /// # fn demo(controller: Controller<Service>, client: kube::Client) -> Controller<Service> {
    /// controller.lease(Lease::new(client, "operators", "websites")).shards(12)
    /// # }
    /// ```
    ///
    /// - A shard is drained before it moves. A run that is working has 10 s to end, and is then
    ///   cancelled as at a shutdown. One that only waits is cancelled at once.
    /// - Replicas with another count, or with none, stand by until these have all gone. So an object
    ///   never has two runs at once, even during a rolling update.
    /// - [`run`](Self::run) fails without a lease, or unless `count` is from 1 to 256.
    pub fn shards(mut self, count: usize) -> Self {
        self.shards = Some(count);
        self
    }

    /// Also runs `job` for as long as this replica may write.
    ///
    /// It starts anew with each term of the [lease](Self::lease), and is dropped when that ends.
    /// With [shards](Self::shards), the replica that holds the first one runs it.
    pub fn while_leading<F>(mut self, job: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.extras.side_jobs.push(Box::new(move || job().boxed()));
        self
    }

    /// Serves these endpoints. A replica is ready, leader or not, while it is in touch with the API
    /// server and is not shutting down.
    pub fn endpoints(mut self, endpoints: Endpoints) -> Self {
        self.endpoints = Some(endpoints);
        self
    }

    /// Works until `shutdown` ends. It then cancels all runs, gives them 25 s to use their
    /// [grace](flow::TaskBuilder::grace), and releases its lease.
    ///
    /// # Errors
    /// If the API server keeps refusing its first lists or its lease, or the endpoints cannot be
    /// served. Also at once if it [declares](crate::Declared) objects that nothing would delete with their
    /// owner. It outlasts outages, and a run that fails concerns only its object.
    pub async fn run(mut self, shutdown: impl IntoFuture) -> Result<(), Failure> {
        let lease = self.lease.take().map(|lease| lease.shard(&self.reconciler.selector));
        let manager = lease.into_iter().fold(Manager::new(), Manager::lease);
        let manager = self.shards.take().into_iter().fold(manager, Manager::shards);
        let manager = self.endpoints.take().into_iter().fold(manager, Manager::endpoints);
        manager.with(self).run(shutdown).await
    }

    /// What would make it leave objects behind, or delete those of another flow.
    fn mistake(&self) -> Option<String> {
        let Reconciler { name, teardown, all_declarations, .. } = &self.reconciler;
        let is_torn_down = |declaration: &Declaration| match declaration.cluster {
            Cluster::PerRun => self.runs_hooks,
            _ => teardown.is_some(),
        };
        let is_namespaced = Declaration::has_namespaces::<K>();
        let mut uncollected = all_declarations.iter().filter(|it| it.needs_teardown(is_namespaced));
        if let Some(declaration) = uncollected.find(|it| !is_torn_down(it)) {
            return Some(format!(
                "{name:?} declares a {} that Kubernetes would not delete with its owner; \
                 give the controller `teardown_hooks`, or declare it with `keep`",
                declaration.kind.kind
            ));
        }
        let mut names = HashSet::new();
        let repeated = self.extras.periodic.iter().find(|(_, flow)| !names.insert(&flow.name));
        repeated.map(|(_, flow)| format!("{name:?} has two periodic flows named {:?}", flow.name))
    }

    fn into_member(self) -> Box<dyn Member> {
        Box::new(Session::new(self.reconciler, self.extras))
    }
}

impl<K> fmt::Debug for Controller<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller").field("name", &self.reconciler.name).finish_non_exhaustive()
    }
}
