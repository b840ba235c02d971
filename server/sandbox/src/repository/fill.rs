//! Fills the sandbox's git directory from the user's, before anything runs in it.

use std::io;
use std::path::PathBuf;

use omp_acp_base::disk::Disk;
use omp_acp_policy::repository::refs::is_shown;
use omp_acp_policy::repository::settings::Setting;

use super::directories::GitDirectories;
use super::files::{copy, names_in};
use super::mounts::WritableMounts;
use super::ref_files::{self, RefValue, Refs};

/// A file in the sandbox's git directory. Without it, the directory was wiped, whatever else is there now.
pub const MARK: &str = "omp-acp";
const MARK_TEXT: &str = "This is the sandbox's own git directory. Its commits are carried to the user's.\n";

/// Returns the refs that the sandbox starts with. Nothing is copied from `untrusted`.
pub fn fill(
    directories: &GitDirectories,
    mounts: &WritableMounts,
    untrusted: &[PathBuf],
    disk: Disk,
) -> io::Result<Refs> {
    let GitDirectories {
        users,
        common,
        private,
        settings,
        ..
    } = directories;
    private.write(MARK, MARK_TEXT)?;
    private.make_folder("refs/heads")?;
    private.make_folder("refs/tags")?;
    private.make_folder("info")?;
    private.write("objects/info/alternates", &mounts.alternates)?;
    for path in ["shallow", "info/exclude", "info/attributes"] {
        copy(path, common, private)?;
    }
    copy("info/sparse-checkout", users, private)?;
    copy_index(directories)?;

    let mut more_settings = mounts.settings.clone();
    for file in settings.personal_files(untrusted, disk) {
        private.write(&file.name, file.content)?;
        let inside = users.path().join(file.name);
        more_settings.push(Setting::new(file.key, &inside.to_string_lossy()));
    }
    private.write("config", settings.for_sandbox(&more_settings))?;
    show_worktrees(directories)?;

    let mut refs = directories.users_refs()?;
    refs.retain(|name, value| is_shown(name) && *value != RefValue::Broken);
    ref_files::write(private, &refs)?;
    Ok(refs)
}

/// The sandbox starts with the user's index. Its own never comes back.
fn copy_index(directories: &GitDirectories) -> io::Result<()> {
    for name in names_in(&directories.users, "")? {
        if name == "index" || name.starts_with("sharedindex.") {
            let (file, _) = directories.users.file(&name)?;
            // Git doubts the stamps of files that are as new as the index, so the copy keeps its time.
            let modified = file.metadata()?.modified()?;
            directories.private.write_from(&name, file, Some(modified))?;
        }
    }
    Ok(())
}

/// Tells the sandbox's git which branches are checked out elsewhere, so that it refuses what would not be carried out.
fn show_worktrees(directories: &GitDirectories) -> io::Result<()> {
    for (name, branch) in directories.other_worktrees()? {
        let worktree = directories.private.make_folder(format!("worktrees/{name}"))?;
        worktree.write("HEAD", format!("ref: {branch}\n"))?;
        worktree.write("commondir", "../..\n")?;
        worktree.write("gitdir", format!("/outside-the-sandbox/{name}/.git\n"))?;
        worktree.write("locked", "It is outside the sandbox.")?;
    }
    Ok(())
}
