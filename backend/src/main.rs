//! The `manasim` program.

fn main() -> std::process::ExitCode {
    manasim::main(std::env::args_os())
}
