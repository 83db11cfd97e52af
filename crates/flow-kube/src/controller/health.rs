//! What `/readyz` asks of a controller.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

/// Whether the replica is in touch with the API server.
#[derive(Clone, Default)]
pub(super) struct Health(Arc<AtomicBool>);

impl Health {
    pub(super) fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub(super) fn set(&self, is_in_touch: bool) {
        self.0.store(is_in_touch, Ordering::Relaxed);
    }
}
