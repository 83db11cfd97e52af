//! Measures `botanist controller` on a large fleet, and prints each figure beside its target.
//!
//! `cargo bench -p espalier-botanist-cli --bench fleet -- --help`. It reads `/proc`, so it needs
//! Linux. It fails if a target is missed.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "this is a benchmark")]

mod gateway;
#[path = "../../botanist/harness/mod.rs"]
mod harness;
mod seed;
mod stubs;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tokio::time::sleep;

use self::Scenario::{Burst, Idle, LargeProfile, Nodes, Profile, Restart, Scale, Stuck};
use self::harness::Files;
use self::seed::{Running, Seed, Usage};

/// As a period of health checks, it leaves only the one that follows each run.
const NEVER: Duration = Duration::from_hours(24);
const EDITS: usize = 5;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Scenario {
    /// Many new shoots at once, under --qps 100
    Burst,
    /// The cost of each shoot in a small fleet and in the whole one
    Scale,
    /// A restart with nothing to do
    Restart,
    /// One period of health checks
    Idle,
    /// An edit while a change of the CloudProfile runs every shoot
    Profile,
    /// An edit while other shoots wait for a dead extension
    Stuck,
    /// One shoot with many nodes
    Nodes,
    /// Ten shoots with a large CloudProfile
    LargeProfile,
}

#[derive(Parser)]
struct Args {
    /// What to measure [default: all]
    scenarios: Vec<Scenario>,
    /// The binary to measure, such as an earlier release
    #[arg(long, default_value = env!("CARGO_BIN_EXE_botanist"))]
    botanist: PathBuf,
    /// The size of the whole fleet. The small one has a tenth
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(10..))]
    shoots: u16,
    /// How many of them come at once, at most nine tenths
    #[arg(long, default_value_t = 400, value_parser = clap::value_parser!(u16).range(1..))]
    burst: u16,
    /// How many more are stuck
    #[arg(long, default_value_t = 50)]
    stuck: usize,
    /// Pools in each shoot, with one node each
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    pools: u8,
    /// Nodes in the large shoot
    #[arg(long, default_value_t = 5000)]
    nodes: usize,
    /// The period of the idle fleet's health checks
    #[arg(long, default_value = "1m", value_parser = humantime::parse_duration)]
    check_period: Duration,
    /// The CPU time of a health check in release 0.1.0, which `idle` prints for that binary
    #[arg(long, default_value = "27ms", value_parser = humantime::parse_duration)]
    first_check_cpu: Duration,
    /// `cargo bench` passes it, and `cargo test` does not
    #[arg(long, hide = true)]
    bench: bool,
}

struct Bench {
    args: Args,
    has_missed: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    if !std::env::args().any(|arg| arg == "--bench") {
        return ExitCode::SUCCESS;
    }
    let mut bench = Bench { args: Args::parse(), has_missed: false };
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    println!(
        "{} in mode downloader. etcd and both API servers are real, and the shoots share one. The \
         extensions, the resource manager and the nodes are stubs.",
        bench.args.botanist.display()
    );
    if bench.wants(&[Burst, Scale, Restart, Idle, Profile, Stuck]) {
        bench.fleet().await;
    }
    if bench.wants(&[Nodes]) {
        bench.many_nodes().await;
    }
    if bench.wants(&[LargeProfile]) {
        bench.large_profile().await;
    }
    if bench.has_missed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

impl Bench {
    fn wants(&self, any: &[Scenario]) -> bool {
        self.args.scenarios.is_empty() || any.iter().any(|it| self.args.scenarios.contains(it))
    }

    fn at_most(&mut self, what: &str, figure: f64, target: f64) {
        let is_met = figure <= target;
        println!(
            "  {}: {what}: {figure:.2} (at most {target})",
            if is_met { "met" } else { "MISSED" }
        );
        self.has_missed |= !is_met;
    }

    async fn seed(&self, pools: u8, nodes_per_pool: usize) -> Seed {
        Seed::new(self.args.botanist.clone(), pools.into(), nodes_per_pool).await
    }

    /// One fleet grows through all the scenarios, since making it takes most of the time.
    async fn fleet(&mut self) {
        let mut seed = self.seed(self.args.pools, 1).await;
        let size = usize::from(self.args.shoots);
        let small_start = grow(&mut seed, size / 10).await;
        let small_restart = match self.wants(&[Scale]) {
            true => Some(restart(&seed).await),
            false => None,
        };
        let after_burst = size.min(seed.size + usize::from(self.args.burst));
        let mut large_start = grow(&mut seed, after_burst).await;
        if self.wants(&[Burst]) {
            self.at_most("failed runs", seed.failed_runs().await as f64, 0.0);
        }
        if !self.wants(&[Scale, Restart, Idle, Profile, Stuck]) {
            return;
        }
        if seed.size < size {
            large_start = grow(&mut seed, size).await;
        }
        if self.wants(&[Scale, Restart]) {
            let cost = restart(&seed).await;
            self.at_most("seed requests per shoot", cost.requests, 3.0);
            self.at_most("peak MiB", cost.peak_mib, 200.0);
            if let Some(small_restart) = small_restart {
                self.compare("a restart", small_restart, cost);
                self.compare("a new shoot", small_start, large_start);
            }
        }
        if self.wants(&[Idle]) {
            self.idle(&seed).await;
        }
        if self.wants(&[Profile, Stuck]) {
            self.edits(&seed).await;
        }
    }

    fn compare(&mut self, what: &str, small: Cost, large: Cost) {
        println!("{what}, per shoot, in the whole fleet against a tenth of it");
        self.at_most("CPU", large.cpu_ms / small.cpu_ms, 1.3);
        self.at_most("seed requests", large.requests / small.requests, 1.3);
        self.at_most("objects listed", large.listed / small.listed.max(1.0), 1.3);
    }

    async fn idle(&mut self, seed: &Seed) {
        let period = self.args.check_period;
        let (running, before) = seed.restart(period).await;
        seed.shoot_gateway.take_counts();
        sleep(period).await;
        let (after, shoots) =
            (seed.usage(&running, Instant::now()), seed.shoot_gateway.take_counts());
        running.stop().await;
        let checks = shoots.secret_lists;
        println!(
            "idle for {period:?}: {checks} health checks, {} new connections to shoots, {} seed \
             requests with those for the lease and the watches",
            shoots.connections, after.seed.requests
        );
        let cpu_ms = millis(after.cpu - before.cpu) / checks as f64;
        self.at_most("seed requests for checks", after.seed.about_a_shoot as f64, 0.0);
        self.at_most("ms of CPU per check", cpu_ms, millis(self.args.first_check_cpu) / 5.0);
        self.at_most("checks per shoot", checks as f64 / seed.size as f64, 2.0);
        self.at_most("peak MiB", after.peak_mib, 200.0);
    }

    async fn edits(&mut self, seed: &Seed) {
        let (running, _) = seed.restart(NEVER).await;
        let alone = median_edit(seed, &running, "alone", || true).await;
        if self.wants(&[Profile]) {
            let all_done = running.runs() + seed.size;
            seed.apply(&profile_with(1)).await;
            // The queue is to be full when the first edit comes.
            sleep(Duration::from_millis(200)).await;
            let beside = "while a profile edit runs every shoot";
            let time = median_edit(seed, &running, beside, || running.runs() < all_done).await;
            self.at_most("times as long as alone", time.div_duration_f64(alone), 2.0);
            running.has_run(all_done).await;
        }
        if self.wants(&[Stuck]) {
            let count = self.args.stuck;
            seed.create(stubs::STUCK, count).await;
            // A controller whose waiting runs keep their places never gets to the later ones.
            let all_begun = async {
                for index in 0..count {
                    let is_waiting =
                        |it: &_| json!(it)["status"].to_string().contains("picked it up");
                    seed.until(&format!("{}-{index}", stubs::STUCK), is_waiting).await;
                }
            };
            drop(tokio::time::timeout(Duration::from_mins(1), all_begun).await);
            let time =
                median_edit(seed, &running, &format!("beside {count} stuck shoots"), || true).await;
            self.at_most("times as long as alone", time.div_duration_f64(alone), 2.0);
        }
        running.stop().await;
    }

    async fn many_nodes(&mut self) {
        let mut seed = self.seed(1, self.args.nodes).await;
        let first = seed.grow_to(1, NEVER).await;
        // Checks come often enough to overlap a run that gives every node a new checksum.
        let (running, _) = seed.restart(Duration::from_secs(10)).await;
        let time = seed.time_an_edit(&running).await;
        let peak = seed.usage(&running, Instant::now()).peak_mib.max(first.peak_mib);
        running.stop().await;
        println!(
            "one shoot of {} nodes: ready in {:.1?}, and in {time:.1?} after an edit",
            self.args.nodes, first.wall
        );
        self.at_most("peak MiB", peak, 100.0);
    }

    async fn large_profile(&mut self) {
        let mut seed = self.seed(self.args.pools, 1).await;
        let profile = profile_with(3600);
        seed.apply(&profile).await;
        let first = seed.grow_to(10, NEVER).await;
        let (running, usage) = seed.restart(Duration::from_secs(1)).await;
        running.stop().await;
        println!("ten shoots with a profile of {} KiB", profile.to_string().len() / 1024);
        self.at_most("peak MiB", usage.peak_mib.max(first.peak_mib), 100.0);
    }
}

/// What each shoot has cost a controller.
#[derive(Clone, Copy)]
struct Cost {
    cpu_ms: f64,
    requests: f64,
    listed: f64,
    peak_mib: f64,
}

impl Cost {
    fn print(what: &str, usage: Usage, shoots: usize) -> Self {
        let cost = Self {
            cpu_ms: millis(usage.cpu) / shoots as f64,
            requests: usage.seed.requests as f64 / shoots as f64,
            listed: usage.seed.objects_listed as f64 / shoots as f64,
            peak_mib: usage.peak_mib,
        };
        let Self { cpu_ms, requests, listed, peak_mib } = cost;
        println!(
            "{what}: {:.1?} and {peak_mib:.0} MiB; per shoot {cpu_ms:.1} ms of CPU, {requests:.2} \
             seed requests and {listed:.1} objects listed",
            usage.wall
        );
        cost
    }
}

async fn grow(seed: &mut Seed, size: usize) -> Cost {
    let (before, new) = (seed.size, size - seed.size);
    let usage = seed.grow_to(size, NEVER).await;
    Cost::print(&format!("{new} new shoots at once, beside {before}"), usage, new)
}

async fn restart(seed: &Seed) -> Cost {
    let (running, usage) = seed.restart(NEVER).await;
    running.stop().await;
    Cost::print(&format!("a restart with {} shoots", seed.size), usage, seed.size)
}

/// Times an edit, and a few more for as long as the load `lasts`.
async fn median_edit(
    seed: &Seed,
    running: &Running,
    when: &str,
    lasts: impl Fn() -> bool,
) -> Duration {
    let mut times = vec![seed.time_an_edit(running).await];
    while times.len() < EDITS {
        // Edits that follow each other at once would be slowed as a loop.
        sleep(Duration::from_millis(1500)).await;
        if !lasts() {
            break;
        }
        times.push(seed.time_an_edit(running).await);
    }
    times.sort();
    println!("an edit {when}: {times:.2?}");
    times[times.len() / 2]
}

/// The example's CloudProfile with this many more machine types.
fn profile_with(machine_types: usize) -> serde_json::Value {
    let mut profile = Files::example().profile;
    let more = (0..machine_types).map(|index| {
        json!({"name": format!("general-purpose-{index}"), "cpu": "4", "gpu": "0", "memory": "16Gi", "usable": true})
    });
    profile["spec"]["machineTypes"].as_array_mut().unwrap().extend(more);
    profile
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}
