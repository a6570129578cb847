//! The `arrowwood` command.

fn main() -> std::process::ExitCode {
    arrowwood::__private::main()
}
