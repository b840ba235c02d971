//! What a sandbox sees of the user's toolchains and of their settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::{Facts, Files};
use omp_acp_policy::environment::Environment;
use omp_acp_policy::mounts::{Content, View, ViewSpec, variables};

const HOME: &str = "/home/me";

/// The files in a home, each with its text.
struct Home<'a>(&'a [(&'a str, &'a str)]);

fn in_home(name: &str) -> PathBuf {
    Path::new(HOME).join(name)
}

impl Files for Home<'_> {
    fn canonical(&self, path: &Path) -> Option<PathBuf> {
        let exists = self.0.iter().any(|(name, _)| in_home(name).starts_with(path));
        exists.then(|| path.to_owned())
    }

    fn text(&self, path: &Path) -> Option<String> {
        let (_, text) = self.0.iter().find(|(name, _)| in_home(name) == path)?;
        Some((*text).to_owned())
    }

    fn facts(&self, path: &Path) -> Option<Facts> {
        self.canonical(path)?;
        Some(Facts {
            is_folder: self.text(path).is_none(),
            is_special: false,
            is_executable: false,
            has_other_names: false,
        })
    }
}

struct Seen {
    mounts: BTreeMap<PathBuf, Content>,
    variables: BTreeMap<String, String>,
}

fn seen(files: &[(&str, &str)], has_overlays: bool) -> Seen {
    let environment = Environment::default().with([("HOME".into(), HOME.into())]);
    let spec = ViewSpec {
        environment: &environment,
        directories: &[],
        readable: &[],
        agents_files: &[],
        closed: &[],
        overrides: &[],
        has_overlays,
    };
    let view = View::of(&spec, &Home(files));
    Seen {
        variables: variables::of(&environment, &view),
        mounts: view.mounts,
    }
}

#[test]
fn without_overlays_downloaded_programs_stay_and_the_caches_are_offered_a_second_time() {
    let files = [
        (".local/share/uv/python/one", ""),
        (".gradle/jdks/one", ""),
        (".cache/ms-playwright/one", ""),
        (".gradle/caches/modules-2/one", ""),
        (".m2/repository/one", ""),
    ];
    let with = seen(&files, true);
    let without = seen(&files, false);
    for name in [".local/share/uv/python", ".gradle/jdks", ".cache/ms-playwright"] {
        let path = in_home(name);
        assert_eq!(with.mounts[&path], Content::Cache);
        assert_eq!(without.mounts[&path], Content::ReadOnly(path.clone()));
    }
    let maven = without.variables["MAVEN_OPTS"].strip_prefix("-Dmaven.repo.local.tail=");
    let gradle = Path::new(&without.variables["GRADLE_RO_DEP_CACHE"]).join("modules-2");
    for (name, second) in [
        (".m2/repository", Path::new(maven.unwrap())),
        (".gradle/caches/modules-2", &gradle),
    ] {
        assert_eq!(without.mounts[&in_home(name)], Content::Own);
        assert_eq!(without.mounts[second], Content::ReadOnly(in_home(name)));
        assert_eq!(with.mounts.get(second), None);
    }
}

#[test]
fn pnpms_store_is_named_if_the_user_has_one() {
    let with = seen(&[(".local/share/pnpm/store/v10/one", "")], true);
    let without = seen(&[(".npmrc", "")], true);
    for name in ["npm_config_store_dir", "pnpm_config_store_dir"] {
        assert_eq!(with.mounts[Path::new(&with.variables[name])], Content::Cache);
        assert_eq!(without.variables.get(name), None);
    }
}

const UV: &str = "native-tls = true
[[index]]
name = 'private'
url = 'https://me:word@private.invalid/'
[index.cache-control]
api = 'max-age=600'
[[index]]
name = 'open'
url = 'https://open.invalid/'#word
";

const CARGO: &str = r#"[alias]
long = [
    "build", # word
    "--release",
]
hidden = [
    "--index",
    "https://me:word\u0040private.invalid/",
]
short = "run -- #1 ["
[source."https://me:word@private.invalid/"]
replace-with = "mirror"
[env]
registry = { default = "word" }
[registry]
token = """
[build]
jobs = 1
"""
[build]
jobs = 3
"#;

#[test]
fn settings_are_copied_so_that_they_stay_valid() {
    let uv = "native-tls = true\n\n[[index]]\nname = \"open\"\nurl = \"https://open.invalid/\"\n";
    let cargo = "[alias]\nlong = [\"build\", \"--release\"]\nshort = \"run -- #1 [\"\n\n[build]\njobs = 3\n";
    for (name, text, copy) in [
        (".config/uv/uv.toml", UV, uv),
        (".cargo/config.toml", CARGO, cargo),
        (".cargo/config.toml", "[build]\njobs = 3\ntoken = 'word\n", ""),
        (".npmrc", "_password=['\naudit=false # word\n", "audit=false\n"),
    ] {
        let mounts = seen(&[(name, text)], true).mounts;
        assert_eq!(mounts[&in_home(name)], Content::Text(copy.to_owned()));
    }
}
