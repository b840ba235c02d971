//! What goes on beside a turn: steering, jobs and subagents.

use omp_acp_tests::*;

use crate::isolation::start_job;

pub fn steer(editor: &Editor, thread: &str, idle: &str) -> Result<Value, Failure> {
    let (prompt, meta) = (
        json!([{"type": "text", "text": "STEERED"}]),
        json!({"steering": {"idleBehavior": idle}}),
    );
    editor.call(
        "_session/steering",
        json!({"sessionId": thread, "prompt": prompt, "_meta": meta}),
    )
}

#[test]
fn steering_joins_the_running_turn_and_followers_see_it() {
    for runtime in ["omp", "pi"] {
        let (world, gate) = (World::new(), Gate::default());
        let daemon = Daemon::start(&world, &mut crate::conformance::serve(&world, runtime, "read-only"));
        let (editor, follower) = (daemon.editor(), daemon.editor());
        let thread = editor.new_thread();
        follower.load(&thread);
        assert_eq!(editor.hello["_meta"]["steering"]["supported"], true);
        assert_eq!(
            steer(&editor, &thread, "promptRequired").unwrap()["outcome"],
            "promptRequired"
        );
        assert_eq!(steer(&editor, &thread, "other").unwrap_err().refusal, "invalid_params");
        world.model.on(
            "SLOW",
            [
                Reply::text("begun ").wait(&gate),
                Reply::text("stuck").wait(&Gate::default()),
            ],
        );
        world.model.on("STEERED", [Reply::text("turned")]);
        let turn = editor.start(&thread, "SLOW");
        editor.sees_text(&thread, "begun");
        assert_eq!(
            steer(&editor, &thread, "promptRequired").unwrap(),
            json!({"outcome": "injected"})
        );
        gate.open();
        assert_eq!(turn.wait().text(), "begun turned");
        let story = ["user: SLOW", "agent: begun ", "user: STEERED", "agent: turned"];
        assert_eq!(
            [
                follower.sees_text(&thread, "turned").story(),
                daemon.editor().load(&thread).story()
            ],
            [story; 2]
        );

        let turn = editor.start(&thread, "SLOW");
        editor.sees_text(&thread, "stuck");
        world.model.take_requests();
        for _ in 0..2 {
            steer(&editor, &thread, "promptRequired").unwrap();
        }
        editor.cancel(&thread);
        assert_eq!(turn.wait().stop_reason(), "cancelled");
        world.model.on("NEXT", [Reply::text("next")]);
        assert_eq!(editor.prompt(&thread, "NEXT").text(), "next", "{runtime}");
        assert_eq!(world.model.requests().len(), 1, "{runtime}");
        // OMP keeps the cancelled steering in the conversation.
        if runtime == "pi" {
            assert_eq!(world.model_saw().matches("STEERED").count(), 1);
        }
    }
}

#[test]
fn a_job_outlasts_its_turn_shows_in_status_and_can_be_stopped() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto"]);
    let editor = daemon.editor();
    let thread = editor.new_thread_in_mode("auto");
    let job = start_job(&world, &editor, &thread);
    editor.prompt(&thread, "hello");
    editor.prompt(&thread, "/undo");
    assert_eq!(
        (editor.prompt(&thread, "hello").text(), is_running(job)),
        ("ok".to_owned(), true)
    );
    assert_has!(
        String::from_utf8_lossy(&daemon.command(&["status"]).output().unwrap().stdout),
        "echo $$ > job"
    );
    assert_has!(editor.prompt(&thread, "/stop other").text(), "No such job");
    assert_has!(editor.prompt(&thread, "/stop").text(), "Stopped");
    eventually("it has ended", || (!is_running(job)).then_some(()));
    assert_eq!(daemon.status()["threads"][0]["jobs"], json!([]));
}

#[test]
fn a_subagent_shows_what_it_does_under_its_call_also_in_the_background() {
    for waits in [true, false] {
        let (world, gate) = (World::new(), Gate::default());
        let task = json!({"context": "none", "tasks": [{"name": "Helper", "agent": "task", "task": "SUBTASK"}]});
        let wait = waits.then(|| Reply::call("wait", json!({})));
        world
            .model
            .on("delegate", [Reply::call("task", task)].into_iter().chain(wait));
        let last = Reply::default().wait(&gate).and_call("yield", json!({"data": "done"}));
        world
            .model
            .on("SUBTASK", [Reply::call("read", json!({"path": "notes.txt"})), last]);
        let editor = world.stdio(&[], json!({}));
        let thread = editor.new_thread_in_mode("auto");
        let turn = editor.start(&thread, "delegate");
        let shown = |seen: &Transcript| {
            seen.tools()
                .first()
                .map(|task| task["content"].to_string())
                .unwrap_or_default()
        };
        assert_has!(
            shown(&editor.sees(&thread, |seen| shown(seen).contains("read notes.txt"))),
            "Helper"
        );
        gate.open();
        assert_eq!(turn.wait().stop_reason(), "end_turn");
    }
}

#[test]
fn a_cancel_ends_a_command_that_steering_has_moved_to_the_background_and_leaves_other_jobs() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto", "--mode", "auto"]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let endless = |name: &str| format!("/bin/sh -c 'echo $$ > {name}; exec sleep 600'");
    let job = Reply::call("bash", json!({"command": format!("{} &", endless("job"))}));
    let command = Reply::call("bash", json!({"command": endless("command")}));
    world.model.on("WORK", [job, command]);
    world
        .model
        .on("STEERED", [Reply::text("turned").wait(&Gate::default())]);
    let turn = editor.start(&thread, "WORK");
    let process = |name: &str| eventually("it has started", || world.read(name)?.trim().parse::<u32>().ok());
    let (job, command) = (process("job"), process("command"));
    steer(&editor, &thread, "promptRequired").unwrap();
    editor.sees_text(&thread, "turned");
    assert!(is_running(command));

    editor.cancel(&thread);
    assert_eq!(turn.wait().stop_reason(), "cancelled");
    eventually("the command has ended", || (!is_running(command)).then_some(()));
    let requests = world.model.requests().len();
    let listed = editor.prompt(&thread, "/stop").text();
    assert_has!(listed, "> job");
    assert_lacks!(listed, "> command");
    eventually("the job has ended", || (!is_running(job)).then_some(()));
    assert_eq!(world.model.requests().len(), requests);
}

#[test]
fn the_report_of_a_moved_command_that_has_just_ended_starts_no_work_after_a_cancel() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto", "--mode", "auto"]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let command = "sh -c 'echo > begun; while [ ! -e end ]; do sleep 0.05; done'";
    world
        .model
        .on("WORK", [Reply::call("bash", json!({"command": command}))]);
    world
        .model
        .on("STEERED", [Reply::text("turned").wait(&Gate::default())]);
    let turn = editor.start(&thread, "WORK");
    eventually("it has started", || world.read("begun"));
    steer(&editor, &thread, "promptRequired").unwrap();
    editor.sees_text(&thread, "turned");
    let is_listed = || daemon.status().to_string().contains("echo > begun");
    eventually("it is a job", || is_listed().then_some(()));
    world.write("end", "");
    eventually("the job has ended", || (!is_listed()).then_some(()));

    let requests = world.model.requests().len();
    editor.cancel(&thread);
    assert_eq!(turn.wait().stop_reason(), "cancelled");
    assert_eq!(editor.prompt(&thread, "hello").text(), "ok");
    assert_eq!(world.model.requests().len(), requests + 1);
}
