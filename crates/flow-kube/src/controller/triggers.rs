//! The watches of one controller, which put its objects into the queue.

use std::{collections::HashMap, sync::Arc};

use flow::TaskError;
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, ready},
    stream::{self, BoxStream},
};
use kube::{Resource, ResourceExt, runtime::watcher::Event};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    health::Health,
    loops::Cause,
    queue::Queue,
    reason::Reason,
    reconcile::Reconciler,
    tracked::{Objects, Phase, Target, Tracked, target_of},
    watching::{self, Seen},
};
use crate::{Object, feed::Meta, status};

/// The user's stream of objects to run. Each term of the lease reads on where the last one stopped.
pub(super) type Source = Arc<Mutex<BoxStream<'static, Target>>>;

/// Returns once the watches are in place. They go on for as long as the result is awaited.
pub(super) async fn start<K: Object + Resource<DynamicType = ()>>(
    queue: &Arc<Queue<K>>,
    objects: &Arc<Objects>,
    sources: &[Source],
    health: Health,
    shutdown: CancellationToken,
) -> Result<BoxFuture<'static, ()>, TaskError> {
    let reconciler = &queue.flows.reconciler;
    let (events, mut others) = watching::start(reconciler, objects, health).await?;
    others.extend(sources.iter().map(|source| read(source.clone(), objects.clone())));
    let mut watch = OwnWatch {
        due: Box::new(reconciler.runs.due_objects()),
        queue: queue.clone(),
        objects: objects.clone(),
        shutdown,
        listed: HashMap::new(),
    };
    let own =
        events.filter_map(move |event| ready(watch.apply(event))).buffer_unordered(usize::MAX);
    // These streams queue their objects themselves.
    let others = stream::select_all(others).map(drop);
    Ok(stream::select(own, others).collect().boxed())
}

/// Follows the objects of the controller's own kind.
struct OwnWatch<K> {
    queue: Arc<Queue<K>>,
    objects: Arc<Objects>,
    shutdown: CancellationToken,
    due: Box<dyn FnMut(Event<Meta>) -> Vec<Meta> + Send>,
    /// The list that is under way, with why each object would run if it is new to us.
    listed: HashMap<Target, Reason>,
}

impl<K: Object + Resource<DynamicType = ()>> OwnWatch<K> {
    /// Returns the rest of the work, if judging the event takes time.
    fn apply(&mut self, event: Event<Seen>) -> Option<BoxFuture<'static, ()>> {
        let Reconciler { runs, related, .. } = &self.queue.flows.reconciler;
        let is_kept = |it: &Meta| self.queue.share.keeps(it.namespace().as_deref(), &it.name_any());
        match event {
            // A list follows each change of the share, and sets right what is tracked.
            Event::InitApply((object, _)) | Event::Apply((object, _)) if !is_kept(&object) => {}
            Event::Init => {
                self.listed.clear();
                (self.due)(Event::Init);
            }
            Event::InitApply((object, observed)) => {
                let reason =
                    Reason::at_start(&object.metadata, observed, runs.is_asked(&object.metadata));
                self.listed.insert(target_of(&object), reason);
                (self.due)(Event::InitApply(object.clone()));
                self.objects.see(&object, &self.shutdown);
            }
            Event::InitDone => {
                let listed = std::mem::take(&mut self.listed);
                self.objects.retain(|target| listed.contains_key(target));
                related.iter().for_each(|it| it.retain(|target| listed.contains_key(target)));
                for object in (self.due)(Event::InitDone) {
                    let tracked = self.objects.see(&object, &self.shutdown);
                    let reason = match listed.get(&tracked.target) {
                        Some(reason) if !tracked.has_task() => *reason,
                        _ => self.queue.flows.reconciler.reason_for(&tracked, &object),
                    };
                    self.queue.add(&tracked, reason);
                }
            }
            Event::Apply((object, _)) => {
                let tracked = self.objects.see(&object, &self.shutdown);
                let is_due = !(self.due)(Event::Apply(object.clone())).is_empty();
                return Some(after_write(self.queue.clone(), tracked, object, is_due).boxed());
            }
            Event::Delete((object, _)) => {
                let target = target_of(&object);
                self.objects.forget(&target);
                related.iter().for_each(|related| related.forget(&target));
                (self.due)(Event::Delete(object));
            }
        }
        None
    }
}

impl<K> Reconciler<K> {
    fn reason_for(&self, tracked: &Tracked, changed: &Meta) -> Reason {
        let metadata = &changed.metadata;
        Reason::of_change(metadata, self.runs.is_asked(metadata), tracked.has_task())
    }
}

/// Queues the object, if the write that the watch has shown calls for a run.
async fn after_write<K: Object + Resource<DynamicType = ()>>(
    queue: Arc<Queue<K>>,
    tracked: Arc<Tracked>,
    object: Meta,
    is_due: bool,
) {
    let reconciler = &queue.flows.reconciler;
    let is_request =
        tracked.cause(&object.metadata, reconciler.runs.is_asked(&object.metadata)) != Cause::Other;
    // A new generation has cancelled the run, so it needs another whoever wrote it.
    let wants_run = if is_due && (is_request || tracked.phase() == Phase::Paused) {
        true
    } else if tracked.writes.includes(&tracked.uid, object.resource_version().as_deref()).await {
        false
    } else {
        is_due || lacks_conditions(reconciler, &tracked).await
    };
    if wants_run {
        queue.add(&tracked, reconciler.reason_for(&tracked, &object));
    }
}

/// The watch shows only metadata, so another's write to the status takes a read to judge.
async fn lacks_conditions<K: Object + Resource<DynamicType = ()>>(
    reconciler: &Reconciler<K>,
    tracked: &Tracked,
) -> bool {
    if !tracked.claim_status_check().await || tracked.runs_ended() == 0 {
        return false;
    }
    let live = reconciler.api_of(tracked).read().await.ok().flatten();
    live.is_some_and(|live| reconciler.has_work_for(&live) && !status::has_conditions(&live))
}

fn read(source: Source, objects: Arc<Objects>) -> BoxStream<'static, Target> {
    let next = |source: Source| async move {
        let target = source.lock().await.next().await;
        Some((target?, source))
    };
    let note = move |target: &Target| {
        objects.get(target).inspect(|tracked| tracked.trigger(Reason::Request, false));
    };
    stream::unfold(source, next).inspect(note).boxed()
}
