//! Several controllers under one lease and one set of endpoints.

use std::fmt;

use flow::{Failure, ResultExt, TaskError};
use futures::{
    FutureExt,
    future::{OptionFuture, join_all},
};
use kube::Resource;
use tokio_util::sync::CancellationToken;

#[cfg(feature = "console")]
use super::console;
use super::{Controller, health::Health, metrics, session::Member};
use crate::{
    ApiError, Endpoints, Lease, Object,
    lease::{MAX_SHARDS, Sharder, Share},
};

/// Runs several controllers, of any kinds, in one process.
///
/// ```no_run
/// use flow_kube::{Controller, Endpoints, Lease, Manager};
/// # use k8s_openapi::api::core::v1::{Pod, Service};
/// # async fn demo(client: kube::Client, databases: Controller<Pod>, backups: Controller<Service>)
/// # -> Result<(), Box<dyn std::error::Error>> {
/// Manager::new()
///     .with(databases)
///     .with(backups)
///     .lease(Lease::new(client, "operators", "databases"))
///     .endpoints(Endpoints::loopback(8080).await?)
///     .run(flow_kube::termination()?)
///     .await?;
/// # Ok(()) }
/// ```
///
/// They all begin and end with each term of the lease, which is released only when the last has ended.
#[derive(Default)]
#[must_use = "a manager does nothing until `run` is awaited"]
pub struct Manager {
    members: Vec<Box<dyn Member>>,
    lease: Option<Lease>,
    /// Present if the objects are sharded.
    share: Option<Share>,
    /// Whether the Leases of the shards can be reached.
    sharder_health: Health,
    endpoints: Option<Endpoints>,
    mistake: Option<String>,
}

impl Manager {
    /// A manager without controllers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a controller, which must have no lease, shards or endpoints of its own.
    pub fn with<K: Object + Resource<DynamicType = ()>>(
        mut self,
        controller: Controller<K>,
    ) -> Self {
        let name = controller.reconciler.name.clone();
        if controller.lease.is_some() || controller.endpoints.is_some() {
            let mistake =
                format!("give the lease and the endpoints to the manager, not to {name:?}");
            self.mistake.get_or_insert(mistake);
        }
        if controller.shards.is_some() {
            self.mistake.get_or_insert(format!("give the shards to the manager, not to {name:?}"));
        }
        self.mistake = self.mistake.or(controller.mistake());
        self.members.push(controller.into_member());
        self
    }

    /// Works only while it holds `lease`, as [`Controller::lease`] describes. The controllers'
    /// selectors do not change its name: for that, use [`Lease::shard`].
    pub fn lease(self, lease: Lease) -> Self {
        Self { lease: Some(lease), ..self }
    }

    /// Shares the objects of all controllers among the replicas, as [`Controller::shards`] describes.
    /// Objects of different kinds with the same namespace and name are in the same shard.
    pub fn shards(mut self, count: usize) -> Self {
        match u16::try_from(count) {
            Ok(count @ 1..=MAX_SHARDS) => self.share = Some(Share::of(count)),
            _ => {
                _ = self
                    .mistake
                    .get_or_insert(format!("there can be 1 to {MAX_SHARDS} shards, not {count}"))
            }
        }
        self
    }

    /// Serves these endpoints, with the runs of all controllers. A replica is ready while all are.
    pub fn endpoints(self, endpoints: Endpoints) -> Self {
        Self { endpoints: Some(endpoints), ..self }
    }

    /// Works until `shutdown` ends, as [`Controller::run`] does.
    ///
    /// # Errors
    /// As for `Controller::run`. If one controller fails, the others are shut down first.
    pub async fn run(mut self, shutdown: impl IntoFuture) -> Result<(), Failure> {
        if let Some(mistake) = self.mistake {
            return Err(TaskError::severe(mistake).into());
        }
        if self.share.is_some() && self.lease.is_none() {
            return Err(
                TaskError::severe("shards need a `lease`, after which theirs are named").into()
            );
        }
        self.sharder_health.set(true);
        let stop = CancellationToken::new();
        let endpoints = self.endpoints.take().map(|endpoints| {
            let stop = stop.clone();
            let gauges: Vec<_> = self.members.iter().map(|it| it.queue_metrics().clone()).collect();
            let (share, sharder) = (self.share.clone(), self.sharder_health.clone());
            let endpoints = endpoints
                .ready_when(move || !stop.is_cancelled() && sharder.get())
                .queue_metrics(move || metrics::encode(&gauges, share.as_ref()));
            #[cfg(feature = "console")]
            let endpoints = {
                let (lease, share) = (self.lease.clone(), self.share.clone());
                console::attach(endpoints, &self.members, &console::Division { lease, share })
            };
            self.members.iter().fold(endpoints, |endpoints, member| {
                let health = member.health().clone();
                endpoints.showing(member.runs()).ready_when(move || health.get())
            })
        });
        let relay_shutdown = async {
            shutdown.await;
            stop.cancel();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = relay_shutdown => never,
            result = self.stand(&stop) => result.map_err(Failure::from),
            Some(Err(error)) = OptionFuture::from(endpoints.map(Endpoints::serve)) => {
                Err(TaskError::severe(error).during("cannot serve the endpoints").into())
            }
        }
    }

    /// Works until the shutdown; with a lease, for as many terms as it wins until then.
    async fn stand(&self, stop: &CancellationToken) -> Result<(), TaskError> {
        let Some(lease) = &self.lease else { return self.work(&Share::whole(None), stop).await };
        if let Some(share) = &self.share {
            return self.share_work(lease, share, stop).await;
        }
        let in_touch = |is_so| self.set_health(is_so);
        while let Some(term) = stop.run_until_cancelled(lease.campaign(in_touch)).await {
            let term = term.map_err(ApiError::into_task_error).during("cannot stand as leader")?;
            let share = Share::whole(Some(term.fence()));
            match term.lead(self.work(&share, stop)).await {
                Some(result) => return result,
                None => drop(join_all(self.members.iter().map(|it| it.settle())).await),
            }
        }
        Ok(())
    }

    fn set_health(&self, is_in_touch: bool) {
        self.members.iter().for_each(|member| member.health().set(is_in_touch));
    }

    /// The controllers begin with the first shard, so that a replica which stands by lists nothing.
    async fn share_work(
        &self,
        lease: &Lease,
        share: &Share,
        stop: &CancellationToken,
    ) -> Result<(), TaskError> {
        let has_begun = CancellationToken::new();
        let reload = || {
            let all = join_all(self.members.iter().map(|member| member.reload(share.clone())));
            has_begun.cancel();
            all.map(drop).boxed()
        };
        let in_touch = |is_so| {
            self.sharder_health.set(is_so);
            if !has_begun.is_cancelled() {
                self.set_health(is_so);
            }
        };
        let divide = async {
            let _stops = stop.drop_guard_ref();
            Sharder::new(lease, share, &reload).run(stop, in_touch).await
        };
        let work = async {
            match stop.run_until_cancelled(has_begun.cancelled()).await {
                Some(()) => self.work(share, stop).await,
                None => Ok(()),
            }
        };
        let (divided, worked) = futures::join!(divide, work);
        divided.map_err(ApiError::into_task_error).during("cannot take shards").and(worked)
    }

    async fn work(&self, share: &Share, stop: &CancellationToken) -> Result<(), TaskError> {
        let mut all = Vec::new();
        for member in &self.members {
            let work = member.work(share.clone(), stop.clone());
            all.push(async { work.await.inspect_err(|_| stop.cancel()) });
        }
        join_all(all).await.into_iter().collect()
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manager").field("controllers", &self.members.len()).finish_non_exhaustive()
    }
}
