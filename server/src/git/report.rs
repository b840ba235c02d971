//! Status, log, show, diff and blame as text.

use std::fmt::Write;
use std::path::Path;

use git2::{
    BlameOptions, Commit, Diff, DiffFormat, DiffOptions, Error, Repository, RevparseMode, Sort, StatusOptions, Tree,
};
use jiff::Timestamp;
use omp_acp_policy::limits;

use super::{Operation, Query};

/// How many commits a log has by default.
const COMMITS: usize = 30;
const BRANCHES: usize = 30;

/// The commits that a revision such as `A..B` names.
struct Range<'a> {
    /// `None` if it names one commit.
    from: Option<Commit<'a>>,
    to: Commit<'a>,
}

struct Report<'a> {
    repository: &'a Repository,
    query: &'a Query,
    /// Empty for the whole repository.
    path: &'a Path,
    text: String,
}

pub fn make(repository: &Repository, query: &Query, path: &Path) -> Result<String, Error> {
    let mut report = Report {
        repository,
        query,
        path,
        text: String::new(),
    };
    let revision = query.revision.as_deref().filter(|revision| !revision.is_empty());
    let made = match query.op {
        Operation::Status => report.status(),
        Operation::Log => report.log(revision.unwrap_or("HEAD")),
        Operation::Show => report.show(revision.unwrap_or("HEAD")),
        Operation::Diff => report.diff(revision),
        Operation::Blame => report.blame(revision.unwrap_or("HEAD")),
    };
    let text = report.text;
    // A diff that is stopped at the limit ends with an error, which does not count.
    if text.len() > limits::GIT_OUTPUT_BYTES {
        return Ok(cut(&text));
    }
    made?;
    if text.is_empty() {
        return Ok("Nothing.".to_owned());
    }
    Ok(text)
}

/// Cuts at the end of a line, so that no secret is halved before it is masked.
fn cut(text: &str) -> String {
    let allowed = &text[..text.floor_char_boundary(limits::GIT_OUTPUT_BYTES)];
    let whole_lines = &allowed[..allowed.rfind('\n').unwrap_or(0)];
    format!("{whole_lines}\n[Cut here. Name a path, or ask for stat.]")
}

fn byline(commit: &Commit) -> String {
    let id = commit.id().to_string();
    let author = commit.author();
    let time = Timestamp::from_second(author.when().seconds()).unwrap_or_default();
    let name = String::from_utf8_lossy(author.name_bytes());
    format!("{id:.10} {} {name}", time.strftime("%F"))
}

/// Whether the commit changed what is at `path`. A merge did only if it differs from every parent.
fn touches(commit: &Commit, path: &Path) -> bool {
    let own = object_at(commit, path);
    if commit.parent_count() == 0 {
        return own.is_some();
    }
    commit.parents().all(|parent| object_at(&parent, path) != own)
}

fn object_at(commit: &Commit, path: &Path) -> Option<git2::Oid> {
    let tree = commit.tree().ok()?;
    let entry = tree.get_path(path).ok()?;
    Some(entry.id())
}

impl<'a> Report<'a> {
    fn status(&mut self) -> Result<(), Error> {
        let head = self.repository.head().ok();
        let current = head.as_ref().and_then(|head| head.shorthand().ok());
        let _ = writeln!(self.text, "On {}", current.unwrap_or("a branch with no commit"));
        self.text += "Branches:";
        for (branch, _) in self.repository.branches(None)?.flatten().take(BRANCHES) {
            let _ = write!(self.text, " {}", String::from_utf8_lossy(branch.name_bytes()?));
        }
        self.text += "\n";
        let mut options = StatusOptions::new();
        options
            .include_untracked(true)
            .exclude_submodules(true)
            .renames_head_to_index(true);
        if let Some(path) = self.only_path() {
            let _ = options.pathspec(path);
        }
        for entry in &self.repository.statuses(Some(&mut options))? {
            for (place, change) in [
                ("staged", entry.head_to_index()),
                ("not staged", entry.index_to_workdir()),
            ] {
                if let Some(change) = change
                    && let Some(path) = change.new_file().path()
                {
                    let _ = writeln!(self.text, "{:?}, {place}: {}", change.status(), path.display());
                }
            }
        }
        Ok(())
    }

    fn log(&mut self, revision: &str) -> Result<(), Error> {
        let repository = self.repository;
        let mut walk = repository.revwalk()?;
        let range = self.range(revision)?;
        walk.set_sorting(Sort::NONE)?;
        walk.push(range.to.id())?;
        if let Some(from) = range.from {
            walk.hide(from.id())?;
        }
        let only_path = self.only_path();
        let commits = walk.map_while(|id| repository.find_commit(id.ok()?).ok());
        let wanted = commits.filter(|commit| only_path.is_none_or(|path| touches(commit, path)));
        for commit in wanted.take(self.query.limit.unwrap_or(COMMITS)) {
            let summary = String::from_utf8_lossy(commit.summary_bytes().unwrap_or_default());
            let _ = writeln!(self.text, "{}: {summary}", byline(&commit));
        }
        Ok(())
    }

    fn show(&mut self, revision: &str) -> Result<(), Error> {
        let object = self.repository.revparse_single(revision)?;
        if let Some(file) = object.as_blob() {
            self.text = if file.is_binary() {
                "A binary file.".to_owned()
            } else {
                String::from_utf8_lossy(file.content()).into_owned()
            };
            return Ok(());
        }
        let commit = object.peel_to_commit()?;
        self.text = format!(
            "{}\n\n{}\n",
            byline(&commit),
            String::from_utf8_lossy(commit.message_bytes())
        );
        let before = match commit.parents().next() {
            Some(parent) => Some(parent.tree()?),
            None => None,
        };
        self.between(before.as_ref(), &commit.tree()?)
    }

    fn diff(&mut self, revision: Option<&str>) -> Result<(), Error> {
        let repository = self.repository;
        let base = match revision {
            Some(revision) => {
                let range = self.range(revision)?;
                if let Some(from) = range.from {
                    return self.between(Some(&from.tree()?), &range.to.tree()?);
                }
                Some(range.to.tree()?)
            }
            None => repository.head().and_then(|head| head.peel_to_tree()).ok(),
        };
        let mut options = self.options();
        let diff = if self.query.staged == Some(true) {
            repository.diff_tree_to_index(base.as_ref(), None, Some(&mut options))?
        } else {
            repository.diff_tree_to_workdir_with_index(base.as_ref(), Some(&mut options))?
        };
        self.print(diff)
    }

    fn blame(&mut self, revision: &str) -> Result<(), Error> {
        let repository = self.repository;
        let commit = self.range(revision)?.to;
        let path = self.only_path().ok_or(Error::from_str("blame needs a path"))?;
        let file = commit.tree()?.get_path(path)?.to_object(repository)?.peel_to_blob()?;
        let blame = repository.blame_file(path, Some(BlameOptions::new().newest_commit(commit.id())))?;
        for (number, line) in (1..).zip(String::from_utf8_lossy(file.content()).lines()) {
            if let Some(hunk) = blame.get_line(number)
                && hunk.final_start_line() == number
            {
                let origin = repository.find_commit(hunk.final_commit_id())?;
                let _ = writeln!(self.text, "{}", byline(&origin));
            }
            let _ = writeln!(self.text, "{number:6} {line}");
        }
        Ok(())
    }

    fn range(&self, revision: &str) -> Result<Range<'a>, Error> {
        let parsed = self.repository.revparse(revision)?;
        let from = parsed.from().map(git2::Object::peel_to_commit).transpose()?;
        let to = parsed.to().map(git2::Object::peel_to_commit).transpose()?;
        match (from, to) {
            // `A...B` starts where the two have parted.
            (Some(from), Some(to)) if parsed.mode().contains(RevparseMode::MERGE_BASE) => {
                let base = self.repository.merge_base(from.id(), to.id())?;
                let from = Some(self.repository.find_commit(base)?);
                Ok(Range { from, to })
            }
            (from, Some(to)) => Ok(Range { from, to }),
            (Some(only), None) => Ok(Range { from: None, to: only }),
            (None, None) => Err(Error::from_str("no such revision")),
        }
    }

    /// `None` if the report is about the whole repository.
    fn only_path(&self) -> Option<&'a Path> {
        if self.path.as_os_str().is_empty() {
            return None;
        }
        Some(self.path)
    }

    fn options(&self) -> DiffOptions {
        let mut options = DiffOptions::new();
        options.ignore_submodules(true);
        if let Some(path) = self.only_path() {
            let _ = options.pathspec(path);
        }
        options
    }

    fn between(&mut self, old: Option<&Tree>, new: &Tree) -> Result<(), Error> {
        let diff = self
            .repository
            .diff_tree_to_tree(old, Some(new), Some(&mut self.options()))?;
        self.print(diff)
    }

    fn print(&mut self, mut diff: Diff) -> Result<(), Error> {
        diff.find_similar(Some(git2::DiffFindOptions::new().renames(true)))?;
        if self.query.stat == Some(true) {
            self.text += &String::from_utf8_lossy(&diff.stats()?.to_buf(git2::DiffStatsFormat::FULL, 100)?);
            return Ok(());
        }
        diff.print(DiffFormat::Patch, |_, _, line| {
            // Other origins, such as that of a header, are not printed.
            if matches!(line.origin(), '+' | '-' | ' ') {
                self.text.push(line.origin());
            }
            self.text += &String::from_utf8_lossy(line.content());
            self.text.len() <= limits::GIT_OUTPUT_BYTES
        })
    }
}
