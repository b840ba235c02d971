//! An OMP whose internals have moved is refused, or keeps every promise all the same.

use omp_acp_tests::*;

use crate::read_only::calls;

fn daemon<'a>(world: &'a World, omp: &std::path::Path, ceiling: &str) -> Daemon<'a> {
    Daemon::start(world, world.serve(&["--authority", ceiling]).env("OMP_ACP_RUNTIME_COMMAND", omp))
}

fn assert_refused(drift: &str, mode: &str, promise: &str) {
    let world = World::fresh();
    let daemon = daemon(&world, &world.drifted_omp(drift), mode);
    let editor = daemon.editor();
    for _ in 0..2 {
        let refusal = editor.call("session/new", json!({"cwd": world.project, "mcpServers": []})).unwrap_err().message;
        for part in ["OMP 18.2.3 is not used", promise, "18.2.3 and 18.3.4", "omp-acp install-omp"] {
            assert_has!(refusal, part);
        }
    }
    assert_eq!(daemon.log().matches("tried an executable").count(), 1, "the result is remembered");
    assert!(world.model.requests().is_empty());
}

#[test]
fn one_that_reads_mentions_by_another_road_is_refused() {
    assert_refused("promised-stat", "read-only", "@path mention");
}

#[test]
fn one_whose_tools_pass_the_guard_by_is_refused_and_the_second_layer_lets_none_of_them_run() {
    // Any write or command in the trial would have been named instead.
    assert_refused("execute-field", "ask", "its tools do not run behind our guard");
}

#[test]
fn one_that_opens_a_projects_settings_is_refused() {
    assert_refused("renamed-rescope", "read-only", "settings do not apply");
}

#[test]
fn one_that_applies_settings_as_they_are_written_is_refused() {
    assert_refused("renamed-reload", "ask", "does not change what is asked");
}

#[test]
fn one_whose_discovery_stays_open_is_refused() {
    assert_refused("kept-loaders", "read-only", "a project's");
}

#[test]
fn one_whose_exit_would_hide_turns_is_refused() {
    assert_refused("renamed-exit-note", "read-only", "turns made elsewhere");
}

#[test]
fn one_that_leaves_the_users_servers_in_the_empty_directory_is_refused() {
    assert_refused("kept-folder", "ask", "MCP servers work in the project");
}

#[test]
fn one_that_reports_jobs_by_another_road_is_refused() {
    let world = World::fresh();
    let daemon = daemon(&world, &world.drifted_omp("renamed-receipt"), "ask");
    let refusal = daemon.editor().call("session/new", json!({"cwd": world.project, "mcpServers": []})).unwrap_err();
    assert_has!(refusal.message, "its guard did not report in");
}

#[test]
fn one_that_gets_its_keys_by_another_road_works_and_they_stay_hidden() {
    let world = World::fresh();
    world.edit_models(KEY, "\"!echo printed-key-0001\"");
    world.model.on("echo", [Reply::text("printed-key-0001")]);
    let daemon = daemon(&world, &world.drifted_omp("renamed-keys"), "ask");
    let editor = daemon.editor();
    assert_eq!(editor.prompt(&editor.new_thread(), "echo").text(), "[redacted]");
}

#[test]
fn one_that_has_only_lost_a_speed_up_works_and_doctor_says_so() {
    let world = World::fresh();
    let daemon = daemon(&world, &world.drifted_omp("kept-stringify"), "read-only");
    let editor = daemon.editor();
    assert_eq!(editor.prompt(&editor.new_thread(), "hello").text(), "ok");
    let doctor = daemon.command(&["doctor"]).output().unwrap();
    assert!(doctor.status.success());
    assert_has!(String::from_utf8_lossy(&doctor.stdout), "long answers are slow");
}

#[test]
fn one_whose_pauses_cannot_be_shortened_works() {
    let world = World::fresh();
    let daemon = daemon(&world, &world.drifted_omp("renamed-pauses"), "ask");
    let editor = daemon.editor();
    assert_eq!(editor.prompt(&editor.new_thread(), "hello").text(), "ok");
}

#[test]
fn an_upgrade_lets_the_running_turn_finish_and_is_proved_before_it_is_used() {
    let (world, gate) = (World::new(), Gate::default());
    let omp = world.link("../bin/omp", World::omp_bin().join("omp"));
    world.model.on("slow", [Reply::text("begun").wait(&gate).then(", finished")]);
    let daemon = daemon(&world, &omp, "ask");
    let editor = daemon.editor();
    editor.always_choose("allow_once");
    let thread = editor.new_thread();
    let turn = editor.start(&thread, "slow");
    editor.sees_text(&thread, "begun");
    std::fs::remove_file(&omp).unwrap();
    world.link(&omp, world.drifted_omp("execute-field"));
    let refusal = daemon.editor().call("session/new", json!({"cwd": world.project, "mcpServers": []})).unwrap_err();
    assert_has!(refusal.message, "is not used");
    gate.open();
    assert_eq!(turn.wait().text(), "begun, finished");

    std::fs::remove_file(&omp).unwrap();
    world.link(&omp, World::omp_bin().join("omp"));
    let write = ("write", json!({"path": "new.txt", "content": "x"}));
    assert_eq!(calls(&world, &editor, &editor.new_thread(), &[write]).statuses(), ["completed"]);
}
