//! The user's git settings for one repository.

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_base::git_program::{Git, ScopedSetting};
use omp_acp_base::repository::Repository;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::repository::settings::{Setting, render};

/// Files of the user's own that the sandbox gets a copy of: the key that names each, and its usual name.
const PERSONAL_FILES: [(&str, &str); 2] = [("core.excludesfile", "ignore"), ("core.attributesfile", "attributes")];

pub struct PersonalFile {
    /// The setting that names it.
    pub key: &'static str,
    /// Of its copy in the sandbox's git directory.
    pub name: String,
    pub content: Vec<u8>,
}

pub struct Settings {
    found: Vec<ScopedSetting>,
    repository: Repository,
    environment: Environment,
}

impl Settings {
    pub fn read(git: &Git, repository: &Repository, environment: &Environment, disk: Disk) -> io::Result<Self> {
        Ok(Self {
            found: git.settings(&repository.git_directory, environment, disk)?,
            repository: repository.clone(),
            environment: environment.clone(),
        })
    }

    fn last(&self, key: &str) -> Option<&ScopedSetting> {
        self.found.iter().rfind(|found| found.setting.key == key)
    }

    pub fn value(&self, key: &str) -> Option<&str> {
        self.last(key).map(|found| found.setting.value.as_str())
    }

    pub fn is_on(&self, key: &str) -> bool {
        let value = self.value(key).unwrap_or_default().to_lowercase();
        matches!(value.as_str(), "true" | "yes" | "on" | "1")
    }

    /// Fails unless the repository is stored in a way that we can carry commits into.
    pub fn check_format(&self) -> io::Result<()> {
        // Git lists none of the settings of a repository that it cannot use.
        if self.found.iter().all(|found| found.is_users) {
            return Err(io::Error::other("git does not know its format"));
        }
        for ScopedSetting { setting, .. } in &self.found {
            if setting.is_unknown_format() {
                let cause = format!("{} = {} is not supported", setting.key, setting.value);
                return Err(io::Error::other(cause));
            }
        }
        Ok(())
    }

    /// A name and an address, as a reflog has them.
    pub fn identity(&self) -> (String, String) {
        let clean = |key| {
            let value = self.value(key).filter(|value| !value.is_empty());
            value.unwrap_or("sandbox").replace(['<', '>', '\n', '\t'], "")
        };
        (clean("user.name"), clean("user.email"))
    }

    fn expand(&self, value: &str, base: &Path) -> PathBuf {
        match value.strip_prefix("~/") {
            Some(rest) => self.environment.home().join(rest),
            None => base.join(value),
        }
    }

    /// The real folder that the user's git takes hooks from.
    pub fn hooks(&self, disk: Disk) -> PathBuf {
        match self.value("core.hookspath") {
            Some(value) => disk.resolve(&self.expand(value, &self.repository.top)),
            None => disk.resolve(&self.repository.common.join("hooks")),
        }
    }

    /// Whether the user chose that folder, and not the repository, which could name any.
    pub fn has_personal_hooks(&self) -> bool {
        self.last("core.hookspath").is_some_and(|found| found.is_users)
    }

    fn personal_folder(&self) -> PathBuf {
        let folder = self.environment.path("XDG_CONFIG_HOME");
        let folder = folder.unwrap_or_else(|| self.environment.home().join(".config"));
        folder.join("git")
    }

    fn personal_file(&self, key: &str, usual_name: &str) -> Option<PathBuf> {
        let Some(found) = self.last(key) else {
            return Some(self.personal_folder().join(usual_name));
        };
        found
            .is_users
            .then(|| self.expand(&found.setting.value, &self.repository.top))
    }

    pub fn personal_files(&self, untrusted: &[PathBuf], disk: Disk) -> Vec<PersonalFile> {
        let mut files = Vec::new();
        for (key, name) in PERSONAL_FILES {
            let Some(path) = self.personal_file(key, name) else {
                continue;
            };
            // The sandbox could make it a link to a secret.
            let is_untrusted = untrusted.iter().any(|folder| path.starts_with(folder));
            if !is_untrusted && let Ok(content) = disk.read(&path) {
                let name = format!("personal-{name}");
                files.push(PersonalFile { key, name, content });
            }
        }
        files
    }

    /// The text of the sandbox's `config`. `more` wins over the user's.
    pub fn for_sandbox(&self, more: &[Setting]) -> String {
        let allowed = self.found.iter().filter_map(|found| found.setting.for_sandbox());
        let mut settings: Vec<Setting> = allowed.collect();
        settings.push(Setting::new("gc.auto", "0"));
        settings.push(Setting::new("maintenance.auto", "false"));
        settings.extend_from_slice(more);
        render(&settings)
    }
}
