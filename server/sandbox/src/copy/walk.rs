//! Lists one side of a root. No link is followed, and no ignored folder is entered.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use omp_acp_base::disk::{Disk, Stamp};
use omp_acp_base::folder::{Folder, is_absent};
use omp_acp_base::util::Locked;
use omp_acp_checkpoint::{GitRules, IgnoreFile, OuterRules};
use omp_acp_policy::limits;
use rayon::prelude::*;

use super::below;
use super::table::Table;

/// What the user's git goes by in each repository, for as long as that is current.
#[derive(Default)]
pub struct KnownRules(Mutex<HashMap<PathBuf, Arc<OuterRules>>>);

pub struct Found {
    pub path: PathBuf,
    /// `None` for a path that has a row, and is gone.
    pub stamp: Option<Stamp>,
    pub is_ignored: bool,
    /// It lies in an ignored folder, which the copy shares with the user until it changes something there.
    pub is_shared: bool,
}

#[derive(Default)]
pub struct Listing {
    /// A folder comes before what is in it.
    pub found: Vec<Found>,
    /// The ignored folders, and the ignored files that are too large to copy.
    pub left_out: Vec<PathBuf>,
    /// The folders that have a `.git`.
    pub tops: Vec<PathBuf>,
}

pub struct Walk<'a> {
    pub rules: &'a KnownRules,
    pub home: PathBuf,
    pub table: &'a Table,
    /// Set on the copy's side: the paths that are listed even in an ignored folder.
    pub named: Option<&'a BTreeSet<PathBuf>>,
    pub entries: AtomicUsize,
}

/// What holds in one folder.
#[derive(Clone, Default)]
struct Scope {
    users: GitRules,
    /// The copy's own `.gitignore` files, such as that of a new project.
    copys: GitRules,
    is_ignored: bool,
    depth: usize,
}

impl KnownRules {
    fn at(&self, folder: &Path, home: &Path, disk: Disk) -> GitRules {
        let known = self.0.locked().get(folder).cloned();
        let current = known.filter(|rules| rules.is_current(folder, home, disk));
        let rules = current.unwrap_or_else(|| Arc::new(OuterRules::read(folder, home, disk)));
        self.0.locked().insert(folder.to_owned(), rules.clone());
        GitRules::new(&rules)
    }
}

impl Walk<'_> {
    /// `side` is where that side of the root is stored. What cannot be read is left out, and so counts as unchanged.
    pub fn list(&self, side: &Folder, root: &Path, _: Disk) -> io::Result<Listing> {
        let mut listing = self.visit(side, root, Scope::default())?;
        let listed: HashSet<&Path> = listing.found.iter().map(|found| found.path.as_path()).collect();
        let mut unlisted = Vec::new();
        for row in self.table.rows() {
            if listed.contains(row.path.as_path()) || !row.path.starts_with(root) {
                continue;
            }
            let stamp = match side.stamp_of(below(root, &row.path)) {
                Ok(stamp) => is_plain(&stamp).then_some(stamp),
                Err(error) if is_absent(&error) => None,
                Err(_) => continue,
            };
            unlisted.push(Found {
                path: row.path.clone(),
                stamp,
                is_ignored: row.is_ignored || stamp.is_some(),
                is_shared: false,
            });
        }
        unlisted.sort_by(|one, other| one.path.cmp(&other.path));
        listing.found.append(&mut unlisted);
        Ok(listing)
    }

    fn visit(&self, folder: &Folder, at: &Path, mut scope: Scope) -> io::Result<Listing> {
        let mut listing = Listing::default();
        let mut names = folder.names(limits::COPIED_ENTRIES + 1)?;
        self.count(names.len(), scope.depth)?;
        let is_top = names.iter().any(|name| name == ".git");
        if is_top {
            listing.tops.push(at.to_owned());
        }
        names.retain(|name| !name.eq_ignore_ascii_case(".git"));
        self.read_rules(folder, at, is_top, &mut scope);

        let mut inner = Vec::new();
        for name in names {
            let Some(stamp) = folder.stamp_of(&name).ok().filter(is_plain) else {
                continue;
            };
            let path = at.join(&name);
            let is_folder = stamp.kind.is_dir();
            let matches =
                scope.is_ignored || scope.users.ignores(&path, is_folder) || scope.copys.ignores(&path, is_folder);
            let is_ignored = self.is_ignored(&path, matches, &scope);
            let is_bulk = scope.is_ignored || is_folder || stamp.size > limits::COPIED_IGNORED_BYTES;
            if is_ignored && is_bulk && !self.is_wanted(&path) {
                listing.left_out.push(path);
                continue;
            }
            if is_folder {
                inner.push((name, path.clone(), matches));
            }
            listing.found.push(Found {
                path,
                stamp: Some(stamp),
                is_ignored,
                is_shared: is_ignored && is_bulk,
            });
        }

        let visit_inner = |(name, path, is_ignored): (_, PathBuf, _)| {
            let scope = Scope {
                is_ignored,
                depth: scope.depth + 1,
                ..scope.clone()
            };
            match folder.folder(name) {
                Ok(folder) => self.visit(&folder, &path, scope),
                Err(_) => Ok(Listing::default()),
            }
        };
        let listings: io::Result<Vec<Listing>> = inner.into_par_iter().map(visit_inner).collect();
        for mut more in listings? {
            listing.found.append(&mut more.found);
            listing.left_out.append(&mut more.left_out);
            listing.tops.append(&mut more.tops);
        }
        Ok(listing)
    }

    fn count(&self, entries: usize, depth: usize) -> io::Result<()> {
        let (most, deepest) = (limits::COPIED_ENTRIES, limits::COPIED_DEPTH);
        if self.entries.fetch_add(entries, Ordering::Relaxed) + entries > most || depth > deepest {
            let cause = format!("git does not ignore over {most} files, or folders that are over {deepest} deep");
            return Err(io::Error::other(cause));
        }
        Ok(())
    }

    #[expect(clippy::disallowed_methods, reason = "its caller has a `Disk`, on another thread")]
    fn read_rules(&self, folder: &Folder, at: &Path, is_top: bool, scope: &mut Scope) {
        let disk = Disk::here();
        if scope.depth == 0 || (is_top && disk.exists(&at.join(".git"))) {
            scope.users = self.rules.at(at, &self.home, disk);
        }
        if disk.exists(&at.join(".gitignore")) {
            scope.users.add(&IgnoreFile::read(at, disk));
        }
        if self.named.is_some()
            && let Ok(Some(text)) = folder.read(".gitignore", limits::SMALL_FILE_BYTES)
        {
            scope.copys.add(&IgnoreFile::parse(at, &text));
        }
    }

    /// In the copy, rules decide only about what is new. So the agent cannot hide a change by ignoring its file.
    fn is_ignored(&self, path: &Path, matches_rule: bool, scope: &Scope) -> bool {
        if !matches_rule || scope.users.tracks(path) {
            return false;
        }
        let is_from_user = |row: &super::table::Row| !row.is_ignored && row.users_print.is_some();
        self.named.is_none() || !self.table.get(path).is_some_and(is_from_user)
    }

    fn is_wanted(&self, path: &Path) -> bool {
        let is_on_the_way = |named: &PathBuf| named.starts_with(path) || path.starts_with(named);
        self.named.is_some_and(|named| named.iter().any(is_on_the_way))
    }
}

fn is_plain(stamp: &Stamp) -> bool {
    stamp.kind.is_file() || stamp.kind.is_dir() || stamp.kind.is_symlink()
}
