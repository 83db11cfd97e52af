//! `botanist reconcile`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use botanist::{Input, Operation};
use flow::Report;
use kube::Config;

use super::input::{Files, NodeOptions};
use super::period;
use crate::landscape::{self, Running, Tenant};
use crate::signals::Signals;
use crate::{connect, exit, progress};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    results: progress::Results,
    /// Stop the run after this long, such as 10m
    #[arg(long, value_name = "D", value_parser = period)]
    timeout: Option<Duration>,
    /// How long nodes may take to report [default: the Shoot's maximum delay, and a minute for the
    /// downloader or three for the agent]
    #[arg(long, value_name = "D", value_parser = period)]
    node_timeout: Option<Duration>,
    /// Take over objects of the same names that botanist did not create
    #[arg(long)]
    adopt: bool,
    /// Have the extensions reconcile even what has not changed
    #[arg(long)]
    force: bool,
    /// Give nodes a shared bootstrap token, renewed daily, for machines that get none otherwise
    #[arg(long)]
    bootstrap_token: bool,
    /// Pools that must take a new configuration, and stay healthy, before the others get it, as in
    /// canary,web+batch [default: the Shoot's annotation, else all at once]
    #[arg(long, value_name = "POOL,…")]
    rollout_order: Option<String>,
    /// How long each of those stages must stay healthy [default: the Shoot's annotation, else 1m]
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    rollout_soak: Option<Duration>,
    #[command(flatten)]
    nodes: NodeOptions,
    #[command(flatten)]
    clusters: Clusters,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Clusters")]
struct Clusters {
    /// The seed's kubeconfig; inside a pod, the default is the pod's own credentials
    #[arg(long, value_name = "FILE")]
    seed_kubeconfig: Option<PathBuf>,
    /// The shoot's kubeconfig
    #[arg(long, value_name = "FILE")]
    shoot_kubeconfig: Option<PathBuf>,
    /// Use a throwaway seed and shoot on loopback, with simulated machines
    #[arg(long, conflicts_with_all = ["seed_kubeconfig", "shoot_kubeconfig"])]
    sandbox: bool,
    #[command(flatten)]
    landscape: landscape::Options,
}

struct Connections {
    seed: Config,
    shoot: Config,
    _sandbox: Option<Running>,
}

pub(crate) async fn run(mut args: Args) -> exit::Result {
    let mut options = args.nodes.resolve()?;
    (options.adopt, options.force) = (args.adopt, args.force);
    (options.bootstrap_token, options.node_timeout) = (args.bootstrap_token, args.node_timeout);
    (options.rollout.order, options.rollout.soak) = (args.rollout_order, args.rollout_soak);
    options.check().map_err(exit::Error::usage)?;
    args.clusters.landscape.mode = options.mode;
    let input = args.files.load()?;
    let flow = botanist::reconcile_flow().map_err(exit::Error::failed)?;
    let signals = Signals::listen()?;
    let connections = signals.interrupt(args.clusters.connect(&input)).await?;

    let seed = flow_kube::Limits::new().client(connections.seed.clone());
    let seed = seed.context("the seed's kubeconfig cannot be used").map_err(exit::Error::usage)?;
    let operation = Operation::new(input, options, seed, connections.shoot.clone());
    let notes = operation.notes();
    let mut run = flow
        .run(operation)
        .cancel_on(signals.cancel.clone().cancelled_owned())
        .abort_on(signals.abort.clone().cancelled_owned());
    if let Some(timeout) = args.timeout {
        run = run.timeout(timeout);
    }
    let report = progress::follow(run).await;

    refusal(&report)?;
    args.results.show(&report, &notes.lines())?;
    report.result().or_else(|_| signals.check().and(Err(exit::Error::silent(1))))
}

/// A run that was refused has changed nothing, which makes it bad usage rather than a failure.
pub(super) fn refusal(report: &Report) -> exit::Result {
    let mut errors = report.failures().into_iter().filter_map(|task| task.error());
    match errors.find(|error| error.codes().iter().any(|code| code == botanist::REFUSED)) {
        Some(error) => Err(exit::Error::usage(anyhow!("{}", error.message()))),
        None => Ok(()),
    }
}

impl Clusters {
    async fn connect(&self, input: &Input) -> exit::Result<Connections> {
        if self.sandbox {
            return self.start_sandbox(input).await;
        }
        let landscape::Options { without, crds, nodes, .. } = &self.landscape;
        if !without.is_empty() || crds.is_some() || nodes.is_some() {
            return Err(exit::Error::usage(anyhow!(
                "--without, --crds and --nodes need --sandbox"
            )));
        }
        let Some(shoot) = &self.shoot_kubeconfig else {
            return Err(exit::Error::usage(anyhow!(
                "name the clusters with --seed-kubeconfig and --shoot-kubeconfig, or try \
                 --sandbox; botanist never writes to the current context"
            )));
        };
        let seed = connect::seed(self.seed_kubeconfig.as_deref()).await?;
        let shoot = connect::kubeconfig("--shoot-kubeconfig", shoot).await?;
        Ok(Connections { seed, shoot, _sandbox: None })
    }

    async fn start_sandbox(&self, input: &Input) -> exit::Result<Connections> {
        input.check_as_new().map_err(exit::Error::usage)?;
        let tenant = Tenant {
            namespace: input.namespace().into(),
            seed_namespace: input.seed_namespace().into(),
        };
        let running = landscape::start(&self.landscape, &[tenant]).await?;
        let config = |cluster: &sandbox::Cluster| {
            cluster
                .user(landscape::BOTANIST)
                .and_then(|user| user.config())
                .map_err(exit::Error::failed)
        };
        let (seed, shoot) = (config(running.landscape.seed())?, config(running.landscape.shoot())?);
        Ok(Connections { seed, shoot, _sandbox: Some(running) })
    }
}
