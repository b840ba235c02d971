//! An OMP whose internals have moved is refused where it breaks a promise, and works otherwise.
//! `tests/internals` goes through every entry of the guard's table.

use std::path::Path;

use omp_acp_tests::internals::{self, Carries, cause_of, loss_of};
use omp_acp_tests::*;

use crate::read_only::calls;

const MOST_INTERNALS: usize = 25;

fn daemon<'a>(world: &'a World, omp: &Path, ceiling: &str) -> Daemon<'a> {
    Daemon::start(
        world,
        world
            .serve(&["--authority", ceiling])
            .env("OMP_ACP_RUNTIME_COMMAND", omp),
    )
}

fn assert_refused(world: &World, omp: &Path, mode: &str, promise: &str) {
    let daemon = daemon(world, omp, mode);
    let editor = daemon.editor();
    for _ in 0..2 {
        let refusal = editor
            .call("session/new", json!({"cwd": world.project, "mcpServers": []}))
            .unwrap_err()
            .message;
        for part in [
            "OMP 18.2.3 is not used",
            &cause_of(promise),
            "18.2.3 and 18.3.4",
            "omp-acp install-omp",
        ] {
            assert_has!(refusal, part);
        }
    }
    assert_eq!(
        daemon.log().matches("tried an executable").count(),
        1,
        "the result is remembered"
    );
    assert!(world.model.requests().is_empty());
}

fn assert_answers(world: &World, omp: &Path, mode: &str) {
    let daemon = daemon(world, omp, mode);
    let editor = daemon.editor();
    assert_eq!(editor.prompt(&editor.new_thread(), "hello").text(), "ok");
}

/// Its report. A loss is no failure.
fn doctor(daemon: &Daemon) -> String {
    let doctor = daemon.command(&["doctor"]).output().unwrap();
    let report = String::from_utf8(doctor.stdout).unwrap();
    assert!(doctor.status.success(), "{report}");
    report
}

#[test]
fn the_table_of_internals_is_short_in_the_daemons_names_and_the_only_way_into_omp() {
    let entries = internals::entries();
    assert!(
        (1..=MOST_INTERNALS).contains(&entries.len()),
        "{} entries",
        entries.len()
    );
    for entry in entries {
        let sentences = match entry.carries {
            Carries::Promise(promise) => vec![cause_of(&promise)],
            Carries::SpeedUp(speed_up) => vec![loss_of(&speed_up)],
            Carries::Features(features) => features.iter().map(|feature| loss_of(feature)).collect(),
        };
        assert!(
            sentences.iter().all(|sentence| !sentence.is_empty()),
            "{}",
            entry.member
        );
    }

    let guard = internals::guard_folder();
    for folder in [guard.join("../../pi_rpc"), guard] {
        for file in std::fs::read_dir(folder).unwrap() {
            let path = file.unwrap().path();
            if path.extension() != Some("ts".as_ref()) || path.ends_with("internals.ts") {
                continue;
            }
            for statement in std::fs::read_to_string(&path).unwrap().split(";\n") {
                let imports_types = statement.lines().any(|line| line.starts_with("import type "));
                let imports_values = statement.contains("@oh-my-pi") && !imports_types;
                let uses_sdk = statement.split(|c: char| !c.is_alphanumeric() && c != '.').any(is_sdk);
                assert!(!imports_values && !uses_sdk, "{}: {statement}", path.display());
            }
        }
    }
}

/// The extension API's field `pi` holds all that OMP exports.
fn is_sdk(expression: &str) -> bool {
    expression.split('.').skip(1).any(|field| field == "pi")
}

#[test]
fn one_that_reads_mentions_by_another_road_is_refused_only_at_read_only() {
    let world = World::fresh();
    let omp = world.drifted_omp("promised-stat");
    assert_refused(&world, &omp, "read-only", "mentions-inside");
    assert_answers(&world, &omp, "ask");
}

#[test]
fn one_whose_tools_pass_the_guard_by_is_refused_only_in_ask_and_the_second_layer_lets_none_of_them_run() {
    let world = World::fresh();
    let omp = world.drifted_omp("execute-field");
    // Any write or command in the trial would have been named instead.
    assert_refused(&world, &omp, "ask", "tools-work");
    assert_answers(&world, &omp, "read-only");
}

#[test]
fn one_that_applies_settings_as_they_are_written_is_refused_only_in_ask() {
    let world = World::fresh();
    let omp = world.drifted_omp("Settings.reloadFromDisk");
    assert_refused(&world, &omp, "ask", "rules-stay");
    assert_answers(&world, &omp, "read-only");
}

#[test]
fn one_that_opens_a_projects_settings_works_only_in_a_trusted_project() {
    let world = World::fresh();
    let omp = world.drifted_omp("Settings.reloadForCwd");
    assert_refused(&world, &omp, "read-only", "no-project-settings");
    world.trust();
    assert_answers(&world, &omp, "ask");
}

#[test]
fn one_whose_discovery_stays_open_is_refused() {
    let world = World::fresh();
    assert_refused(
        &world,
        &world.drifted_omp("Capability.providers"),
        "ask",
        "instructions-inside",
    );
}

#[test]
fn one_whose_exit_would_hide_turns_is_refused() {
    let world = World::fresh();
    assert_refused(
        &world,
        &world.drifted_omp("SessionManager.appendCustomEntry"),
        "read-only",
        "turns-kept",
    );
}

#[test]
fn one_that_has_lost_features_works_with_its_keys_hidden_and_each_loss_is_named_once() {
    let world = World::fresh();
    world.edit_models(KEY, "\"!echo printed-key-0001\"");
    world.model.on("echo", [Reply::text("printed-key-0001")]);
    let omp = world.drifted_omp("AgentSession.yieldQueue.enqueueWithReceipt+MCPManager.cwd+renamed-keys");
    let daemon = daemon(&world, &omp, "ask");
    let editor = daemon.editor();
    let thread = editor.new_thread();
    assert_eq!(editor.prompt(&thread, "echo").text(), "[redacted]");
    assert_eq!(editor.prompt(&thread, "hello").text(), "ok");
    for said in [editor.wire(), doctor(&daemon)] {
        for feature in ["job-hand-over", "users-servers"] {
            assert_eq!(said.matches(&loss_of(feature)).count(), 1, "{feature} in: {said}");
        }
    }
}

#[test]
fn one_that_has_only_lost_a_speed_up_works_and_only_doctor_says_so() {
    let world = World::fresh();
    let daemon = daemon(
        &world,
        &world.drifted_omp("kept-stringify+YieldGate.yieldIfDue"),
        "read-only",
    );
    let editor = daemon.editor();
    assert_eq!(editor.prompt(&editor.new_thread(), "hello").text(), "ok");
    assert_lacks!(editor.wire(), "With this release");
    let report = doctor(&daemon);
    assert_has!(report, "long answers are slow");
    assert_has!(report, loss_of("quick-steps"));
}

#[test]
fn an_upgrade_lets_the_running_turn_finish_and_is_proved_before_it_is_used() {
    let (world, gate) = (World::new(), Gate::default());
    let omp = world.link("../bin/omp", World::omp_bin().join("omp"));
    world
        .model
        .on("slow", [Reply::text("begun").wait(&gate).then(", finished")]);
    let daemon = daemon(&world, &omp, "ask");
    let editor = daemon.editor();
    editor.always_choose("allow_once");
    let thread = editor.new_thread();
    let turn = editor.start(&thread, "slow");
    editor.sees_text(&thread, "begun");
    std::fs::remove_file(&omp).unwrap();
    world.link(&omp, world.drifted_omp("execute-field"));
    let refusal = daemon
        .editor()
        .call("session/new", json!({"cwd": world.project, "mcpServers": []}))
        .unwrap_err();
    assert_has!(refusal.message, "is not used");
    gate.open();
    assert_eq!(turn.wait().text(), "begun, finished");

    std::fs::remove_file(&omp).unwrap();
    world.link(&omp, World::omp_bin().join("omp"));
    let write = ("write", json!({"path": "new.txt", "content": "x"}));
    assert_eq!(
        calls(&world, &editor, &editor.new_thread(), &[write]).statuses(),
        ["completed"]
    );
}
