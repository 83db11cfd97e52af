//! The `node-agent` command.

fn main() -> std::process::ExitCode {
    node_agent::main()
}
