//! Runs [flows](flow) inside [kube] controllers.
//!
//! [`Controller`] turns a custom resource and a flow into a whole controller, and [`Manager`] runs
//! several. The flow's tasks can be [declared objects](Declared), and get a ready-made [`Context`].
//! The other parts also work alone, inside an existing `reconcile` function:
//!
//! | To | Use |
//! | --- | --- |
//! | wait for an object, its deletion or a set of objects | [`wait`], [`Watches`] |
//! | read a long list, or parse a shared object once | [`list`], [`Parsed`] |
//! | tell minor API errors from severe ones | [`Classify`] |
//! | apply and prune owned objects | [`apply`], [`Owned`] |
//! | cancel a superseded run, and back off per object | [`Runs`] |
//! | show progress in the status | [`StatusWriter`], [`FlowStatus`] |
//! | hold an object until it is torn down | [`finalizer`] |
//! | remember run-once tasks across restarts | [`ClusterJournal`] |
//! | elect a leader | [`Lease`] |
//! | bound a client's rate and its requests | [`ClientLimits`] |
//! | serve probes, metrics and the console | [`Endpoints`] |

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod cache;
mod changes;
mod classify;
mod context;
mod control_loop;
mod controller;
mod declared;
mod digest;
mod endpoints;
mod feed;
pub mod finalizer;
mod inventory;
mod journal;
mod kubeconfig;
mod lease;
mod limits;
mod live_read;
mod metadata;
mod object_api;
mod outage;
mod own_writes;
mod owned;
mod pages;
mod parsed;
pub mod plan;
mod queueing;
mod runs;
mod signal;
pub mod status;
mod transport;
#[doc(hidden)]
pub mod unstable;
pub mod wait;

pub use cache::Cached;
pub use classify::{ApiError, Classify};
pub use context::Context;
pub use controller::{Controller, Manager, Periodic, Watched};
pub use declared::{Declared, prelude};
pub use endpoints::Endpoints;
pub use feed::Object;
pub use journal::ClusterJournal;
pub use lease::{Fence, Lease, Term};
pub use limits::ClientLimits;
pub use owned::{Owned, apply};
pub use pages::list;
pub use parsed::Parsed;
pub use runs::{Runs, Turn};
pub use signal::termination;
pub use status::{FlowStatus, StatusWriter};
pub use wait::{Check, Watches};

#[cfg(all(doctest, feature = "console"))]
#[doc = include_str!("../../../docs/engine/console.md")]
struct ConsoleManual;
