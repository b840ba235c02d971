//! Runs git in one repository, under the kernel's jail and with a limit on what it prints.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::process::{Child, Stdio};

use omp_acp_base::git_program::{COMPLAINT_BYTES, programs_off};
use omp_acp_policy::confinement::Files;
use omp_acp_policy::jail::Grants;
use omp_acp_policy::limits;
use omp_acp_policy::repository::settings::Setting;

use super::repository::{AdmittedRepository, admit_name};
use super::settings::{self, GivenSettings};
use super::{Failure, GitContext};

/// What a program needs in order to start.
const SYSTEM: &[&str] = &[
    "/System/Library",
    "/System/Volumes/Preboot",
    "/dev/urandom",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/gnu/store",
    "/home/linuxbrew/.linuxbrew",
    "/lib",
    "/lib64",
    "/nix/store",
    "/opt/homebrew",
    "/opt/local/lib",
    "/private/var/db/timezone",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/Cellar",
    "/usr/local/lib",
    "/usr/share",
];
/// Git reads these in the folders above a subfolder too.
const RULE_FILES: &[&str] = &[".git", ".gitattributes", ".gitignore", ".gitmodules", ".mailmap"];
/// The ways in which git says that it lacks an object.
const MISSING_OBJECT: &[&str] = &[
    "Cannot read blob",
    "bad file",
    "bad object",
    "could not get object info",
    "lazy fetching disabled",
    "promisor remote",
    "unable to read",
];
const GITLINK_MODE: &[u8] = b"160000 ";

pub struct GitReader<'a> {
    pub context: &'a GitContext,
    pub repository: AdmittedRepository,
    /// The whole work tree is the thread's to read.
    pub is_whole: bool,
    pub given: GivenSettings,
    programs_off: Vec<Setting>,
    needed: Vec<PathBuf>,
}

pub struct GitOutput {
    /// At most one byte more than the limit.
    pub bytes: Vec<u8>,
    pub complaint: String,
    /// Also if it was stopped at the limit.
    pub succeeded: bool,
}

impl<'a> GitReader<'a> {
    pub fn new(context: &'a GitContext, repository: AdmittedRepository) -> Result<Self, Failure> {
        let confinement = &context.confinement;
        let given = settings::given(&repository, context);
        let program = context.git.program();
        let mut needed: Vec<PathBuf> = SYSTEM.iter().map(PathBuf::from).collect();
        // It is `PREFIX/bin/git` or `PREFIX/libexec/git-core/git`.
        needed.extend(program.ancestors().skip(2).take(2).map(|prefix| prefix.join("lib")));
        needed.extend([program.to_owned(), repository.common.clone()]);
        needed.extend(confinement.directories().chain(&given.files).cloned());
        for found in repository.settings.iter().filter(|found| !found.is_users) {
            needed.push(context.disk.resolve(&found.file));
        }
        let above = confinement.directories().flat_map(|directory| directory.ancestors());
        for folder in above.filter(|folder| folder.starts_with(&repository.top)) {
            let files = RULE_FILES.iter().map(|name| folder.join(name));
            needed.extend(files.filter(|file| context.disk.plain_size(file).is_some()));
        }
        Ok(Self {
            context,
            is_whole: confinement.admit_search(&repository.top, &context.disk).is_ok(),
            given,
            programs_off: programs_off(&repository.settings)?,
            needed,
            repository,
        })
    }

    /// May the thread see the file with this name, which starts at the top?
    pub fn shows(&self, name: &Path) -> bool {
        admit_name(&self.context.confinement, &self.repository.top.join(name)).is_ok()
    }

    /// Git opens whatever the index names, so each name must stay below the top. Returns the submodules' folders.
    pub fn admit_index(&self, pathspec: &[&str]) -> Result<Vec<PathBuf>, Failure> {
        let mut submodules = Vec::new();
        for entry in self.list_files("--stage", pathspec)?.split(|byte| *byte == 0) {
            let name = entry.splitn(2, |byte| *byte == b'\t').last().unwrap_or_default();
            let name = Path::new(OsStr::from_bytes(name));
            if !name.components().all(|part| matches!(part, Component::Normal(_))) {
                return Err("Refused: the index names a file outside its work tree.".into());
            }
            if entry.starts_with(GITLINK_MODE) {
                submodules.push(self.repository.top.join(name));
            }
        }
        Ok(submodules)
    }

    /// Git looks into each submodule, where other settings hold. Call this before it does.
    /// Returns whether a filter applies to a file in one of them.
    pub fn admit_submodules(&mut self, submodules: Vec<PathBuf>, depth: usize) -> Result<bool, Failure> {
        let mut has_filtered = false;
        for top in submodules {
            let disk = self.context.disk;
            if !disk.exists(&top.join(".git")) {
                continue;
            }
            if disk.resolve(&top) != top || depth >= limits::GIT_DEPTH {
                return Err("One is behind a link, or is nested too deeply.".into());
            }
            let mut inner = Self::new(self.context, AdmittedRepository::open(&top, self.context)?)?;
            if !inner.is_whole {
                return Err("One is not the thread's to read.".into());
            }
            let nested = inner.admit_index(&[])?;
            has_filtered |= inner.admit_submodules(nested, depth + 1)?;
            has_filtered |= inner.has_filtered_files("")?;
            self.programs_off.extend(inner.programs_off);
            self.needed.extend(inner.needed);
            self.needed.sort();
            self.needed.dedup();
        }
        Ok(has_filtered)
    }

    /// Whether the user's git would pass a file at or below `path` through a program.
    pub fn has_filtered_files(&self, path: &str) -> Result<bool, Failure> {
        if !self.programs_off.iter().any(|setting| setting.parts().0 == "filter") {
            return Ok(false);
        }
        let unfiltered = [":(exclude,attr:!filter)", ":(exclude,attr:-filter)"];
        // Beside a path, `ls-files` does not apply these.
        let files = self.list_files("--cached", &unfiltered)?;
        let files = String::from_utf8_lossy(&files);
        let mut names = files.split_terminator('\0');
        Ok(names.any(|name| Path::new(name).starts_with(path)))
    }

    fn list_files(&self, kind: &str, pathspec: &[&str]) -> Result<Vec<u8>, Failure> {
        let mut arguments = vec!["ls-files", "-z", kind];
        if self.repository.has_sparse_index() {
            arguments.push("--sparse");
        }
        arguments.push("--");
        arguments.extend(pathspec);
        self.all(&arguments)
    }

    /// An answer that is of use only if it is whole.
    pub fn all(&self, arguments: &[&str]) -> Result<Vec<u8>, Failure> {
        let output = self.run(arguments, limits::GIT_LIST_BYTES)?;
        if !output.succeeded {
            return Err(output.complaint.into());
        }
        if output.bytes.len() as u64 > limits::GIT_LIST_BYTES {
            return Err(format!("git wrote more than {} bytes.", limits::GIT_LIST_BYTES).into());
        }
        Ok(output.bytes)
    }

    pub fn line(&self, arguments: &[&str]) -> Result<String, Failure> {
        Ok(String::from_utf8_lossy(&self.all(arguments)?).trim().to_owned())
    }

    pub fn run(&self, arguments: &[&str], limit: u64) -> Result<GitOutput, Failure> {
        let mut child = self
            .spawn(arguments)
            .map_err(|error| format!("git did not start: {error}"))?;
        let stdout = child.stdout.take().ok_or("git has no output")?;
        let mut stderr = child.stderr.take().ok_or("git has no output")?;
        let listener = std::thread::spawn(move || {
            let mut start = Vec::new();
            let _ = stderr.by_ref().take(COMPLAINT_BYTES).read_to_end(&mut start);
            let _ = io::copy(&mut stderr, &mut io::sink());
            String::from_utf8_lossy(&start).trim().to_owned()
        });
        let mut bytes = Vec::new();
        stdout.take(limit + 1).read_to_end(&mut bytes)?;
        let is_cut = bytes.len() as u64 > limit;
        if is_cut {
            child.kill()?;
        }
        let succeeded = child.wait()?.success() || is_cut;
        let complaint = listener.join().unwrap_or_default();
        // Git goes on after some failed fetches, and its answer may then be wrong.
        if self.repository.is_partial() && MISSING_OBJECT.iter().any(|words| complaint.contains(words)) {
            return Err("An object that this needs is missing from this partial clone, and nothing is fetched.".into());
        }
        Ok(GitOutput {
            bytes,
            complaint,
            succeeded,
        })
    }

    fn spawn(&self, arguments: &[&str]) -> io::Result<Child> {
        let top = &self.repository.top;
        let git = self.context.git.clone().overriding(&self.programs_off);
        let git = git.with("GIT_DIR", top.join(".git")).with("GIT_WORK_TREE", top);
        let mut command = git.run(&[]).into_command();
        command.current_dir(top).env("HOME", &self.context.confinement.home);
        // In a subfolder, a replacement could put any file in the place of one of its own.
        if self.is_whole {
            command.env_remove("GIT_NO_REPLACE_OBJECTS");
        }
        for setting in &self.given.settings {
            command.args(["-c", setting]);
        }
        command.args(arguments);
        if !self.context.has_jail {
            return command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        }
        let grants = Grants {
            scratch: "/dev/null".into(),
            executables: vec![git.program().to_owned()],
            hidden: vec!["/".into()],
            needed: self.needed.clone(),
            closed: self.context.confinement.protected.clone(),
            ..Grants::default()
        };
        omp_acp_base::platform::spawn_confined_piped(command, &grants)
    }
}
