//! The election, the watches, and kube's controller on top of them.

use std::{convert::Infallible, sync::Arc, time::Duration};

use flow::{ResultExt, TaskError};
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, join_all, pending, ready},
};
use kube::{
    Resource,
    api::ApiResource,
    runtime::{
        Controller as KubeController,
        controller::{Action, Config},
        reflector::{reflector, store::Writer},
        watcher::Event,
    },
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Health, reconcile::Reconciler, watch::synced};
use crate::{ApiError, Fence, Lease, Object, feed::Meta};

/// Fits into the 30 s that Kubernetes gives a pod, with time left to release the lease.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(25);

pub(super) type SideJob = Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;

pub(super) struct Session<K> {
    reconciler: Arc<Reconciler<K>>,
    side_jobs: Vec<SideJob>,
    health: Health,
    shutdown: CancellationToken,
    reconciles: TaskTracker,
}

impl<K: Object + Resource<DynamicType = ()>> Session<K> {
    pub(super) fn new(
        reconciler: Reconciler<K>,
        side_jobs: Vec<SideJob>,
        health: Health,
        shutdown: CancellationToken,
    ) -> Self {
        Self {
            reconciler: Arc::new(reconciler),
            side_jobs,
            health,
            shutdown,
            reconciles: TaskTracker::new(),
        }
    }

    /// Works until the shutdown; with a lease, for as many terms as it wins until then.
    pub(super) async fn run(&self, lease: Option<&Lease>) -> Result<(), TaskError> {
        let Some(lease) = lease else { return self.work(None).await };
        let campaign = || lease.campaign(|is_in_touch| self.health.set(is_in_touch));
        while let Some(term) = self.shutdown.run_until_cancelled(campaign()).await {
            let term = term.map_err(ApiError::into_task_error).during("cannot stand as leader")?;
            let fence = term.fence();
            match term.lead(self.work(Some(fence))).await {
                Some(result) => return result,
                None => self.settle().await,
            }
        }
        Ok(())
    }

    /// Reconciles until the shutdown is over, when no run is left.
    async fn work(&self, fence: Option<Fence>) -> Result<(), TaskError> {
        let Some(controller) = self.shutdown.run_until_cancelled(self.watch()).await else {
            return Ok(());
        };
        let reconcile = |object, reconciler: Arc<Reconciler<K>>| {
            let (reconcile, fence) = (reconciler.reconcile(object), fence.clone());
            self.reconciles.track_future(async move {
                Ok::<_, Infallible>(match fence {
                    Some(fence) => fence.guard(reconcile).await.unwrap_or(Action::await_change()),
                    None => reconcile.await,
                })
            })
        };
        let results =
            controller?.run(reconcile, |_, never, _| match *never {}, self.reconciler.clone());
        let side_jobs = join_all(self.side_jobs.iter().map(|job| job())).then(|_| pending());
        tokio::select! {
            never = side_jobs => never,
            // The only errors are triggers for objects that are gone.
            () = results.for_each(|_| ready(())) => {}
            () = self.cancel_runs_on_shutdown() => tracing::warn!("dropping runs that did not stop in time"),
        }
        self.settle().await;
        Ok(())
    }

    async fn cancel_runs_on_shutdown(&self) {
        self.shutdown.cancelled().await;
        self.reconciler.runs.shut_down();
        tokio::time::sleep(SHUTDOWN_GRACE).await;
    }

    /// kube spawns reconciles, so they end a moment after their controller is dropped.
    async fn settle(&self) {
        self.reconciles.close();
        self.reconciles.wait().await;
        self.reconciler.runs.forget_all();
    }

    async fn watch(&self) -> Result<KubeController<Meta>, TaskError> {
        let reconciler = self.reconciler.clone();
        let related = reconciler.related.iter().map(|related| related.triggers().boxed());
        let related = futures::future::try_join_all(related.collect::<Vec<_>>()).await?;
        let health = self.health.clone();
        let events = synced(reconciler.api.clone(), &reconciler.selector, move |it| health.set(it));

        let kind = ApiResource::erase::<K>(&());
        let writer = Writer::new(kind.clone());
        let (store, present) = (writer.as_reader(), writer.as_reader());
        let events = reflector(writer, events.await?.map(without_managed_fields).map(Ok));
        let events = events.inspect(move |event| {
            if matches!(event, Ok(Event::Delete(_) | Event::InitDone)) {
                let exists = |target: &_| present.get(target).is_some();
                reconciler.related.iter().for_each(|related| related.retain(exists));
            }
        });
        let controller =
            KubeController::for_stream_with(self.reconciler.runs.triggers(events), store, kind)
                .with_config(Config::default().concurrency(self.reconciler.concurrency))
                .graceful_shutdown_on(self.shutdown.clone().cancelled_owned());
        Ok(related.into_iter().fold(controller, KubeController::reconcile_on))
    }
}

fn without_managed_fields(mut event: Event<Meta>) -> Event<Meta> {
    if let Event::Apply(object) | Event::InitApply(object) = &mut event {
        object.metadata.managed_fields = None;
    }
    event
}
