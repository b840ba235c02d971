//! Lines that could not be stored yet, as on a full disk. Without them an undo would take a middle version of a file
//! for the first, or one turn for another.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use omp_acp_base::disk::Disk;
use omp_acp_base::util::Locked;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::lines::{self, read_lines};

type Backlog = BTreeMap<PathBuf, Vec<u8>>;

/// By their files. One for the process, since any copy of a ledger may read what another has failed to write.
static BACKLOG: Mutex<Backlog> = Mutex::new(BTreeMap::new());

/// Adds these values after all that wait for this file. After an error they wait too.
pub fn append_or_keep(file: &Path, values: &[impl Serialize], disk: Disk) -> io::Result<()> {
    let mut encoded = lines::encode(values)?;
    let mut backlog = BACKLOG.locked();
    backlog.entry(file.to_owned()).or_default().append(&mut encoded);
    flush(&mut backlog, file, disk)
}

/// The same, but after an error they are forgotten.
pub fn append(file: &Path, values: &[impl Serialize], disk: Disk) -> io::Result<()> {
    flush(&mut BACKLOG.locked(), file, disk)?;
    lines::append(file, values, disk)
}

/// What the file has, and what waits for it.
pub fn read<T: DeserializeOwned>(file: &Path, disk: Disk) -> io::Result<Vec<T>> {
    let mut backlog = BACKLOG.locked();
    if flush(&mut backlog, file, disk).is_ok() {
        drop(backlog);
        return read_lines(file);
    }
    let mut values = read_lines(file)?;
    values.extend(lines::decode(backlog[file].as_slice())?);
    Ok(values)
}

pub fn waiting_bytes(file: &Path) -> usize {
    BACKLOG.locked().get(file).map_or(0, Vec::len)
}

pub fn forget(folder: &Path) {
    BACKLOG.locked().retain(|file, _| !file.starts_with(folder));
}

/// Tries every file. An error is about the `wanted` one.
fn flush(backlog: &mut Backlog, wanted: &Path, disk: Disk) -> io::Result<()> {
    let mut result = Ok(());
    backlog.retain(|file, encoded| {
        let Err(error) = lines::append_encoded(file, encoded, disk) else {
            return false;
        };
        if file == wanted {
            result = Err(error);
        }
        true
    });
    result
}
