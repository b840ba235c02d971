//! Where the usual toolchains keep their programs and their caches.

use std::path::{Path, PathBuf};

use super::{Content, Draft};

/// What a toolchain's usual folder lies in.
#[derive(Clone, Copy)]
enum Parent {
    Home,
    Data,
    Cache,
    Config,
}

/// One folder of a toolchain. Only the parts that are named get in, so a credential beside them does not.
pub(super) struct ToolchainFolder {
    /// It moves the folder.
    pub variable: Option<&'static str>,
    parent: Parent,
    usual: &'static str,
    programs: &'static [&'static str],
    caches: &'static [&'static str],
    /// Programs that the tool fetches by itself. A project may link to them, so they never start empty.
    downloads: &'static [&'static str],
}

const WHOLE: &[&str] = &[""];

const fn usually(parent: Parent, usual: &'static str) -> ToolchainFolder {
    ToolchainFolder {
        variable: None,
        parent,
        usual,
        programs: &[],
        caches: &[],
        downloads: &[],
    }
}

impl ToolchainFolder {
    const fn or(mut self, variable: &'static str) -> Self {
        self.variable = Some(variable);
        self
    }

    const fn programs(mut self, parts: &'static [&'static str]) -> Self {
        self.programs = parts;
        self
    }

    const fn caches(mut self, parts: &'static [&'static str]) -> Self {
        self.caches = parts;
        self
    }

    const fn downloads(mut self, parts: &'static [&'static str]) -> Self {
        self.downloads = parts;
        self
    }

    /// Where the user's variables say that it is.
    pub fn path(&self, draft: &Draft) -> PathBuf {
        if let Some(moved) = self.variable.and_then(|name| draft.variable(name)) {
            return moved;
        }
        let moved_or = |name: &str, usual: &str| draft.variable(name).unwrap_or_else(|| draft.home.join(usual));
        let parent = match self.parent {
            Parent::Home => draft.home.clone(),
            Parent::Data => moved_or("XDG_DATA_HOME", ".local/share"),
            Parent::Cache => moved_or("XDG_CACHE_HOME", ".cache"),
            Parent::Config => moved_or("XDG_CONFIG_HOME", ".config"),
        };
        parent.join(self.usual)
    }
}

pub(super) const CARGO: ToolchainFolder = usually(Parent::Home, ".cargo")
    .or("CARGO_HOME")
    .programs(&["bin", "env"])
    .caches(&["registry", "git"]);
const PNPM: ToolchainFolder = usually(Parent::Data, "pnpm")
    .or("PNPM_HOME")
    .programs(WHOLE)
    .caches(&["store"]);
const MAVEN: ToolchainFolder = usually(Parent::Home, ".m2").caches(&["repository", "wrapper"]);
const GRADLE: ToolchainFolder = usually(Parent::Home, ".gradle")
    .or("GRADLE_USER_HOME")
    .caches(&["caches/modules-2", "wrapper"])
    .downloads(&["jdks"]);

#[rustfmt::skip]
pub(super) const FOLDERS: &[ToolchainFolder] = &[
    usually(Parent::Home, ".cache").or("XDG_CACHE_HOME"),
    usually(Parent::Home, ".local/share").or("XDG_DATA_HOME"),
    usually(Parent::Home, ".local").or("PYTHONUSERBASE").programs(&["bin", "lib", "pipx/venvs", "pipx/shared"]),
    // Rust
    CARGO,
    usually(Parent::Home, ".rustup").or("RUSTUP_HOME").programs(&["toolchains", "settings.toml"]),
    // JavaScript
    usually(Parent::Home, ".nvm").or("NVM_DIR").programs(&["versions", "alias", "nvm.sh", "nvm-exec"]),
    usually(Parent::Data, "fnm").or("FNM_DIR").programs(WHOLE),
    usually(Parent::Home, ".fnm").programs(WHOLE),
    usually(Parent::Home, ".volta").or("VOLTA_HOME").programs(&["bin", "tools", "layout.v3", "layout.v4"]),
    usually(Parent::Home, ".nodenv").or("NODENV_ROOT").programs(WHOLE),
    usually(Parent::Home, ".bun").or("BUN_INSTALL").programs(&["bin", "install/global"]).caches(&["install/cache"]),
    usually(Parent::Home, ".deno").or("DENO_INSTALL").programs(&["bin"]),
    usually(Parent::Cache, "deno").or("DENO_DIR").caches(&["deps", "remote", "npm"]),
    usually(Parent::Home, ".npm").or("npm_config_cache").caches(&["_cacache"]),
    usually(Parent::Home, ".npm").or("NPM_CONFIG_CACHE").caches(&["_cacache"]),
    PNPM,
    usually(Parent::Cache, "pnpm").caches(WHOLE),
    usually(Parent::Cache, "yarn").or("YARN_CACHE_FOLDER").caches(WHOLE),
    usually(Parent::Home, ".yarn").programs(&["bin"]).caches(&["berry/cache"]),
    usually(Parent::Cache, "node/corepack").or("COREPACK_HOME").caches(WHOLE),
    usually(Parent::Cache, "node-gyp").caches(WHOLE),
    usually(Parent::Cache, "ms-playwright").or("PLAYWRIGHT_BROWSERS_PATH").downloads(WHOLE),
    // Python
    usually(Parent::Home, ".pyenv").or("PYENV_ROOT").programs(WHOLE),
    usually(Parent::Data, "uv/python").or("UV_PYTHON_INSTALL_DIR").downloads(WHOLE),
    usually(Parent::Data, "uv/tools").or("UV_TOOL_DIR").programs(WHOLE),
    usually(Parent::Cache, "uv").or("UV_CACHE_DIR").caches(WHOLE),
    usually(Parent::Cache, "pip").or("PIP_CACHE_DIR").caches(WHOLE),
    usually(Parent::Cache, "pypoetry").or("POETRY_CACHE_DIR").caches(WHOLE),
    usually(Parent::Data, "pypoetry").or("POETRY_HOME").programs(&["bin", "venv"]),
    usually(Parent::Data, "pipx").or("PIPX_HOME").programs(&["venvs", "shared"]),
    usually(Parent::Home, "miniconda3").programs(WHOLE),
    usually(Parent::Home, "anaconda3").programs(WHOLE),
    usually(Parent::Home, "miniforge3").programs(WHOLE),
    usually(Parent::Home, "micromamba").or("MAMBA_ROOT_PREFIX").programs(WHOLE),
    usually(Parent::Home, ".conda").programs(&["envs"]),
    // Go
    usually(Parent::Home, "go").or("GOPATH").programs(&["bin"]).caches(&["pkg/mod", "pkg/sumdb"]),
    usually(Parent::Home, "go/pkg/mod").or("GOMODCACHE").caches(WHOLE),
    usually(Parent::Cache, "go-build").or("GOCACHE").caches(WHOLE),
    // Java
    usually(Parent::Home, ".sdkman").or("SDKMAN_DIR").programs(&["candidates"]),
    MAVEN,
    GRADLE,
    // Ruby
    usually(Parent::Home, ".rbenv").or("RBENV_ROOT").programs(WHOLE),
    usually(Parent::Home, ".gem").programs(&["ruby"]),
    usually(Parent::Data, "gem").programs(&["ruby"]),
    // Managers of many toolchains
    usually(Parent::Data, "mise").or("MISE_DATA_DIR").programs(&["installs", "shims", "plugins"]),
    usually(Parent::Home, ".asdf").or("ASDF_DATA_DIR").programs(WHOLE),
    usually(Parent::Home, ".tool-versions").programs(WHOLE),
    usually(Parent::Config, "yarn/global").programs(&["node_modules"]),
];

/// Some installers are given this as their folder, though it holds much else.
const SHARED_PREFIX: &str = "/usr/local";
/// An installation can have these at its top.
const CREDENTIALS: &[&str] = &[".condarc", ".mambarc", ".npmrc", "etc/npmrc", "pip.conf"];
/// Where a sandbox without overlays can read the user's caches.
const SECOND_CACHES: &str = "/var/cache/omp-acp";

pub(super) fn add(draft: &mut Draft) {
    for folder in FOLDERS {
        let named = folder.path(draft);
        let Some(real) = draft.real(&named) else {
            continue;
        };
        let is_in_own_home = named == real && real.starts_with(&draft.home);
        if !is_in_own_home && draft.may_show(&real) {
            draft.link(&named, &real);
            // A tool writes its locks and logs beside the parts that it is given.
            if folder.programs != WHOLE && real != Path::new(SHARED_PREFIX) {
                draft.mounts.entry(real.clone()).or_insert(Content::Own);
            }
        }
        for part in folder.programs {
            draft.show(&within(&real, part));
        }
        if folder.programs == WHOLE {
            hide_credentials(draft, &real);
        }
        for part in folder.caches {
            add_cache(draft, &within(&real, part));
        }
        for part in folder.downloads {
            if draft.spec.has_overlays {
                add_cache(draft, &within(&real, part));
            } else {
                draft.show(&within(&real, part));
            }
        }
    }
    name_pnpm_store(draft);
    if !draft.spec.has_overlays {
        add_second_caches(draft);
    }
}

/// Left to itself, pnpm passes over a store from which it cannot make a hard link, and none crosses a mount.
/// npm warns of the first variable, so a user who has no store does not get it.
fn name_pnpm_store(draft: &mut Draft) {
    let store = PNPM.path(draft).join("store");
    if real_cache(draft, &store).is_some() {
        for name in ["npm_config_store_dir", "pnpm_config_store_dir"] {
            draft.variables.insert(name, store.to_string_lossy().into_owned());
        }
    }
}

/// Maven and Gradle can look in a read-only cache for what their own lacks.
fn add_second_caches(draft: &mut Draft) {
    let maven = Path::new(SECOND_CACHES).join("maven");
    if let Some(real) = real_cache(draft, &MAVEN.path(draft).join("repository")) {
        draft.put(&maven, Content::ReadOnly(real));
        let option = format!("-Dmaven.repo.local.tail={}", maven.display());
        draft.variables.insert("MAVEN_OPTS", option);
    }
    let gradle = Path::new(SECOND_CACHES).join("gradle");
    if let Some(real) = real_cache(draft, &GRADLE.path(draft).join("caches/modules-2")) {
        draft.put(&gradle.join("modules-2"), Content::ReadOnly(real));
        draft
            .variables
            .insert("GRADLE_RO_DEP_CACHE", gradle.display().to_string());
    }
}

pub(super) fn hide_credentials(draft: &mut Draft, installation: &Path) {
    for name in CREDENTIALS {
        draft.hide(&installation.join(name));
    }
}

/// Where a cache is, if the sandbox may have it.
fn real_cache(draft: &Draft, named: &Path) -> Option<PathBuf> {
    let real = draft.real(named)?;
    let is_folder = draft.files.facts(&real).is_some_and(|facts| facts.is_folder);
    // The thread could move such a path within its own layer, from under the mount that is meant for it.
    let mut mounted = draft
        .spec
        .closed
        .iter()
        .chain(draft.spec.directories)
        .chain(&draft.secrets);
    let holds_a_mount = mounted.any(|path| path.starts_with(&real));
    if !is_folder || holds_a_mount || !draft.may_show(&real) {
        return None;
    }
    Some(real)
}

fn add_cache(draft: &mut Draft, named: &Path) {
    let Some(real) = real_cache(draft, named) else {
        return;
    };
    draft.link(named, &real);
    if draft.spec.has_overlays {
        draft.put(&real, Content::Cache);
    } else {
        draft.put(&real, Content::Own);
    }
}

/// `join` would end the path with a slash where the part is the whole.
fn within(folder: &Path, part: &str) -> PathBuf {
    folder.join(part).components().collect()
}
