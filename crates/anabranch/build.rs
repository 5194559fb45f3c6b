//! Row locks need SQLite's pre-update hook, which only a flag compiles in. Our `.cargo/config.toml`
//! sets it, but a program in another workspace may not, and must still link.

fn main() {
    println!("cargo::rerun-if-env-changed=LIBSQLITE3_FLAGS");
    println!("cargo::rustc-check-cfg=cfg(preupdate_hook)");
    if std::env::var("LIBSQLITE3_FLAGS").is_ok_and(|it| it.contains("ENABLE_PREUPDATE_HOOK")) {
        println!("cargo::rustc-cfg=preupdate_hook");
    }
}
