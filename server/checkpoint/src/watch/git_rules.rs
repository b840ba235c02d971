//! What git's settings say about a folder: which files are ignored, and which can be borrowed.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use git2::{Config, Repository, RepositoryOpenFlags};
use gix_ignore::glob::pattern::Case;
use omp_acp_base::disk::{Disk, FileTime, Stamp};
use omp_acp_base::folder::open_file;
use omp_acp_base::repository::top_of;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::limits;

use super::index::{Blob, Index};
use super::patterns::Patterns;

/// With these attributes a blob can have the size of its file, and yet other bytes.
const REWRITING: &[&str] = &["filter=", "ident", "working-tree-encoding="];

/// The files from which something was worked out, as they were then.
#[derive(Default)]
struct Sources {
    files: Vec<(PathBuf, Option<Stamp>)>,
    is_racy: bool,
}

impl Sources {
    /// `None` unless it is a plain file.
    fn note(&mut self, path: &Path, disk: Disk) -> Option<Stamp> {
        let now = FileTime::now();
        let stamp = disk.stamp(path);
        self.is_racy |= stamp.is_some_and(|stamp| stamp.is_racy(now));
        self.files.push((path.to_owned(), stamp));
        stamp
    }

    fn read(&mut self, path: &Path, disk: Disk) -> Option<Vec<u8>> {
        self.note(path, disk)?;
        start_of(&disk.resolve(path), disk)
    }

    /// Those of a file outside the work tree.
    fn patterns(&mut self, file: &Path, top: &Path, disk: Disk) -> Arc<Patterns> {
        let text = self.read(file, disk).unwrap_or_default();
        Arc::new(Patterns::parse(top, &text))
    }

    /// Git does not follow a `.gitignore` that is a link.
    fn gitignore(&mut self, folder: &Path, disk: Disk) -> Arc<Patterns> {
        let file = folder.join(".gitignore");
        self.note(&file, disk);
        let text = start_of(&file, disk).unwrap_or_default();
        Arc::new(Patterns::parse(folder, &text))
    }

    fn are_current(&self, disk: Disk) -> bool {
        !self.is_racy && self.files.iter().all(|(path, stamp)| disk.stamp(path) == *stamp)
    }
}

/// One folder's `.gitignore`.
pub struct IgnoreFile {
    sources: Sources,
    patterns: Arc<Patterns>,
}

impl IgnoreFile {
    pub fn read(folder: &Path, disk: Disk) -> Self {
        let mut sources = Sources::default();
        let patterns = sources.gitignore(folder, disk);
        Self { sources, patterns }
    }

    /// For the text of a file that is not at `folder` itself.
    pub fn parse(folder: &Path, text: &[u8]) -> Self {
        Self {
            sources: Sources::default(),
            patterns: Arc::new(Patterns::parse(folder, text)),
        }
    }

    pub fn is_current(&self, disk: Disk) -> bool {
        self.sources.are_current(disk)
    }
}

/// All that comes from outside a root, or from outside the files of a repository within it.
#[derive(Default)]
pub struct OuterRules {
    sources: Sources,
    top: Option<PathBuf>,
    index: Option<Index>,
    /// The weakest first.
    ignored: Vec<Arc<Patterns>>,
    case: Case,
    may_convert: bool,
    rewritten: Vec<Patterns>,
}

impl OuterRules {
    pub fn read(folder: &Path, home: &Path, disk: Disk) -> Self {
        let mut this = Self {
            top: top_of(folder, home, disk).map(Path::to_owned),
            ..Self::default()
        };
        let top = this.top.clone().unwrap_or_else(|| folder.to_owned());
        let repository = this.top.as_deref().and_then(open_repository);
        let settings = GitConfig::read(repository.as_ref(), home, &mut this.sources, disk);
        if settings.is_on("core.ignoreCase") {
            this.case = Case::Fold;
        }
        let global = settings.file("core.excludesFile", "ignore");
        this.ignored.push(this.sources.patterns(&global, &top, disk));
        let Some(repository) = repository else {
            // It may be just being made.
            this.sources.note(&top.join(".git/HEAD"), disk);
            return this;
        };
        let exclude = repository.commondir().join("info/exclude");
        this.ignored.push(this.sources.patterns(&exclude, &top, disk));
        if let Some(stamp) = this.sources.note(&repository.path().join("index"), disk) {
            this.index = Index::read(&repository, &top, stamp.modified_at);
        }
        this.read_parents(folder, &top, disk);
        this.read_conversions(&repository, &settings, &top, disk);
        this
    }

    pub fn is_current(&self, folder: &Path, home: &Path, disk: Disk) -> bool {
        self.top.as_deref() == top_of(folder, home, disk) && self.sources.are_current(disk)
    }

    /// A project that the repository around it ignores as a whole is none of that repository's business.
    fn read_parents(&mut self, folder: &Path, top: &Path, disk: Disk) {
        let mut path = top.to_owned();
        for name in folder.strip_prefix(top).into_iter().flatten() {
            let patterns = self.sources.gitignore(&path, disk);
            self.ignored.push(patterns);
            path.push(name);
            if is_ignored(&self.ignored, &path, true, self.case) {
                self.ignored.truncate(1);
                return;
            }
        }
    }

    fn read_conversions(&mut self, repository: &Repository, settings: &GitConfig, top: &Path, disk: Disk) {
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
            if let Some(bytes) = self.sources.read(&file, disk) {
                self.may_convert = true;
                let text = String::from_utf8_lossy(&bytes);
                let rewritten: Vec<&str> = text.lines().filter_map(rewritten_pattern).collect();
                self.rewritten
                    .push(Patterns::parse(&base, rewritten.join("\n").as_bytes()));
            }
        }
    }
}

/// What holds in one folder.
#[derive(Clone, Default)]
pub struct GitRules {
    outer_rules: Arc<OuterRules>,
    /// The weakest first.
    ignored: Vec<Arc<Patterns>>,
}

impl GitRules {
    pub fn new(outer_rules: &Arc<OuterRules>) -> Self {
        Self {
            outer_rules: Arc::clone(outer_rules),
            ignored: outer_rules.ignored.clone(),
        }
    }

    pub fn add(&mut self, file: &IgnoreFile) {
        self.ignored.push(Arc::clone(&file.patterns));
    }

    pub fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        is_ignored(&self.ignored, path, is_folder, self.outer_rules.case)
    }

    pub fn tracks(&self, path: &Path) -> bool {
        let index = self.outer_rules.index.as_ref();
        index.is_some_and(|index| index.tracks(path))
    }

    pub(super) fn borrow(&self, path: &Path, stamp: &Stamp) -> Option<Blob> {
        let outer = &self.outer_rules;
        let blob = outer.index.as_ref()?.blob(path, stamp)?;
        for patterns in &outer.rewritten {
            if patterns.selects(path, false, outer.case) == Some(true) {
                return None;
            }
        }
        if outer.may_convert && !blob.has_its_size() {
            return None;
        }
        Some(blob)
    }
}

/// Git's configuration, the strongest file first.
struct GitConfig {
    files: Vec<Config>,
    home: PathBuf,
    /// Where git's files of the user are by default.
    folder: PathBuf,
}

impl GitConfig {
    fn read(repository: Option<&Repository>, home: &Path, sources: &mut Sources, disk: Disk) -> Self {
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
            if sources.note(&path, disk).is_some() {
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

    fn is_on(&self, key: &str) -> bool {
        self.files.iter().find_map(|file| file.get_bool(key).ok()) == Some(true)
    }

    fn file(&self, key: &str, default_name: &str) -> PathBuf {
        match self.get(key) {
            Some(path) => self.home.join(path.trim_start_matches("~/")),
            None => self.folder.join(default_name),
        }
    }
}

pub fn open_repository(top: &Path) -> Option<Repository> {
    let flags = RepositoryOpenFlags::NO_SEARCH | RepositoryOpenFlags::NO_DOTGIT;
    Repository::open_ext(top.join(".git"), flags, None::<&Path>).ok()
}

/// As much of a plain file as is worth reading for its patterns.
fn start_of(path: &Path, disk: Disk) -> Option<Vec<u8>> {
    let (file, _) = open_file(path, disk).ok()?;
    let mut bytes = Vec::new();
    file.take(limits::SMALL_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// `ignored` has the weakest first.
fn is_ignored(ignored: &[Arc<Patterns>], path: &Path, is_folder: bool, case: Case) -> bool {
    let mut strongest_first = ignored.iter().rev();
    strongest_first.find_map(|patterns| patterns.selects(path, is_folder, case)) == Some(true)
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
