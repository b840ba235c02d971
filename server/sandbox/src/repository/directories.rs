//! The git directories that data passes between, and the ways to run git on them.

use std::io;
use std::path::Path;

use omp_acp_base::disk::{Disk, about};
use omp_acp_base::folder::Folder;
use omp_acp_base::git_program::Git;
use omp_acp_base::repository::Repository;
use omp_acp_base::store::create_private;
use omp_acp_policy::repository::refs;
use omp_acp_policy::repository::settings::{Setting, render};

use super::files::{names_in, text_of};
use super::ref_files::{self, HEAD, Refs};
use super::settings::Settings;

pub struct GitDirectories {
    /// The user's, as in [`Repository`].
    pub users: Folder,
    pub common: Folder,
    /// The sandbox's. Git is never run on it.
    pub private: Folder,
    /// Ours, with settings that name no program. Git reads the sandbox's data only from copies here.
    pub quarantine: Folder,
    pub git: Git,
    pub settings: Settings,
}

impl GitDirectories {
    pub fn open(repository: &Repository, folder: &Path, git: Git, settings: Settings, disk: Disk) -> io::Result<Self> {
        let open = |path: &Path| Folder::open(path, disk).map_err(about(path));
        let make = |name: &str| {
            create_private(&folder.join(name), disk)?;
            open(&folder.join(name))
        };
        let directories = Self {
            users: open(&repository.git_directory)?,
            common: open(&repository.common)?,
            private: make("git")?,
            quarantine: make("quarantine")?,
            git,
            settings,
        };
        if !directories.common.has_folder("objects") || !directories.common.has_folder("refs") {
            return Err(io::Error::other("its `objects` or `refs` is not a plain folder"));
        }
        directories.set_up_quarantine()?;
        Ok(directories)
    }

    fn set_up_quarantine(&self) -> io::Result<()> {
        let mut settings = vec![
            Setting::new("core.repositoryformatversion", "1"),
            Setting::new("core.splitindex", "false"),
        ];
        for key in [
            "extensions.objectformat",
            "core.sharedrepository",
            "core.filemode",
            "core.autocrlf",
        ] {
            settings.extend(self.settings.value(key).map(|value| Setting::new(key, value)));
        }
        self.quarantine.make_folder("refs")?;
        self.quarantine.make_folder("objects/pack")?;
        self.quarantine.write("HEAD", "ref: refs/heads/none\n")?;
        self.quarantine.write("config", render(&settings))
    }

    pub fn users_refs(&self) -> io::Result<Refs> {
        // Git packs a ref and then removes its file, so the files are read first.
        let loose = ref_files::loose(&self.common)?;
        let mut refs = ref_files::packed(&self.common)?.unwrap_or_default();
        refs.extend(loose);
        refs.insert(HEAD.to_owned(), ref_files::head(&self.users));
        Ok(refs)
    }

    /// The other worktrees that share the user's refs: each one's name, and its branch.
    pub fn other_worktrees(&self) -> io::Result<Vec<(String, String)>> {
        let mut folders = Vec::new();
        if !self.settings.is_on("core.bare") {
            folders.push(("main-worktree".to_owned(), String::new()));
        }
        for name in names_in(&self.common, "worktrees")? {
            let prefix = format!("worktrees/{name}/");
            folders.push((name, prefix));
        }
        let mut found = Vec::new();
        for (name, prefix) in folders {
            if self.common.path().join(&prefix) == self.users.path() {
                continue;
            }
            for file in [HEAD, "rebase-merge/head-name", "rebase-apply/head-name"] {
                let text = text_of(&self.common, &format!("{prefix}{file}")).unwrap_or_default();
                let branch = text.trim_start_matches("ref: ");
                if refs::is_valid(branch) {
                    found.push((name.clone(), branch.to_owned()));
                }
            }
        }
        Ok(found)
    }

    /// The id that stands for no object.
    pub fn zeros(&self) -> String {
        let is_sha256 = self.settings.value("extensions.objectformat") == Some("sha256");
        "0".repeat(if is_sha256 { 64 } else { 40 })
    }

    /// In the quarantine, which borrows the user's objects.
    pub fn with_both_stores(&self) -> Git {
        let users = self.common.path().join("objects");
        let escaped = users.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"");
        let git = self.git.clone().with("GIT_DIR", self.quarantine.path());
        git.with("GIT_ALTERNATE_OBJECT_DIRECTORIES", format!("\"{escaped}\""))
    }

    /// In the quarantine, but with only the user's objects, which it may add to.
    pub fn with_users_store(&self) -> Git {
        let git = self.git.clone().with("GIT_DIR", self.quarantine.path());
        git.with("GIT_OBJECT_DIRECTORY", self.common.path().join("objects"))
    }

    /// In the user's git directory. Only refs are changed this way.
    pub fn for_users_refs(&self, disk: Disk) -> io::Result<Git> {
        let (name, address) = self.settings.identity();
        let git = self.git.in_repository(self.users.path(), disk)?;
        Ok(git
            .with("GIT_COMMITTER_NAME", name)
            .with("GIT_COMMITTER_EMAIL", address))
    }
}
