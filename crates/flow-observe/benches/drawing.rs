//! How long pictures take: of a generated graph of 10,000 tasks, and of each graph file named.
//!
//! `cargo bench -p espalier-flow-observe --bench drawing -- [--out DIR] [FILE]...`
//!
//! A file is `{"name": …, "tasks": [{"name": …, "needs": […]}]}`. `--out` keeps each SVG.
//! It fails if a file takes a second in any format, or DOT for the generated graph takes two.

use std::error::Error;
use std::hint::black_box;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use flow::{Graph, Snapshot, secs};
use flow_observe::pictures::Picture;
use serde::Deserialize;

const REPEATS: usize = 5;
const GENERATED_TASKS: usize = 10_000;

#[derive(Deserialize)]
struct Topology {
    name: String,
    tasks: Vec<Task>,
}

#[derive(Deserialize)]
struct Task {
    name: String,
    needs: Vec<String>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1).filter(|word| word != "--bench");
    let mut out = None;
    while let Some(argument) = arguments.next() {
        if argument == "--out" {
            out = arguments.next().map(PathBuf::from);
            continue;
        }
        let text = std::fs::read(&argument).map_err(|error| format!("{argument}: {error}"))?;
        let topology =
            serde_json::from_slice(&text).map_err(|error| format!("{argument}: {error}"))?;
        let outline = outline(topology)?;
        if let Some(folder) = &out {
            std::fs::write(
                folder.join(format!("{}.svg", outline.flow())),
                Picture::new(&outline).svg(),
            )?;
        }
        within(secs(1), measure(&outline).into_iter().max().unwrap_or_default())?;
    }
    let [dot, ..] = measure(&outline(generated())?);
    within(secs(2), dot)
}

fn within(target: Duration, time: Duration) -> Result<(), Box<dyn Error>> {
    if time < target {
        Ok(())
    } else {
        Err(format!("{time:?} misses the target of {target:?}").into())
    }
}

/// Each task needs up to four of the 500 before it.
fn generated() -> Topology {
    let task = |task: usize| {
        let needs = [1, 7, 131, 499]
            .into_iter()
            .filter_map(|prime| task.checked_sub(1 + task * prime % 500));
        Task { name: task.to_string(), needs: needs.map(|need| need.to_string()).collect() }
    };
    Topology { name: "generated".to_owned(), tasks: (0..GENERATED_TASKS).map(task).collect() }
}

fn outline(topology: Topology) -> Result<Snapshot, flow::BuildError> {
    let mut graph = Graph::<()>::new(topology.name);
    for task in &topology.tasks {
        graph.task(&task.name).after_all(task.needs.iter().map(String::as_str)).join();
    }
    Ok(graph.build()?.outline())
}

/// The median time of each format, DOT first.
fn measure(outline: &Snapshot) -> [Duration; 5] {
    let edges: usize = outline.tasks().map(|task| task.needs().count()).sum();
    let essential = outline.essential_edges().len();
    println!("{}: {} tasks, {edges} edges, {essential} essential", outline.flow(), outline.len());
    let picture = Picture::new(outline);
    let formats: [(&str, &dyn Fn() -> String); 5] = [
        ("DOT", &|| picture.dot()),
        ("Mermaid", &|| picture.mermaid()),
        ("SVG", &|| picture.svg()),
        ("SVG, all edges", &|| picture.all_edges(true).svg()),
        ("HTML", &|| picture.html()),
    ];
    formats.map(|(format, draw)| {
        let mut times = [(); REPEATS].map(|()| {
            let start = Instant::now();
            black_box(draw());
            start.elapsed()
        });
        times.sort();
        println!("  {format:<15} {:>9.2?}", times[REPEATS / 2]);
        times[REPEATS / 2]
    })
}
