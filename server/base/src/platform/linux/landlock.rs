//! The kernel's layer of read-only on Linux.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    RulesetStatus, Scope, path_beneath_rules,
};
use omp_acp_policy::jail::{Grants, Jail};

/// An older kernel enforces as much of this as it knows.
const WANTED: ABI = ABI::V9;

pub fn jail() -> Option<Jail> {
    let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let ruleset = required.handle_access(AccessFs::from_all(ABI::V1)).ok()?;
    ruleset.create().ok()?;
    Some(Jail::Landlock)
}

/// Landlock binds a thread and its children, so a thread of its own keeps the caller free.
pub fn spawn_confined(mut command: Command, grants: &Grants) -> io::Result<Child> {
    let confined = || match restrict(grants).map_err(io::Error::other)? {
        RulesetStatus::NotEnforced => Err(io::Error::other("the kernel did not enforce the jail")),
        _ => command.spawn(),
    };
    let joined = std::thread::scope(|scope| scope.spawn(confined).join());
    joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// With no input, and pipes for its output.
pub fn spawn_confined_piped(mut command: Command, grants: &Grants) -> io::Result<Child> {
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    spawn_confined(command, grants)
}

fn restrict(grants: &Grants) -> Result<RulesetStatus, RulesetError> {
    use AccessFs::{
        Execute, MakeDir, MakeReg, ReadDir, ReadFile, Refer, RemoveDir, RemoveFile, ResolveUnix, Truncate, WriteFile,
    };
    let change = ReadFile | WriteFile | Truncate;
    let mut executables = Vec::new();
    for path in &grants.executables {
        executables.push(path.clone());
        executables.extend(interpreter(path));
    }
    let status = Ruleset::default()
        .handle_access(AccessFs::from_all(WANTED))?
        .scope(Scope::from_all(WANTED))?
        .create()?
        .add_rules(path_beneath_rules(["/"], ReadDir))?
        .add_rules(path_beneath_rules(readable(grants), ReadFile))?
        .add_rules(path_beneath_rules(executables, Execute))?
        .add_rules(path_beneath_rules(["/dev/null"], change))?
        // Name lookup goes through these on many systems.
        .add_rules(path_beneath_rules(["/run/systemd/resolve", "/run/nscd"], ResolveUnix))?
        .add_rules(path_beneath_rules(&grants.lock_directories, MakeDir | RemoveDir))?
        .add_rules(path_beneath_rules(&grants.writable_files, change))?
        .add_rules(path_beneath_rules(
            grants.directories(),
            change | MakeReg | MakeDir | RemoveFile | RemoveDir | Refer,
        ))?
        .restrict_self()?;
    Ok(status.ruleset)
}

pub fn readable(grants: &Grants) -> Vec<PathBuf> {
    let closed: Vec<&Path> = grants.closed.iter().map(PathBuf::as_path).collect();
    let unread: Vec<&Path> = grants
        .hidden
        .iter()
        .chain(&grants.closed)
        .map(PathBuf::as_path)
        .collect();
    let needed = grants.needed.iter().flat_map(|path| all_but(path, &closed));
    all_but(Path::new("/"), &unread).into_iter().chain(needed).collect()
}

/// Landlock only grants, so a path is closed by granting everything beside the way to it.
fn all_but(top: &Path, closed: &[&Path]) -> Vec<PathBuf> {
    if closed.contains(&top) {
        return Vec::new();
    }
    if !closed.iter().any(|path| path.starts_with(top)) {
        return vec![top.to_owned()];
    }
    let Ok(entries) = fs::read_dir(top) else {
        return Vec::new();
    };
    let real = entries
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
    real.flat_map(|entry| all_but(&entry.path(), closed)).collect()
}

/// The dynamic loader that a 64-bit ELF file names, which the kernel executes with it.
fn interpreter(executable: &Path) -> Option<PathBuf> {
    const PT_INTERP: u64 = 3;
    let file = File::open(executable).ok()?;
    let mut magic = [0; 4];
    file.read_exact_at(&mut magic, 0).ok()?;
    if &magic != b"\x7fELF" {
        return None;
    }

    // Where the program headers begin, how large each is, and how many there are.
    let table = number_at(&file, 0x20, 8)?;
    let size = number_at(&file, 0x36, 2)?;
    let count = number_at(&file, 0x38, 2)?;
    let mut headers = (0..count).map(|index| table.saturating_add(index * size));
    let header = headers.find(|at| number_at(&file, *at, 4) == Some(PT_INTERP))?;

    let name_at = number_at(&file, header + 8, 8)?;
    let length_with_nul = usize::try_from(number_at(&file, header + 0x20, 2)?).ok()?;
    let mut name = vec![0; length_with_nul.checked_sub(1)?];
    file.read_exact_at(&mut name, name_at).ok()?;
    Some(OsStr::from_bytes(&name).into())
}

/// A little-endian number of this many bytes.
fn number_at(file: &File, offset: u64, bytes: usize) -> Option<u64> {
    let mut value = [0; 8];
    file.read_exact_at(&mut value[..bytes], offset).ok()?;
    Some(u64::from_le_bytes(value))
}
