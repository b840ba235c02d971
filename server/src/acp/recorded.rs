//! Frames that real agents wrote, and the ACP updates that they become. `INSTA_UPDATE=always` stores new ones.

#![expect(clippy::disallowed_methods, reason = "a test")]

use std::fs;
use std::path::Path;
use std::sync::Arc;

use omp_acp_agents::contract::{Host, Launcher, Signal};
use omp_acp_agents::pi_rpc::decoder::Decoder;
use omp_acp_agents::pi_rpc::stream::Stream;
use omp_acp_base::disk::Disk;
use omp_acp_base::store::Store;
use omp_acp_policy::authority::{Authority, Caller, Peer};
use serde_json::json;

use super::presenter::Presenter;
use crate::thread::OptionalUpdates;

#[test]
fn recorded_frames_become_these_updates() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/frames");
    let disk = Disk::here();
    let state = tempfile::tempdir().unwrap();
    let host = Arc::new(Host::new(
        Launcher::default(),
        Store::at(state.path(), disk).unwrap(),
        None,
    ));
    for entry in fs::read_dir(&folder).unwrap() {
        let recording = entry.unwrap().path();
        if recording.extension().is_none_or(|kind| kind != "jsonl") {
            continue;
        }
        let mut decoder = Decoder::default();
        let mut stream = Stream::new("/project".into(), None);
        let mut presenter = Presenter::new(
            host.clone(),
            Caller::new(Peer::Owner, Authority::Ask),
            OptionalUpdates::default(),
            Vec::new(),
            Authority::Ask,
        );
        let text = fs::read_to_string(&recording).unwrap();
        let signals = text
            .lines()
            .filter_map(|line| decoder.decode(line).0)
            .flat_map(|frame| stream.translate(frame));
        let mut updates = Vec::new();
        for signal in signals {
            if let Signal::Show(event) = signal {
                updates.extend(presenter.present(&event).iter().map(|update| json!(update).to_string()));
            }
        }
        let updates = updates.join("\n").replace(&presenter.id_prefix, "ID");
        insta::with_settings!({snapshot_path => &folder, prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(recording.file_stem().unwrap().to_str(), updates);
        });
    }
}
