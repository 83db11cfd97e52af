//! A costly task is not repeated when a later one fails, even by another process.

use flow::Graph;
use flow::journal::FileJournal;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut graph = Graph::<bool>::new("upgrade");
    let backup = graph.task("backup").run_once(|_| async {
        println!("taking a backup");
        Ok("backup-17".to_owned())
    });
    graph.task("migrate").input(backup).run(|is_reachable, backup| async move {
        println!("migrating, with {backup} to fall back on");
        if *is_reachable { Ok(()) } else { Err("a simulated outage".into()) }
    });
    let flow = graph.build()?;

    let folder = tempfile::tempdir()?;
    for is_reachable in [false, true] {
        let journal = FileJournal::open(folder.path().join("upgrade.journal"))?;
        println!("{:?}\n", flow.run(is_reachable).journal(journal, "to 2.0").await);
    }
    Ok(())
}
