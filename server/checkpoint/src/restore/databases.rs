//! A database and its log make sense only as they were at one moment, and a program may have them open.

use std::io::Read;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;

use super::decide::{Case, Cases, Reason};
use crate::{Ledger, Version};

/// What SQLite and DuckDB add to a database's name for the files beside it.
const LOG_ENDINGS: [&str; 4] = ["-wal", "-shm", "-journal", ".wal"];
/// The start of either has a zero byte, which no text has.
const HEADER_BYTES: u64 = 100;

/// Keeps each database that has a log or had one, and the log with it.
pub fn veto_those_with_logs(cases: &mut Cases, ledger: &Ledger, disk: Disk) {
    let mut kept = Vec::new();
    for (path, case) in &*cases {
        let logs = LOG_ENDINGS.map(|ending| with_ending(path, ending));
        let has_log = |log: &PathBuf| cases.contains_key(log) || disk.exists(log);
        if is_binary(case, ledger, disk) && logs.iter().any(has_log) {
            kept.push(path.clone());
            kept.extend(logs);
        }
        // The turn may have changed only the log, and a large database has no copy to look into.
        if database_of(path).is_some_and(|database| is_binary_file(&database, disk)) {
            kept.push(path.clone());
        }
    }
    // With all of it gone, nothing can be mixed up.
    kept.retain(|path| {
        let database = database_of(path).unwrap_or(path.clone());
        let logs = LOG_ENDINGS.map(|ending| with_ending(&database, ending));
        logs.iter().chain([&database]).any(|file| disk.exists(file))
    });
    for path in kept {
        if let Some(case) = cases.get_mut(&path)
            && case.on_disk.now != case.goal
        {
            case.veto = Some(Reason::Database);
        }
    }
}

/// Whether two paths name a database and its write-ahead log, or two such logs. One goes back only with the other.
pub fn belong_together(one: &Path, other: &Path) -> bool {
    let database = |path: &Path| {
        let is_journal = path.as_os_str().as_encoded_bytes().ends_with(b"-journal");
        database_of(path).filter(|_| !is_journal).unwrap_or(path.to_owned())
    };
    database(one) == database(other)
}

fn with_ending(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

fn database_of(log: &Path) -> Option<PathBuf> {
    let name = log.file_name()?.to_str()?;
    let stem = LOG_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending))?;
    Some(log.with_file_name(stem))
}

fn is_binary(case: &Case, ledger: &Ledger, disk: Disk) -> bool {
    let content = [&case.from, &case.goal].into_iter().find_map(Version::content);
    content.is_some_and(|content| ledger.open(content, disk).is_ok_and(has_zero_byte))
}

fn is_binary_file(path: &Path, disk: Disk) -> bool {
    omp_acp_base::folder::open_file(path, disk).is_ok_and(|(file, _)| has_zero_byte(file))
}

fn has_zero_byte(file: impl Read) -> bool {
    let mut header = Vec::new();
    file.take(HEADER_BYTES).read_to_end(&mut header).is_ok() && header.contains(&0)
}
