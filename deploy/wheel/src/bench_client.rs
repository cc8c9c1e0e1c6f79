fn main() -> std::process::ExitCode {
    bench_client::main()
}
