//! `botanist resource-manager` and `botanist os-gardenlinux`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use gardener_api::extensions::OperatingSystemConfig;
use gardener_api::resources::{DEFAULT_CLASS, ManagedResource};
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};

use crate::signals::Signals;
use crate::{connect, exit};

#[derive(Debug, clap::Args)]
pub(crate) struct ResourceManagerArgs {
    #[command(flatten)]
    seed: Seed,
    /// The cluster to apply objects to
    #[arg(long, value_name = "FILE")]
    shoot_kubeconfig: PathBuf,
    /// The class of ManagedResources to serve; the default also serves those that name none
    #[arg(long, default_value = DEFAULT_CLASS, value_parser = NonEmptyStringValueParser::new())]
    class: String,
    /// How often to repair and check the applied objects
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = super::period)]
    sync_period: Duration,
}

#[derive(Debug, clap::Args)]
pub(crate) struct GardenLinuxArgs {
    #[command(flatten)]
    seed: Seed,
    /// Also serve this `spec.type`, as if it were `gardenlinux`; repeatable
    #[arg(long = "extra-type", value_name = "TYPE")]
    extra_types: Vec<String>,
}

/// There is no default scope, since serving a whole seed by accident would fight its Gardener.
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("scope").required(true))]
struct Seed {
    /// The seed; in a pod, the default is the pod's own credentials
    #[arg(long, value_name = "FILE")]
    seed_kubeconfig: Option<PathBuf>,
    /// The one seed namespace to serve
    #[arg(short, long, group = "scope", value_parser = super::namespace)]
    namespace: Option<String>,
    /// Serve every namespace of the seed
    #[arg(short = 'A', long, group = "scope")]
    all_namespaces: bool,
}

impl Seed {
    async fn connect<K>(&self) -> exit::Result<Client>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
        K: Clone + std::fmt::Debug + serde::de::DeserializeOwned,
    {
        let client = connect::client(connect::seed(self.seed_kubeconfig.as_deref()).await?)?;
        let api = match &self.namespace {
            Some(namespace) => Api::namespaced(client.clone(), namespace),
            None => Api::all(client.clone()),
        };
        connect::probe::<K>(api, <_>::default()).await?;
        let namespace = self.namespace.as_deref().unwrap_or("(all)");
        tracing::info!(namespace, "serving {}", K::plural(&()));
        Ok(client)
    }
}

pub(crate) async fn resource_manager(args: ResourceManagerArgs) -> exit::Result {
    let serve = async {
        let shoot = connect::kubeconfig("--shoot-kubeconfig", &args.shoot_kubeconfig).await?;
        let shoot = connect::client(shoot)?;
        let seed = args.seed.connect::<ManagedResource>().await?;
        let mut options = resource_manager::Options::default();
        options.namespace = args.seed.namespace;
        options.class = args.class;
        options.sync_period = args.sync_period;
        resource_manager::run(seed, shoot, options).await;
        Ok(())
    };
    Signals::listen()?.interrupt(serve).await
}

pub(crate) async fn os_gardenlinux(args: GardenLinuxArgs) -> exit::Result {
    let serve = async {
        let seed = args.seed.connect::<OperatingSystemConfig>().await?;
        let mut options = os_gardenlinux::Options::default();
        options.namespace = args.seed.namespace;
        options.extra_types = args.extra_types;
        os_gardenlinux::run(seed, options).await;
        Ok(())
    };
    Signals::listen()?.interrupt(serve).await
}
