//! Keeps the sandbox's git directory usable, and takes it and the user's through one exchange after another.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::{Disk, Stamp};
use omp_acp_base::util::code_span;
use omp_acp_policy::limits;
use omp_acp_policy::repository::settings::Setting;

use super::base::Base;
use super::refs::Seen;
use super::sides::Sides;
use super::view::Layout;
use super::{ref_files, refs};

/// A file in the sandbox's git directory. Without it, the directory was wiped, whatever else is there now.
const MARK: &str = "omp-acp";
const MARK_TEXT: &[u8] = b"This is the sandbox's own git directory. Its commits are carried to the user's.\n";
/// In the folder of each worktree that stands for one of the user's.
const STAND_IN_REASON: &str = "It is outside the sandbox.";

pub struct Exchanger {
    sides: Sides,
    base: Base,
    base_file: PathBuf,
    alternates: String,
    more_settings: Vec<Setting>,
    personal_files: Vec<(String, Vec<u8>)>,
    /// Of the user's `config` when it was read.
    users_config: Option<Stamp>,
    /// The sandbox's `config` when it was last known to be sound. `None` has it written anew.
    private_config: Option<Vec<u8>>,
    is_unfinished: bool,
}

/// One exchange.
pub struct Round<'a> {
    pub sides: &'a Sides,
    pub base: &'a mut Base,
    /// Whether the sandbox's git directory had its folders.
    pub was_whole: bool,
    pub disk: Disk,
    notes: Vec<String>,
    is_unfinished: bool,
}

impl Round<'_> {
    pub fn tell(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn retry_if_failed(&mut self, result: io::Result<()>) {
        if let Err(error) = result {
            self.is_unfinished = true;
            self.tell(unfinished(&error));
        }
    }
}

fn unfinished(error: &io::Error) -> String {
    let cause = code_span(&error.to_string());
    format!("The sandbox's git directory and the user's are not yet alike: {cause}.")
}

impl Exchanger {
    /// Nothing runs in the sandbox yet.
    pub fn new(sides: Sides, layout: &Layout, folder: &Path, untrusted: &[PathBuf], disk: Disk) -> io::Result<Self> {
        let personal_files = sides.settings.personal_files(untrusted, disk);
        let base_file = folder.join("base.json");
        remove_locks(&sides)?;
        Ok(Self {
            base: Base::read(&base_file, disk),
            base_file,
            alternates: layout.alternates.clone(),
            more_settings: [layout.settings.clone(), sides.settings.naming(&personal_files)].concat(),
            personal_files,
            users_config: disk.stamp(&sides.common.path().join("config")),
            private_config: None,
            is_unfinished: false,
            sides,
        })
    }

    pub fn exchange(&mut self, disk: Disk) -> Vec<String> {
        self.is_unfinished = true;
        self.run_round(disk).unwrap_or_else(|error| vec![unfinished(&error)])
    }

    pub fn is_unfinished(&self) -> bool {
        self.is_unfinished
    }

    fn run_round(&mut self, disk: Disk) -> io::Result<Vec<String>> {
        if !self.sides.users.is_in_place() || !self.sides.common.is_in_place() {
            return Err(io::Error::other("the user's git directory was moved or replaced"));
        }
        self.sides.private.reclaim()?;
        let was_whole = self.mend(disk)?;
        let before = self.base.clone();
        let mut round = Round {
            sides: &self.sides,
            base: &mut self.base,
            was_whole,
            disk,
            notes: Vec::new(),
            is_unfinished: false,
        };
        let exchanged = exchange_data(&mut round);
        round.retry_if_failed(exchanged);
        let mut notes = round.notes;
        self.is_unfinished = round.is_unfinished;
        if self.base != before
            && let Err(error) = self.base.write(&self.base_file, disk)
        {
            notes.push(unfinished(&error));
        }
        Ok(notes)
    }

    /// Puts in place all that only ever passes inward. Returns whether the folders were there.
    fn mend(&mut self, disk: Disk) -> io::Result<bool> {
        if !self.sides.private.has(MARK) {
            self.base = Base::default();
            self.base.write(&self.base_file, disk)?;
            self.private_config = None;
            remove_locks(&self.sides)?;
            copy_index(&self.sides)?;
            self.sides.private.write(MARK, MARK_TEXT)?;
        }
        self.mend_config(disk)?;
        let Sides {
            users,
            common,
            private,
            desk,
            ..
        } = &self.sides;
        let was_whole = private.has_folder("refs/heads") && private.has_folder("objects");
        for folder in ["refs", "refs/heads", "refs/tags", "objects", "objects/info", "info"] {
            private.make_anyway(folder)?;
        }
        private.remove("commondir")?;
        private.set("objects/info/alternates", Some(self.alternates.as_bytes()))?;
        for (name, content) in &self.personal_files {
            private.set(name, Some(content))?;
        }
        let copied = [
            (common, "shallow"),
            (common, "info/exclude"),
            (common, "info/attributes"),
            (users, "info/sparse-checkout"),
        ];
        for (source, name) in copied {
            // The desk remembers what was given, so that the sandbox's own changes last until the user makes one.
            let content = source.read(name, limits::GIT_FILE_BYTES).unwrap_or_default();
            let remembered = format!("given/{name}");
            if content != desk.read(&remembered, limits::GIT_FILE_BYTES)? || !private.has(name) {
                private.set(name, content.as_deref())?;
                desk.set(&remembered, content.as_deref())?;
            }
            if name == "shallow" {
                desk.set(name, content.as_deref())?;
            }
        }
        Ok(was_whole)
    }

    /// The sandbox may change its own settings. They last until the user's change, or until git cannot read them.
    fn mend_config(&mut self, disk: Disk) -> io::Result<()> {
        let sides = &mut self.sides;
        let users_config = disk.stamp(&sides.common.path().join("config"));
        if users_config != self.users_config {
            sides.settings = sides.settings.read_again(&sides.git, disk)?;
            self.users_config = users_config;
            self.private_config = None;
        }
        let present = sides.private.read("config", limits::GIT_FILE_BYTES).unwrap_or_default();
        if let (Some(present), Some(known)) = (present, &self.private_config) {
            let has_settings = || {
                sides
                    .git
                    .settings_in(&present, disk)
                    .is_ok_and(|found| !found.is_empty())
            };
            if present == *known || has_settings() {
                self.private_config = Some(present);
                return Ok(());
            }
        }
        let text = sides.settings.for_sandbox(&self.more_settings);
        sides.private.write("config", text.as_bytes())?;
        self.private_config = Some(text.into_bytes());
        Ok(())
    }
}

fn exchange_data(round: &mut Round) -> io::Result<()> {
    let sides = round.sides;
    let is_bare = sides.settings.is_on("core.bare");
    let worktrees = ref_files::other_worktrees(&sides.common, &sides.users, is_bare)?;
    // They only make git in the sandbox refuse earlier what would not be carried back.
    let _ = show_worktrees(sides, &worktrees);
    let mut seen = Seen::read(round)?;
    let mut checked_out: BTreeSet<String> = worktrees.into_iter().map(|(_, branch)| branch).collect();
    checked_out.extend(ref_files::branch(&seen.users).map(str::to_owned));
    refs::exchange(round, &mut seen, checked_out)
}

/// Tells the sandbox's git which branches are checked out elsewhere.
fn show_worktrees(sides: &Sides, worktrees: &[(String, String)]) -> io::Result<()> {
    let private = &sides.private;
    for name in private.names("worktrees")? {
        let is_stand_in = private.text(&format!("worktrees/{name}/locked")).as_deref() == Some(STAND_IN_REASON);
        if is_stand_in && !worktrees.iter().any(|(listed, _)| *listed == name) {
            for file in ["HEAD", "commondir", "gitdir", "locked", ""] {
                private.remove(format!("worktrees/{name}/{file}").trim_end_matches('/'))?;
            }
        }
    }
    for (name, branch) in worktrees {
        let files = [
            ("HEAD", format!("ref: {branch}\n")),
            ("commondir", "../..\n".to_owned()),
            ("gitdir", format!("/outside-the-sandbox/{name}/.git\n")),
            ("locked", STAND_IN_REASON.to_owned()),
        ];
        for (file, text) in files {
            private.set(&format!("worktrees/{name}/{file}"), Some(text.as_bytes()))?;
        }
    }
    Ok(())
}

/// The sandbox starts with the user's index. Its own never comes back.
fn copy_index(sides: &Sides) -> io::Result<()> {
    for name in sides.users.names(".")? {
        if name == "index" || name.starts_with("sharedindex.") {
            let file = sides.users.file(&name)?;
            // Git doubts the stamps of files that are as new as the index, so the copy keeps its time.
            let modified = file.metadata()?.modified()?;
            sides.private.write_from(&name, file, Some(modified))?;
        }
    }
    Ok(())
}

/// Those that a git in an earlier sandbox left when it was killed.
fn remove_locks(sides: &Sides) -> io::Result<()> {
    let mut folders = ref_files::walk(&sides.private)?.0;
    folders.push(".".to_owned());
    for folder in folders {
        for name in sides.private.names(&folder)? {
            if name.strip_suffix(".lock").is_some() {
                sides.private.remove(&format!("{folder}/{name}"))?;
            }
        }
    }
    Ok(())
}
