//! A thread goes on in another mode, editor or process, and loses no turn.

use omp_acp_tests::*;

use crate::isolation::start_reporting_job;
use crate::permissions::write;
use crate::read_only::calls;
use crate::what_asks::questions;

pub fn prompts(loaded: &Transcript) -> Vec<String> {
    loaded
        .story()
        .iter()
        .filter_map(|line| line.strip_prefix("user: "))
        .map(str::to_owned)
        .collect()
}

#[test]
fn a_thread_reads_then_edits_and_loses_no_turn_to_another_mode_editor_or_process() {
    let world = World::new();
    let first = world.stdio(&[], json!({}));
    first.always_choose("allow_once");
    let thread = first.new_thread_in_mode("read-only");
    assert_has!(
        calls(&world, &first, &thread, &[("read", json!({"path": "notes.txt"}))]).tools()[0]["content"],
        "three"
    );
    first.set(&thread, "mode", "ask").unwrap();
    assert_eq!(
        questions(&world, &first, &thread, &[write("notes.txt", "edited")]).len(),
        1
    );
    assert_eq!(world.read("notes.txt").unwrap(), "edited");

    let second = world.stdio(&[], json!({}));
    second.load(&thread);
    for (editor, prompt) in [(&second, "A"), (&first, "B"), (&second, "C")] {
        assert_eq!(editor.prompt(&thread, prompt).text(), "ok");
    }
    second.quit();
    first.prompt(&thread, "D");
    let third = world.stdio(&[], json!({}));
    third.load(&thread);
    first.kill();
    third.prompt(&thread, "E");
    assert_eq!(prompts(&third.load(&thread))[2..], ["A", "B", "C", "D", "E"]);
    assert_eq!(
        items(&third.call("session/list", json!({})).unwrap()["sessions"]).len(),
        1
    );
}

#[test]
fn a_job_shows_outlives_turns_of_other_runtimes_and_reports_in_its_thread() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto"]);
    let editor = daemon.editor();
    let thread = editor.new_thread_in_mode("auto");
    let job = start_reporting_job(&world, &editor, &thread);
    assert_has!(daemon.status()["threads"][0]["jobs"], "echo $$ > job");

    let shim = &mut daemon.shim();
    let other = Editor::spawn(shim.env("ANOTHER_EDITOR", "1"), &world.project).initialized(json!({}));
    other.load(&thread);
    other.prompt(&thread, "A");
    let elsewhere = world.stdio(&[], json!({}));
    elsewhere.load(&thread);
    elsewhere.prompt(&thread, "B");
    assert!(is_running(job));

    world.model.on("JOB-DONE", [Reply::text("REPORTED")]);
    world.write("go", "");
    editor.sees_text(&thread, "REPORTED");
    elsewhere.prompt(&thread, "C");
    let story = elsewhere.load(&thread).story().join("\n");
    assert_has!(story, "user: A\nagent: ok\nuser: B\nagent: okREPORTED\nuser: C");
    assert_eq!(
        items(&editor.call("session/list", json!({})).unwrap()["sessions"]).len(),
        1
    );
}

#[test]
fn a_thread_whose_model_is_gone_goes_on_with_another() {
    let world = World::new();
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread();
    editor.set(&thread, "model", "demo/plain").unwrap();
    editor.prompt(&thread, "A");
    editor.quit();
    world.edit_models("id: plain", "id: newer");

    let editor = world.stdio(&[], json!({}));
    editor.load(&thread);
    assert_eq!(editor.prompt(&thread, "B").disclosure()["model"], "demo/small");
    assert_eq!(prompts(&editor.load(&thread)), ["A", "B"]);
}

#[test]
fn a_thread_of_a_project_in_tmp_goes_from_read_only_to_ask_also_from_a_folder_of_the_old_name() {
    let world = World::new();
    let project = tempfile::tempdir_in("/tmp").unwrap();
    let project = project.path().canonicalize().unwrap();
    let start = || Editor::spawn(&mut world.omp_acp(&[]), &project).initialized(json!({}));
    let goes_on = |editor: &Editor, thread: &str, mode: &str| {
        editor.always_choose("reject_once");
        editor.set(thread, "mode", mode).unwrap();
        editor.prompt(thread, &format!("IN-{mode}"));
        editor.set(thread, "mode", "ask").unwrap();
        assert_eq!(editor.prompt(thread, "ASKING").text(), "ok");
        assert_has!(world.last_request()["messages"], format!("IN-{mode}"));
    };
    let editor = start();
    let thread = editor.new_thread_in_mode("read-only");
    goes_on(&editor, &thread, "read-only");
    editor.quit();

    let folder = world.session_file(&thread).unwrap().with_file_name("");
    let old_name = format!("-{}--", project.to_str().unwrap().replace('/', "-"));
    std::fs::rename(folder, world.agent.join("sessions").join(old_name)).unwrap();
    let editor = start();
    editor.load(&thread);
    goes_on(&editor, &thread, "plan");
    assert_has!(world.last_request()["messages"], "IN-read-only");
    assert_eq!(
        prompts(&start().load(&thread)),
        ["IN-read-only", "ASKING", "IN-plan", "ASKING"]
    );
}
