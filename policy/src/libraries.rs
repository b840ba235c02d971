//! The sources of dependencies, which a read-only thread may read.

use std::path::PathBuf;

use crate::environment::Environment;

/// Only the folders of sources: the credentials and the addresses of registries are beside them.
pub fn folders(environment: &Environment) -> Vec<PathBuf> {
    let home = environment.home();
    let named = |variable: &str| environment.path(variable).filter(|path| path.is_absolute());
    let cargo = named("CARGO_HOME").unwrap_or(home.join(".cargo"));
    let rustup = named("RUSTUP_HOME").unwrap_or(home.join(".rustup"));
    let mut folders = vec![
        cargo.join("registry/src"),
        cargo.join("git/checkouts"),
        rustup.join("toolchains"),
        go(environment),
    ];
    folders.retain(|folder| !home.starts_with(folder));
    folders
}

/// Go keeps its clones, with their addresses, among the sources.
pub fn closed(environment: &Environment) -> PathBuf {
    go(environment).join("cache")
}

fn go(environment: &Environment) -> PathBuf {
    let first_workspace = environment
        .get("GOPATH")
        .and_then(|paths| std::env::split_paths(paths).next());
    let in_workspace = first_workspace.map(|folder| folder.join("pkg/mod"));
    match environment.path("GOMODCACHE").or(in_workspace) {
        Some(cache) if cache.is_absolute() => cache,
        _ => environment.home().join("go/pkg/mod"),
    }
}
