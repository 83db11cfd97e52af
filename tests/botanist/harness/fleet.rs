//! Runs `botanist controller` as its printed manifests would, and feeds it Shoots.

use botanist_cli::landscape::Tenant;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use rustix::process::Signal;
use sandbox::User;
use serde_json::{Value, json};

use super::{Files, Process, Proxy, Stage, botanist, create, eventually, until};

const NAMESPACE: &str = "botanist";
const SHARD: (&str, &str) = ("example.com/shard", "a");

/// What `botanist manifests` prints, applied to the seed.
pub(crate) struct Fleet<'a> {
    stage: &'a Stage,
    pub(crate) manifests: Vec<DynamicObject>,
    pub(crate) shoots: Api<DynamicObject>,
    pub(crate) profiles: Api<DynamicObject>,
    /// The environment of the replicas that it starts.
    pub(crate) variables: Vec<(String, String)>,
}

/// One process of the controller.
pub(crate) struct Replica {
    pub(crate) name: String,
    pub(crate) user: User,
    pub(crate) process: Process,
}

impl<'a> Fleet<'a> {
    pub(crate) async fn install(stage: &'a Stage) -> Self {
        Self::install_with(stage, &[]).await
    }

    pub(crate) async fn install_with(stage: &'a Stage, flags: &[&str]) -> Self {
        let selector = format!("--selector={}={}", SHARD.0, SHARD.1);
        let printed =
            Process::run(&[&["manifests", "--image=botanist:test", &selector], flags].concat())
                .await;
        let manifests: Vec<DynamicObject> =
            serde_saphyr::from_multiple(&printed.succeeded().stdout).unwrap();
        for object in &manifests {
            let (strict, patch) =
                (PatchParams::apply("test").force().validation_strict(), Patch::Apply(object));
            api_of(&stage.seed, object).patch(&object.name_any(), &strict, &patch).await.unwrap();
        }
        let example = Files::example();
        let api = |object: &Value| api_of(&stage.seed, &dynamic(object));
        let (shoots, profiles) = (api(&example.shoot), api(&example.profile));
        create(&profiles, example.profile).await;
        Self { stage, manifests, shoots, profiles, variables: Vec::new() }
    }

    pub(crate) fn printed(&self, kind: &str) -> &DynamicObject {
        self.manifests.iter().find(|object| object.types.as_ref().unwrap().kind == kind).unwrap()
    }

    /// A ServiceAccount with exactly the printed rights. The printed one is called `botanist`;
    /// others let the audit log tell replicas apart.
    pub(crate) async fn account(&self, name: &str) -> User {
        for binding in ["ClusterRoleBinding", "RoleBinding"].map(|kind| self.printed(kind)) {
            let api = api_of(&self.stage.seed, binding);
            let mut live = api.get(&binding.name_any()).await.unwrap();
            if name != self.printed("ServiceAccount").name_any() {
                let subject =
                    json!({"kind": "ServiceAccount", "namespace": NAMESPACE, "name": name});
                live.data["subjects"].as_array_mut().unwrap().push(subject);
                api.replace(&live.name_any(), &<_>::default(), &live).await.unwrap();
            }
        }
        let user = self.stage.landscape.seed().service_account(NAMESPACE, name).await.unwrap();
        let profiles = api_of(&user.client().unwrap(), &dynamic(&Files::example().profile));
        eventually("the rights are in force", async || profiles.list(&<_>::default()).await.ok())
            .await;
        user
    }

    /// Starts the Deployment's command line as the account `name`, but listening on loopback,
    /// and with only the shards that `extra` gives.
    pub(crate) async fn start(&self, name: &str, proxy: Option<&Proxy>, extra: &[&str]) -> Replica {
        let user = self.account(name).await;
        let route = proxy.map_or(user.clone(), |proxy| proxy.user(&user));
        route.write_kubeconfig(self.stage.path(name)).unwrap();
        let container =
            &self.printed("Deployment").data["spec"]["template"]["spec"]["containers"][0];
        let printed = container["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
        let mut args: Vec<_> = printed
            .filter(|arg| !arg.starts_with("--listen") && !arg.starts_with("--shards"))
            .collect();
        args.extend([&["--listen=127.0.0.1:0", "--seed-kubeconfig", name], extra].concat());
        let mut command = botanist(&args);
        command.current_dir(self.stage.path("")).envs(self.variables.iter().cloned());
        let process = Process::start(command.env("HOSTNAME", name));
        Replica { name: name.to_owned(), user, process }
    }

    /// Has a replica bring up these shoots, and stops it.
    pub(crate) async fn settle(&self, name: &str, shoots: &[Files]) {
        self.prepare(shoots).await;
        let replica = self.start(name, None, &[]).await;
        for files in shoots {
            self.apply(files).await;
            self.healthy(files).await;
        }
        replica.process.signal(Signal::TERM);
        replica.process.end().await;
    }

    /// The name and the holder of each Lease. A replica's identity starts with its name.
    pub(crate) async fn leases(&self) -> Vec<(String, String)> {
        let leases = Api::<Lease>::namespaced(self.stage.seed.clone(), NAMESPACE);
        let held = |lease: Lease| Some((lease.name_any(), lease.spec?.holder_identity?));
        leases.list(&<_>::default()).await.unwrap().into_iter().filter_map(held).collect()
    }

    pub(crate) fn shoots_in(&self, namespace: &str) -> Api<DynamicObject> {
        api_of(&self.stage.seed, &dynamic(&Files::example().shoot).within(namespace))
    }

    /// The objects of the same kind and namespace as `object`.
    pub(crate) fn api_for(&self, object: &Value) -> Api<DynamicObject> {
        api_of(&self.stage.seed, &dynamic(object))
    }

    /// Makes the seed ready for these shoots.
    pub(crate) async fn prepare(&self, shoots: &[Files]) {
        let tenants: Vec<Tenant> = shoots.iter().map(Files::tenant).collect();
        self.stage.landscape.prepare(&tenants).await.unwrap();
    }

    /// Creates or updates a Shoot.
    pub(crate) async fn apply(&self, files: &Files) {
        let (params, patch) = (PatchParams::apply("test").force(), Patch::Apply(&files.shoot));
        self.shoots.patch(files.name(), &params, &patch).await.unwrap();
    }

    /// Waits until the controller has nothing more to say about the Shoot.
    pub(crate) async fn healthy(&self, files: &Files) {
        until(&self.shoots, files.name(), |it| is(it, "Ready") && is(it, "EveryNodeReady")).await;
    }

    pub(crate) async fn ready(&self, files: &Files) -> DynamicObject {
        until(&self.shoots, files.name(), |shoot| is(shoot, "Ready")).await
    }
}

/// The Shoot's condition of this type, or null.
pub(crate) fn condition(shoot: &DynamicObject, type_: &str) -> Value {
    let mut conditions = shoot.data["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|found| found["type"] == type_).cloned().unwrap_or_default()
}

/// Whether the condition is true of the Shoot's current generation.
pub(crate) fn is(shoot: &DynamicObject, type_: &str) -> bool {
    shoot.data["status"]["observedGeneration"].as_i64() == shoot.metadata.generation
        && condition(shoot, type_)["status"] == "True"
}

/// The example shoot under another name, in the shard, with pools named after it: all shoots share
/// one API server.
pub(crate) fn member(name: &str, pools: usize) -> Files {
    let mut files = Files::example();
    files.shoot["metadata"]["name"] = name.into();
    files.shoot["metadata"]["labels"] = json!({SHARD.0: SHARD.1});
    files.pools().truncate(pools);
    for (index, pool) in files.pools().iter_mut().enumerate() {
        pool["name"] = format!("{name}p{index}").into();
        pool["minimum"] = 1.into();
    }
    files
}

fn dynamic(object: &Value) -> DynamicObject {
    serde_json::from_value(object.clone()).unwrap()
}

fn api_of(client: &Client, object: &DynamicObject) -> Api<DynamicObject> {
    let kind = GroupVersionKind::try_from(object.types.as_ref().unwrap()).unwrap();
    let resource = ApiResource::from_gvk(&kind);
    match object.namespace() {
        Some(namespace) => Api::namespaced_with(client.clone(), &namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    }
}
