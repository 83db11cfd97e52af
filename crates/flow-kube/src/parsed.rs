//! Objects that many runs read, parsed once for each version.

use std::{fmt, sync::Arc, time::Duration};

use dashmap::DashMap;
use flow::Failure;
use kube::{Api, api::ObjectMeta};
use tokio::{sync::Mutex, time::Instant};

use crate::{Classify, Object, classify::found, queueing::lock};

/// Nobody may ever ask again for an object that was deleted.
const KEEP_UNASKED: Duration = Duration::from_hours(24);

/// A UID and a resource version.
type Version = (Option<String>, Option<String>);
type Slot<T> = Arc<Mutex<Option<(Version, Arc<T>)>>>;

/// What was made of the latest version of each object that was asked for. Clones share it.
///
/// ```no_run
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # async fn task(maps: kube::Api<ConfigMap>) -> Result<(), flow::TaskError> {
/// let catalogues = flow_kube::Parsed::<Vec<String>>::new();
/// let names = |map: ConfigMap| map.data.unwrap_or_default().into_keys().collect();
/// let catalogue = catalogues.get(&maps, "catalogue", names).await?;
/// # Ok(()) }
/// ```
///
/// Each call reads the object's metadata, which costs no request if the kind is
/// [cached](crate::Cached). Use one value for one cluster and one way to parse. What nobody has
/// asked for in a day may be forgotten.
pub struct Parsed<T>(Arc<Slots<T>>);

struct Slots<T> {
    /// Each with the time when it was last asked for.
    all: DashMap<String, (Slot<T>, Instant)>,
    swept_at: std::sync::Mutex<Instant>,
}

impl<T> Slots<T> {
    fn get(&self, key: String) -> Slot<T> {
        let (now, mut swept_at) = (Instant::now(), lock(&self.swept_at));
        if now - *swept_at >= KEEP_UNASKED {
            *swept_at = now;
            self.all.retain(|_, (_, asked_at)| now - *asked_at < KEEP_UNASKED);
        }
        let mut entry = self.all.entry(key).or_insert_with(|| (Slot::default(), now));
        entry.1 = now;
        entry.0.clone()
    }
}

impl<T> Parsed<T> {
    /// Holds nothing yet.
    pub fn new() -> Self {
        Self(Arc::new(Slots { all: DashMap::new(), swept_at: Instant::now().into() }))
    }

    /// What `parse` makes of the object, or has made of this version before. `None` if the object
    /// does not exist.
    ///
    /// # Errors
    /// If a request fails, as [`Classify`] decides.
    pub async fn get<K: Object>(
        &self,
        api: &Api<K>,
        name: &str,
        parse: impl FnOnce(K) -> T,
    ) -> Result<Option<Arc<T>>, Failure> {
        let version = |object: &ObjectMeta| (object.uid.clone(), object.resource_version.clone());
        let key = format!("{}/{name}", api.resource_url());
        let Some(latest) = found(api.get_metadata(name).await).classify()? else {
            self.0.all.remove(&key);
            return Ok(None);
        };
        let slot = self.0.get(key);
        // Those who ask at once wait for the first, and do not each parse.
        let mut slot = slot.lock().await;
        if slot.as_ref().is_none_or(|(known, _)| *known != version(&latest.metadata)) {
            let object = found(api.get(name).await).classify()?;
            *slot = object.map(|object| (version(object.meta()), Arc::new(parse(object))));
        }
        Ok(slot.as_ref().map(|(_, parsed)| parsed.clone()))
    }
}

impl<T> Default for Parsed<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for Parsed<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Parsed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parsed").field("objects", &self.0.all.len()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_what_is_no_longer_asked_for_is_forgotten() {
        let slots = Parsed::<()>::new().0;
        let [used, unused] = ["used", "unused"].map(|key| Arc::downgrade(&slots.get(key.into())));
        for _ in 0..4 {
            tokio::time::advance(KEEP_UNASKED / 2).await;
            slots.get("used".into());
        }
        assert!(used.upgrade().is_some() && unused.upgrade().is_none());
    }
}
