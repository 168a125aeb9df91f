//! PID 1 of an instance, as a program of its own, which keeps the runtime image small.

fn main() -> std::process::ExitCode {
    tindra_init::main()
}
