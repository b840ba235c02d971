//! The user's git settings for one repository, or for none.

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_base::git_program::{Git, ScopedSetting};
use omp_acp_policy::environment::Environment;
use omp_acp_policy::repository::settings::{Setting, render};

pub struct Settings {
    pub found: Vec<ScopedSetting>,
    environment: Environment,
}

impl Settings {
    pub fn read(git: &Git, git_directory: &Path, environment: &Environment, disk: Disk) -> io::Result<Self> {
        Ok(Self {
            found: git.settings(git_directory, environment, disk)?,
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

    /// The path that a setting names. A relative one starts at `base`.
    pub fn path(&self, key: &str, base: &Path) -> Option<PathBuf> {
        let value = self.value(key)?;
        Some(match value.strip_prefix("~/") {
            Some(rest) => self.environment.home().join(rest),
            None => base.join(value),
        })
    }

    /// Whether the user has set it, and not the repository, which may be a stranger's.
    pub fn is_users(&self, key: &str) -> bool {
        self.last(key).is_some_and(|found| found.is_users)
    }

    /// The file that a setting names, or else the usual one.
    pub fn personal_file(&self, key: &str, usual_name: &str) -> PathBuf {
        let home = self.environment.home();
        let folder = self.environment.path("XDG_CONFIG_HOME").unwrap_or(home.join(".config"));
        self.path(key, &home).unwrap_or(folder.join("git").join(usual_name))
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
