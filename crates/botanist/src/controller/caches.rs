//! What the controller keeps of the seed in memory, and which changes there start a run.

use std::sync::Arc;

use flow_kube::{Cached, Controller, Object, Watched};
use gardener_api::extensions::{Cluster, OperatingSystemConfig, Worker};
use gardener_api::labels;
use gardener_api::names::secrets::SSH_PRIVATE_KEY;
use gardener_api::resources::{ManagedResource, token};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ObjectMeta, PartialObjectMeta};
use kube::runtime::reflector::ObjectRef;
use kube::{Api, Client, CustomResourceExt, Resource, ResourceExt};

use super::garden::{CloudProfile, Garden, NamespacedCloudProfile, Shoot};
use super::sources::Source;
use crate::cluster::inspect::{SeedSecrets, extension_kind};
use crate::cluster::{connect, machines, objects};

/// Each Cluster comes with a whole CloudProfile.
const CLUSTERS_PER_PAGE: u32 = 25;
/// A config has tens of kilobytes of files, and so has a Worker with its user data.
const CONFIGS_PER_PAGE: u32 = 50;

type Metadata<K> = PartialObjectMeta<K>;

/// Makes the caches and the watches of one controller.
pub(super) struct Caches {
    pub(super) seed: Client,
    pub(super) garden: Arc<Garden>,
}

impl Caches {
    pub(super) fn add_to(
        &self,
        controller: Controller<Shoot>,
        has_namespaced_profiles: bool,
    ) -> Controller<Shoot> {
        let kubeconfig = connect::kubeconfig_name(self.garden.inside_seed);
        let inputs = SeedSecrets::selector(&[&SeedSecrets::FOR_NODES[..], &[kubeconfig]].concat());
        let others = SeedSecrets::others();
        let of_shoots = [
            Cached::objects::<Cluster>()
                .without("/spec/cloudProfile/spec")
                .page_size(CLUSTERS_PER_PAGE),
            Cached::objects::<OperatingSystemConfig>().page_size(CONFIGS_PER_PAGE),
            Cached::objects::<Worker>().page_size(CONFIGS_PER_PAGE),
            Cached::objects::<ManagedResource>(),
            Cached::objects::<Secret>()
                .labelled(&inputs)
                .without(&format!("/data/{SSH_PRIVATE_KEY}")),
            Cached::metadata::<Secret>().labelled(&others),
            Cached::dynamic(&extension_kind("DNSRecord")).without("/status"),
            Cached::dynamic(&extension_kind("Infrastructure"))
                .without("/spec")
                .without("/status/state"),
            Cached::dynamic(&machines::kind(machines::DEPLOYMENT)).without("/spec/template"),
            Cached::dynamic(&machines::kind(machines::MACHINE))
                .without("/spec")
                .without("/status/conditions"),
        ];
        let config_crd =
            Cached::metadata::<CustomResourceDefinition>().named(OperatingSystemConfig::crd_name());
        let controller = of_shoots
            .into_iter()
            .fold(controller, |controller, kind| controller.caches(self.for_one_shoot(kind)))
            .caches(config_crd)
            .watches(self.made::<Cluster>())
            .watches(self.made::<OperatingSystemConfig>())
            .watches(self.made::<Worker>())
            .watches(self.made::<ManagedResource>())
            .watches(self.made::<Secret>().labelled(&others))
            .watches(self.read::<Secret>(input_of_nodes).labelled(&inputs))
            .watches(self.read::<CloudProfile>(|it| Some(Source::Profile { name: it.name_any() })));
        if !has_namespaced_profiles {
            return controller;
        }
        controller.watches(self.read::<NamespacedCloudProfile>(|it| {
            Some(Source::NamespacedProfile { namespace: it.namespace()?, name: it.name_any() })
        }))
    }

    fn for_one_shoot(&self, kind: Cached) -> Cached {
        let garden = self.garden.clone();
        kind.read_by(move |object| {
            let namespace = seed_namespace_of(object)?;
            match garden.readers.of(&Source::SeedNamespace(namespace.to_owned())).pop() {
                Some(shoot) => Some((shoot.namespace, shoot.name)),
                None => usual_shoot_of(namespace),
            }
        })
    }

    /// Runs the Shoots that have read the `source` of an object of the kind `R`.
    fn read<R>(&self, source: fn(&Metadata<R>) -> Option<Source>) -> Watched<Shoot, Metadata<R>>
    where
        R: Resource<DynamicType = ()>,
        Metadata<R>: Object<DynamicType = ()>,
    {
        let garden = self.garden.clone();
        let readers = move |object: &Metadata<R>| -> Vec<ObjectRef<Shoot>> {
            let Some(source) = source(object) else { return Vec::new() };
            let mut readers = garden.readers.of(&source);
            // No run has read what the first list shows, and by its next change it may not be ours.
            if let (true, Source::SeedNamespace(namespace)) = (readers.is_empty(), &source)
                && let Some((Some(namespace), name)) = usual_shoot_of(namespace)
            {
                readers.push(ObjectRef::new(&name).within(&namespace));
            }
            readers
        };
        Watched::mapped(Api::all(self.seed.clone()), readers).cached()
    }

    /// Runs a Shoot when someone deletes or edits one of our objects of the kind `R`.
    fn made<R>(&self) -> Watched<Shoot, Metadata<R>>
    where
        R: Resource<DynamicType = ()>,
        Metadata<R>: Object<DynamicType = ()>,
    {
        let source = |object: &Metadata<R>| {
            let namespace = seed_namespace_of(object.meta()).filter(|_| objects::is_ours(object));
            Some(Source::SeedNamespace(namespace?.to_owned()))
        };
        // Counterparts write the status, finalizers and other annotations as they work.
        let our_part = |object: &Metadata<R>| {
            let annotations =
                [objects::LAST_SENT, token::NAME_ANNOTATION, token::NAMESPACE_ANNOTATION];
            (
                object.meta().generation,
                object.meta().deletion_timestamp.is_some(),
                objects::is_ours(object),
                annotations.map(|key| object.annotations().get(key).cloned()),
            )
        };
        self.read(source).comparing(our_part).made_by_runs()
    }
}

/// A new kubeconfig changes nothing for the nodes.
fn input_of_nodes(secret: &Metadata<Secret>) -> Option<Source> {
    let name = secret.labels().get(labels::secrets::NAME)?;
    let namespace = secret.namespace().filter(|_| SeedSecrets::FOR_NODES.contains(&name.as_str()));
    namespace.map(Source::SeedNamespace)
}

/// A Cluster is named like it, and all else is in it.
fn seed_namespace_of(object: &ObjectMeta) -> Option<&str> {
    object.namespace.as_deref().or(object.name.as_deref())
}

/// The namespace and the name of the Shoot that a seed namespace usually belongs to.
fn usual_shoot_of(seed_namespace: &str) -> Option<(Option<String>, String)> {
    let (project, name) = seed_namespace.strip_prefix("shoot--")?.split_once("--")?;
    let namespace =
        if project == "garden" { project.to_owned() } else { format!("garden-{project}") };
    Some((Some(namespace), name.to_owned()))
}
