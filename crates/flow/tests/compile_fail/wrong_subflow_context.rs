fn main() {
    let inner = flow::Graph::<String>::new("inner").build().unwrap();
    let mut graph = flow::Graph::<()>::new("wrong");
    graph.task("inner").subflow(&inner, |_| Ok(3_u32).map(|count| count + 1));
}
