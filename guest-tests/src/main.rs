//! The `manatest` program.

fn main() -> std::process::ExitCode {
    manatest::main()
}
