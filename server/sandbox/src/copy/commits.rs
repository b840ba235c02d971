//! The repositories of a copy, taken together.

use std::io;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use omp_acp_base::folder::Folder;
use omp_acp_base::git_program::Git;
use omp_acp_base::util::code_span;
use omp_acp_checkpoint::{Entry, RefMove, Way};

use super::fill::cover;
use super::{Access, Copy, below};
use crate::repository::{CopiedRepository, Delivered, Pair, UsersRepository, give_personal_settings, is_unfinished};

/// A repository that has been copied, or the sentence that says why not.
type Copied = (CopiedRepository, Option<String>);

impl Copy {
    fn git(&self, root: &Path, disk: Disk) -> io::Result<Git> {
        let untrusted = [self.roots(), &[root.to_owned()]].concat();
        let git = Git::find(&self.environment, &untrusted, &self.files.path, disk);
        git.ok_or_else(|| io::Error::other("git is not installed"))
    }

    fn users_repository(&self, top: &Path, disk: Disk) -> io::Result<UsersRepository> {
        UsersRepository::open(top, &self.git(top, disk)?, &self.environment, disk)
    }

    /// Gives a repository that the agent makes the user's name too.
    pub fn give_personal_settings(&self, disk: Disk) -> io::Result<()> {
        match self.git(&self.files.path, disk) {
            Ok(git) => give_personal_settings(&git, &self.environment, &Folder::open(&self.files.home(), disk)?, disk),
            Err(_) => Ok(()),
        }
    }

    pub(super) fn copy_repositories(&self, root: &Path, tops: &[PathBuf], disk: Disk) -> io::Result<Vec<Copied>> {
        let tree = self.files.tree(root, disk)?;
        let copy = |top: &PathBuf| self.copy_repository(top, &tree.make_folder(below(root, top))?, disk);
        tops.iter().map(copy).collect()
    }

    /// `work_tree` is the copy's. It gets a `.git` in any case, so that the user's never shows through.
    fn copy_repository(&self, top: &Path, work_tree: &Folder, disk: Disk) -> io::Result<Copied> {
        let git_directory = work_tree.make_folder(".git")?;
        match self.users_repository(top, disk) {
            Ok(users) => Ok((users.copy_into(&git_directory, &self.files.lent(), disk)?, None)),
            Err(cause) => {
                let (name, cause) = (code_span(&top.to_string_lossy()), code_span(&cause.to_string()));
                let note = format!("The copy of {name} has its files, and no repository: {cause}.");
                Ok((CopiedRepository::new(top), Some(note)))
            }
        }
    }

    pub(super) fn add_repositories(&mut self, copied: Vec<Copied>) {
        for (repository, note) in copied {
            self.state.repositories.push(repository);
            self.notes.extend(note);
        }
    }

    pub(super) fn has_undelivered_commits(&self) -> bool {
        self.state.repositories.iter().any(CopiedRepository::has_undelivered)
    }

    fn knows_repository(&self, top: &Path) -> bool {
        self.state.repositories.iter().any(|known| known.top == top)
    }

    /// The copy's git directory as it is stored. No link is followed to it.
    fn stored_git_directory(&self, top: &Path, disk: Disk) -> Option<Folder> {
        let root = self.root_of(top)?;
        let tree = self.files.tree(&root, disk).ok()?;
        tree.folder(below(&root, top).join(".git")).ok()
    }

    /// Returns the refs that have moved in the copy since the last look.
    pub(super) fn look_at_refs(&mut self, tops: &[PathBuf], disk: Disk) -> io::Result<Vec<Entry>> {
        let mut has_changed = false;
        if !self.has_undelivered_commits() {
            self.state.discarded.clear();
        }
        for top in tops {
            if !self.knows_repository(top)
                && self
                    .stored_git_directory(top, disk)
                    .is_some_and(|found| found.has("HEAD"))
            {
                // The user will have one there too, once it is applied.
                let _ = cover(&self.files.in_tree(&top.join(".git")));
                self.state.repositories.push(CopiedRepository::new(top));
                has_changed = true;
            }
        }
        let mut entries = Vec::new();
        for index in 0..self.state.repositories.len() {
            let stored = self.stored_git_directory(&self.state.repositories[index].top, disk);
            if let Some(moves) = self.state.repositories[index].look(stored.as_ref()) {
                entries.extend(moves.into_iter().map(Entry::Ref));
                has_changed = true;
            }
        }
        if has_changed {
            self.save(disk)?;
        }
        Ok(entries)
    }

    /// Works on each repository, and stores what has come of it.
    fn for_each_pair(
        &mut self,
        access: &dyn Access,
        disk: Disk,
        mut work: impl FnMut(&Self, &mut Pair) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut repositories = self.state.repositories.clone();
        for copied in &mut repositories {
            let Some(root) = self.root_of(&copied.top) else {
                continue;
            };
            let mut pair = Pair {
                copied,
                root,
                lent: self.files.lent(),
                access,
                disk,
            };
            work(self, &mut pair)?;
        }
        if repositories != self.state.repositories {
            self.state.repositories = repositories;
            self.save(disk)?;
        }
        Ok(())
    }

    /// `tops` are the user's repositories in this root.
    pub(super) fn bring_in_commits(
        &mut self,
        root: &Path,
        tops: &[PathBuf],
        access: &dyn Access,
        disk: Disk,
    ) -> io::Result<()> {
        for top in tops {
            if !self.knows_repository(top)
                && let Ok(work_tree) = access.view(root, disk)?.folder(below(root, top))
            {
                work_tree.remove_all(".git")?;
                let copied = self.copy_repository(top, &work_tree, disk)?;
                self.add_repositories(vec![copied]);
                self.save(disk)?;
            }
        }
        let mut notes = Vec::new();
        self.for_each_pair(access, disk, |_, pair| {
            if tops.contains(&pair.copied.top) {
                notes.append(&mut pair.follow_user());
            }
            Ok(())
        })?;
        self.notes.append(&mut notes);
        Ok(())
    }

    pub(super) fn discard_commits(&mut self, access: &dyn Access, disk: Disk) -> io::Result<()> {
        self.for_each_pair(access, disk, |_, pair| pair.discard())
    }

    pub(super) fn move_copys_refs(
        &mut self,
        moves: &[RefMove],
        way: Way,
        access: &dyn Access,
        disk: Disk,
    ) -> io::Result<()> {
        self.for_each_pair(access, disk, |_, pair| pair.go(moves, way))
    }

    pub fn deliver_commits(
        &mut self,
        access: &dyn Access,
        is_plain: &dyn Fn(&Path) -> bool,
        disk: Disk,
    ) -> io::Result<Delivered> {
        let mut delivered = Delivered::default();
        self.for_each_pair(access, disk, |copy, pair| {
            let may_differ = |path: &Path| {
                is_plain(path) && !copy.waits(path) && !copy.state.discarded.contains(&*path.to_string_lossy())
            };
            let top = pair.copied.top.clone();
            let outcome = copy.git(&top, disk).and_then(|git| {
                pair.make_users_if_new(&git, &mut delivered)?;
                if pair.copied.has_undelivered() {
                    pair.deliver(&copy.users_repository(&top, disk)?, &may_differ, &mut delivered)?;
                }
                Ok(())
            });
            if let Err(cause) = outcome
                && !pair.copied.waiting().is_empty()
            {
                let (name, cause) = (code_span(&top.to_string_lossy()), code_span(&cause.to_string()));
                delivered
                    .notes
                    .push(format!("The commits in {name} go on waiting: {cause}."));
            }
            Ok(())
        })?;
        Ok(delivered)
    }

    /// Moves the refs of an apply. Returns what the user is to be told.
    pub fn move_users_refs(&mut self, moves: &[RefMove], way: Way, disk: Disk) -> io::Result<Vec<String>> {
        let mut notes = Vec::new();
        for moved in moves {
            let users = self.users_repository(&moved.top, disk);
            if let Some(copied) = self.state.repositories.iter_mut().find(|known| known.top == moved.top) {
                notes.push(copied.go_for_user(users, moved, way, disk));
            }
        }
        self.save(disk)?;
        Ok(notes)
    }

    pub fn held_back(&mut self, access: &dyn Access, disk: Disk) -> io::Result<Vec<(PathBuf, &'static str)>> {
        let mut held = Vec::new();
        self.for_each_pair(access, disk, |copy, pair| {
            let top = &pair.copied.top;
            if copy
                .stored_git_directory(top, disk)
                .is_some_and(|folder| is_unfinished(&folder))
            {
                held.push((top.clone(), "the copy is in the middle of a merge or a rebase"));
            }
            for path in pair.stashed_files()? {
                held.push((
                    path,
                    "the agent has stashed what was there, which may be your uncommitted work",
                ));
            }
            Ok(())
        })?;
        Ok(held)
    }

    pub fn obeyed_by_git(&self, disk: Disk) -> Vec<PathBuf> {
        let repositories = self.state.repositories.iter();
        let users = repositories.filter_map(|copied| self.users_repository(&copied.top, disk).ok());
        users.flat_map(|users| users.obeyed(disk)).collect()
    }
}
