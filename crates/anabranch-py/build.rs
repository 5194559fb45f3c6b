//! Asks the linker for a smaller release module, where the linker and the C library allow it.

use std::env;
use std::process::{Command, Stdio};

/// Folds identical functions. Arrow has many, for types of the same width.
const FOLD_CODE: &str = "-Wl,--icf=all";
/// A relocation then takes a bit instead of 24 bytes.
const PACK_RELOCATIONS: &str = "-Wl,-z,pack-relative-relocs";
const FIRST_GLIBC_TO_UNPACK: (u32, u32) = (2, 36);

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// By linking an empty library. LLD takes both flags, but older versions and GNU ld do not.
fn linker_takes(flag: &str) -> bool {
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["-", "--crate-type=cdylib", "--out-dir", &variable("OUT_DIR")]);
    rustc.args([format!("-Clink-arg={flag}"), "-Clink-arg=-Wl,--fatal-warnings".into()]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'));
    rustc.stdin(Stdio::null()).output().is_ok_and(|output| output.status.success())
}

fn glibc_version() -> Option<(u32, u32)> {
    let output = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    let mut numbers = text.trim().strip_prefix("glibc ")?.split('.').map(|it| it.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Only for a build that is to run here do this machine's answers count.
    if variable("PROFILE") != "release" || variable("HOST") != variable("TARGET") {
        return;
    }
    let can_unpack = glibc_version() >= Some(FIRST_GLIBC_TO_UNPACK);
    let wanted = [FOLD_CODE].into_iter().chain(can_unpack.then_some(PACK_RELOCATIONS));
    for flag in wanted.filter(|flag| linker_takes(flag)) {
        println!("cargo::rustc-link-arg-cdylib={flag}");
    }
}
