//! Where omp-acp keeps its files, and the secret that owners share with the daemon.

use std::io;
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
    use std::os::unix::fs::MetadataExt;
    let metadata = std::fs::metadata(path)?;
    if metadata.mode() & 0o077 != 0 || metadata.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other(
            "it is not private to this account (mode 0600). Delete it and restart the daemon",
        ));
    }
    let mut secret = [0; 32];
    std::fs::read_to_string(path)?
        .strip_prefix(SECRET_HEADER)
        .and_then(|digits| hex::decode_to_slice(digits.trim(), &mut secret).ok())
        .ok_or_else(|| io::Error::other("it is damaged or from a later release. Delete it and restart the daemon"))?;
    Ok(Secret(secret))
}

pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}
