//! Changes in git's patch format. libgit2 encodes binary data. It knows no modes of buffers, so the headers are made here.

use std::fmt::Write;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use git2::{DiffLineType, DiffOptions, ObjectType, Oid, Patch};
use omp_acp_base::disk::Disk;
use omp_acp_policy::confinement::Files;
use omp_acp_policy::limits;

use super::{Omitted, Sign, hunks, notes, read};
use crate::{Ledger, Net, NetChanges, Version};

const PLAIN: u32 = 0o100_644;
const EXECUTABLE: u32 = 0o100_755;
const LINK: u32 = 0o120_000;
const NO_ID: &str = "0000000000000000000000000000000000000000";

/// The part of a patch that is about one path.
pub struct FilePatch {
    /// Relative, and quoted as git does.
    pub name: String,
    /// Two where a file and a link have changed places: a deletion, then a creation.
    pub sections: Vec<Section>,
}

pub struct Section {
    pub header: String,
    pub body: Vec<u8>,
    pub extent: Extent,
}

#[derive(Clone, Copy)]
pub enum Extent {
    Lines { added: usize, removed: usize },
    Binary,
}

/// A file or a link as git sees it.
struct PatchedFile {
    mode: u32,
    bytes: Vec<u8>,
}

/// Hands over one file at a time, so that no more is in memory. Returns notes on what the patch lacks.
pub fn patch(
    ledger: &Ledger,
    changes: &NetChanges,
    cwd: &Path,
    mut emit: impl FnMut(FilePatch) -> io::Result<()>,
    disk: Disk,
) -> io::Result<Vec<String>> {
    let cwd = disk.resolve(cwd);
    let mut lacking = Vec::new();
    for (path, net) in &changes.paths {
        if !net.is_file() {
            continue;
        }
        let name = notes::name(path, &cwd);
        match file_patch(ledger, path, net, &cwd, disk) {
            Ok(file) => {
                emit(file)?;
                if net.is_mixed() {
                    lacking.push(notes::mixed(&name));
                }
            }
            Err(reason) => lacking.push(format!("{name} is not in the patch: {reason}.")),
        }
    }
    lacking.extend(notes::general(changes, &cwd));
    Ok(lacking)
}

fn file_patch(ledger: &Ledger, path: &Path, net: &Net, cwd: &Path, disk: Disk) -> Result<FilePatch, Omitted> {
    let relative = path.strip_prefix(cwd).map_err(|_| Omitted::Outside)?;
    // Git would refuse the whole patch.
    if relative.iter().any(|part| part.eq_ignore_ascii_case(".git")) {
        return Err(Omitted::InGit);
    }
    let old = blob(ledger, &net.before, disk)?;
    let new = blob(ledger, &net.after, disk)?;
    let sections = match (&old, &new) {
        (Some(old), Some(new)) if old.mode == new.mode && old.bytes == new.bytes => return Err(Omitted::Permissions),
        (Some(old), Some(new)) if (old.mode == LINK) != (new.mode == LINK) => {
            vec![section(relative, Some(old), None)?, section(relative, None, Some(new))?]
        }
        _ => vec![section(relative, old.as_ref(), new.as_ref())?],
    };
    Ok(FilePatch {
        name: quoted("", relative),
        sections,
    })
}

/// `None` where git sees nothing.
fn blob(ledger: &Ledger, version: &Version, disk: Disk) -> Result<Option<PatchedFile>, Omitted> {
    match version {
        Version::Absent | Version::Folder { .. } => Ok(None),
        Version::Uncopied(reason) => Err((*reason).into()),
        Version::Link { target } => Ok(Some(PatchedFile {
            mode: LINK,
            bytes: target.as_os_str().as_bytes().to_vec(),
        })),
        Version::File { content, .. } if content.size > limits::PATCH_FILE_BYTES => Err(Omitted::TooLarge),
        Version::File { content, mode } => Ok(Some(PatchedFile {
            mode: if mode & 0o100 == 0 { PLAIN } else { EXECUTABLE },
            bytes: read(ledger, content, disk)?,
        })),
    }
}

fn section(path: &Path, old: Option<&PatchedFile>, new: Option<&PatchedFile>) -> Result<Section, git2::Error> {
    let old_name = quoted("a/", path);
    let new_name = quoted("b/", path);
    let mut header = format!("diff --git {old_name} {new_name}\n");
    header += &modes_and_ids(old, new)?;
    let (body, extent) = body(bytes_of(old), bytes_of(new))?;
    if !body.is_empty() && matches!(extent, Extent::Lines { .. }) {
        let _ = writeln!(header, "--- {}", label(&old_name, old));
        let _ = writeln!(header, "+++ {}", label(&new_name, new));
    }
    Ok(Section { header, body, extent })
}

/// The ids are whole, because git applies a binary patch only then.
fn modes_and_ids(old: Option<&PatchedFile>, new: Option<&PatchedFile>) -> Result<String, git2::Error> {
    let index = format!("index {}..{}", id_of(old)?, id_of(new)?);
    let old_mode = old.map(|blob| blob.mode);
    let new_mode = new.map(|blob| blob.mode);
    Ok(match (old_mode, new_mode) {
        (None, None) => String::new(),
        (None, Some(mode)) => format!("new file mode {mode:o}\n{index}\n"),
        (Some(PLAIN), None) => format!("deleted file mode {PLAIN:o}\n{index}\n"),
        // Without the `new mode`, `git apply -R` brings a script or a link back as a plain file.
        (Some(mode), None) => format!("deleted file mode {mode:o}\nnew mode {mode:o}\n{index}\n"),
        (Some(before), Some(after)) if before == after => format!("{index} {after:o}\n"),
        (Some(before), Some(after)) => format!("old mode {before:o}\nnew mode {after:o}\n{index}\n"),
    })
}

fn id_of(blob: Option<&PatchedFile>) -> Result<String, git2::Error> {
    match blob {
        Some(blob) => Ok(Oid::hash_object(ObjectType::Blob, &blob.bytes)?.to_string()),
        None => Ok(NO_ID.to_owned()),
    }
}

fn bytes_of(blob: Option<&PatchedFile>) -> &[u8] {
    blob.map_or(&[], |blob| &blob.bytes)
}

/// A tab shows where a name with spaces ends.
fn label(name: &str, blob: Option<&PatchedFile>) -> String {
    if blob.is_none() {
        "/dev/null".to_owned()
    } else if name.contains(' ') {
        format!("{name}\t")
    } else {
        name.to_owned()
    }
}

fn body(old: &[u8], new: &[u8]) -> Result<(Vec<u8>, Extent), git2::Error> {
    if old != new && (old.contains(&0) || new.contains(&0)) {
        return Ok((binary_body(old, new)?, Extent::Binary));
    }
    let mut body = Vec::new();
    let (mut added, mut removed) = (0, 0);
    for hunk in hunks(old, new) {
        body.extend_from_slice(hunk.header(0).as_bytes());
        body.push(b'\n');
        for (sign, line) in hunk.lines {
            added += usize::from(sign == Sign::Added);
            removed += usize::from(sign == Sign::Removed);
            body.push(sign as u8);
            body.extend_from_slice(line);
            if !line.ends_with(b"\n") {
                body.extend_from_slice(b"\n\\ No newline at end of file\n");
            }
        }
    }
    Ok((body, Extent::Lines { added, removed }))
}

fn binary_body(old: &[u8], new: &[u8]) -> Result<Vec<u8>, git2::Error> {
    let mut body = Vec::new();
    let mut options = DiffOptions::new();
    options.show_binary(true).force_binary(true);
    let mut patch = Patch::from_buffers(old, None, new, None, Some(&mut options))?;
    patch.print(&mut |_, _, line| {
        if line.origin_value() != DiffLineType::FileHeader {
            body.extend_from_slice(line.content());
        }
        true
    })?;
    Ok(body)
}

/// As a C string with octal escapes, unless the name is plain ASCII.
fn quoted(prefix: &str, path: &Path) -> String {
    let mut name = prefix.to_owned();
    for &byte in path.as_os_str().as_bytes() {
        match byte {
            b'"' => name += "\\\"",
            b'\\' => name += "\\\\",
            b' '..=b'~' => name.push(char::from(byte)),
            _ => {
                let _ = write!(name, "\\{byte:03o}");
            }
        }
    }
    if name.contains('\\') {
        format!("\"{name}\"")
    } else {
        name
    }
}
