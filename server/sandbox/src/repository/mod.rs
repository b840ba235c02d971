//! A git directory of the sandbox's own, and the data that passes between it and the user's.
//!
//! Whoever can write a git directory can make git run a program. So the sandbox never sees the user's, and no git
//! outside ever sees the sandbox's. It is filled before the sandbox starts. Once that has ended, only objects and refs
//! are carried out.

mod directories;
mod files;
mod fill;
mod mounts;
mod objects;
mod ref_files;
mod refs;
mod settings;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_base::git_program::Git;
use omp_acp_base::repository::{Repository, top_of};
use omp_acp_base::store::{create_private, short_name};
use omp_acp_base::util::code_span;
use omp_acp_policy::environment::Environment;

use self::directories::GitDirectories;
use self::mounts::{GitMounts, read_only};
use self::ref_files::Refs;
use self::settings::Settings;
use super::mount::Mount;

/// A repository as a sandbox has it.
pub struct SandboxRepository {
    /// They go over the sandbox's directories.
    pub mounts: Vec<Mount>,
    access: Access,
}

enum Access {
    Writable {
        directories: Box<GitDirectories>,
        /// Those that the sandbox started with.
        first_refs: Refs,
    },
    /// With the sentence that tells the user why.
    Unwritable(String),
}

/// What came of carrying a sandbox's commits out.
#[derive(Default)]
pub struct Carried {
    /// What the user is to be told.
    pub notes: Vec<String>,
    /// Something that may be sound is still only in the sandbox's git directory.
    pub is_incomplete: bool,
}

impl Carried {
    fn add_failure(&mut self, cause: &str) {
        self.is_incomplete = true;
        let note = format!("Not all could be carried out of the sandbox: {}.", code_span(cause));
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

impl SandboxRepository {
    /// The repositories that these directories are in, each once. Their copies are made under `folder`, which is new.
    pub fn find_all(
        directories: &[PathBuf],
        folder: &Path,
        environment: &Environment,
        disk: Disk,
    ) -> io::Result<Vec<Self>> {
        let home = environment.home();
        let tops = directories
            .iter()
            .filter_map(|directory| top_of(directory, &home, disk));
        let mut tops: Vec<PathBuf> = tops.map(Path::to_owned).collect();
        tops.sort();
        tops.dedup();
        let mut all = Vec::new();
        let mut confirmed = Vec::new();
        for top in &tops {
            match Repository::at(top, disk) {
                Ok(repository) => confirmed.push(repository),
                Err(_) => all.push(Self::unconfirmed(top, disk)),
            }
        }
        // One git directory may be mounted inside another.
        confirmed.sort_by(|one, other| one.git_directory.cmp(&other.git_directory));
        let visible = [directories, &tops].concat();
        let git = Git::find(environment, &visible, folder, disk);
        for (position, repository) in confirmed.iter().enumerate() {
            let own_folder = folder.join(short_name(repository.git_directory.as_os_str().as_encoded_bytes()));
            create_private(&own_folder, disk)?;
            let mut others = confirmed.clone();
            others.remove(position);
            let git_mounts = GitMounts {
                repository,
                others: &others,
                visible: &visible,
                stand_ins: own_folder.join("stand-ins"),
                git: git.as_ref(),
                disk,
            };
            all.push(Self::open(&git_mounts, &own_folder, environment)?);
        }
        Ok(all)
    }

    fn unconfirmed(top: &Path, disk: Disk) -> Self {
        let entry = top.join(".git");
        let mut mounts = Vec::new();
        if disk.plain_size(&entry).is_some() {
            mounts.push(read_only(&entry));
        }
        let access = Access::Unwritable(format!(
            "Git cannot change {} in the sandbox: its `.git` leads to a repository that does not name it as a work tree.",
            code_span(&top.to_string_lossy())
        ));
        Self { mounts, access }
    }

    fn open(git_mounts: &GitMounts, folder: &Path, environment: &Environment) -> io::Result<Self> {
        let Repository { top, git_directory, .. } = git_mounts.repository;
        let mut opened = match Self::writable(git_mounts, folder, environment) {
            Ok(writable) => writable,
            Err(cause) => Self {
                mounts: git_mounts.read_only()?,
                access: Access::Unwritable(format!(
                    "Git can only read {} in the sandbox: {}.",
                    code_span(&top.to_string_lossy()),
                    code_span(&cause.to_string())
                )),
            },
        };
        if *git_directory != top.join(".git") {
            opened.mounts.push(read_only(&top.join(".git")));
        }
        Ok(opened)
    }

    fn writable(git_mounts: &GitMounts, folder: &Path, environment: &Environment) -> io::Result<Self> {
        let GitMounts { repository, disk, .. } = *git_mounts;
        let Some(git) = git_mounts.git else {
            return Err(io::Error::other("git is not installed"));
        };
        let settings = Settings::read(git, repository, environment, disk)?;
        settings.check_format()?;
        let directories = Box::new(GitDirectories::open(repository, folder, git.clone(), settings, disk)?);
        let writable = git_mounts.writable(&directories)?;
        let first_refs = fill::fill(&directories, &writable, git_mounts.visible, disk)?;
        Ok(Self {
            mounts: writable.mounts,
            access: Access::Writable {
                directories,
                first_refs,
            },
        })
    }

    /// Nothing may be running in the sandbox any more.
    pub fn carry_out(self, carried: &mut Carried, disk: Disk) {
        match self.access {
            Access::Unwritable(note) => carried.notes.push(note),
            Access::Writable {
                directories,
                first_refs,
            } => {
                if let Err(error) = refs::carry_out(&directories, first_refs, carried, disk) {
                    carried.add_failure(&error.to_string());
                }
            }
        }
    }
}
