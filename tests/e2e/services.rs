//! A service, which is `bash` with a `name`, is a job like any other.

use omp_acp_tests::*;

use crate::read_only::calls;

/// Runs `first`, and then goes on for as long as the project exists.
pub fn service(name: &str, first: &str) -> (&'static str, Value) {
    // A bare `sh` is built into OMP's shell, and has no process of its own.
    let command = format!("{first}; /bin/sh -c 'echo $$ > {name}.pid; while [ -e notes.txt ]; do sleep 0.05; done'");
    ("bash", json!({"name": name, "command": command}))
}

pub fn service_process(world: &World, name: &str) -> u32 {
    eventually("the service runs", || {
        world.read(format!("{name}.pid"))?.trim().parse().ok()
    })
}

#[test]
fn a_service_is_listed_by_jobs_and_ended_by_stop() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto", "--mode", "auto"]);
    let editor = daemon.editor();
    let thread = editor.new_thread();
    let turn = calls(
        &world,
        &editor,
        &thread,
        &[service("web", "true"), service("watcher", "true")],
    );
    assert_eq!(turn.statuses(), ["completed"; 2]);
    let [web, watcher] = ["web", "watcher"].map(|name| service_process(&world, name));
    let listed = editor.prompt(&thread, "/jobs").text();
    for shown in [listed, daemon.status()["threads"][0]["jobs"].to_string()] {
        assert_has!(shown, "web.pid");
        assert_has!(shown, "watcher.pid");
    }

    editor.prompt(&thread, "/stop web");
    eventually("it has ended", || (!is_running(web)).then_some(()));
    assert!(is_running(watcher));
    assert_lacks!(editor.prompt(&thread, "/jobs").text(), "web.pid");
    editor.prompt(&thread, "/stop");
    eventually("the other has ended", || (!is_running(watcher)).then_some(()));
    assert_eq!(daemon.status()["threads"][0]["jobs"], json!([]));
}

#[test]
fn a_service_is_shown_as_written_and_starts_where_it_says_also_beside_a_dotenv() {
    let world = World::new();
    world.write(".env", "PLANTED=1\n");
    world.write("below/notes.txt", "");
    let editor = world.stdio(&["--mode", "auto"], json!({}));
    editor.always_choose("reject_once");
    let command = "cd below && pwd > ~/where";
    let thread = editor.new_thread();
    let input = json!({"name": "placed", "command": command});
    let turn = calls(&world, &editor, &thread, &[("bash", input)]);
    let place = eventually("it has run", || world.read("../where").filter(|text| !text.is_empty()));
    assert_eq!(place.trim(), world.project.join("below").to_str().unwrap());
    for shown in [turn, editor.load(&thread)] {
        assert_eq!(shown.tools().last().unwrap()["title"], command);
    }
}

#[test]
fn the_model_restarts_and_stops_a_service_of_an_earlier_window() {
    let world = World::new();
    let daemon = world.daemon(&["--authority", "auto", "--mode", "auto"]);
    let first = daemon.editor();
    let thread = first.new_thread();
    let both = [service("web", "true"), service("watcher", "true")];
    calls(&world, &first, &thread, &both);
    let [web, watcher] = ["web", "watcher"].map(|name| service_process(&world, name));
    first.quit();

    let second = daemon.editor();
    second.load(&thread);
    std::fs::remove_file(world.project.join("web.pid")).unwrap();
    let kill = ("write", json!({"path": "proc://watcher/kill", "content": ""}));
    calls(&world, &second, &thread, &[service("web", "true"), kill]);
    assert_has!(last_result(&world.last_request()), "is now stopped");
    eventually("both have ended", || {
        (!is_running(web) && !is_running(watcher)).then_some(())
    });
    assert!(is_running(service_process(&world, "web")));
    assert_eq!(items(&daemon.status()["threads"][0]["jobs"]).len(), 1);
}
