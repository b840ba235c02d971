//! Writing a file beside its place, from where one rename puts it there.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink};
use std::path::{Path, PathBuf};

use super::journal::Step;
use crate::checkpoint::{Ledger, Version};
use crate::disk::Disk;

pub fn name_in(folder: &Path) -> PathBuf {
    folder.join(format!(".omp-acp-{}", uuid::Uuid::now_v7().simple()))
}

pub fn stage(step: &Step, ledger: &Ledger, disk: Disk) -> io::Result<()> {
    match &step.goal {
        Version::File { content, mode } => {
            let mut file = File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&step.staged)?;
            io::copy(&mut ledger.open(content, disk)?, &mut file)?;
            if step.from.content().is_some()
                && let Ok(replaced) = step.path.symlink_metadata()
            {
                // Not every account may give a file to that owner and group.
                let _ = fchown(&file, Some(replaced.uid()), Some(replaced.gid()));
            }
            file.set_permissions(Permissions::from_mode(*mode))?;
            // Some file systems say only now that they are full.
            Ok(rustix::fs::fsync(&file)?)
        }
        Version::Link { target } => symlink(target, &step.staged),
        Version::Absent | Version::Folder { .. } | Version::Uncopied(_) => Ok(()),
    }
}
