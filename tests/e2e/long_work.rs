//! Work that is safe to leave: loops, goals and side tasks, and the cap on what they cost.

use omp_acp_tests::*;

use crate::isolation::bash;
use crate::permissions::write;
use crate::read_only::calls;

const AUTO: [&str; 4] = ["--authority", "auto", "--mode", "auto"];
/// Of each request to the scripted model, in dollars.
const PRICE: f64 = 0.000_12;

fn call((tool, input): (&str, Value)) -> Reply {
    Reply::call(tool, input)
}

fn endless() -> Reply {
    Reply::text("begun").wait(&Gate::default())
}

pub fn printed(daemon: &Daemon, arguments: &[&str]) -> String {
    let output = daemon.command(arguments).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

/// A daemon whose notifications are lines of the file `../notified`.
pub fn notifying<'a>(world: &'a World, arguments: &[&str]) -> Daemon<'a> {
    let notify = format!(
        "echo \"$OMP_ACP_EVENT $1\" >> {}",
        world.home.join("notified").display()
    );
    Daemon::start(world, world.serve(&["--notify", &notify]).args(arguments))
}

pub fn await_notice(world: &World, event: &str) -> String {
    eventually(event, || {
        let all = world.read("../notified")?;
        all.lines().find(|line| line.starts_with(event)).map(str::to_owned)
    })
}

pub fn delegate(names: &[&str]) -> (&'static str, Value) {
    let task = |name: &&str| json!({"name": name, "agent": "task", "task": "SUBTASK"});
    (
        "task",
        json!({"context": "none", "tasks": names.iter().map(task).collect::<Value>()}),
    )
}

#[test]
fn a_loop_or_a_goal_goes_on_alone_is_shown_and_cancelled_and_each_round_is_undone() {
    for (command, shown) in [("/loop AGAIN", "loop"), ("/goal AGAIN", "goal `AGAIN`")] {
        let world = World::new();
        let gate = Gate::default();
        let daemon = world.daemon(&AUTO);
        let editor = daemon.editor();
        let thread = editor.new_thread();
        let rounds = [
            call(write("first.txt", "x")),
            Reply::text("one done").wait(&gate),
            call(write("second.txt", "x")),
            Reply::text("two done"),
            endless(),
        ];
        world.model.on("AGAIN", rounds);
        std::mem::forget(editor.start(&thread, command));
        editor.sees_text(&thread, "one done");
        editor.kill();
        gate.open();
        eventually("the third round has begun", || {
            (world.model.requests().len() >= 5).then_some(())
        });
        eventually("it is shown", || {
            printed(&daemon, &["threads"]).contains(shown).then_some(())
        });
        assert_has!(printed(&daemon, &["status"]), shown);
        let editor = daemon.editor();
        assert_has!(editor.load(&thread).text(), format!("Next round of the {shown}"));

        printed(&daemon, &["cancel", &thread]);
        assert_lacks!(printed(&daemon, &["status"]), shown);
        let files = || ["first.txt", "second.txt"].map(|name| world.read(name).is_some());
        editor.prompt(&thread, "/undo");
        assert_has!(editor.prompt(&thread, "/diff").tools()[0], "second.txt");
        editor.prompt(&thread, "/undo");
        assert_eq!(files(), [true, false], "{command}");
        let story = daemon.editor().load(&thread).text();
        assert!(story.contains("one done") && !story.contains("two done"), "{story}");
        assert_eq!(editor.prompt(&thread, "hello").text(), "ok", "{command}");
    }
}

#[test]
fn a_side_question_the_jobs_and_the_end_of_a_loop_do_not_wait_for_the_turn() {
    let world = World::new();
    let gate = Gate::default();
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread_in_mode("auto");
    world.model.on("AGAIN", [Reply::text("begun").wait(&gate)]);
    let turn = editor.start(&thread, "/loop AGAIN");
    editor.sees_text(&thread, "begun");
    assert_has!(editor.prompt(&thread, "/btw SIDE").text(), "On the side:** ok");
    assert_has!(world.last_request()["messages"], "SIDE");
    assert_has!(editor.prompt(&thread, "/jobs").text(), "No job");
    editor.prompt(&thread, "/loop off");
    gate.open();
    assert_lacks!(turn.wait().text(), "Next round");

    editor.set(&thread, "mode", "read-only").unwrap();
    assert_has!(editor.prompt(&thread, "/btw SIDE").text(), "On the side:** ok");
    editor.prompt(&thread, "hello");
    assert_lacks!(world.last_request()["messages"], "SIDE");
}

#[test]
fn a_side_task_is_listed_reports_and_is_undone_by_itself() {
    let world = World::new();
    let gate = Gate::default();
    let daemon = world.daemon(&AUTO);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    calls(&world, &editor, &thread, &[write("main.txt", "x")]);
    let (tool, input) = write("side.txt", "x");
    let work = [
        Reply::default().wait(&gate).and_call(tool, input),
        Reply::text("SIDE-DONE"),
    ];
    world.model.on("TANGENT", work);
    editor.prompt(&thread, "/tan TANGENT");
    assert_has!(printed(&daemon, &["threads"]), "[job ");
    gate.open();
    assert_lacks!(editor.sees_text(&thread, "SIDE-DONE").text(), "<system-notice>");
    assert_has!(daemon.editor().load(&thread).text(), "SIDE-DONE");
    assert_has!(editor.prompt(&thread, "/undo").text(), "Deleted `side.txt`");
    assert!(world.read("main.txt").is_some());
}

#[test]
fn a_thread_stops_at_its_cap_says_how_to_go_on_and_only_the_operator_raises_theirs() {
    let world = World::new();
    let gate = Gate::default();
    let cap = |requests: f64| (requests * PRICE).to_string();
    let daemon = notifying(&world, &[&AUTO[..], &["--max-cost", &cap(3.5)]].concat());
    let ask = |options: &[&str]| printed(&daemon, &[&["ask"], options, &["hello"]].concat());
    assert_has!(ask(&["--max-cost", "0"]), "above 0");
    assert_eq!(ask(&["--max-cost", &cap(0.5)]), "ok\n");
    assert_has!(ask(&["--continue"]), "`--max-cost`");
    assert_eq!(world.model.take_requests().len(), 1);
    assert_eq!(ask(&["--continue", "--max-cost", "100"]), "ok\n");

    let guest = daemon.guest();
    assert_has!(
        guest.set(&guest.new_thread(), "maxCost", "100").unwrap_err().message,
        "a cap on cost"
    );

    let editor = daemon.editor();
    let thread = editor.new_thread();
    editor.set(&thread, "maxCost", "100").unwrap();
    world.model.take_requests();
    world.model.on("AGAIN", [Reply::text("begun").wait(&gate)]);
    std::mem::forget(editor.start(&thread, "/loop AGAIN"));
    editor.sees_text(&thread, "begun");
    editor.kill();
    gate.open();
    assert_has!(await_notice(&world, "capped"), "--max-cost");
    assert_eq!(world.model.requests().len(), 4);
    assert_has!(json!(daemon.editor().load(&thread).updates), "`--max-cost`");
}

#[test]
fn a_threads_cost_counts_its_subagents_also_after_a_restart() {
    let world = World::new();
    let daemon = world.daemon(&AUTO);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    world.model.on(
        "SUBTASK",
        [call(bash("true")), call(("yield", json!({"data": "done"})))],
    );
    calls(&world, &editor, &thread, &[delegate(&["Helper"])]);
    let reported = editor.sees(&thread, |seen| seen.thoughts().contains("The job"));
    assert_lacks!(reported.thoughts(), "system-notice");
    editor.prompt(&thread, "hello");
    drop((editor, daemon));

    let requests = world.model.take_requests();
    let with_tools = requests
        .iter()
        .filter(|request| request["tools"].to_string().contains("\"read\""));
    let spent = f64::from(u32::try_from(with_tools.count()).unwrap()) * PRICE;
    let cap = (spent + PRICE / 2.0).to_string();
    let daemon = world.daemon(&[&AUTO[..], &["--max-cost", &cap]].concat());
    let editor = daemon.editor();
    editor.load(&thread);
    let shown = editor.prompt(&thread, "one more").of("usage_update")[0]["cost"]["amount"].as_f64();
    assert!(
        (shown.unwrap() - spent - PRICE).abs() < PRICE / 10.0,
        "{shown:?} after {spent}"
    );
    assert_has!(
        editor.start(&thread, "too much").result().unwrap_err().message,
        "`--max-cost`"
    );
}

#[test]
#[cfg(target_os = "linux")]
fn the_cap_holds_for_any_program_in_a_sandbox_and_for_no_other_thread() {
    use crate::sandbox::{SANDBOX, Work};
    let world = World::new();
    let cap = (4.5 * PRICE).to_string();
    let work = Work::served_by(&world, world.serve(&SANDBOX).args(["--max-cost", &cap]));
    let body = json!({"modelId": "demo/small", "stream": false, "context": {"messages": [{"role": "user", "content": "OWN", "timestamp": 1}]}});
    world.write("body.json", &body.to_string());
    let address = "$(grep -o 'http://[0-9.:]*' $PI_CODING_AGENT_DIR/models.yml | head -1)/v1/pi/stream";
    let script =
        format!("for n in 1 2 3 4 5 6 7 8; do curl -s -H content-type:application/json -d @body.json {address}; done");
    world.model.on("SPEND", [call(bash(&script))]);
    let failure = work.editor.start(&work.thread, "SPEND").result().unwrap_err();
    assert_has!(failure.message, "`--max-cost`");
    assert_eq!(world.model.requests().len(), 5);
    let work = work.after_a_kill();
    work.editor.set(&work.thread, "maxCost", &cap).unwrap();
    assert!(work.editor.start(&work.thread, "hello").result().is_err());
    assert_eq!(
        work.editor.prompt(&work.editor.new_thread(), "hello").stop_reason(),
        "end_turn"
    );
}

#[test]
fn our_commands_go_ahead_of_waiting_reports_and_an_undo_drops_those_of_its_turn() {
    let world = World::new();
    let (helpers, main) = (Gate::default(), Gate::default());
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread_in_mode("auto");
    let done = Reply::default()
        .wait(&helpers)
        .and_call("yield", json!({"data": "HELPER-DONE"}));
    world.model.on("SUBTASK", vec![done; 3]);
    let work = [call(bash("echo x > made.txt")), call(delegate(&["A", "B", "C"]))];
    world.model.on(
        "WORK",
        work.into_iter()
            .chain([Reply::text("sent"), Reply::text("told").wait(&main)]),
    );
    editor.prompt(&thread, "WORK");

    // An open question holds the thread, while the reports gather behind it.
    let holding = editor.start(&thread, "/undo made.txt");
    let question = editor.asked();
    let undoing = editor.start(&thread, "/undo --yes");
    helpers.open();
    eventually("the subagents have ended", || {
        let seen = editor.wire();
        ["A", "B", "C"]
            .iter()
            .all(|name| seen.contains(&format!("{name}: completed")))
            .then_some(())
    });
    question.choose("reject_once");
    holding.wait();
    assert_has!(undoing.wait().text(), "`WORK`");
    assert_eq!(editor.prompt(&thread, "hello").text(), "ok");
    assert_lacks!(world.last_request()["messages"], "HELPER-DONE");
}

#[test]
fn a_loop_that_a_failure_has_stopped_does_not_repeat_the_next_prompt() {
    let world = World::new();
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread_in_mode("auto");
    editor.set(&thread, "maxCost", &(1.5 * PRICE).to_string()).unwrap();
    let failure = editor.start(&thread, "/loop AGAIN").result().unwrap_err();
    assert_has!(failure.message, "`--max-cost`");
    editor.set(&thread, "maxCost", "100").unwrap();
    assert_eq!(editor.prompt(&thread, "hello").text(), "ok");
}

#[test]
fn a_paused_goal_outlives_another_turns_steering_and_cancel() {
    let world = World::new();
    let (round, other) = (Gate::default(), Gate::default());
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread_in_mode("auto");
    world.model.on("AIM", [Reply::text("aiming").wait(&round)]);
    let turn = editor.start(&thread, "/goal AIM");
    editor.sees_text(&thread, "aiming");
    editor.prompt(&thread, "/goal pause");
    round.open();
    turn.wait();

    world.model.on("OTHER", [Reply::text("other").wait(&other)]);
    world.model.on("STEERED", [endless()]);
    let turn = editor.start(&thread, "OTHER");
    editor.sees_text(&thread, "other");
    let steering = json!({"sessionId": thread, "prompt": [{"type": "text", "text": "STEERED"}]});
    editor.call("_session/steering", steering).unwrap();
    other.open();
    editor.sees_text(&thread, "begun");
    editor.cancel(&thread);
    assert_lacks!(turn.wait().text(), "Next round");
    assert_has!(editor.prompt(&thread, "/goal show").text(), "AIM");
}

#[test]
fn a_subagent_for_which_the_call_waits_is_counted_once() {
    let world = World::new();
    let definition = "---\nname: awaited\ndescription: Waited for\nblocking: true\n---\nDo it.\n";
    world.write("../.omp/agent/agents/awaited.md", definition);
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread_in_mode("auto");
    let (tool, mut input) = delegate(&["Helper"]);
    input["tasks"][0]["agent"] = "awaited".into();
    calls(&world, &editor, &thread, &[(tool, input)]);
    let turn = editor.prompt(&thread, "hello");
    let shown = turn.of("usage_update").last().unwrap()["cost"]["amount"].as_f64();
    assert_eq!(world.model.requests().len(), 4);
    assert!((shown.unwrap() - 4.0 * PRICE).abs() < PRICE / 10.0, "{shown:?}");
}

#[test]
fn a_goal_that_makes_no_progress_says_so_and_waits_to_be_resumed() {
    let world = World::new();
    let editor = world.stdio(&[], json!({}));
    let thread = editor.new_thread_in_mode("auto");
    let stalled = |prompt| editor.start(&thread, prompt).result().unwrap_err().message;
    assert_has!(stalled("/goal AIM"), "no progress");
    assert_eq!(editor.prompt(&thread, "hello").text(), "ok");
    assert_has!(stalled("/goal resume"), "no progress");

    let round = [call(bash("true")), Reply::text("again")];
    world.model.on("SAME", round.iter().cycle().take(20).cloned());
    let thread = editor.new_thread_in_mode("auto");
    editor.set(&thread, "maxCost", &(4.5 * PRICE).to_string()).unwrap();
    let failure = editor.start(&thread, "/goal SAME").result().unwrap_err();
    assert_has!(failure.message, "`--max-cost`");
}

#[test]
fn a_thread_that_begins_with_a_side_task_is_kept() {
    let world = World::new();
    let daemon = world.daemon(&AUTO);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    world
        .model
        .on("TANGENT", [call(write("side.txt", "x")), Reply::text("SIDE-DONE")]);
    editor.prompt(&thread, "/tan TANGENT");
    editor.sees_text(&thread, "SIDE-DONE");
    drop((editor, daemon));

    let daemon = world.daemon(&AUTO);
    assert_has!(printed(&daemon, &["threads"]), "/tan TANGENT");
    assert_has!(printed(&daemon, &["ask", "--continue", "/undo"]), "Deleted `side.txt`");
}
