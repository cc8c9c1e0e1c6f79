fn main() -> std::process::ExitCode {
    tealight::run()
}
