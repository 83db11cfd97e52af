//! One attempt of a declared task: makes its objects as wanted.

use std::{collections::HashSet, pin::pin};

use flow::{ResultExt, TaskError};
use futures::{
    FutureExt, StreamExt, TryStreamExt,
    future::{BoxFuture, FusedFuture},
    stream,
};
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, ObjectMeta, Patch, PatchParams, PostParams, TypeMeta},
};
use serde_json::json;

use super::{
    Cluster, Declaration,
    convert::described,
    marks,
    rollout::{Step, is_done, next_step},
};
use crate::{
    Check, Classify, Owned,
    cache::Raw,
    classify::found,
    context::Shared,
    feed::{full_name, full_name_of, untyped},
    inventory::Place,
    owned::{MANAGER_LABEL, OWNER_LABEL, add_digest, has_all_of},
    wait,
};

/// How many objects of a set are read or written at once.
pub(super) const PARALLEL_REQUESTS: usize = 8;

pub(super) struct Task<'a> {
    pub(super) id: &'a str,
    pub(super) declaration: &'a Declaration,
    pub(super) place: Place,
    pub(super) shared: &'a Shared,
    pub(super) owned: Owned,
    owner_name: String,
    owner_namespace: Option<&'a str>,
}

impl<'a> Task<'a> {
    pub(super) fn new(
        id: &'a str,
        declaration: &'a Declaration,
        place: Place,
        shared: &'a Shared,
        owned: &Owned,
        (owner_kind, owner): (&str, &'a ObjectMeta),
    ) -> Self {
        if matches!(declaration.cluster, Cluster::PerRun) {
            shared.inventory.lock().places.push(place.clone());
        }
        let owned = if declaration.is_kept || !declaration.is_home() {
            owned.clone().without_references()
        } else {
            owned.clone()
        };
        let owner_namespace = owner.namespace.as_deref();
        let name = full_name(owner_namespace, owner.name.as_deref().unwrap_or_default());
        let owner_name = format!("{owner_kind} {name}");
        Self { id, declaration, place, shared, owned, owner_name, owner_namespace }
    }

    /// The live objects, once all are as wanted and ready.
    pub(super) async fn converge(
        &self,
        wanted: Vec<DynamicObject>,
        cancelled: BoxFuture<'_, ()>,
    ) -> Result<Vec<DynamicObject>, TaskError> {
        let wanted = self.complete_all(wanted)?;
        let live = if wanted.is_empty() {
            self.remove_all().await.map(|()| Vec::new())?
        } else if let Some(draft) = &self.shared.draft {
            self.preview(&wanted, draft).await?
        } else {
            self.roll_out(wanted, cancelled).await?
        };
        let mut inventory = self.shared.inventory.lock();
        inventory.wanted.extend(live.iter().filter_map(ResourceExt::uid));
        inventory.tasks.insert(self.id.to_owned());
        // The items of a list name no kind.
        let types = Some(self.types());
        Ok(live.into_iter().map(|it| DynamicObject { types: types.clone(), ..it }).collect())
    }

    fn types(&self) -> TypeMeta {
        let kind = &self.declaration.kind;
        TypeMeta { api_version: kind.api_version.clone(), kind: kind.kind.clone() }
    }

    pub(super) fn api_of(&self, object: &DynamicObject) -> Api<DynamicObject> {
        self.place.api_in(object.metadata.namespace.as_deref())
    }

    fn subject(&self, object: &DynamicObject) -> String {
        format!("{} {}", self.declaration.kind.plural, full_name_of(object))
    }

    fn complete_all(&self, wanted: Vec<DynamicObject>) -> Result<Vec<DynamicObject>, TaskError> {
        let mut names = HashSet::new();
        let complete = |object| {
            let object = self.complete(object)?;
            let subject = self.subject(&object);
            if !names.insert(subject.clone()) {
                return Err(TaskError::severe(format!("{subject} is declared twice")));
            }
            if self.place.is_home {
                let claims = &mut self.shared.inventory.lock().claims;
                let key = format!("{}/{subject}", self.declaration.kind.group);
                let first = claims.entry(key).or_insert_with(|| self.id.to_owned());
                if first != self.id {
                    let why = format!("{subject} is declared by the task {first:?} too");
                    return Err(TaskError::severe(why));
                }
            }
            Ok(object)
        };
        wanted.into_iter().map(complete).collect()
    }

    /// The object as it is sent: in its namespace, and with our labels and annotations.
    fn complete(&self, mut object: DynamicObject) -> Result<DynamicObject, TaskError> {
        let declaration = self.declaration;
        if object.metadata.name.as_deref().is_none_or(str::is_empty) {
            let kind = &declaration.kind.kind;
            return Err(TaskError::severe(format!("the {kind} has no metadata.name")));
        }
        let namespace = object.metadata.namespace.take();
        if declaration.is_namespaced {
            let usual = self.owner_namespace.unwrap_or(self.place.client.default_namespace());
            object.metadata.namespace = namespace.or(Some(usual.to_owned()));
        }
        if self.place.namespace.is_some() && self.place.namespace != object.metadata.namespace {
            return Err(TaskError::severe(format!(
                "{} is outside its owner's namespace; declare it with `in_any_namespace`",
                self.subject(&object)
            )));
        }
        object.types = Some(self.types());
        if let Some(fields) = object.data.as_object_mut() {
            fields.remove("status");
        }
        let replaces = declaration.replaces && !declaration.is_create_only;
        let marks = [
            (marks::TASK, Some(self.id.to_owned())),
            (marks::FLOW, self.shared.inventory.flow.clone()),
            (marks::OWNER, Some(self.owner_name.clone())),
            (marks::KEPT, declaration.is_kept.then(|| "true".to_owned())),
            (marks::REVISION, replaces.then(|| marks::revision_of(&object))),
        ];
        let marks = marks.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
        object.annotations_mut().extend(marks);
        self.owned.mark(&self.api_of(&object), &mut object);
        // Nothing compares a create-only object, and a digest would help to guess a password.
        if !declaration.is_create_only {
            add_digest(&mut object);
        }
        Ok(object)
    }

    /// The object of that name, if there is one and we may have it.
    pub(super) async fn read(
        &self,
        wanted: &DynamicObject,
    ) -> Result<Option<DynamicObject>, TaskError> {
        let (api, name) = (self.api_of(wanted), wanted.name_any());
        let stores = self.shared.stores.as_ref().filter(|_| self.place.is_home);
        let live = match stores.and_then(|stores| stores.object(api.resource_url(), &name)) {
            Some(cached) => Some(cached),
            None => found(api.get(&name).await).classify()?,
        };
        match &live {
            Some(live) if live.metadata.deletion_timestamp.is_some() && self.owned.has(live) => {}
            Some(live) if !self.may_adopt(live) => self.owned.claim(&api, live)?,
            _ => {}
        }
        Ok(live)
    }

    fn may_adopt(&self, live: &DynamicObject) -> bool {
        let is_free = live.metadata.deletion_timestamp.is_none()
            && live.owner_references().iter().all(|it| it.controller != Some(true));
        // Names are unique, so an earlier owner of our name is gone.
        let is_inherited = marks::read(live, marks::OWNER) == Some(&self.owner_name)
            && live.labels().get(MANAGER_LABEL) == Some(&self.owned.manager_label());
        let is_unowned = !live.labels().contains_key(OWNER_LABEL);
        let Declaration { adopts, is_kept, .. } = *self.declaration;
        is_free && ((is_inherited && (adopts || is_kept)) || (is_unowned && adopts))
    }

    async fn roll_out(
        &self,
        mut wanted: Vec<DynamicObject>,
        cancelled: BoxFuture<'_, ()>,
    ) -> Result<Vec<DynamicObject>, TaskError> {
        let mut cancelled = pin!(cancelled.fuse());
        let readiness = self.declaration.readiness.as_deref();
        let mut is_replacing = false;
        loop {
            let writes: Vec<_> = wanted.iter().map(|object| self.write(object).boxed()).collect();
            let live: Vec<_> =
                stream::iter(writes).buffered(PARALLEL_REQUESTS).try_collect().await?;
            if is_done(&wanted, &live, readiness) {
                return Ok(live);
            }
            // The wait may be long, and has its own copies.
            drop(live);
            let step = tokio::select! {
                step = self.await_step(&mut wanted).boxed() => step?,
                () = &mut cancelled, if !is_replacing => return Err("cancelled".into()),
            };
            match step {
                Step::Done(live) => return Ok(live),
                Step::WriteAgain => {}
                Step::Replace(old) => {
                    if cancelled.is_terminated() || (&mut cancelled).now_or_never().is_some() {
                        return Err("cancelled".into());
                    }
                    tracing::info!("replacing {}", self.subject(&old));
                    is_replacing = true;
                    let api = self.api_of(&old);
                    self.owned.delete_exactly(&api, &old.metadata, None).await.classify()?;
                    wait::deleted(&api, &old.name_any()).await?;
                }
            }
        }
    }

    /// A replacement is decided on one consistent list, not on reads at several times.
    ///
    /// Meanwhile all content is kept as text, which takes a tenth of the memory.
    async fn await_step(&self, wanted: &mut [DynamicObject]) -> Result<Step, TaskError> {
        let Declaration { kind, readiness, replaces, .. } = self.declaration;
        // A cache may not show yet that another member is down, and then none may be replaced.
        let place =
            if *replaces { &self.place.uncached(&self.shared.live_client) } else { &self.place };
        let api = untyped(place.client.clone(), place.namespace.as_deref(), &place.url());
        let contents: Vec<_> = wanted.iter_mut().map(|it| it.data.take().to_string()).collect();
        let next = |live: &[&Raw]| {
            let parsed = live.iter().map(|it| described(it.parse(kind)));
            match parsed.collect::<Result<Vec<_>, _>>() {
                Ok(live) => next_step(wanted, &Vec::from_iter(&live), readiness.as_deref()),
                Err(error) => Check::Failed(error),
            }
        };
        let step = wait::set(&api, &self.owned.selector(), next).await?;
        for (object, content) in wanted.iter_mut().zip(contents) {
            object.data = described(serde_json::from_str(&content))?;
        }
        Ok(step)
    }

    /// Does to one object what can be done without replacing it or waiting.
    async fn write(&self, wanted: &DynamicObject) -> Result<DynamicObject, TaskError> {
        let api = self.api_of(wanted);
        let is_create_only = self.declaration.is_create_only;
        let live = match self.read(wanted).await? {
            Some(live) if live.metadata.deletion_timestamp.is_some() => return Ok(live),
            Some(live) if is_create_only || marks::is_outdated(&live, wanted) => {
                self.remark(&api, live, wanted).await?
            }
            // Unlike an apply, this cannot overwrite an object that has appeared since the read.
            None if is_create_only => {
                let field_manager = Some(self.shared.manager.clone());
                let params = PostParams { field_manager, ..PostParams::default() };
                api.create(&params, wanted).await.classify().during(self.subject(wanted))?
            }
            Some(live) if has_all_of(&live, wanted) => live,
            live => self.owned.write(&api, live, wanted).await.during(self.subject(wanted))?,
        };
        self.shared.writes.note_applied(&live.metadata);
        Ok(live)
    }

    /// Gives an object the marks of `wanted`, and leaves the rest of it as it is.
    async fn remark(
        &self,
        api: &Api<DynamicObject>,
        live: DynamicObject,
        wanted: &DynamicObject,
    ) -> Result<DynamicObject, TaskError> {
        let mut metadata = serde_json::Value::Null;
        for label in [OWNER_LABEL, MANAGER_LABEL] {
            if live.labels().get(label) != wanted.labels().get(label) {
                metadata["labels"][label] = json!(wanted.labels().get(label));
            }
        }
        for mark in marks::ALL.into_iter().filter(|mark| *mark != marks::REVISION) {
            if marks::read(&live, mark) != marks::read(wanted, mark) {
                metadata["annotations"][mark] = json!(marks::read(wanted, mark));
            }
        }
        let references = |object: &DynamicObject, are_ours: bool| -> Vec<_> {
            let all = object.owner_references().iter();
            all.filter(|it| (it.uid == self.owned.uid()) == are_ours).cloned().collect()
        };
        if references(&live, true).len() != references(wanted, true).len() {
            let all = [references(&live, false), references(wanted, true)].concat();
            metadata["ownerReferences"] = json!(all);
        }
        if metadata.is_null() {
            return Ok(live);
        }
        metadata["resourceVersion"] = json!(live.resource_version());
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let _unanswered = self.shared.writes.announce();
        let live = api.patch(&live.name_any(), &PatchParams::default(), &patch).await.classify()?;
        self.shared.writes.note_write(&live.metadata);
        Ok(live)
    }
}
