//! What one controller does during a term: its watches, its queue and its side jobs.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use flow::TaskError;
#[cfg(feature = "console")]
use flow_observe::console::{Fleet, History};
use futures::{
    FutureExt,
    future::{BoxFuture, join_all, pending},
};
use kube::Resource;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

#[cfg(feature = "console")]
use super::console::{self, Division};
use super::{
    health::Health,
    metrics::QueueMetrics,
    periodic::Periodic,
    queue::{Flows, Queue},
    reconcile::Reconciler,
    tracked::Objects,
    triggers::{self, Source},
    workers::{DEFAULT_WORKERS, Workers},
};
use crate::{Object, Runs, lease::Share, queueing::lock};

/// Fits into the 30 s that Kubernetes gives a pod, with time left to release the lease.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(25);

pub(super) type SideJob = Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;

/// A controller, whatever its kind.
#[async_trait]
pub(super) trait Member: Send + Sync {
    /// Reconciles until the shutdown is over, when no run is left.
    async fn work(&self, share: Share, stop: CancellationToken) -> Result<(), TaskError>;

    /// Waits for what `work` has spawned, which ends a moment after that is dropped.
    async fn settle(&self);

    /// Forgets the objects that `share` does not keep, and ends when it has listed the others anew.
    fn reload(&self, share: Share) -> BoxFuture<'static, ()>;

    fn health(&self) -> &Health;

    fn runs(&self) -> &Runs;

    fn queue_metrics(&self) -> &QueueMetrics;

    #[cfg(feature = "console")]
    fn fleet(&self, history: &Arc<History>, division: &Division) -> Box<dyn Fleet>;
}

/// What a controller does beside reconciling, and how much at once.
pub(super) struct Extras<K> {
    pub(super) workers: Option<usize>,
    pub(super) concurrency: Option<usize>,
    pub(super) periodic: Vec<(Duration, Periodic<K>)>,
    pub(super) sources: Vec<Source>,
    pub(super) side_jobs: Vec<SideJob>,
}

pub(super) struct Session<K> {
    flows: Arc<Flows<K>>,
    sources: Vec<Source>,
    side_jobs: Vec<SideJob>,
    health: Health,
    metrics: QueueMetrics,
    spawned: TaskTracker,
}

impl<K> Session<K> {
    pub(super) fn new(reconciler: Reconciler<K>, extras: Extras<K>) -> Self {
        let Extras { workers, concurrency, periodic, sources, side_jobs } = extras;
        let workers =
            || Workers::new(workers.or(concurrency).unwrap_or(DEFAULT_WORKERS), concurrency);
        let periodic =
            periodic.into_iter().map(|(period, flow)| (period, flow, workers())).collect();
        let flows = Arc::new(Flows { reconciler, workers: workers(), periodic });
        let mut queues = vec![(String::new(), flows.workers.clone())];
        queues.extend(flows.periodic.iter().map(|(_, flow, all)| (flow.name.clone(), all.clone())));
        let controller = flows.reconciler.name.clone();
        let metrics = QueueMetrics { controller, queues, objects: Arc::default() };
        Self {
            flows,
            sources,
            side_jobs,
            health: Health::default(),
            metrics,
            spawned: TaskTracker::new(),
        }
    }
}

#[async_trait]
impl<K: Object + Resource<DynamicType = ()>> Member for Session<K> {
    async fn work(&self, share: Share, stop: CancellationToken) -> Result<(), TaskError> {
        let Self { flows, sources, health, spawned, .. } = self;
        let objects = Arc::<Objects>::default();
        *lock(&self.metrics.objects) = Arc::downgrade(&objects);
        let queue = Queue::new(flows.clone(), share, spawned.clone());
        let ends_term = queue.over.clone().drop_guard();
        let watches = triggers::start(&queue, &objects, sources, health.clone(), stop.clone());
        let Some(watches) = stop.run_until_cancelled(watches).await else { return Ok(()) };
        let watches = watches?;
        let shut_down = async {
            stop.cancelled().await;
            flows.reconciler.runs.shut_down();
            spawned.close();
            if tokio::time::timeout(SHUTDOWN_GRACE, spawned.wait()).await.is_err() {
                tracing::warn!("dropping runs that did not stop in time");
            }
        };
        // Exactly one replica holds the first shard.
        let side_jobs = async {
            loop {
                let tenure = queue.share.tenure(0).await;
                let jobs = async {
                    join_all(self.side_jobs.iter().map(|job| job())).then(|_| pending()).await
                };
                tenure
                    .guard(tenure.draining.run_until_cancelled(jobs).map(Option::unwrap_or_default))
                    .await;
            }
        };
        tokio::select! {
            never = side_jobs => never,
            never = watches.then(|()| pending()) => never,
            () = shut_down => {}
        }
        drop(ends_term);
        self.settle().await;
        Ok(())
    }

    async fn settle(&self) {
        self.spawned.close();
        self.spawned.wait().await;
        self.flows.reconciler.runs.forget_all();
    }

    fn reload(&self, share: Share) -> BoxFuture<'static, ()> {
        let flows = self.flows.clone();
        flows.reconciler.cache.keep_only(move |namespace, name| share.keeps(namespace, name));
        async move { flows.reconciler.cache.refresh().await }.boxed()
    }

    fn health(&self) -> &Health {
        &self.health
    }

    fn runs(&self) -> &Runs {
        &self.flows.reconciler.runs
    }

    fn queue_metrics(&self) -> &QueueMetrics {
        &self.metrics
    }

    #[cfg(feature = "console")]
    fn fleet(&self, history: &Arc<History>, division: &Division) -> Box<dyn Fleet> {
        console::fleet(&self.flows, &self.metrics, history, division)
    }
}
