//! Makes a protected path what our snapshot says it is. Whatever is in the way is set aside.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use omp_acp_policy::limits;
use rustix::fs::FileType;

use super::aside::Aside;
use super::report::Report;
use super::snapshot::{Content, Copier, Detail, Snapshot};
use super::spot::{self, Ground, Spot, Status};
use crate::checkpoint::Time;
use crate::disk::Disk;

pub struct Mender<'a> {
    pub ground: &'a Ground,
    pub aside: &'a mut Aside,
    pub report: &'a mut Report,
    pub disk: Disk,
}

impl Mender<'_> {
    /// Sets aside what is at `spot`, unless the user has moved it back there. Then it returns its snapshot.
    pub fn clear(&mut self, spot: Spot, path: &Path) -> io::Result<Option<Snapshot>> {
        if let Some(returned) = self.aside.returned(spot, path) {
            return Ok(Some(returned));
        }
        let batch = match &self.report.batch {
            Some(batch) => batch.clone(),
            None => self.aside.new_batch(self.disk)?,
        };
        self.report.batch = Some(batch.clone());
        self.aside.take(spot, path, &batch, &self.relative(path))?;
        self.report.set_aside.push(path.to_owned());
        Ok(None)
    }

    /// Returns whether the snapshot has changed, because the user has moved something back.
    pub fn mend(&mut self, spot: Spot, path: &Path, snapshot: &mut Snapshot) -> bool {
        self.try_to_mend(spot, path, snapshot).unwrap_or_else(|error| {
            snapshot.stamp = None;
            self.report.not_mended(path, &error);
            false
        })
    }

    fn try_to_mend(&mut self, spot: Spot, path: &Path, snapshot: &mut Snapshot) -> io::Result<bool> {
        if let Some(status) = spot.status()? {
            if status.is_folder() && matches!(snapshot.content, Content::Folder(_)) {
                return self.mend_folder(spot, path, snapshot);
            }
            if is_same(spot, &status, snapshot) {
                return Ok(false);
            }
            if let Some(returned) = self.clear(spot, path)? {
                *snapshot = returned;
                return Ok(true);
            }
        }
        snapshot.stamp = None;
        match &snapshot.content {
            Content::File { mode, bytes } => spot.make_file(*mode)?.write_all(&bytes.0)?,
            Content::Link(target) => spot.make_link(target)?,
            Content::Folder(_) => {
                spot.make_folder()?;
                return self.mend_folder(spot, path, snapshot);
            }
            Content::SocketOrPipe => return Ok(false),
            Content::Uncopied | Content::Unlisted => {
                self.report.lost.push(path.to_owned());
                return Ok(false);
            }
        }
        self.report.put_back.push(path.to_owned());
        Ok(false)
    }

    fn mend_folder(&mut self, spot: Spot, path: &Path, snapshot: &mut Snapshot) -> io::Result<bool> {
        let Content::Folder(children) = &mut snapshot.content else {
            return Ok(false);
        };
        let started = Time::now();
        let folder = spot.force_folder()?;
        snapshot.stamp = Status::of(&folder)?.settled_stamp(started);
        let mut has_grown = false;
        for entry in spot::list(&folder)? {
            if children.contains_key(&entry.name) || entry.kind == FileType::Socket {
                continue;
            }
            let inner = path.join(&entry.name);
            match self.clear(Spot::new(&folder, &entry.name), &inner) {
                Ok(None) => {}
                Ok(Some(returned)) => {
                    children.insert(entry.name, returned);
                    has_grown = true;
                }
                Err(error) => {
                    snapshot.stamp = None;
                    self.report.not_mended(&inner, &error);
                }
            }
        }
        children.retain(|name, child| {
            let inner = path.join(name);
            has_grown |= self.mend(Spot::new(&folder, name), &inner, child);
            self.report.lost.last() != Some(&inner)
        });
        Ok(has_grown)
    }

    /// From the working directory, or else the whole path.
    fn relative(&self, path: &Path) -> PathBuf {
        let inside = path.strip_prefix(&self.ground.directories[0]);
        inside.or(path.strip_prefix("/")).unwrap_or(path).to_owned()
    }
}

/// Compares the content where the stamp does not tell, and renews the stamp.
fn is_same(spot: Spot, status: &Status, snapshot: &mut Snapshot) -> bool {
    match snapshot.content {
        Content::Unlisted => return status.is_folder(),
        Content::SocketOrPipe => {
            let is_same_file = snapshot.stamp.is_some_and(|stamp| stamp.identity == status.identity());
            return status.kind == FileType::Socket || (status.kind == FileType::Fifo && is_same_file);
        }
        _ if snapshot.stamp == Some(status.stamp) => return true,
        _ if status.is_folder() => return false,
        _ => {}
    }
    let Ok(now) = Copier::new(Detail::Whole, limits::PROTECTED_COPY_BYTES).take(spot) else {
        return false;
    };
    let is_same = match (&snapshot.content, &now.content) {
        (
            Content::File { mode, bytes },
            Content::File {
                mode: new_mode,
                bytes: new_bytes,
            },
        ) => mode == new_mode && bytes == new_bytes,
        (Content::Link(target), Content::Link(new_target)) => target == new_target,
        _ => false,
    };
    if is_same {
        snapshot.stamp = now.stamp;
    }
    is_same
}
