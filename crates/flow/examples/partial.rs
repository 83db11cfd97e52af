//! Running one task with its ancestors, and a dry run.

use flow::Graph;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut graph = Graph::<&str>::new("release");
    let build = graph.task("build").run(|_| async { Ok(()) });
    let test = graph.task("test").after(build).run(|_| async { Ok(()) });
    graph.task("docs").run(|_| async { Ok(()) });
    graph
        .task("publish")
        .after(test)
        .skip_if("not a release branch", |&branch| branch != "main")
        .run(|_| async { Ok(()) });
    let flow = graph.build()?;

    println!("{:?}\n", flow.only(["test"])?.run("main").await);
    println!("{:?}", flow.run("feature").dry_run().await);
    Ok(())
}
