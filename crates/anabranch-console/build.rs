//! Bundles `web/` with npm. Without npm the build goes on, and the console's page says so.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const INPUTS: [&str; 4] = ["package.json", "package-lock.json", "tsconfig.json", "src"];

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        return fs::copy(from, to).map(drop);
    }
    fs::create_dir_all(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        copy(&from.join(&name), &to.join(&name))
    })
}

fn npm(folder: &Path, arguments: &str) -> io::Result<()> {
    let output = Command::new("npm").args(arguments.split(' ')).current_dir(folder).output()?;
    match output.status.success() {
        true => Ok(()),
        false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr))),
    }
}

/// In a copy, since a build leaves its sources as they are.
fn bundle(folder: &Path) -> io::Result<()> {
    let _ = fs::remove_dir_all(folder.join("src"));
    fs::create_dir_all(folder)?;
    INPUTS.iter().try_for_each(|name| copy(&Path::new("web").join(name), &folder.join(name)))?;
    let (lock, installed) = (fs::read("web/package-lock.json")?, folder.join("installed"));
    if fs::read(&installed).ok().as_ref() != Some(&lock) {
        npm(folder, "ci --omit=dev --ignore-scripts --no-audit --no-fund")?;
        fs::write(installed, lock)?;
    }
    npm(folder, "run --silent build")
}

fn main() {
    println!("cargo::rustc-check-cfg=cfg(bundled)");
    INPUTS.iter().for_each(|name| println!("cargo::rerun-if-changed=web/{name}"));
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    let Err(error) = bundle(&out.join("web")) else { return println!("cargo::rustc-cfg=bundled") };
    let is_missing = error.kind() == io::ErrorKind::NotFound;
    let why = if is_missing { "npm is not installed".to_owned() } else { error.to_string() };
    format!("building without the console: {why}")
        .lines()
        .for_each(|line| println!("cargo::warning={line}"));
    if is_missing {
        println!("cargo::rerun-if-env-changed=PATH");
        env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .filter(|folder| folder.is_absolute() && folder.is_dir())
            .for_each(|folder| println!("cargo::rerun-if-changed={}", folder.display()));
    } else {
        // A file that is not there makes the next build try again.
        println!("cargo::rerun-if-changed={}", out.join("absent").display());
    }
}
