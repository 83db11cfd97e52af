//! What the `flow` command costs: start-up, commands against `make`, loading, and memory.
//!
//! It prints medians of wall time, and fails if a target is missed. It needs `make` and Linux.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const FLOW: &str = env!("CARGO_BIN_EXE_flow");
const COMMANDS: usize = 1000;
/// Tasks side by side. Each needs two of the layer before it.
const WIDTH: usize = 10;

fn main() -> Result<ExitCode> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    let met = [start_up(folder)?, against_make(folder)?, loading(folder)?, flood(folder)?];
    Ok(if met.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn start_up(folder: &Path) -> Result<bool> {
    fs::write(folder.join("one.yaml"), graph(1, "[true]"))?;
    let [millis] = medians(folder, 101, [&[FLOW, "run", "one.yaml"]])?;
    Ok(verdict(&format!("a whole run of one command: {millis:.1} ms"), millis, 20.0))
}

fn against_make(folder: &Path) -> Result<bool> {
    fs::write(folder.join("list.yaml"), graph(COMMANDS, "[true]"))?;
    fs::write(folder.join("text.yaml"), graph(COMMANDS, "'true'"))?;
    let all = names(0..COMMANDS).join(" ");
    let rules = (0..COMMANDS).map(|task| format!("t{task}: {}\n\ttrue\n", needs(task).join(" ")));
    fs::write(
        folder.join("Makefile"),
        format!(".PHONY: all {all}\nall: {all}\n{}", rules.collect::<String>()),
    )?;
    let run = |file| [FLOW, "run", file, "--concurrency", "2"];
    let [make, list, text] =
        medians(folder, 15, [&["make", "-j2"], &run("list.yaml"), &run("text.yaml")])?;
    println!("{COMMANDS} commands, make -j2: {make:.0} ms");
    let compare = |form, millis: f64| {
        let ratio = millis / make;
        verdict(
            &format!("{COMMANDS} commands {form}: {millis:.0} ms, {ratio:.2} times make"),
            ratio,
            1.2,
        )
    };
    Ok(compare("as lists", list) & compare("through sh", text))
}

fn loading(folder: &Path) -> Result<bool> {
    fs::write(folder.join("small.yaml"), graph(10_000, "'true'"))?;
    fs::write(folder.join("large.yaml"), graph(100_000, "'true'"))?;
    let [small, large] =
        medians(folder, 5, [&[FLOW, "validate", "small.yaml"], &[FLOW, "validate", "large.yaml"]])?;
    let growth = large / small / 10.0;
    let text = format!(
        "loading 10,000 tasks: {small:.0} ms; 100,000: {large:.0} ms, {growth:.2} times as long per task"
    );
    Ok(verdict(&text, growth, 2.0))
}

fn flood(folder: &Path) -> Result<bool> {
    let script = "yes $(printf %099d 0) | head -c 1000000000; grep VmHWM /proc/$PPID/status > peak";
    fs::write(folder.join("flood.yaml"), format!("tasks: {{flood: {{run: '{script}'}}}}"))?;
    let [millis] = medians(folder, 1, [&[FLOW, "run", "flood.yaml"]])?;
    let peak = fs::read_to_string(folder.join("peak"))?;
    let mebibytes = peak.split_whitespace().nth(1).ok_or("no peak")?.parse::<f64>()? / 1024.0;
    let text =
        format!("1 GB of output in lines of 100 bytes: {millis:.0} ms, at most {mebibytes:.0} MiB");
    Ok(verdict(&text, mebibytes, 64.0))
}

fn graph(tasks: usize, command: &str) -> String {
    let task =
        |task| format!("  t{task}: {{needs: [{}], run: {command}}}\n", needs(task).join(", "));
    format!("tasks:\n{}", (0..tasks).map(task).collect::<String>())
}

fn needs(task: usize) -> Vec<String> {
    let above = task.checked_sub(WIDTH).into_iter();
    names(above.flat_map(|above| [above, above / WIDTH * WIDTH + (above + 1) % WIDTH]))
}

fn names(tasks: impl Iterator<Item = usize>) -> Vec<String> {
    tasks.map(|task| format!("t{task}")).collect()
}

/// In milliseconds. The commands take turns, so that a change in the machine's load hits them alike.
fn medians<const N: usize>(
    folder: &Path,
    rounds: usize,
    commands: [&[&str]; N],
) -> Result<[f64; N]> {
    let mut times = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (words, times) in commands.iter().zip(&mut times) {
            let mut command = Command::new(words[0]);
            // Cargo's library path slows the start of every process, and its job server would steer make.
            command.env_clear().env("PATH", "/usr/bin:/bin").args(&words[1..]).current_dir(folder);
            let start = Instant::now();
            if !command.stdout(Stdio::null()).stderr(Stdio::null()).status()?.success() {
                return Err(format!("{words:?} failed").into());
            }
            times.push(start.elapsed().as_secs_f64() * 1000.0);
        }
    }
    Ok(times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[rounds / 2]
    }))
}

fn verdict(text: &str, measured: f64, limit: f64) -> bool {
    let is_met = measured <= limit;
    println!("{text} (target: at most {limit}; {})", if is_met { "met" } else { "MISSED" });
    is_met
}
