//! The `botanist` command.

fn main() -> std::process::ExitCode {
    botanist_cli::main()
}
