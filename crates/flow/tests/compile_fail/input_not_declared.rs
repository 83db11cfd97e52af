fn main() {
    let mut graph = flow::Graph::<()>::new("wrong");
    let count = graph.task("count").run(|_| async { Ok(3_u32) });
    graph.task("double").after(count).run(|_, _count| async { Ok(()) });
}
