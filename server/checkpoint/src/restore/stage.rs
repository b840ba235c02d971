//! Writing a file beside its place, from where one rename puts it there.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::fs::{File, Permissions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink};
use std::path::{Path, PathBuf};
use std::{io, thread};

use omp_acp_base::disk::{Disk, about};

use super::journal::JournalEntry;
use crate::{Ledger, Version};

/// Each takes a descriptor and a thread.
const SYNCED_TOGETHER: usize = 32;

pub fn name_in(folder: &Path) -> PathBuf {
    folder.join(format!(".omp-acp-{}", uuid::Uuid::now_v7().simple()))
}

pub fn stage_all(entries: &[JournalEntry], ledger: &Ledger, disk: Disk) -> io::Result<()> {
    for batch in entries.chunks(SYNCED_TOGETHER) {
        let mut written = Vec::new();
        for entry in batch {
            if let Some(file) = stage(entry, ledger, disk).map_err(about(&entry.path))? {
                written.push((entry, file));
            }
        }
        sync_together(&written)?;
    }
    Ok(())
}

/// Some file systems say only now that they are full. They serve calls that wait together with one write to the disk.
fn sync_together(written: &[(&JournalEntry, File)]) -> io::Result<()> {
    thread::scope(|scope| {
        let mut syncing = Vec::new();
        for (entry, file) in written {
            let sync = move || rustix::fs::fsync(file).map_err(|error| about(&entry.path)(error.into()));
            syncing.push(thread::Builder::new().spawn_scoped(scope, sync)?);
        }
        for sync in syncing {
            sync.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        Ok(())
    })
}

/// Returns the file, if the entry has one.
fn stage(entry: &JournalEntry, ledger: &Ledger, disk: Disk) -> io::Result<Option<File>> {
    match &entry.goal {
        Version::File { content, mode } => {
            let mut file = File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&entry.staged)?;
            io::copy(&mut ledger.open(content, disk)?, &mut file)?;
            if entry.from.content().is_some()
                && let Ok(replaced) = entry.path.symlink_metadata()
            {
                // Not every account may give a file to that owner and group.
                let _ = fchown(&file, Some(replaced.uid()), Some(replaced.gid()));
            }
            file.set_permissions(Permissions::from_mode(*mode))?;
            Ok(Some(file))
        }
        Version::Link { target } => {
            symlink(target, &entry.staged)?;
            Ok(None)
        }
        Version::Absent | Version::Folder { .. } | Version::Uncopied(_) => Ok(None),
    }
}
