//! The `arrowwood` command.

fn main() -> std::process::ExitCode {
    arrowwood::cli::main()
}
