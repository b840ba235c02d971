//! Where omp-acp keeps its files, and the secret that owners share with the daemon.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use omp_acp_policy::proof::Secret;

const SECRET_HEADER: &str = "omp-acp-secret 1";

pub fn directory() -> io::Result<PathBuf> {
    let base = etcetera::base_strategy::choose_native_strategy().map_err(io::Error::other)?;
    Ok(base.state_dir().unwrap_or_else(|| base.data_dir()).join("omp-acp"))
}

pub fn secret_path(directory: &Path) -> PathBuf {
    directory.join("secret")
}

pub fn secret_text(secret: &Secret) -> String {
    format!("{SECRET_HEADER}\n{}\n", hex::encode(secret.0))
}

/// A secret that others could have read proves nothing, so it is an error.
pub fn read_secret(path: &Path) -> io::Result<Secret> {
    let metadata = std::fs::metadata(path)?;
    if metadata.mode() & 0o077 != 0 || metadata.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other(
            "it is not private to this account (mode 0600). Delete it and restart the daemon",
        ));
    }
    let mut secret = [0; 32];
    let damaged = || io::Error::other("it is damaged or from a later release. Delete it and restart the daemon");
    let text = std::fs::read_to_string(path)?;
    let digits = text.strip_prefix(SECRET_HEADER).ok_or_else(damaged)?;
    hex::decode_to_slice(digits.trim(), &mut secret).map_err(|_| damaged())?;
    Ok(Secret(secret))
}

pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}
