//! The standalone binary unpacks its native addon when it first needs it. A runtime in the kernel's jail may not
//! write that folder, so it is unpacked ahead of one.

use std::path::Path;

use omp_acp_base::disk::{Disk, blocking};
use omp_acp_base::store::Store;
use walkdir::WalkDir;

use super::lease;
use super::note::Note;
use super::paths::OmpPaths;
use crate::contract::RuntimeContext;
use crate::process::cli::Cli;

/// Runs the binary once, unless it is known to have unpacked its addon. If that fails, the start that follows says why.
pub async fn unpack(cli: &Cli, context: &RuntimeContext) {
    let find_note = || {
        let cli = cli.clone();
        let store = context.host.store.clone();
        blocking(move |disk| note(&cli, &store, disk))
    };
    // Of the commands that need the addon, this one writes nothing else.
    if !find_note().await.exists && lease::is_held(cli, "none").await.is_some() {
        find_note().await.write().await;
    }
}

/// It exists once this very binary has run with the addon's files as they are now.
#[expect(
    clippy::unnecessary_debug_formatting,
    reason = "the text is hashed into the name of a stored file"
)]
#[expect(clippy::disallowed_methods, reason = "it has a `Disk`")]
fn note(cli: &Cli, store: &Store, disk: Disk) -> Note {
    let natives = OmpPaths::of(&cli.environment, disk).natives;
    let files = WalkDir::new(&natives).sort_by_file_name().into_iter().flatten();
    let stamps: Vec<_> = files.filter_map(|file| disk.stamp(file.path())).collect();
    let executable = cli.words.first().and_then(|word| disk.stamp(Path::new(word)));
    let state = format!("{executable:?} {natives:?} {stamps:?}");
    Note::find(store, "unpacked", &state, disk)
}
