//! The settings that the tool's git is given. It reads the repository's own, and never the user's files of settings.

use std::path::PathBuf;

use omp_acp_base::git_program::ScopedSetting;
use omp_acp_policy::confinement::Files;

use super::GitContext;
use super::repository::AdmittedRepository;

/// The user's settings that change an answer, and name no program and no file.
const HARMLESS: &[&str] = &[
    "core.abbrev",
    "core.autocrlf",
    "core.checkstat",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.precomposeunicode",
    "core.quotepath",
    "core.symlinks",
    "core.trustctime",
    "diff.algorithm",
    "diff.context",
    "diff.ignoresubmodules",
    "diff.indentheuristic",
    "diff.renamelimit",
    "diff.renames",
    "status.renamelimit",
    "status.renames",
    "status.showuntrackedfiles",
];

/// With another value, each would colour the answer, or read beyond the path that was asked for.
const FIXED: &[&str] = &[
    "advice.sparseIndexExpanded=false",
    "blame.coloring=none",
    "color.diff=false",
    "color.status=false",
    "color.ui=false",
    "core.safecrlf=false",
    "diff.orderFile=/dev/null",
    "diff.submodule=short",
    "log.follow=false",
    "mailmap.blob=",
    "mailmap.file=/dev/null",
    "status.submoduleSummary=false",
];

/// Settings that name a file of patterns, each with the name of its default in the user's folder for git.
const PATTERN_FILES: &[(&str, &str)] = &[("core.excludesfile", "ignore"), ("core.attributesfile", "attributes")];

pub const SKIPPED_COMMITS: &str = "blame.ignorerevsfile";

#[derive(Default)]
pub struct GivenSettings {
    /// Each is `KEY=VALUE`.
    pub settings: Vec<String>,
    /// The files that they name.
    pub files: Vec<PathBuf>,
    /// The keys with which the repository names a file that the thread may not read.
    pub dropped: Vec<&'static str>,
}

pub fn given(repository: &AdmittedRepository, context: &GitContext) -> GivenSettings {
    let mut given = GivenSettings::default();
    given.settings.extend(FIXED.iter().map(ToString::to_string));
    if !context.has_jail {
        // Or else `diff` would write the index.
        given.settings.push("diff.autoRefreshIndex=false".to_owned());
    }
    for key in HARMLESS {
        if let Some(found) = repository.setting(key)
            && found.is_users
        {
            given.settings.push(format!("{key}={}", found.setting.value));
        }
    }
    let environment = &context.environment;
    let defaults = environment
        .path("XDG_CONFIG_HOME")
        .unwrap_or_else(|| environment.home().join(".config"));
    for (key, default) in PATTERN_FILES {
        let mut file = match repository.setting(key) {
            Some(found) => named_file(found, repository, context),
            None => Some(context.disk.resolve(&defaults.join("git").join(default))),
        };
        if file.is_none() {
            given.dropped.push(key);
        }
        file.take_if(|file| context.disk.stamp(file).is_none());
        let file = file.unwrap_or_else(|| "/dev/null".into());
        given.settings.push(format!("{key}={}", file.display()));
        given.files.push(file);
    }
    if let Some(found) = repository.setting(SKIPPED_COMMITS) {
        let file = named_file(found, repository, context);
        given
            .files
            .extend(file.filter(|file| context.disk.stamp(file).is_some()));
    }
    given
}

/// `None` if the repository chose a file that is not the thread's to read.
pub fn named_file(found: &ScopedSetting, repository: &AdmittedRepository, context: &GitContext) -> Option<PathBuf> {
    let value = &found.setting.value;
    let file = match value.strip_prefix("~/") {
        Some(in_home) => context.confinement.home.join(in_home),
        None => repository.top.join(value),
    };
    let file = context.disk.resolve(&file);
    // The user's own relative path names a file of the repository.
    let is_users_file = found.is_users && value.starts_with(['/', '~']);
    if is_users_file || context.confinement.admit(&file, &context.disk).is_ok() {
        return Some(file);
    }
    None
}
