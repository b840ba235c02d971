//! What git has done between two looks at a repository: the commits that it has made, and where else `HEAD` has gone.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use git2::{Oid, Repository, RepositoryState};
use omp_acp_base::disk::Disk;
use omp_acp_base::folder::open_file;
use omp_acp_base::repository::top_of;
use omp_acp_base::util::cut_title;
use omp_acp_policy::limits;
use serde::{Deserialize, Serialize};

use super::brought::{Brought, Route};
use super::git_rules::open_repository;
use crate::{Checkout, Entry, HeadPlace};

/// How a line in git's log of `HEAD` begins if the commit is new, and has changes that were made here.
const COMMITTING: [&str; 4] = ["commit", "cherry-pick", "revert", "am:"];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    place: HeadPlace,
    /// The length of git's log of `HEAD`.
    logged: u64,
    /// The id of the latest.
    stash: Option<String>,
    /// In the middle of a merge, a rebase or the like.
    is_halfway: bool,
}

#[derive(Default)]
pub struct GitWork {
    pub entries: Vec<Entry>,
    pub brought: Option<Brought>,
}

/// Of `HEAD`. A zero stands for no commit.
struct Move {
    from: Oid,
    to: Oid,
    kind: MoveKind,
}

#[derive(PartialEq)]
enum MoveKind {
    Commit,
    Reset,
    Other,
}

impl Head {
    pub fn of(root: &Path, home: &Path, disk: Disk) -> Self {
        let Some(repository) = top_of(root, home, disk).and_then(open_repository) else {
            return Self::default();
        };
        let head = repository.find_reference("HEAD").ok();
        let target = head.as_ref().and_then(git2::Reference::symbolic_target_bytes);
        let branch = target.and_then(|name| name.strip_prefix(b"refs/heads/"));
        Self {
            place: HeadPlace {
                branch: branch.map(|name| String::from_utf8_lossy(name).into_owned()),
                commit: repository.refname_to_id("HEAD").ok().map(|id| id.to_string()),
            },
            logged: disk.plain_size(&log_of(&repository)).unwrap_or(0),
            stash: repository.refname_to_id("refs/stash").ok().map(|id| id.to_string()),
            is_halfway: repository.state() != RepositoryState::Clean,
        }
    }

    /// `None` if git has done nothing, or the repository is gone.
    pub fn work_since(&self, earlier: &Self, root: &Path, home: &Path, disk: Disk) -> Option<GitWork> {
        if self == earlier {
            return None;
        }
        let top = top_of(root, home, disk)?;
        let repository = open_repository(top)?;
        let mut moves = self
            .logged_moves(earlier, &repository, disk)
            .unwrap_or_else(|| vec![self.guessed_move(earlier, &repository)]);
        moves.retain(|one| one.from != one.to);
        let (commits, others): (Vec<Move>, Vec<Move>) = moves.into_iter().partition(|one| one.kind == MoveKind::Commit);

        let mut work = GitWork::default();
        for made in commits.iter().take(limits::NOTES_PER_CALL) {
            work.entries.extend(commit_entry(made.to, &repository));
        }
        let is_new_repository = earlier.place == HeadPlace::default();
        if !is_new_repository && (self.place.branch != earlier.place.branch || !others.is_empty()) {
            work.entries.push(Entry::Checkout(Checkout {
                from: earlier.place.clone(),
                to: self.place.clone(),
            }));
        }
        if self.stash != earlier.stash {
            work.entries
                .push(Entry::Stash([earlier.stash.clone(), self.stash.clone()]));
        }
        if self.is_halfway && !earlier.is_halfway {
            let sentence = "A merge or a rebase was begun. Only git can take that back, by its `--abort`.";
            work.entries.push(Entry::LeftOut(sentence.to_owned()));
        }
        if let (Some(first), Some(last)) = (others.first(), others.last()) {
            let route = Route {
                start: earlier.commit(),
                from: first.from,
                to: last.to,
                is_reset: last.kind == MoveKind::Reset,
            };
            work.brought = Brought::on(route, top, repository);
        }
        Some(work)
    }

    /// `None` unless the log leads from the one look to the other. It may be off, or have been cut.
    fn logged_moves(&self, earlier: &Self, repository: &Repository, disk: Disk) -> Option<Vec<Move>> {
        let length = self.logged.checked_sub(earlier.logged)?;
        let mut added = vec![0; usize::try_from(length.min(limits::SMALL_FILE_BYTES)).ok()?];
        let (log, _) = open_file(&log_of(repository), disk).ok()?;
        log.read_exact_at(&mut added, earlier.logged).ok()?;
        let added = String::from_utf8_lossy(&added);
        let moves: Vec<Move> = added.lines().map(Move::parse).collect::<Option<_>>()?;
        (moves.first()?.from == earlier.commit() && moves.last()?.to == self.commit()).then_some(moves)
    }

    fn guessed_move(&self, earlier: &Self, repository: &Repository) -> Move {
        let (from, to) = (earlier.commit(), self.commit());
        let parent = repository.find_commit(to).and_then(|commit| commit.parent_id(0));
        let is_same_branch = from.is_zero() || self.place.branch == earlier.place.branch;
        let kind = if is_same_branch && parent.unwrap_or(Oid::ZERO_SHA1) == from {
            MoveKind::Commit
        } else {
            MoveKind::Other
        };
        Move { from, to, kind }
    }

    fn commit(&self) -> Oid {
        let id = self.place.commit.as_ref().and_then(|id| id.parse().ok());
        id.unwrap_or(Oid::ZERO_SHA1)
    }
}

impl Move {
    /// A line is `FROM TO WHO WHEN`, a tab, and what was done.
    fn parse(line: &str) -> Option<Self> {
        let (start, action) = line.split_once('\t').unwrap_or((line, ""));
        let mut words = start.split(' ');
        let kind = if COMMITTING.iter().any(|word| action.starts_with(word)) {
            MoveKind::Commit
        } else if action.starts_with("reset") {
            MoveKind::Reset
        } else {
            MoveKind::Other
        };
        Some(Self {
            from: words.next()?.parse().ok()?,
            to: words.next()?.parse().ok()?,
            kind,
        })
    }
}

fn log_of(repository: &Repository) -> PathBuf {
    repository.path().join("logs/HEAD")
}

fn commit_entry(id: Oid, repository: &Repository) -> Option<Entry> {
    let commit = repository.find_commit(id).ok()?;
    let subject = String::from_utf8_lossy(commit.summary_bytes().unwrap_or_default());
    Some(Entry::Commit {
        id: id.to_string(),
        subject: cut_title(&subject),
    })
}
