//! The git directories that an exchange works with, and the ways to run git on them.

use std::io;
use std::path::Path;

use omp_acp_base::disk::Disk;
use omp_acp_base::git_program::Git;
use omp_acp_base::store::create_private;
use omp_acp_policy::repository::settings::{Setting, render};

use super::folder::Folder;
use super::place::Place;
use super::settings::Settings;

pub struct Sides {
    /// The user's, as in [`Place`].
    pub users: Folder,
    pub common: Folder,
    /// The sandbox's. Git is never run on it.
    pub private: Folder,
    /// Ours, with settings that name no program. Git reads the sandbox's data only from copies here.
    pub desk: Folder,
    pub git: Git,
    pub settings: Settings,
}

impl Sides {
    pub fn open(place: &Place, folder: &Path, git: Git, settings: Settings, disk: Disk) -> io::Result<Self> {
        let open_ours = |name: &str| {
            create_private(&folder.join(name), disk)?;
            // The sandbox may have taken away the rights to its own.
            rustix::fs::chmod(folder.join(name), rustix::fs::Mode::RWXU)?;
            Folder::open(&folder.join(name), disk)
        };
        let sides = Self {
            users: Folder::open(&place.git_directory, disk)?,
            common: Folder::open(&place.common, disk)?,
            private: open_ours("git")?,
            desk: open_ours("desk")?,
            git,
            settings,
        };
        if !sides.common.has_folder("objects") || !sides.common.has_folder("refs") {
            return Err(io::Error::other("its `objects` or `refs` is not a plain folder"));
        }
        sides.furnish_desk()?;
        Ok(sides)
    }

    fn furnish_desk(&self) -> io::Result<()> {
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
        self.desk.make("refs")?;
        self.desk.make("objects/pack")?;
        self.desk.set("HEAD", Some(b"ref: refs/heads/none\n"))?;
        self.desk.set("config", Some(render(&settings).as_bytes()))
    }

    /// The id that stands for no object.
    pub fn zeros(&self) -> String {
        let is_sha256 = self.settings.value("extensions.objectformat") == Some("sha256");
        "0".repeat(if is_sha256 { 64 } else { 40 })
    }

    /// At the desk, which borrows the user's objects.
    pub fn with_both_stores(&self) -> Git {
        let users = self.common.path().join("objects");
        let escaped = users.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"");
        let git = self.git.clone().with("GIT_DIR", self.desk.path());
        git.with("GIT_ALTERNATE_OBJECT_DIRECTORIES", format!("\"{escaped}\""))
    }

    /// At the desk, but with only the user's objects, which it may add to.
    pub fn with_users_store(&self) -> Git {
        let git = self.git.clone().with("GIT_DIR", self.desk.path());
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
