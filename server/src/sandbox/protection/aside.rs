//! Moves things out of a thread's directories, and recognises them when the user moves them back.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use omp_acp_policy::limits;
use rustix::fs::{AtFlags, FileType, Mode, Timespec, Timestamps};
use uuid::Uuid;

use super::snapshot::{Copier, Detail, Snapshot};
use super::spot::{self, Identity, MissingParent, Place, Spot};
use crate::disk::Disk;
use crate::platform::inodes;
use crate::store::create_private;

pub struct Aside {
    folder: PathBuf,
    receipts: VecDeque<Receipt>,
}

/// Tells the very thing that was set aside from one with the same content that a sandbox has made again.
struct Receipt {
    from: PathBuf,
    to: PathBuf,
    /// A time with random nanoseconds, which `mv` keeps.
    modified: (i64, i64),
    /// Of a folder that was renamed. A sandbox that still has it open can read its time.
    identity: Option<Identity>,
    digest: Vec<u8>,
}

impl Aside {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            receipts: VecDeque::new(),
        }
    }

    /// A new, empty folder, so that nothing earlier is overwritten.
    pub fn new_batch(&self, disk: Disk) -> io::Result<PathBuf> {
        create_private(&self.folder, disk)?;
        let mut number = disk.children(&self.folder).count();
        loop {
            number += 1;
            let batch = self.folder.join(number.to_string());
            match std::fs::create_dir(&batch) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                made => return made.map(|()| batch),
            }
        }
    }

    /// Moves what is at `spot`, whose path is `from`, to `relative` in the batch.
    pub fn take(&mut self, spot: Spot, from: &Path, batch: &Path, relative: &Path) -> io::Result<()> {
        let place = Place::under(spot::open_trusted(batch)?, relative, MissingParent::IsMade)?;
        let target = place.spot();
        if target.status()?.is_some() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let status = spot.existing()?;
        if status.is_folder() {
            // A folder that gets another parent must be writable. If this fails, the move says why.
            inodes::add_rights(spot.folder, spot.name, Mode::RWXU).ok();
        }
        let is_renamed = match spot.rename(target) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => false,
            renamed => renamed.map(|()| true)?,
        };
        if !is_renamed {
            move_by_copying(spot, target)?;
        } else if !status.is_folder() && status.size <= limits::PROTECTED_COPY_BYTES {
            // The sandbox may have it open, or under a second name. It cannot reach a copy.
            move_by_copying(target, target)?;
        }
        // Without a receipt, moving it back counts only while nothing runs.
        if let Ok(Some(receipt)) = receipt(target, from, batch.join(relative), is_renamed) {
            self.receipts.push_front(receipt);
            self.receipts.truncate(limits::ASIDE_RECEIPTS);
        }
        Ok(())
    }

    /// A snapshot of what is at `spot`, if the user has moved it back there.
    pub fn returned(&mut self, spot: Spot, path: &Path) -> Option<Snapshot> {
        let status = spot.existing().ok()?;
        let is_it = |receipt: &Receipt| receipt.from == path && receipt.modified == status.modified;
        let index = self.receipts.iter().position(is_it)?;
        let receipt = self.receipts.remove(index)?;
        let is_other_folder = receipt.identity.is_some_and(|identity| identity != status.identity());
        if is_other_folder || receipt.to.symlink_metadata().is_ok() {
            return None;
        }
        let snapshot = whole(spot).ok()?;
        (snapshot.digest()? == receipt.digest).then_some(snapshot)
    }
}

fn whole(spot: Spot) -> io::Result<Snapshot> {
    Copier::new(Detail::Whole, limits::PROTECTED_COPIES_BYTES).take(spot)
}

fn receipt(spot: Spot, from: &Path, to: PathBuf, is_renamed: bool) -> io::Result<Option<Receipt>> {
    let Some(digest) = whole(spot)?.digest() else {
        return Ok(None);
    };
    let (_, random) = Uuid::now_v7().as_u64_pair();
    let time = Timespec {
        tv_sec: spot.existing()?.modified.0,
        tv_nsec: (random % 1_000_000_000).cast_signed(),
    };
    let times = Timestamps {
        last_access: time,
        last_modification: time,
    };
    rustix::fs::utimensat(spot.folder, spot.name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
    let status = spot.existing()?;
    Ok(Some(Receipt {
        from: from.to_owned(),
        to,
        modified: status.modified,
        identity: (is_renamed && status.is_folder()).then(|| status.identity()),
        digest,
    }))
}

/// The original first gets a name that nothing obeys, and keeps it if it cannot be copied.
fn move_by_copying(from: Spot, to: Spot) -> io::Result<()> {
    let name = OsString::from(format!("set-aside-{}", Uuid::now_v7().simple()));
    let harmless = Spot { name: &name, ..from };
    from.rename(harmless)?;
    let mut room = limits::ASIDE_BYTES;
    let moved = copy(harmless, to, 0, &mut room).and_then(|()| remove(harmless, 0));
    moved.map_err(|error| io::Error::other(format!("{error}; it is now named {}", name.display())))
}

fn copy(from: Spot, to: Spot, level: usize, room: &mut u64) -> io::Result<()> {
    let status = from.existing()?;
    // Even an empty file takes a block.
    let left = room.checked_sub(status.size.max(4096));
    *room = left.ok_or_else(|| io::Error::other("it is too large to copy"))?;
    match status.kind {
        FileType::Symlink => to.make_link(&from.link_target()?),
        FileType::RegularFile => {
            if status.mode & 0o400 == 0 {
                inodes::add_rights(from.folder, from.name, Mode::RUSR)?;
            }
            let (file, _) = from.open_file()?;
            io::copy(&mut file.take(status.size), &mut to.make_file(status.mode)?)?;
            Ok(())
        }
        FileType::Directory => {
            let source = enter(from, level)?;
            let target = to.make_folder()?;
            for entry in spot::list(&source)? {
                copy(
                    Spot::new(&source, &entry.name),
                    Spot::new(&target, &entry.name),
                    level + 1,
                    room,
                )?;
            }
            Ok(())
        }
        // A socket or a pipe holds nothing.
        _ => Ok(()),
    }
}

fn remove(spot: Spot, level: usize) -> io::Result<()> {
    if !spot.existing()?.is_folder() {
        return spot.unlink(AtFlags::empty());
    }
    let folder = enter(spot, level)?;
    for entry in spot::list(&folder)? {
        remove(Spot::new(&folder, &entry.name), level + 1)?;
    }
    spot.unlink(AtFlags::REMOVEDIR)
}

fn enter(spot: Spot, level: usize) -> io::Result<std::os::fd::OwnedFd> {
    if level > limits::SEARCHED_LEVELS {
        return Err(io::Error::other("it is too deep to copy"));
    }
    spot.force_folder()
}
