//! The example shoot on a stage, with short ways to reconcile it and to look at the result.

use std::collections::BTreeMap;

use botanist_cli::landscape::{BOTANIST, Counterpart};
use gardener_api::extensions::{OperatingSystemConfig, Worker};
use gardener_api::names::DOWNLOADER;
use gardener_api::{Mode, labels};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};

use crate::harness::{Ended, Files, Process, Stage, create, eventually};

const EXTENSIONS: &str = "extensions.gardener.cloud";

pub(crate) struct Scene {
    pub(crate) stage: Stage,
    pub(crate) files: Files,
}

impl Scene {
    pub(crate) async fn new() -> Self {
        Self::on(Stage::new().await).await
    }

    /// On the CRDs of `mode`, with one node in each pool. The first reconcile must name mode
    /// `agent-v1`.
    pub(crate) async fn in_mode(mode: Mode) -> Self {
        let mut scene = Self::on(Stage::in_mode(mode).await).await;
        scene.files.pools().iter_mut().for_each(|pool| pool["minimum"] = 1.into());
        scene
    }

    pub(crate) async fn on(stage: Stage) -> Self {
        Self { files: stage.example().await, stage }
    }

    pub(crate) async fn reconciled() -> Self {
        let scene = Self::new().await;
        scene.run(&[]).await.succeeded();
        scene
    }

    pub(crate) async fn stop(&mut self, counterpart: Counterpart) {
        self.stage.serve_without(&[counterpart]).await;
    }

    pub(crate) async fn run(&self, args: &[&str]) -> Ended {
        self.stage.reconcile(&self.files, args).await
    }

    /// Runs another command on the same files and clusters, to its end.
    pub(crate) async fn command(&self, name: &str, args: &[&str]) -> Ended {
        self.start(name, args).end().await
    }

    pub(crate) fn start(&self, name: &str, args: &[&str]) -> Process {
        self.files.write(&self.stage.path("manifests.yaml"));
        let clusters = ["--seed-kubeconfig=seed.kubeconfig", "--shoot-kubeconfig=shoot.kubeconfig"];
        self.stage.start(&[&[name, "-f", "manifests.yaml"], &clusters[..], args].concat())
    }

    /// The verb and the resource of each write that botanist has ever tried.
    pub(crate) fn writes(&self) -> Vec<String> {
        let writes = self.stage.writes(BOTANIST).into_iter();
        writes.map(|write| format!("{} {}", write.verb, write.resource)).collect()
    }

    /// Reconciles with success, and lists the verb and the resource of each write.
    pub(crate) async fn writes_of(&self, args: &[&str]) -> Vec<String> {
        let before = self.writes().len();
        self.run(args).await.succeeded();
        self.writes().split_off(before)
    }

    /// Asserts that a reconcile exits with 2, says `text` and writes nothing. Gives all it said.
    pub(crate) async fn refused(&self, args: &[&str], text: &str) -> String {
        let before = self.stage.writes(BOTANIST).len();
        let ended = self.run(args).await.exited(2, text);
        assert_eq!(self.stage.writes(BOTANIST).len(), before, "{}", ended.stderr);
        ended.stderr
    }

    pub(crate) fn api<K>(&self) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.stage.seed.clone(), &self.files.seed_namespace())
    }

    pub(crate) fn nodes(&self) -> Api<Node> {
        Api::all(self.stage.shoot.clone())
    }

    pub(crate) fn shoot_secrets(&self) -> Api<Secret> {
        Api::namespaced(self.stage.shoot.clone(), "kube-system")
    }

    pub(crate) async fn worker(&self) -> Worker {
        self.api().get(self.files.name()).await.unwrap()
    }

    async fn configs(&self, pool: &str) -> Vec<OperatingSystemConfig> {
        self.api().list(&of_pool(pool)).await.unwrap().items
    }

    pub(crate) async fn config_names(&self, pool: &str) -> Vec<String> {
        self.configs(pool).await.iter().map(ResourceExt::name_any).collect()
    }

    /// The config that the pool's running nodes follow.
    pub(crate) async fn config_of(&self, pool: &str) -> OperatingSystemConfig {
        self.configs(pool).await.into_iter().find(|c| c.name_any().ends_with("-original")).unwrap()
    }

    /// The content of the file in that config whose path ends with `path`.
    pub(crate) async fn file(&self, pool: &str, path: &str) -> String {
        let files = self.config_of(pool).await.spec.files;
        let file = files.into_iter().find(|file| file.path.ends_with(path)).unwrap();
        String::from_utf8(file.content.inline.unwrap().decode().unwrap()).unwrap()
    }

    /// The secrets in the seed namespace whose names have `part` in them.
    pub(crate) async fn secret_names(&self, part: &str) -> Vec<String> {
        let all = self.api::<Secret>().list_metadata(&<_>::default()).await.unwrap();
        all.iter().map(ResourceExt::name_any).filter(|name| name.contains(part)).collect()
    }

    /// The pool's secret in the shoot.
    pub(crate) async fn script_of(&self, pool: &str) -> Secret {
        self.shoot_secrets().list(&of_pool(pool)).await.unwrap().items.remove(0)
    }

    pub(crate) async fn checksum_of(&self, pool: &str) -> String {
        self.script_of(pool).await.annotations()[labels::SCRIPT_CHECKSUM].clone()
    }

    pub(crate) async fn nodes_of(&self, pool: &str) -> Vec<Node> {
        self.nodes().list(&of_pool(pool)).await.unwrap().items
    }

    /// Adds a Node that nothing simulates, so that it reports only what the test writes.
    pub(crate) async fn add_node(
        &self,
        name: &str,
        pool: &str,
        version: &str,
        checksum: Option<&str>,
    ) {
        let node_labels = json!({
            labels::POOL: pool, labels::KUBERNETES_VERSION: version, labels::CRI_NAME: "containerd",
        });
        let annotations = BTreeMap::from_iter(checksum.map(|sum| (labels::NODE_CHECKSUM, sum)));
        let metadata = json!({"name": name, "labels": node_labels, "annotations": annotations});
        create(&self.nodes(), json!({"metadata": metadata})).await;
    }

    /// The first pool's boot script, filled in as the machine controller would.
    pub(crate) async fn user_data(&self, machine: &str) -> String {
        let pool = self.worker().await.spec.pools.remove(0);
        let script = match pool.user_data_secret_ref {
            Some(at) => {
                self.api::<Secret>().get(&at.name).await.unwrap().data.unwrap().remove(&at.key)
            }
            None => pool.user_data,
        };
        let token = self.working_bootstrap_token().await;
        let script = String::from_utf8(script.unwrap().0).unwrap();
        script.replace("<<BOOTSTRAP_TOKEN>>", token.token()).replace("<<MACHINE_NAME>>", machine)
    }

    /// Does what the machine controller does for each new machine.
    pub(crate) async fn working_bootstrap_token(&self) -> sandbox::User {
        let (id, password) = ("abcdef", "0123456789abcdef");
        let secret = json!({
            "metadata": {"name": format!("bootstrap-token-{id}")},
            "type": "bootstrap.kubernetes.io/token",
            "stringData": {
                "token-id": id, "token-secret": password, "usage-bootstrap-authentication": "true",
            },
        });
        create(&self.shoot_secrets(), secret).await;
        let machine =
            self.stage.landscape.shoot().with_token("machine", format!("{id}.{password}"));
        let secrets = Api::<Secret>::namespaced(machine.client().unwrap(), "kube-system");
        let works = async || {
            secrets.get(DOWNLOADER).await.or(secrets.get("gardener-node-agent").await).ok()
        };
        eventually("the token works", works).await;
        machine
    }

    /// Applies an object of an extension kind that botanist only reads, and installs that kind.
    pub(crate) async fn plant(&self, kind: &str, name: &str, mut object: Value) {
        let (api, resource) = self.extension_api(kind);
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let crd = json!({
            "metadata": {"name": format!("{}.{EXTENSIONS}", resource.plural)},
            "spec": {
                "group": EXTENSIONS, "scope": "Namespaced",
                "names": {"kind": kind, "plural": resource.plural},
                "versions": [{
                    "name": "v1alpha1", "served": true, "storage": true,
                    "schema": {"openAPIV3Schema": schema},
                }],
            },
        });
        let crds = vec![serde_json::from_value(crd).unwrap()];
        self.stage.landscape.seed().install_crds(crds).await.unwrap();
        (object["apiVersion"], object["kind"]) = (resource.api_version.into(), kind.into());
        object["metadata"]["name"] = name.into();
        api.patch(name, &PatchParams::apply("test"), &Patch::Apply(object)).await.unwrap();
    }

    pub(crate) async fn uproot(&self, kind: &str, name: &str) {
        self.extension_api(kind).0.delete(name, &<_>::default()).await.unwrap();
    }

    fn extension_api(&self, kind: &str) -> (Api<DynamicObject>, ApiResource) {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(EXTENSIONS, "v1alpha1", kind));
        let (seed, namespace) = (self.stage.seed.clone(), self.files.seed_namespace());
        (Api::namespaced_with(seed, &namespace, &resource), resource)
    }
}

fn of_pool(pool: &str) -> ListParams {
    ListParams::default().labels(&format!("{}={pool}", labels::POOL))
}
