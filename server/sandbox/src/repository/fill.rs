//! Makes the copy's git directory from the user's.

use std::io;
use std::path::Path;

use omp_acp_base::disk::Disk;
use omp_acp_base::folder::Folder;
use omp_acp_base::git_program::Git;
use omp_acp_policy::environment::Environment;
use omp_acp_policy::repository::settings::Setting;

use super::files::{copy, names_in};
use super::ref_files::{self, RefValue};
use super::settings::Settings;
use super::users::GitFolders;
use super::{CopiedRepository, UsersRepository, objects};

impl UsersRepository {
    /// `git_directory` is empty.
    pub fn copy_into(&self, git_directory: &Folder, lent: &Path, disk: Disk) -> io::Result<CopiedRepository> {
        let GitFolders {
            repository,
            own,
            common,
        } = &self.folders;
        for folder in ["refs/heads", "refs/tags", "info", "hooks"] {
            git_directory.make_folder(folder)?;
        }
        // The refs and the index come first, so that every object which they name is lent.
        let mut refs = self.folders.refs()?;
        refs.retain(|_, value| *value != RefValue::Broken);
        ref_files::write(git_directory, &refs)?;
        for name in names_in(own, "")? {
            if name == "index" || name.starts_with("sharedindex.") {
                copy(&name, own, git_directory)?;
            }
        }
        objects::lend(&self.folders, git_directory, lent, disk)?;
        for path in ["shallow", "info/exclude", "info/attributes"] {
            copy(path, common, git_directory)?;
        }
        copy("info/sparse-checkout", own, git_directory)?;

        // Each copied file has the size and the time that the index knows, and another inode.
        let mut more = vec![
            Setting::new("core.checkstat", "minimal"),
            Setting::new("core.trustctime", "false"),
        ];
        more.extend(self.copy_hooks(git_directory, disk)?);
        git_directory.write("config", self.settings.for_sandbox(&more))?;
        Ok(CopiedRepository {
            base: refs.clone(),
            users: refs.clone(),
            seen: refs,
            ..CopiedRepository::new(&repository.top)
        })
    }

    /// Returns the setting that names them, if they are among the project's files.
    fn copy_hooks(&self, git_directory: &Folder, disk: Disk) -> io::Result<Option<Setting>> {
        let repository = &self.folders.repository;
        let hooks = self.hooks(disk);
        let is_usual = hooks == repository.common.join("hooks");
        if !is_usual && let Ok(in_project) = hooks.strip_prefix(&repository.top) {
            return Ok(Some(Setting::new("core.hookspath", &in_project.to_string_lossy())));
        }
        // A repository could name any folder of the user's.
        if (is_usual || self.settings.is_users("core.hookspath"))
            && let Ok(hooks) = Folder::open(&hooks, disk)
        {
            let copied = git_directory.folder("hooks")?;
            for name in names_in(&hooks, "")?.iter().filter(|name| !name.ends_with(".sample")) {
                match hooks.link_target(name) {
                    Ok(target) => copied.make_link(Path::new(name), &target)?,
                    Err(_) => copy(name, &hooks, &copied)?,
                }
            }
        }
        Ok(None)
    }
}

/// Writes the harmless part of the user's own git settings into the sandbox's home.
pub fn give_personal_settings(git: &Git, environment: &Environment, home: &Folder, disk: Disk) -> io::Result<()> {
    // With damaged settings the user's own git does not work either.
    let Ok(settings) = Settings::read(git, Path::new("/dev/null"), environment, disk) else {
        return Ok(());
    };
    let folder = home.make_folder(".config/git")?;
    folder.write("config", settings.for_sandbox(&[]))?;
    for (key, name) in [("core.excludesfile", "ignore"), ("core.attributesfile", "attributes")] {
        if let Ok(content) = disk.read(&settings.personal_file(key, name)) {
            folder.write(name, content)?;
        }
    }
    Ok(())
}
