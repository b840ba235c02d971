//! The standalone binary unpacks its native addon when it first needs it. A runtime in the kernel's jail may not
//! write that folder, so it is unpacked ahead of one.

use std::path::{Path, PathBuf};

use omp_acp_base::disk::{Disk, blocking};
use omp_acp_base::store::{
    Store, {self},
};
use walkdir::WalkDir;

use super::cli::Cli;
use super::layout::Layout;
use crate::contract::RuntimeContext;

const NOTE: &[u8] = br#"{"version":1}"#;

/// Runs the binary once, unless it is known to have unpacked its addon. If that fails, the start that follows says why.
pub async fn unpack(cli: &Cli, context: &RuntimeContext) {
    let find_note = || {
        let cli = cli.clone();
        let store = context.host.store.clone();
        blocking(move |disk| note(&cli, &store, disk))
    };
    let noted = find_note().await;
    if blocking(move |disk| disk.exists(&noted)).await {
        return;
    }
    // Of the commands that need the addon, this one writes nothing else.
    if cli.is_held("none").await.is_none() {
        return;
    }
    let noted = find_note().await;
    if let Err(error) = blocking(move |disk| store::remember(&noted, NOTE, disk)).await {
        tracing::warn!(%error, "cannot note that OMP's addon is unpacked, so each start will check it");
    }
}

/// The file that exists once this very binary has run with the addon's files as they are now.
#[expect(
    clippy::unnecessary_debug_formatting,
    reason = "the text is hashed into the name of a stored file"
)]
#[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
fn note(cli: &Cli, store: &Store, disk: Disk) -> PathBuf {
    let natives = Layout::of(&cli.environment, disk).natives;
    let files = WalkDir::new(&natives).sort_by_file_name().into_iter().flatten();
    let stamps: Vec<_> = files.filter_map(|file| disk.stamp(file.path())).collect();
    let executable = cli.words.first().and_then(|word| disk.stamp(Path::new(word)));
    let state = format!("{executable:?} {natives:?} {stamps:?}");
    let name = format!("{}.json", store::short_name(&state));
    store.path().join("unpacked").join(name)
}
