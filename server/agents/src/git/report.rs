//! Status, log, show, diff and blame in git's words, with a note wherever the user's own git might say otherwise.

use std::fmt::Write;
use std::path::Path;

use omp_acp_policy::limits;

use super::reader::GitReader;
use super::{Failure, Operation, Query, revision, settings};

/// How many commits a log has by default.
const COMMITS: usize = 30;
const BRANCHES: usize = 100;
const NO_PROGRAMS: &[&str] = &["--no-ext-diff", "--no-textconv"];
const FILTERED: &str = "Some files here have a filter, such as LFS or git-crypt, which was not run. \
    They appear as stored, and may look changed when they are not.";

struct GitReport<'a> {
    reader: GitReader<'a>,
    query: &'a Query,
    /// From the top. Empty for the whole repository.
    path: &'a str,
    /// What limits a command to `path`.
    pathspec: &'a [&'a str],
    notes: Vec<String>,
}

pub fn make(reader: GitReader, query: &Query, path: &Path) -> Result<String, Failure> {
    let path = path.strip_prefix(&reader.repository.top)?;
    let path = path.to_str().ok_or("The path is not UTF-8.")?;
    let literal = format!(":(top,literal){path}");
    let only_path = [literal.as_str()];
    let mut report = GitReport {
        reader,
        query,
        path,
        pathspec: if path.is_empty() { &[] } else { &only_path },
        notes: Vec::new(),
    };
    let revision = query.revision.as_deref().filter(|revision| !revision.is_empty());
    let mut text = match query.op {
        Operation::Status => report.status(),
        Operation::Log => report.log(revision.unwrap_or("HEAD")),
        Operation::Show => report.show(revision.unwrap_or("HEAD")),
        Operation::Diff => report.diff(revision),
        Operation::Blame => report.blame(revision),
    }?;
    report.note_doubts();
    if text.len() > limits::GIT_OUTPUT_BYTES {
        text = cut(&text);
    }
    if text.is_empty() {
        text.push_str("Nothing.");
    }
    report.notes.dedup();
    for note in &report.notes {
        let _ = write!(text, "\n[{note}]");
    }
    Ok(text)
}

/// Cuts at the end of a line, so that no secret is halved before it is masked.
fn cut(text: &str) -> String {
    let allowed = &text[..text.floor_char_boundary(limits::GIT_OUTPUT_BYTES)];
    let whole_lines = &allowed[..allowed.rfind('\n').unwrap_or(0)];
    format!("{whole_lines}\n[Cut here. Name a path, or ask for stat.]")
}

impl GitReport<'_> {
    fn status(&mut self) -> Result<String, Failure> {
        let cwd = &self.reader.context.confinement.cwd;
        let from_top = cwd.strip_prefix(&self.reader.repository.top).ok();
        let folder = from_top.and_then(Path::to_str).unwrap_or_default();
        let mut arguments = vec!["-C", folder, "status", "--short", "--branch"];
        arguments.extend(self.admit_work_tree()?);
        let status = self.about_path(&arguments)?;
        let count = format!("--count={}", BRANCHES + 1);
        let list = [
            "for-each-ref",
            &count,
            "--format=%(refname:short)",
            "refs/heads",
            "refs/remotes",
        ];
        let listed = self.reader.line(&list)?;
        if listed.lines().count() > BRANCHES {
            self.notes
                .push(format!("Only the first {BRANCHES} branches are listed."));
        }
        let branches: Vec<&str> = listed.lines().take(BRANCHES).collect();
        Ok(format!("{status}Branches: {}\n", branches.join(" ")))
    }

    fn log(&mut self, revision: &str) -> Result<String, Failure> {
        let range = revision::range(&self.reader, revision)?;
        // No more lines than this fit in an answer.
        let count = self.query.limit.unwrap_or(COMMITS).min(limits::GIT_OUTPUT_BYTES);
        let count = format!("--max-count={count}");
        self.about_path(&["log", "--format=%h %ad %aN: %s", "--date=short", &count, &range])
    }

    fn show(&mut self, revision: &str) -> Result<String, Failure> {
        let mut arguments = vec!["show", "--pretty=medium"];
        arguments.extend(NO_PROGRAMS);
        if let Some((source, name)) = revision::split_file(revision) {
            let id = revision::file(&self.reader, source, name)?;
            if self.reader.line(&["cat-file", "-t", &id])? == "tree" {
                return self.ask(&["ls-tree", "--name-only", &id]);
            }
            return Ok(unless_binary(self.ask(&["cat-file", "blob", &id])?));
        }
        let id = if self.reader.is_whole {
            let found = revision::find(&self.reader, revision)?;
            found.map_or_else(|| revision::commit(&self.reader, revision), Ok)?
        } else {
            // The id of a file or a folder does not say where it is, and any file can be made a note.
            arguments.push("--no-notes");
            revision::commit(&self.reader, revision)?
        };
        arguments.extend(self.stat());
        arguments.push(&id);
        let shown = self.about_path(&arguments)?;
        let is_file = self.reader.line(&["cat-file", "-t", &id])? == "blob";
        Ok(if is_file { unless_binary(shown) } else { shown })
    }

    fn diff(&mut self, revision: Option<&str>) -> Result<String, Failure> {
        let range = match revision {
            Some(revision) => revision::range(&self.reader, revision)?,
            None => match revision::find(&self.reader, "HEAD^{commit}")? {
                Some(head) => head,
                // Before the first commit, it is the empty tree.
                None => self.reader.line(&["hash-object", "-t", "tree", "--stdin"])?,
            },
        };
        let mut arguments = vec!["diff"];
        arguments.extend(NO_PROGRAMS);
        arguments.extend(self.stat());
        if !range.contains("..") {
            if self.query.staged == Some(true) {
                arguments.push("--cached");
            } else {
                arguments.extend(self.admit_work_tree()?);
            }
        }
        arguments.push(&range);
        self.about_path(&arguments)
    }

    fn blame(&mut self, revision: Option<&str>) -> Result<String, Failure> {
        if self.path.is_empty() {
            return Err("blame needs a path".into());
        }
        let range = revision
            .map(|revision| revision::range(&self.reader, revision))
            .transpose()?;
        let skipped = self.skipped_commits();
        let mut options = vec!["blame", "--no-textconv", "--no-ignore-revs-file"];
        options.extend(skipped.as_deref());
        options.extend(range.as_deref());
        let file = ["--", self.path];
        if !self.reader.is_whole {
            let origins = self
                .reader
                .line(&[&["-c", "core.quotePath=false"], &options[..], &["--incremental"], &file].concat())?;
            let mut names = origins.lines().filter_map(|line| line.strip_prefix("filename "));
            if !names.all(|name| self.reader.shows(Path::new(name.trim_matches('"')))) {
                options.push("--no-follow");
                let note = "This file came from outside the thread's directories, so renames were not followed.";
                self.notes.push(note.to_owned());
            }
        }
        self.ask(&[&options[..], &file].concat())
    }

    /// The option for the list of commits that blame passes over.
    fn skipped_commits(&mut self) -> Option<String> {
        let reader = &self.reader;
        let found = reader.repository.setting(settings::SKIPPED_COMMITS)?;
        let Some(file) = settings::named_file(found, &reader.repository, reader.context) else {
            self.reader.given.dropped.push(settings::SKIPPED_COMMITS);
            return None;
        };
        reader.context.disk.stamp(&file)?;
        Some(format!("--ignore-revs-file={}", file.display()))
    }

    fn stat(&self) -> Option<&'static str> {
        (self.query.stat == Some(true)).then_some("--stat")
    }

    /// Returns the option that keeps git out of the submodules, if one of them cannot be admitted.
    fn admit_work_tree(&mut self) -> Result<Option<&'static str>, Failure> {
        let submodules = self.reader.admit_index(self.pathspec)?;
        match self.reader.admit_submodules(submodules, 0) {
            Ok(true) => self.notes.push(FILTERED.to_owned()),
            Ok(false) => {}
            Err(cause) => {
                self.notes.push(format!("Submodules are left out. {cause}"));
                return Ok(Some("--ignore-submodules=all"));
            }
        }
        Ok(None)
    }

    fn note_doubts(&mut self) {
        let reader = &self.reader;
        let is_log = matches!(self.query.op, Operation::Log);
        if !is_log && reader.has_filtered_files(self.path).unwrap_or(true) {
            self.notes.push(FILTERED.to_owned());
        }
        let reads_history = !matches!(self.query.op, Operation::Status | Operation::Diff);
        if reads_history && reader.context.disk.exists(&reader.repository.common.join("shallow")) {
            let note = "This is a shallow clone. Its oldest commit stands for all that came before.";
            self.notes.push(note.to_owned());
        }
        for key in &reader.given.dropped {
            self.notes.push(format!(
                "{key} names a file outside the thread's directories, which was not read."
            ));
        }
    }

    fn about_path(&mut self, arguments: &[&str]) -> Result<String, Failure> {
        self.ask(&[arguments, &["--"], self.pathspec].concat())
    }

    fn ask(&mut self, arguments: &[&str]) -> Result<String, Failure> {
        let output = self.reader.run(arguments, limits::GIT_OUTPUT_BYTES as u64)?;
        if !output.succeeded {
            return Err(format!("git failed. {}", output.complaint).into());
        }
        if !output.complaint.is_empty() {
            self.notes.push(format!("git also said: {}", output.complaint));
        }
        Ok(String::from_utf8_lossy(&output.bytes).into_owned())
    }
}

fn unless_binary(text: String) -> String {
    if text.contains('\0') {
        return "A binary file.".to_owned();
    }
    text
}
