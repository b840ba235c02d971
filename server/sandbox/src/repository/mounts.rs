//! The mounts that put the sandbox's git directory where the user's is.
//!
//! A mount inside the sandbox's git directory is always at its first level, where the sandbox cannot move it or put a
//! link in its place.

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_base::folder::Folder;
use omp_acp_base::git_program::Git;
use omp_acp_base::repository::{Repository, named_work_tree};
use omp_acp_base::store::{create_private, short_name, write_whole};
use omp_acp_policy::confinement::Files;
use omp_acp_policy::limits;
use omp_acp_policy::repository::settings::{Setting, render};

use super::directories::GitDirectories;
use super::files::{names_in, text_of};
use crate::mount::Mount;

/// Where the user's objects are, in the sandbox's git directory.
const BORROWED: &str = "borrowed";
/// Git LFS looks for `lfs/objects` beside each alternate.
const BORROWED_LFS: &str = "borrowed-lfs";

pub struct GitMounts<'a> {
    pub repository: &'a Repository,
    /// Those of the sandbox's other repositories.
    pub others: &'a [Repository],
    /// What the sandbox sees of the user's files.
    pub visible: &'a [PathBuf],
    /// A folder for what is mounted in the place of the user's files. The sandbox cannot write it.
    pub stand_ins: PathBuf,
    pub git: Option<&'a Git>,
    pub disk: Disk,
}

/// The mounts, and what the sandbox's git directory must say to make use of them.
pub struct WritableMounts {
    pub mounts: Vec<Mount>,
    pub alternates: String,
    pub settings: Vec<Setting>,
}

pub fn read_only(path: &Path) -> Mount {
    Mount::ReadOnly {
        source: path.to_owned(),
        at: path.to_owned(),
    }
}

impl GitMounts<'_> {
    pub fn writable(&self, directories: &GitDirectories) -> io::Result<WritableMounts> {
        let Repository {
            git_directory, common, ..
        } = self.repository;
        let GitDirectories { private, settings, .. } = directories;
        let mut mounts = Vec::new();
        let mut alternates = vec![format!("../{BORROWED}\n")];
        let is_covered = self.others.iter().any(|other| common.starts_with(&other.git_directory));
        if common != git_directory && self.is_visible(common) && !is_covered {
            mounts.push(self.mount_points_at(common)?);
        }
        mounts.push(Mount::Writable {
            source: private.path().to_owned(),
            at: git_directory.clone(),
        });
        let mut inside = vec![(BORROWED, common.join("objects"))];
        if directories.common.has_folder("hooks") {
            inside.push(("hooks", common.join("hooks")));
        }
        let has_modules = directories.users.has_folder("modules");
        if has_modules {
            inside.push(("modules", git_directory.join("modules")));
        }
        if directories.common.has_folder("lfs/objects") {
            let stand_in = self.stand_ins.join(BORROWED_LFS);
            create_private(&stand_in.join("objects"), self.disk)?;
            create_private(&stand_in.join("lfs/objects"), self.disk)?;
            inside.push((BORROWED_LFS, stand_in));
            alternates.push(format!("../{BORROWED_LFS}/objects\n"));
        }
        for (name, source) in inside {
            private.make_folder(name)?;
            let at = git_directory.join(name);
            mounts.push(Mount::ReadOnly { source, at });
        }
        if directories.common.has_folder("lfs/objects") {
            mounts.push(Mount::ReadOnly {
                source: common.join("lfs/objects"),
                at: git_directory.join(BORROWED_LFS).join("lfs/objects"),
            });
        }
        let worktrees = git_directory.join("worktrees");
        if self
            .others
            .iter()
            .any(|other| other.git_directory.starts_with(&worktrees))
        {
            private.make_folder("worktrees")?;
            mounts.push(self.mount_points_at(&worktrees)?);
        }
        if has_modules {
            mounts.extend(self.cleaned_modules(git_directory)?);
        }
        mounts.extend(self.alternates());

        let hooks = settings.hooks(self.disk);
        let mut more = Vec::new();
        if hooks != common.join("hooks") {
            more.push(Setting::new("core.hookspath", &hooks.to_string_lossy()));
            let is_folder = self.disk.folder_inode(&hooks).is_some();
            let holds_project = self.visible.iter().any(|folder| folder.starts_with(&hooks));
            if settings.has_personal_hooks() && is_folder && !self.is_visible(&hooks) && !holds_project {
                mounts.push(read_only(&hooks));
            }
        }
        Ok(WritableMounts {
            mounts,
            alternates: alternates.concat(),
            settings: more,
        })
    }

    /// The user's own git directory, without its secrets.
    pub fn read_only(&self) -> io::Result<Vec<Mount>> {
        let Repository {
            git_directory, common, ..
        } = self.repository;
        let mut mounts = vec![read_only(common)];
        mounts.extend(self.cleaned_settings(common)?);
        if git_directory != common {
            mounts.extend(self.cleaned_settings(git_directory)?);
        }
        mounts.extend(self.cleaned_modules(git_directory)?);
        mounts.extend(self.alternates());
        Ok(mounts)
    }

    fn is_visible(&self, path: &Path) -> bool {
        self.visible.iter().any(|folder| path.starts_with(folder))
    }

    /// Covers a folder with one that has only the places for the git directories below it.
    fn mount_points_at(&self, at: &Path) -> io::Result<Mount> {
        let source = self.stand_in_for(at);
        for repository in self.others.iter().chain([self.repository]) {
            if let Ok(below) = repository.git_directory.strip_prefix(at) {
                create_private(&source.join(below), self.disk)?;
            }
        }
        let at = at.to_owned();
        Ok(Mount::ReadOnly { source, at })
    }

    fn stand_in_for(&self, path: &Path) -> PathBuf {
        self.stand_ins.join(short_name(path.as_os_str().as_encoded_bytes()))
    }

    fn cleaned_modules(&self, git_directory: &Path) -> io::Result<Vec<Mount>> {
        let folder = Folder::open(git_directory, self.disk)?;
        let mut mounts = Vec::new();
        let mut unexplored = vec!["modules".to_owned()];
        while let Some(path) = unexplored.pop() {
            if folder.file(format!("{path}/HEAD")).is_ok() {
                mounts.extend(self.cleaned_settings(&git_directory.join(&path))?);
                unexplored.push(format!("{path}/modules"));
            } else if path.split('/').count() < limits::GIT_DEPTH {
                unexplored.extend(names_in(&folder, &path)?.iter().map(|name| format!("{path}/{name}")));
            }
        }
        Ok(mounts)
    }

    fn cleaned_settings(&self, git_directory: &Path) -> io::Result<Vec<Mount>> {
        let folder = Folder::open(git_directory, self.disk)?;
        let mut mounts = Vec::new();
        for name in ["config", "config.worktree"] {
            if folder.file(name).is_err() {
                continue;
            }
            let text = text_of(&folder, name).unwrap_or_default();
            let found = self
                .git
                .and_then(|git| git.settings_in(text.as_bytes(), self.disk).ok());
            let mut settings: Vec<Setting> = found.iter().flatten().filter_map(Setting::for_sandbox).collect();
            if let Some(work_tree) = named_work_tree(git_directory, self.disk) {
                settings.push(Setting::new("core.worktree", &work_tree.to_string_lossy()));
            }
            let at = git_directory.join(name);
            let source = self.stand_in_for(&at);
            write_whole(&source, render(&settings).as_bytes(), self.disk)?;
            mounts.push(Mount::ReadOnly { source, at });
        }
        Ok(mounts)
    }

    /// The folders that the user's objects borrow from in turn. Only a repository's `objects` can be one.
    fn alternates(&self) -> Vec<Mount> {
        let mut folders = vec![self.repository.common.join("objects")];
        let mut next = 0;
        while let Some(objects) = folders.get(next).cloned() {
            next += 1;
            let listed = self.disk.text(&objects.join("info/alternates")).unwrap_or_default();
            for line in listed.lines().take(limits::GIT_ALTERNATES) {
                let folder = self.disk.resolve(&objects.join(line));
                let is_objects = folder.ends_with("objects")
                    && self.disk.folder_inode(&folder).is_some()
                    && self.disk.exists(&folder.with_file_name("HEAD"));
                if is_objects && !folders.contains(&folder) && folders.len() <= limits::GIT_ALTERNATES {
                    folders.push(folder);
                }
            }
        }
        // One in another git directory of the sandbox's would be mounted where the sandbox can put a link.
        let repositories = || self.others.iter().chain([self.repository]);
        folders.retain(|folder| !repositories().any(|repository| folder.starts_with(&repository.common)));
        folders.iter().map(|folder| read_only(folder)).collect()
    }
}
