//! A lost feature is named, all else works, and whoever tries to use it gets what they were told.

use std::path::Path;

use omp_acp_tests::internals::loss_of;
use omp_acp_tests::{
    Daemon, Editor, Reply, Transcript, World, assert_has, assert_lacks, eventually, is_running, json, last_result,
    repository,
};

use crate::serve;

const PERMISSION: &str = "session/request_permission";

/// One thread reads at read-only and edits in `ask`. Exactly these losses are named.
pub fn check_main_job(omp: &Path, features: &[String], speed_ups: &[String]) {
    let world = World::new();
    let daemon = serve(&world, omp, "ask");
    let editor = agreeable(&daemon);
    let thread = editor.new_thread_in_mode("read-only");
    assert_eq!(make(&world, &editor, &thread, [read()]).statuses(), ["completed"]);
    editor.set(&thread, "mode", "ask").unwrap();
    assert_eq!(
        make(&world, &editor, &thread, [read(), edit()]).statuses(),
        ["completed"; 2]
    );
    assert_eq!(world.read("notes.txt").unwrap(), "one\nTWO\nthree\n");
    assert_eq!(editor.requests(PERMISSION).len(), 1);
    assert_eq!(editor.prompt(&thread, "hello").text(), "ok");

    let shown = editor.sees_text(&thread, "ok").thoughts();
    let doctor = daemon
        .command(&["doctor"])
        .env("OMP_ACP_RUNTIME_COMMAND", omp)
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&doctor.stdout);
    assert!(doctor.status.success(), "{report}");
    for feature in features {
        assert_eq!(
            shown.matches(&loss_of(feature)).count(),
            1,
            "{feature} in the thread: {shown}"
        );
    }
    for speed_up in speed_ups {
        assert_lacks!(shown, loss_of(speed_up));
    }
    for lost in features.iter().chain(speed_ups) {
        assert_eq!(report.matches(&loss_of(lost)).count(), 1, "{lost} in: {report}");
    }
    assert_eq!(
        report.matches("with this release").count(),
        features.len() + speed_ups.len(),
        "{report}"
    );
}

pub fn try_to_use(omp: &Path, feature: &str) {
    let attempt = match feature {
        "second-check" => a_refused_call_still_does_not_run,
        "editor-services" => the_disk_is_read,
        "plan" => the_answer_is_the_plan,
        "stop-one-job" => stop_ends_all_jobs,
        "extension-start" => an_extension_works_without_its_start,
        "job-hand-over" => a_job_reports_and_ends_with_a_notice_on_hand_over,
        "user-rules" => what_settings_allow_is_asked_about,
        "subagent-rules" => a_subagents_call_fails,
        "edit-preview" => an_edit_is_asked_about_as_a_patch,
        "users-servers" => the_users_server_starts_only_with_trust,
        "editors-servers" => the_editors_server_is_named_as_missing,
        "language-server-question" => a_language_server_neither_asks_nor_starts,
        _ => panic!("this test does not know how to use {feature}"),
    };
    attempt(&World::new(), omp);
}

fn agreeable(daemon: &Daemon) -> Editor {
    let editor = daemon.editor();
    editor.always_choose("allow_once");
    editor
}

fn make<const N: usize>(world: &World, editor: &Editor, thread: &str, calls: [Reply; N]) -> Transcript {
    world.model.on("make the calls", calls);
    editor.prompt(thread, "make the calls")
}

fn read() -> Reply {
    Reply::call("read", json!({"path": "notes.txt"}))
}

fn write(path: &str) -> Reply {
    Reply::call("write", json!({"path": path, "content": "x"}))
}

/// Of the file that was just read.
fn edit() -> Reply {
    Reply::from(|request| {
        let header = last_result(request).lines().next().unwrap().to_owned();
        Reply::call("edit", json!({"input": format!("{header}\nPUT 2.=2:\n+TWO\n")}))
    })
}

/// The job runs until the file `NAME.end` appears. Returns its process.
fn start_job(world: &World, editor: &Editor, thread: &str, name: &str) -> u32 {
    let command = format!("sh -c 'echo $$ > {name}; while [ ! -e {name}.end ]; do sleep 0.05; done; echo ENDED-$$'");
    make(
        world,
        editor,
        thread,
        [Reply::call("bash", json!({"command": command, "async": true}))],
    );
    eventually("the job runs", || world.read(name)?.trim().parse().ok())
}

fn await_end(job: u32) {
    eventually("the job has ended", || (!is_running(job)).then_some(()));
}

fn a_refused_call_still_does_not_run(world: &World, omp: &Path) {
    let daemon = serve(world, omp, "ask");
    let editor = daemon.editor();
    editor.always_choose("reject_once");
    assert_eq!(
        make(world, &editor, &editor.new_thread(), [write("refused")]).statuses(),
        ["failed"]
    );
    assert_eq!(world.read("refused"), None);
}

fn the_disk_is_read(world: &World, omp: &Path) {
    let daemon = serve(world, omp, "read-only");
    let editor = daemon.editor_with(json!({"fs": {"readTextFile": true}}));
    editor.handle(|_, _| Some(json!({"content": "UNSAVED"})));
    make(world, &editor, &editor.new_thread(), [read()]);
    assert_has!(last_result(&world.last_request()), "three");
}

fn the_answer_is_the_plan(world: &World, omp: &Path) {
    let daemon = serve(world, omp, "ask");
    let editor = agreeable(&daemon);
    world.model.on("PLAN-IT", [write("early"), Reply::text("THE-PLAN")]);
    world.model.on("Carry out", [write("done")]);
    editor.prompt(&editor.new_thread_in_mode("plan"), "PLAN-IT");
    assert_eq!(world.read("early"), None);
    assert_eq!(world.read("done").as_deref(), Some("x"));
}

fn stop_ends_all_jobs(world: &World, omp: &Path) {
    let daemon = serve(world, omp, "auto");
    let editor = daemon.editor();
    let thread = editor.new_thread_in_mode("auto");
    let jobs = ["first", "second"].map(|name| start_job(world, &editor, &thread, name));
    let status = daemon.status();
    let one = status["threads"][0]["jobs"][0]["id"].as_str().unwrap();
    let answer = editor.prompt(&thread, &format!("/stop {one}")).text();
    assert_has!(answer, "first");
    assert_has!(answer, "second");
    for job in jobs {
        await_end(job);
    }
    assert_eq!(editor.prompt(&thread, "hello").text(), "ok");
}

fn an_extension_works_without_its_start(world: &World, omp: &Path) {
    world.extension(
        r#"const starts = []; pi.on("session_start", (_, { cwd }) => { starts.push(cwd); });
        pi.registerCommand("started", { description: "", handler: async (_, { ui, cwd }) => ui.notify(`${starts.includes(cwd)}`) });"#,
    );
    let daemon = serve(world, omp, "ask");
    let editor = daemon.editor();
    assert_eq!(editor.prompt(&editor.new_thread(), "/started").text(), "false\n");
}

fn a_job_reports_and_ends_with_a_notice_on_hand_over(world: &World, omp: &Path) {
    let daemon = serve(world, omp, "auto");
    let editor = daemon.editor();
    let thread = editor.new_thread_in_mode("auto");
    let long = start_job(world, &editor, &thread, "long");
    let short = start_job(world, &editor, &thread, "short");
    world.model.on(&format!("ENDED-{short}"), [Reply::text("REPORTED")]);
    world.write("short.end", "");
    editor.sees_text(&thread, "REPORTED");

    // An editor with another environment gets a runtime of its own.
    let other = Editor::spawn(daemon.shim().env("ANOTHER_EDITOR", "1"), &world.project).initialized(json!({}));
    other.load(&thread);
    assert_eq!(make(world, &other, &thread, [read()]).statuses(), ["completed"]);
    await_end(long);
    assert_has!(other.wire(), "background jobs were stopped");
}

fn what_settings_allow_is_asked_about(world: &World, omp: &Path) {
    world.settings("tools: {approval: {write: allow, bash: deny}}");
    let daemon = serve(world, omp, "ask");
    let editor = agreeable(&daemon);
    let denied = Reply::call("bash", json!({"command": "touch denied"}));
    assert_eq!(
        make(world, &editor, &editor.new_thread(), [write("new"), denied]).statuses(),
        ["completed", "failed"]
    );
    assert_eq!(editor.requests(PERMISSION)[0]["toolCall"]["title"], "Write new");
    assert_eq!(world.read("denied"), None);
}

fn a_subagents_call_fails(world: &World, omp: &Path) {
    world.settings("async: {enabled: false}\ntools: {approval: {write: prompt}}");
    let daemon = serve(world, omp, "ask");
    let editor = agreeable(&daemon);
    world.model.on(
        "SUBTASK",
        [write("subagents"), Reply::call("yield", json!({"data": "done"}))],
    );
    let task = json!({"context": "none", "tasks": [{"name": "Helper", "agent": "task", "task": "SUBTASK"}]});
    let turn = make(
        world,
        &editor,
        &editor.new_thread(),
        [Reply::call("task", task), write("own")],
    );
    assert_eq!(turn.statuses(), ["completed", "failed", "completed"]);
    assert_eq!(world.read("subagents"), None);
}

fn an_edit_is_asked_about_as_a_patch(world: &World, omp: &Path) {
    let daemon = serve(world, omp, "edits");
    let editor = agreeable(&daemon);
    make(world, &editor, &editor.new_thread_in_mode("edits"), [read(), edit()]);
    assert_has!(editor.requests(PERMISSION)[0]["toolCall"]["content"], "+TWO");
    assert_eq!(world.read("notes.txt").unwrap(), "one\nTWO\nthree\n");
}

fn the_users_server_starts_only_with_trust(world: &World, omp: &Path) {
    let script = json!(repository().join("tests/tools/mcp-server.mjs"));
    let server = json!({"command": "sh", "args": ["-c", format!("pwd -P > $HOME/server; exec node {script}")]});
    world.write(
        world.agent.join("mcp.json"),
        &json!({"mcpServers": {"own": server}}).to_string(),
    );
    let greet = || {
        let daemon = serve(world, omp, "ask");
        let editor = daemon.editor();
        assert_eq!(editor.prompt(&editor.new_thread(), "hello").text(), "ok");
    };
    greet();
    assert_eq!(world.read("../server"), None);
    world.write(".omp/config.yml", "{}");
    world.trust();
    greet();
    assert_eq!(world.read("../server"), Some(format!("{}\n", world.project.display())));
}

fn the_editors_server_is_named_as_missing(world: &World, omp: &Path) {
    let daemon = serve(world, omp, "ask");
    let editor = daemon.editor();
    let script = repository().join("tests/tools/mcp-server.mjs");
    let servers = json!([{"name": "pipe", "command": "node", "args": [script], "env": []}]);
    let turn = editor.prompt(
        &editor.new_thread_with(json!({"cwd": world.project, "mcpServers": servers})),
        "hello",
    );
    assert_eq!(turn.text(), "ok");
    assert_has!(turn.thoughts(), "MCP servers are not available");
}

fn a_language_server_neither_asks_nor_starts(world: &World, omp: &Path) {
    world.write("package.json", "{}");
    let server = world.script("server", "#!/bin/sh\ntouch \"$HOME/started\"\n");
    world.link("node_modules/.bin/typescript-language-server", server);
    let daemon = serve(world, omp, "ask");
    let editor = agreeable(&daemon);
    assert_eq!(
        make(world, &editor, &editor.new_thread(), [write("a.ts")]).statuses(),
        ["completed"]
    );
    assert_eq!(editor.requests(PERMISSION).len(), 1);
    assert_eq!(world.read("../started"), None);
}
