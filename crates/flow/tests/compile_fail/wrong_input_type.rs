use std::sync::Arc;

use flow::{Cx, Graph, TaskError};

async fn greet(_: Cx<()>, _name: Arc<String>) -> Result<(), TaskError> {
    Ok(())
}

fn main() {
    let mut graph = Graph::<()>::new("wrong");
    let count = graph.task("count").run(|_| async { Ok(3_u32) });
    graph.task("greet").input(count).run(greet);
}
