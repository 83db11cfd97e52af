//! The flows that end a shoot's life in a seed, and that move it to another.

mod delete;
mod holdings;
mod machine_state;
pub(super) mod marker;
mod migrate;
mod restore;
mod state;
mod state_file;

use flow::{Graph, mins};
use flow_kube::Watches;
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client};

pub use self::delete::delete_flow;
pub use self::migrate::{Migration, migrate_flow};
pub use self::restore::{Restoration, restore_flow};
pub use self::state::ShootState;
use super::objects::Object;
use crate::flows::backoff;
use crate::operation::Notes;
use crate::{Operation, ShootAccess};

/// A shoot in a seed, known by its names alone: its Shoot and CloudProfile may be long gone.
pub struct Placement {
    namespace: String,
    name: String,
    seed: Client,
    seed_namespace: String,
    shoot: ShootAccess,
    watches: Watches,
    notes: Notes,
}

impl Placement {
    /// The Shoot `namespace/name`, whose objects are in `seed_namespace`. This does no I/O.
    pub fn new(
        namespace: &str,
        name: &str,
        seed: Client,
        seed_namespace: &str,
        shoot: impl Into<ShootAccess>,
    ) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            watches: Watches::per_namespace(seed.clone()),
            seed,
            seed_namespace: seed_namespace.to_owned(),
            shoot: shoot.into(),
            notes: Notes::default(),
        }
    }

    /// Waits in the seed through these watches, which many runs can share.
    #[must_use]
    pub fn watches(self, watches: Watches) -> Self {
        Self { watches, ..self }
    }

    /// A handle that outlives the run.
    pub fn notes(&self) -> Notes {
        self.notes.clone()
    }

    fn api<K: Object<Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.seed.clone(), &self.seed_namespace)
    }
}

impl From<Operation> for Placement {
    fn from(Operation { input, seed, shoot, watches, notes, .. }: Operation) -> Self {
        let placed =
            Self::new(input.namespace(), input.name(), seed, input.seed_namespace(), shoot);
        Self { watches, notes, ..placed }
    }
}

/// A graph whose tasks outlast a short outage, and wait as long as Gardener does for machines.
fn graph<C: Send + Sync + 'static>(name: &str) -> Graph<C> {
    let mut graph = Graph::new(name);
    graph.default_retry(backoff().attempts(10));
    graph.default_timeout(mins(10));
    graph
}
