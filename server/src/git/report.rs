//! Status, log, show, diff and blame as text.

use std::path::Path;

use git2::{
    BlameOptions, Commit, Diff, DiffFormat, DiffOptions, Error, Repository, RevparseMode, Sort, StatusOptions, Tree,
};
use jiff::Timestamp;
use omp_acp_policy::limits;

use super::{Operation, Query};

const COMMITS: usize = 30;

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
    if text.len() > limits::GIT_OUTPUT_BYTES {
        // At the end of a line, so that no secret is halved before it is masked.
        let whole = text[..text.floor_char_boundary(limits::GIT_OUTPUT_BYTES)]
            .rsplit_once('\n')
            .unwrap_or_default()
            .0;
        return Ok(format!("{whole}\n[Cut here. Name a path, or ask for stat.]"));
    }
    made.map(|()| if text.is_empty() { "Nothing.".to_owned() } else { text })
}

fn byline(commit: &Commit) -> String {
    let day = Timestamp::from_second(commit.author().when().seconds())
        .unwrap_or_default()
        .strftime("%F");
    format!(
        "{:.10} {day} {}",
        commit.id().to_string(),
        String::from_utf8_lossy(commit.author().name_bytes())
    )
}

impl<'a> Report<'a> {
    fn status(&mut self) -> Result<(), Error> {
        let head = self.repository.head().ok();
        self.text += &format!(
            "On {}\nBranches:",
            head.as_ref()
                .and_then(|head| head.shorthand().ok())
                .unwrap_or("a branch with no commit")
        );
        for (branch, _) in self.repository.branches(None)?.flatten().take(COMMITS) {
            self.text += &format!(" {}", String::from_utf8_lossy(branch.name_bytes()?));
        }
        self.text += "\n";
        let mut options = StatusOptions::new();
        options
            .include_untracked(true)
            .exclude_submodules(true)
            .renames_head_to_index(true);
        self.filter().into_iter().for_each(|path| _ = options.pathspec(path));
        for entry in self.repository.statuses(Some(&mut options))?.iter() {
            for (place, change) in [
                ("staged", entry.head_to_index()),
                ("not staged", entry.index_to_workdir()),
            ] {
                if let Some((change, path)) =
                    change.and_then(|change| Some((change.status(), change.new_file().path()?)))
                {
                    self.text += &format!("{change:?}, {place}: {}\n", path.display());
                }
            }
        }
        Ok(())
    }

    fn log(&mut self, revision: &str) -> Result<(), Error> {
        let (mut walk, (from, to)) = (self.repository.revwalk()?, self.range(revision)?);
        walk.set_sorting(Sort::NONE)?;
        walk.push(to.id())?;
        from.map(|from| walk.hide(from.id())).transpose()?;
        let at_path = |commit: &Commit| Some(commit.tree().ok()?.get_path(self.path).ok()?.id());
        let touches = |commit: &Commit| match commit.parent_count() {
            0 => at_path(commit).is_some(),
            _ => commit.parents().all(|parent| at_path(&parent) != at_path(commit)),
        };
        let commits = walk.map_while(|id| self.repository.find_commit(id.ok()?).ok());
        let wanted = commits
            .filter(|commit| self.filter().is_none() || touches(commit))
            .take(self.query.limit.unwrap_or(COMMITS));
        let line = |commit: Commit| {
            format!(
                "{}: {}\n",
                byline(&commit),
                String::from_utf8_lossy(commit.summary_bytes().unwrap_or_default())
            )
        };
        self.text = wanted.map(line).collect();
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
        self.between(
            commit.parents().next().map(|parent| parent.tree()).transpose()?,
            commit.tree()?,
        )
    }

    fn diff(&mut self, revision: Option<&str>) -> Result<(), Error> {
        let (repository, options) = (self.repository, &mut self.options());
        let base = match revision.map(|revision| self.range(revision)).transpose()? {
            Some((Some(from), to)) => return self.between(Some(from.tree()?), to.tree()?),
            Some((None, only)) => Some(only.tree()?),
            None => repository.head().and_then(|head| head.peel_to_tree()).ok(),
        };
        self.print(match self.query.staged {
            Some(true) => repository.diff_tree_to_index(base.as_ref(), None, Some(options))?,
            _ => repository.diff_tree_to_workdir_with_index(base.as_ref(), Some(options))?,
        })
    }

    fn blame(&mut self, revision: &str) -> Result<(), Error> {
        let (repository, commit) = (self.repository, self.range(revision)?.1);
        let path = self.filter().ok_or(Error::from_str("blame needs a path"))?;
        let file = commit.tree()?.get_path(path)?.to_object(repository)?.peel_to_blob()?;
        let blame = repository.blame_file(path, Some(BlameOptions::new().newest_commit(commit.id())))?;
        for (number, line) in (1..).zip(String::from_utf8_lossy(file.content()).lines()) {
            if let Some(hunk) = blame.get_line(number).filter(|hunk| hunk.final_start_line() == number) {
                self.text += &format!("{}\n", byline(&repository.find_commit(hunk.final_commit_id())?));
            }
            self.text += &format!("{number:6} {line}\n");
        }
        Ok(())
    }

    /// `A...B` starts where the two have parted.
    fn range(&self, revision: &str) -> Result<(Option<Commit<'a>>, Commit<'a>), Error> {
        let range = self.repository.revparse(revision)?;
        let [from, to] = [range.from(), range.to()].map(|end| end.map(git2::Object::peel_to_commit).transpose());
        Ok(match (from?, to?) {
            (Some(from), Some(to)) if range.mode().contains(RevparseMode::MERGE_BASE) => (
                Some(
                    self.repository
                        .find_commit(self.repository.merge_base(from.id(), to.id())?)?,
                ),
                to,
            ),
            (from, Some(to)) => (from, to),
            (only, None) => (None, only.ok_or(Error::from_str("no such revision"))?),
        })
    }

    fn filter(&self) -> Option<&'a Path> {
        Some(self.path).filter(|path| !path.as_os_str().is_empty())
    }

    fn options(&self) -> DiffOptions {
        let mut options = DiffOptions::new();
        options.ignore_submodules(true);
        self.filter().into_iter().for_each(|path| _ = options.pathspec(path));
        options
    }

    fn between(&mut self, old: Option<Tree>, new: Tree) -> Result<(), Error> {
        self.print(
            self.repository
                .diff_tree_to_tree(old.as_ref(), Some(&new), Some(&mut self.options()))?,
        )
    }

    fn print(&mut self, mut diff: Diff) -> Result<(), Error> {
        diff.find_similar(Some(git2::DiffFindOptions::new().renames(true)))?;
        if self.query.stat == Some(true) {
            self.text += &String::from_utf8_lossy(&diff.stats()?.to_buf(git2::DiffStatsFormat::FULL, 100)?);
            return Ok(());
        }
        diff.print(DiffFormat::Patch, |_, _, line| {
            self.text
                .extend(Some(line.origin()).filter(|sign| "+- ".contains(*sign)));
            self.text += &String::from_utf8_lossy(line.content());
            self.text.len() <= limits::GIT_OUTPUT_BYTES
        })
    }
}
