//! Turns a flow file into a graph for the engine, and holds what its runs share.

mod graph;
mod records;
mod scope;
mod state;
mod steps;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use flow_observe::terminal::Terminal;

pub(crate) use self::graph::build;
use self::records::Records;
pub(crate) use self::scope::{Mode, Scope};
pub(crate) use self::state::State;
use crate::actions::http;
use crate::actions::kube::{Address, Clusters};
use crate::process::Processes;
use crate::secrets::Secrets;

/// All that the tasks of one command share, across included files and into an undo.
pub(crate) struct Session {
    /// Where commands' output is shown, if anywhere.
    pub(crate) echo: Option<Terminal>,
    pub(crate) secrets: Arc<Secrets>,
    pub(crate) processes: Processes,
    pub(crate) http: http::Clients,
    pub(crate) clusters: Clusters,
    state: Option<State>,
    records: Records,
    /// How many tasks all fan-outs have added.
    fanned_out: AtomicUsize,
}

impl Session {
    pub(crate) fn new(
        echo: Option<Terminal>,
        secrets: Secrets,
        cluster: Address,
        state: Option<State>,
    ) -> Arc<Self> {
        Arc::new(Self {
            echo,
            secrets: Arc::new(secrets),
            processes: Processes::default(),
            http: http::Clients::default(),
            clusters: Clusters::new(cluster),
            state,
            records: Records::default(),
            fanned_out: AtomicUsize::new(0),
        })
    }
}
