//! What git's settings say about a folder: which files are ignored, and which can be borrowed.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use git2::{Config, Repository, RepositoryOpenFlags};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use omp_acp_policy::limits;
use rustix::fs::{CWD, FileType};

use super::index::{Blob, Index};
use super::stat::{Stat, Time, open_file};

/// With these attributes a blob can have the size of its file, and yet other bytes.
const REWRITING: &[&str] = &["filter=", "ident", "working-tree-encoding="];

/// The files from which something was worked out, as they were then.
#[derive(Default)]
struct Sources {
    files: Vec<(PathBuf, Option<Stat>)>,
    is_racy: bool,
}

impl Sources {
    /// `None` unless it is a plain file.
    fn note(&mut self, path: &Path) -> Option<Stat> {
        let now = Time::now();
        let stat = plain_file(path);
        self.is_racy |= stat.is_some_and(|stat| stat.is_racy(now));
        self.files.push((path.to_owned(), stat));
        stat
    }

    #[expect(clippy::disallowed_methods, reason = "reached only by a scan, which has a `Disk`")]
    fn text(&mut self, path: &Path) -> Option<String> {
        self.note(path)?;
        let (file, _) = open_file(CWD, path.canonicalize().ok()?).ok()?;
        let mut bytes = Vec::new();
        file.take(limits::SMALL_FILE_BYTES).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        Some(text.trim_start_matches('\u{feff}').to_owned())
    }

    fn patterns(&mut self, file: &Path, base: &Path) -> Arc<Gitignore> {
        let text = self.text(file).unwrap_or_default();
        Arc::new(patterns(base, text.lines()))
    }

    fn are_current(&self) -> bool {
        !self.is_racy && self.files.iter().all(|(path, stat)| plain_file(path) == *stat)
    }
}

/// One folder's `.gitignore`.
pub struct IgnoreFile {
    sources: Sources,
    pub patterns: Arc<Gitignore>,
}

impl IgnoreFile {
    pub fn read(folder: &Path) -> Self {
        let mut sources = Sources::default();
        let patterns = sources.patterns(&folder.join(".gitignore"), folder);
        Self { sources, patterns }
    }

    pub fn is_current(&self) -> bool {
        self.sources.are_current()
    }
}

/// All that comes from outside a root, or from outside the files of a repository within it.
#[derive(Default)]
pub struct Surroundings {
    sources: Sources,
    top: Option<PathBuf>,
    index: Option<Index>,
    /// The weakest first.
    ignored: Vec<Arc<Gitignore>>,
    may_convert: bool,
    rewritten: Vec<Gitignore>,
}

impl Surroundings {
    pub fn read(folder: &Path, home: &Path) -> Self {
        let mut this = Self {
            top: top_of(folder).map(Path::to_owned),
            ..Self::default()
        };
        let top = this.top.clone().unwrap_or_else(|| folder.to_owned());
        let repository = open_repository(&top);
        let settings = Settings::read(repository.as_ref(), home, &mut this.sources);
        let global = settings.file("core.excludesFile", "ignore");
        this.ignored.push(this.sources.patterns(&global, &top));
        let Some(repository) = repository else {
            // It may be just being made.
            this.sources.note(&top.join(".git/HEAD"));
            return this;
        };
        let exclude = repository.commondir().join("info/exclude");
        this.ignored.push(this.sources.patterns(&exclude, &top));
        if let Some(stat) = this.sources.note(&repository.path().join("index")) {
            this.index = Index::read(&repository, &top, stat.modified);
        }
        this.read_parents(folder, &top);
        this.read_conversions(&repository, &settings, &top);
        this
    }

    pub fn is_current(&self, folder: &Path) -> bool {
        self.top.as_deref() == top_of(folder) && self.sources.are_current()
    }

    /// A project that the repository around it ignores as a whole is none of that repository's business.
    fn read_parents(&mut self, folder: &Path, top: &Path) {
        let mut path = top.to_owned();
        for name in folder.strip_prefix(top).into_iter().flatten() {
            let patterns = self.sources.patterns(&path.join(".gitignore"), &path);
            self.ignored.push(patterns);
            path.push(name);
            if matches(&self.ignored, &path, true) {
                self.ignored.truncate(1);
                return;
            }
        }
    }

    fn read_conversions(&mut self, repository: &Repository, settings: &Settings, top: &Path) {
        let Some(index) = self.index.as_ref().filter(|index| index.lends()) else {
            return;
        };
        self.may_convert = settings.get("core.autocrlf").is_some_and(|value| value != "false");
        let mut files = vec![
            (settings.file("core.attributesFile", "attributes"), top.to_owned()),
            (repository.commondir().join("info/attributes"), top.to_owned()),
            (top.join(".gitattributes"), top.to_owned()),
        ];
        for file in index.files_named(".gitattributes") {
            let base = file.parent().unwrap_or(top).to_owned();
            files.push((file, base));
        }
        for (file, base) in files {
            if let Some(text) = self.sources.text(&file) {
                self.may_convert = true;
                let rewritten = text.lines().filter_map(rewritten_pattern);
                self.rewritten.push(patterns(&base, rewritten));
            }
        }
    }
}

/// What holds in one folder.
#[derive(Clone, Default)]
pub struct Rules {
    surroundings: Arc<Surroundings>,
    /// The weakest first.
    ignored: Vec<Arc<Gitignore>>,
}

impl Rules {
    pub fn new(surroundings: &Arc<Surroundings>) -> Self {
        Self {
            surroundings: Arc::clone(surroundings),
            ignored: surroundings.ignored.clone(),
        }
    }

    pub fn add(&mut self, file: &IgnoreFile) {
        self.ignored.push(Arc::clone(&file.patterns));
    }

    pub fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        matches(&self.ignored, path, is_folder)
    }

    pub fn tracks(&self, path: &Path) -> bool {
        let index = self.surroundings.index.as_ref();
        index.is_some_and(|index| index.tracks(path))
    }

    pub fn borrow(&self, path: &Path, stat: &Stat) -> Option<Blob> {
        let around = &self.surroundings;
        let blob = around.index.as_ref()?.blob(path, stat)?;
        for patterns in &around.rewritten {
            if path.starts_with(patterns.path()) && patterns.matched(path, false).is_ignore() {
                return None;
            }
        }
        if around.may_convert && !blob.has_its_size() {
            return None;
        }
        Some(blob)
    }
}

/// Git's configuration, the strongest file first.
struct Settings {
    files: Vec<Config>,
    home: PathBuf,
    /// Where git's files of the user are by default.
    folder: PathBuf,
}

impl Settings {
    fn read(repository: Option<&Repository>, home: &Path, sources: &mut Sources) -> Self {
        let folder = match std::env::var_os("XDG_CONFIG_HOME") {
            Some(folder) if !folder.is_empty() => Path::new(&folder).join("git"),
            _ => home.join(".config/git"),
        };
        let mut paths = vec![home.join(".gitconfig"), folder.join("config"), "/etc/gitconfig".into()];
        if let Some(repository) = repository {
            paths.insert(0, repository.commondir().join("config"));
        }
        let mut files = Vec::new();
        for path in paths {
            if sources.note(&path).is_some() {
                files.extend(Config::open(&path));
            }
        }
        Self {
            files,
            home: home.to_owned(),
            folder,
        }
    }

    fn get(&self, key: &str) -> Option<String> {
        self.files.iter().find_map(|file| file.get_string(key).ok())
    }

    fn file(&self, key: &str, default_name: &str) -> PathBuf {
        match self.get(key) {
            Some(path) => self.home.join(path.trim_start_matches("~/")),
            None => self.folder.join(default_name),
        }
    }
}

/// The nearest folder that has a `.git`.
pub fn top_of(folder: &Path) -> Option<&Path> {
    let mut folders = folder.ancestors();
    folders.find(|folder| rustix::fs::lstat(folder.join(".git")).is_ok())
}

/// Whatever its name is.
pub fn is_git_directory(folder: &Path) -> bool {
    let has = |name| rustix::fs::lstat(folder.join(name)).is_ok();
    has("HEAD") && has("objects") && has("refs")
}

pub fn open_repository(top: &Path) -> Option<Repository> {
    let flags = RepositoryOpenFlags::NO_SEARCH | RepositoryOpenFlags::NO_DOTGIT;
    Repository::open_ext(top.join(".git"), flags, None::<&Path>).ok()
}

fn plain_file(path: &Path) -> Option<Stat> {
    let stat = rustix::fs::stat(path).ok().map(Stat::from);
    stat.filter(|stat| stat.kind == FileType::RegularFile)
}

fn patterns<'a>(base: &Path, lines: impl Iterator<Item = &'a str>) -> Gitignore {
    let mut builder = GitignoreBuilder::new(base);
    for line in lines {
        // As for git, a pattern that makes no sense matches nothing.
        builder.add_line(None, line).ok();
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}

fn matches(ignored: &[Arc<Gitignore>], path: &Path, is_folder: bool) -> bool {
    for patterns in ignored.iter().rev() {
        let found = patterns.matched(path, is_folder);
        if !found.is_none() {
            return found.is_ignore();
        }
    }
    false
}

/// The pattern of a line of attributes, if git rewrites the files that it matches.
fn rewritten_pattern(line: &str) -> Option<&str> {
    let mut words = line.split_whitespace();
    let pattern = words.next()?;
    if !words.any(|word| REWRITING.iter().any(|attribute| word.starts_with(attribute))) {
        return None;
    }
    // A macro, a quoted name or a class of characters could stand for any file.
    if pattern.contains(['"', '[']) {
        return Some("*");
    }
    Some(pattern)
}
