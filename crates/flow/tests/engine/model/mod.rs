//! Random graphs, run by the engine and checked against a reference model.
//!
//! `FLOW_CASES` sets how many seeds are tried, and `FLOW_SEED` the first.

mod case;
mod reference;
mod subject;

use self::case::Case;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn random_graphs_behave_as_the_model_says() {
    let first = setting("FLOW_SEED", 0);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    for seed in first..first + setting("FLOW_CASES", 2000) {
        let case = Case::random(seed);
        let (report, trace) = runtime.block_on(subject::run(&case));
        if let Err(violation) = reference::check(&case, &report, &trace) {
            panic!("FLOW_SEED={seed}: {violation}\n{report:?}\n{case:#?}");
        }
    }
}
