//! Kills a command at each of its steps in turn.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Mutex};

use botanist_cli::landscape::BOTANIST;
use sandbox::Cluster;

use super::{Ended, Fault, Proxy};

/// Runs `command` until it succeeds, and says how often it was killed.
///
/// Each run is killed once `cluster` has served a read or a write that no earlier run got to, so
/// every task that talks to it is killed at least once. `check` follows each kill.
pub(crate) async fn run_with_kills(
    cluster: &Cluster,
    kubeconfig: &Path,
    command: impl AsyncFn() -> Ended,
    check: impl AsyncFn(),
) -> usize {
    let (user, survived) = (cluster.user(BOTANIST).unwrap(), Arc::new(Mutex::new(HashSet::new())));
    for kills in 0..500 {
        let proxy = Proxy::start(cluster).await;
        let (survived, mut writes, mut is_doomed) = (survived.clone(), HashMap::new(), false);
        proxy.rule(move |call| {
            let count = writes.entry(call.path.to_owned()).or_insert(0);
            *count += usize::from(call.is_write);
            let step = (call.path.to_owned(), call.is_write.then_some(*count));
            if is_doomed {
                return Some(Fault::Hang);
            }
            is_doomed = !call.is_watch && survived.lock().unwrap().insert(step);
            is_doomed.then_some(Fault::HangAnswer)
        });
        proxy.user(user).write_kubeconfig(kubeconfig).unwrap();
        tokio::select! {
            () = proxy.answer_withheld() => check().await,
            ended = command() => {
                ended.succeeded();
                user.write_kubeconfig(kubeconfig).unwrap();
                return kills;
            }
        }
    }
    panic!("the command never came to an end");
}
