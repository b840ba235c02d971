//! A broken promise refuses the modes that need it, and no other.

use std::path::Path;

use omp_acp_tests::internals::cause_of;
use omp_acp_tests::{World, json};

use crate::serve;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    ReadOnly,
    Untrusted,
    Trusted,
}

const MODES: [Mode; 3] = [Mode::ReadOnly, Mode::Untrusted, Mode::Trusted];

fn modes_that_need(promise: &str) -> &'static [Mode] {
    match promise {
        "tools-work" | "rules-stay" => &[Mode::Untrusted, Mode::Trusted],
        "instructions-inside" | "no-project-settings" => &[Mode::ReadOnly, Mode::Untrusted],
        "turns-kept" => &MODES,
        _ => panic!("this test does not know which modes need {promise}"),
    }
}

pub fn check(omp: &Path, promise: &str) {
    let mut surprises = Vec::new();
    for mode in MODES {
        let outcome = greet(omp, mode);
        let is_as_stated = match &outcome {
            Err(refusal) => modes_that_need(promise).contains(&mode) && refusal.contains(&cause_of(promise)),
            Ok(answer) => !modes_that_need(promise).contains(&mode) && answer == "ok",
        };
        if !is_as_stated {
            surprises.push((mode, outcome));
        }
    }
    assert!(surprises.is_empty(), "{surprises:#?}");
}

/// The answer, or the refusal.
fn greet(omp: &Path, mode: Mode) -> Result<String, String> {
    let world = World::new();
    if mode == Mode::Trusted {
        world.write(".omp/config.yml", "{}");
        world.trust();
    }
    let daemon = serve(&world, omp, if mode == Mode::ReadOnly { "read-only" } else { "ask" });
    let editor = daemon.editor();
    let opened = editor.call("session/new", json!({"cwd": world.project, "mcpServers": []}));
    let turn = opened.and_then(|opened| editor.start(opened["sessionId"].as_str().unwrap(), "hello").result());
    assert_eq!(
        world.model.requests().is_empty(),
        turn.is_err(),
        "only a release that is used reaches the model"
    );
    turn.map(|turn| turn.text()).map_err(|failure| failure.message)
}
