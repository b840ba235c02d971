//! A fork begins with the changes of the thread that it comes from.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::path::Path;
use std::{fs, io};

use omp_acp_base::disk::Disk;
use omp_acp_base::store::create_private;

use super::{Ledger, Mark, backlog};

impl Ledger {
    /// `moved` has the directory of the source and that of the fork, whose files its undos will change.
    pub fn inherit(&self, source: &Self, thread: &str, moved: (&Path, &Path), disk: Disk) -> io::Result<()> {
        let mut marks = source.marks(disk)?;
        if marks.is_empty() {
            return Ok(());
        }
        create_private(&self.objects(), disk)?;
        for object in disk.children(&source.objects()) {
            // A content is never changed. One that has just been pruned is missed as it is in the source.
            let own = self.objects().join(object.file_name().unwrap_or_default());
            if fs::hard_link(&object, &own).is_err() {
                fs::copy(&object, &own).ok();
            }
        }
        let mut files = source.turn_files(disk);
        files.extend([source.usage_file(), source.untold_file()]);
        for file in files.iter().filter(|file| disk.exists(file)) {
            fs::copy(file, self.folder().join(file.file_name().unwrap_or_default()))?;
        }

        for mark in &mut marks {
            if let Mark::Began(began) | Mark::UndoneOther(began) = mark {
                thread.clone_into(&mut began.thread);
            }
        }
        let (from, to) = moved;
        if !is_same_checkout(from, to, disk) && !is_same_checkout(to, from, disk) {
            marks.push(Mark::Renamed {
                from: from.to_owned(),
                to: to.to_owned(),
            });
        }
        // Last, since a turn that is in the timeline counts as known.
        backlog::append(&self.timeline_file(), &marks, disk)
    }
}

/// Whether `inner` is `outer` or a folder of its own files, and not a repository or a worktree within it.
fn is_same_checkout(outer: &Path, inner: &Path, disk: Disk) -> bool {
    let mut between = inner.ancestors().take_while(|folder| *folder != outer);
    inner.starts_with(outer) && !between.any(|folder| disk.exists(&folder.join(".git")))
}
