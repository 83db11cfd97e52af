use flow::Graph;

use crate::support::*;

#[test]
fn groups_are_clusters_and_implied_edges_can_go() {
    let mut graph = Graph::<()>::new("picture");
    let first = graph.task("first").join();
    let group = graph.task("group").after(first).group();
    let early = graph.task("early").inside(group).join();
    graph.task("late").inside(group).after(early).join();
    graph.task("last").after(group).after(first).join();
    let outline = graph.build().unwrap().outline();
    let (full, reduced) = (outline.dot().all_edges(true).to_string(), outline.dot().to_string());
    assert!(full.contains("\"first\" -> \"last\"") && !reduced.contains("\"first\" -> \"last\""));
    assert!(
        reduced.contains("\"first\" -> \"group/early\" [lhead=\"cluster_group\"]"),
        "{reduced}"
    );
    assert!(reduced.contains("\"group/late\" -> \"last\" [ltail=\"cluster_group\"]"), "{reduced}");
}

#[test]
fn reduction_finds_shortcuts_across_thousands_of_tasks() {
    let mut graph = Graph::<()>::new("ladder");
    let mut tasks = vec![graph.task("0").join()];
    for id in 1..5000 {
        tasks.push(graph.task(id.to_string()).after(tasks[id / 2]).after(tasks[id - 1]).join());
    }
    let outline = graph.build().unwrap().outline();
    let edges = outline.essential_edges();
    assert!(
        edges.len() == 4999 && edges.iter().all(|(need, task)| need.index() + 1 == task.index())
    );
}

#[tokio::test(start_paused = true)]
async fn labels_stay_text_and_a_run_shows_its_states() {
    let mut graph = Graph::<()>::new("a\"b");
    graph.task("x\\").label("\"]; \\N &lt;\n\u{1b}[31m").run(fail);
    let dot = graph.build().unwrap().run(()).await.dot().to_string();
    assert!(dot.contains(r#""x\\" [label="\"]; \\N &amp;lt;\n\\u{1b}[31m\n✗ failed"#), "{dot}");
    assert!(dot.starts_with(r#"digraph "a\"b" {"#));
}
