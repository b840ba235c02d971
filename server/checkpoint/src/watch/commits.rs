//! The commits that were made between two looks at a repository.

use std::path::Path;

use git2::{Oid, Repository};
use omp_acp_base::disk::{Disk, FileTime};
use omp_acp_base::repository::top_of;
use omp_acp_base::util::cut_title;
use omp_acp_policy::limits;

use super::git_rules::open_repository;
use crate::Entry;

#[derive(Clone, Copy)]
pub struct Head {
    commit: Option<Oid>,
    seen: FileTime,
}

impl Head {
    pub fn of(root: &Path, home: &Path, disk: Disk) -> Self {
        let seen = FileTime::now();
        let repository = top_of(root, home, disk).and_then(open_repository);
        let commit = repository.and_then(|repository| repository.refname_to_id("HEAD").ok());
        Self { commit, seen }
    }

    /// The oldest first. A checkout or a reset moves HEAD too, but to commits that are not new.
    pub fn commits_since(self, earlier: Self, root: &Path, home: &Path, disk: Disk) -> Option<Vec<Entry>> {
        if self.commit == earlier.commit {
            return None;
        }
        let repository = open_repository(top_of(root, home, disk)?)?;
        let mut walk = repository.revwalk().ok()?;
        walk.push(self.commit?).ok()?;
        if let Some(commit) = earlier.commit {
            // It may have been pruned.
            walk.hide(commit).ok();
        }
        let mut entries = Vec::new();
        for id in walk.flatten().take(limits::NOTES_PER_CALL) {
            let commit = repository.find_commit(id).ok()?;
            let is_recent = commit.time().seconds() >= earlier.seen.seconds();
            if is_recent || (Some(id) == self.commit && was_moved_by_commit(&repository)) {
                let subject = String::from_utf8_lossy(commit.summary_bytes().unwrap_or_default());
                entries.push(Entry::Commit {
                    id: id.to_string(),
                    subject: cut_title(&subject),
                });
            }
        }
        entries.reverse();
        Some(entries)
    }
}

/// For a commit that was given an earlier date.
fn was_moved_by_commit(repository: &Repository) -> bool {
    // Asked for a log that is missing, libgit2 creates it.
    if rustix::fs::stat(repository.path().join("logs/HEAD")).is_err() {
        return false;
    }
    let Ok(log) = repository.reflog("HEAD") else {
        return false;
    };
    let last = log.get(0);
    last.is_some_and(|last| last.message_bytes().unwrap_or_default().starts_with(b"commit"))
}
