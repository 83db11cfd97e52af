//! Deploys the Worker, and waits for its machines.

use std::sync::Arc;

use flow::{Cx, Items, ResultExt};
use gardener_api::extensions::Worker;
use kube::ResourceExt;

use super::configs::PoolResults;
use super::extension::{self, Request};
use super::inspect::{Desired, DesiredNodes};
use super::{Result, objects};
use crate::Operation;
use crate::render::worker::{self, UserDataByPool};

/// On the Worker, whether it was last sent for a hibernated shoot. The Cluster cannot tell that,
/// since a run that wakes the shoot writes it long before the shoot has its configuration.
pub(super) const HIBERNATED: &str = "botanist.espalier.dev/hibernated";

pub(crate) async fn deploy(
    op: Cx<Operation>,
    desired: Arc<Desired>,
    results: Arc<Items<PoolResults>>,
) -> Result<Request> {
    let (api, nodes) = (op.api(), desired.nodes()?);
    let user_data = results.iter().map(|(pool, results)| (pool, &results.user_data)).collect();
    let live = objects::claim(&api, op.input.name(), op.options.adopt).await?;
    let wanted = to_send(&op, nodes, &user_data, live.as_ref())?;
    worker::check_size(&wanted).severe()?;
    extension::deploy(&api, wanted, live.as_ref(), op.options.force).await
}

/// The stamped Worker that is to replace `live`.
pub(super) fn to_send(
    op: &Operation,
    nodes: &DesiredNodes,
    user_data: &UserDataByPool<'_>,
    live: Option<&Worker>,
) -> Result<Worker> {
    let mut wanted = nodes.blueprint.worker(user_data, nodes.infrastructure.clone());
    wanted.annotations_mut().insert(HIBERNATED.into(), op.input.shoot.is_hibernated().to_string());
    if let Some(live) = live.filter(|_| op.stage.is_some()) {
        worker::hold_other_pools(&mut wanted, live);
    }
    objects::stamp(&mut wanted, nodes.blueprint.worker_context(user_data))?;
    if let Some(live) = live {
        worker::keep_from_live(&mut wanted, live);
    }
    Ok(wanted)
}

pub(crate) async fn wait_until_ready(op: Cx<Operation>, request: Arc<Request>) -> Result {
    let answer = request.answer::<Worker>(&op).await;
    if answer.is_err() && op.stage.is_some() {
        op.notes.add(
            "a stage needs the whole Worker to be ready; if this change repairs a later pool, \
             put that pool first in the rollout order"
                .to_owned(),
        );
    }
    answer.map(drop)
}
