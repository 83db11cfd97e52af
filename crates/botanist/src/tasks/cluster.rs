//! Writes the Cluster.

use std::sync::Arc;

use flow::{Cx, TaskError};
use kube::Api;

use super::inspect::Desired;
use super::{Result, objects};
use crate::Operation;

pub(crate) async fn deploy(op: Cx<Operation>, desired: Arc<Desired>) -> Result {
    let Some(cluster) = desired.cluster.clone() else {
        return Err(TaskError::skip("the Cluster is not botanist's, so it is only read"));
    };
    let never_adopt = false;
    let api = Api::all(op.seed.clone());
    objects::ensure(&api, cluster, never_adopt, |_, _| !op.options.force).await.map(drop)
}
