use std::process::ExitCode;

fn main() -> ExitCode {
    anabranch_cli::run(std::env::args_os().collect()).into()
}
