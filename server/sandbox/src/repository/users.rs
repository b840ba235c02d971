//! The user's own repository, and the few things that are ever done to it.

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::{Disk, about};
use omp_acp_base::folder::Folder;
use omp_acp_base::git_program::Git;
use omp_acp_base::repository::Repository;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::environment::Environment;

use super::files::{names_in, text_of};
use super::ref_files::{self, HEAD, Refs};
use super::settings::Settings;
use super::{current_branch, is_unfinished};

/// The folders of a repository, which can be read without git.
pub struct GitFolders {
    pub repository: Repository,
    /// It has `HEAD` and the index.
    pub own: Folder,
    pub common: Folder,
}

pub struct UsersRepository {
    pub(super) folders: GitFolders,
    pub(super) settings: Settings,
    /// It runs no hook and no filter.
    git: Git,
}

impl GitFolders {
    pub fn open(top: &Path, disk: Disk) -> io::Result<Self> {
        let repository = Repository::at(top, disk)
            .map_err(|_| io::Error::other("its .git leads to no repository that names it as a work tree"))?;
        let open = |path: &Path| Folder::open(path, disk).map_err(about(path));
        Ok(Self {
            own: open(&repository.git_directory)?,
            common: open(&repository.common)?,
            repository,
        })
    }

    pub fn refs(&self) -> io::Result<Refs> {
        ref_files::read(&self.own, &self.common)
    }
}

impl UsersRepository {
    pub fn open(top: &Path, git: &Git, environment: &Environment, disk: Disk) -> io::Result<Self> {
        let folders = GitFolders::open(top, disk)?;
        let settings = Settings::read(git, &folders.repository.git_directory, environment, disk)?;
        settings.check_format()?;
        let (name, address) = settings.identity();
        let git = git.turning_off_programs(&folders.repository.git_directory, &settings.found)?;
        Ok(Self {
            folders,
            settings,
            git: git
                .with("GIT_COMMITTER_NAME", name)
                .with("GIT_COMMITTER_EMAIL", address),
        })
    }

    pub(super) fn git(&self) -> &Git {
        &self.git
    }

    pub(super) fn run(&self, arguments: &[&str], disk: Disk) -> io::Result<Vec<u8>> {
        self.git.run(arguments).output(disk)
    }

    /// The real folder that the user's git takes hooks from.
    pub(super) fn hooks(&self, disk: Disk) -> PathBuf {
        let Repository { top, common, .. } = &self.folders.repository;
        disk.resolve(
            &self
                .settings
                .path("core.hookspath", top)
                .unwrap_or(common.join("hooks")),
        )
    }

    /// Where its hooks and its settings come from.
    pub fn obeyed(&self, disk: Disk) -> Vec<PathBuf> {
        let hooks = self.hooks(disk);
        // A hook may be a link to one of the project's files.
        let mut paths: Vec<PathBuf> = disk.children(&hooks).map(|hook| disk.resolve(&hook)).collect();
        paths.push(hooks);
        for found in &self.settings.found {
            paths.push(disk.resolve(&found.file));
            // It may not exist yet.
            if let ("include" | "includeif", _, "path") = found.setting.parts() {
                paths.push(disk.resolve(&found.file.with_file_name("").join(&found.setting.value)));
            }
        }
        paths.dedup();
        paths
    }

    pub(super) fn has_checked_out(&self, branch: &str) -> bool {
        self.folders
            .refs()
            .is_ok_and(|refs| current_branch(&refs) == Some(branch))
    }

    /// Whether another work tree has the branch checked out, or any is rebasing it.
    fn is_in_use_elsewhere(&self, branch: &str) -> io::Result<bool> {
        let GitFolders { own, common, .. } = &self.folders;
        let mut prefixes: Vec<String> = names_in(common, "worktrees")?
            .iter()
            .map(|name| format!("worktrees/{name}/"))
            .collect();
        if !self.settings.is_on("core.bare") {
            prefixes.push(String::new());
        }
        for prefix in prefixes {
            for file in [HEAD, "rebase-merge/head-name", "rebase-apply/head-name"] {
                let text = text_of(common, &format!("{prefix}{file}")).unwrap_or_default();
                let is_own_head = file == HEAD && common.path().join(&prefix) == own.path();
                if text.trim_start_matches("ref: ") == branch && !is_own_head {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// The tree of a commit, or the empty one.
    pub(super) fn tree_of(&self, commit: Option<&str>, disk: Disk) -> io::Result<String> {
        match commit {
            Some(id) => Ok(id.to_owned()),
            None => Ok(String::from_utf8_lossy(&self.run(&["mktree"], disk)?).trim().to_owned()),
        }
    }

    /// Fails unless the ref is still at `from`. If it is the current branch, the index moves with it, and no file does.
    pub(super) fn move_ref(&self, name: &str, from: Option<&str>, to: Option<&str>, disk: Disk) -> io::Result<()> {
        let now = self.folders.refs()?;
        if now.get(name).and_then(|value| value.id()) != from {
            return Err(io::Error::other("it has moved meanwhile"));
        }
        if self.is_in_use_elsewhere(name)? {
            return Err(io::Error::other(
                "it is being rebased, or another work tree has it checked out",
            ));
        }
        let old = from.unwrap_or_default();
        let update = || match to {
            Some(id) => self.run(
                &["update-ref", "-m", "omp-acp: apply", "--no-deref", name, id, old],
                disk,
            ),
            None => self.run(&["update-ref", "--no-deref", "-d", name, old], disk),
        };
        if current_branch(&now) != Some(name) {
            return update().map(drop);
        }
        if is_unfinished(&self.folders.own) {
            return Err(io::Error::other("you are in the middle of a merge or a rebase"));
        }
        let (old_tree, new_tree) = (self.tree_of(from, disk)?, self.tree_of(to, disk)?);
        self.run(&["read-tree", "-i", "-m", &old_tree, &new_tree], disk)?;
        if let Err(error) = update() {
            self.run(&["read-tree", "-i", "-m", &new_tree, &old_tree], disk)?;
            return Err(error);
        }
        Ok(())
    }
}
