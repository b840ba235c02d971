//! Files that are only added to, with one value of JSON a line.

#![expect(clippy::disallowed_methods, reason = "reached only with a `Disk`")]

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use omp_acp_base::disk::{Disk, about};
use omp_acp_base::store::create_private;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// All or none, so that it can be tried again.
pub fn append(path: &Path, values: &[impl Serialize], disk: Disk) -> io::Result<()> {
    append_encoded(path, &encode(values)?, disk)
}

/// Of a file that [`append`] has written. A torn line is left out.
pub fn read_lines<T: DeserializeOwned>(path: &Path) -> io::Result<Vec<T>> {
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        opened => decode(BufReader::new(opened.map_err(about(path))?)),
    }
}

/// Each line begins with its line break, so that one that a kill has torn takes no other with it.
pub(super) fn encode(values: &[impl Serialize]) -> io::Result<Vec<u8>> {
    let mut lines = Vec::new();
    for value in values {
        lines.push(b'\n');
        serde_json::to_writer(&mut lines, value)?;
    }
    Ok(lines)
}

pub(super) fn decode<T: DeserializeOwned>(lines: impl BufRead) -> io::Result<Vec<T>> {
    let mut values = Vec::new();
    for line in lines.split(b'\n') {
        if let Ok(value) = serde_json::from_slice(&line?) {
            values.push(value);
        }
    }
    Ok(values)
}

pub(super) fn append_encoded(path: &Path, lines: &[u8], disk: Disk) -> io::Result<()> {
    create_private(&path.with_file_name(""), disk)?;
    let opened = File::options().append(true).create(true).mode(0o600).open(path);
    let mut file = opened.map_err(about(path))?;
    let length = file.metadata()?.len();
    let written = file.write_all(lines);
    if written.is_err() {
        file.set_len(length).ok();
    }
    written.map_err(about(path))
}
