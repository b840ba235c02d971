//! A restart of the service costs no turn.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use omp_acp_tests::*;

/// No service manager runs under the tests. This one stops the daemon, and the test starts the next.
fn service(world: &World, daemon: &Daemon, arguments: &[&str]) -> Child {
    let script = format!(
        "#!/bin/sh\ncase \"$*\" in *restart*|*stop*|*bootout*) kill {};; *print*) exit 113;; esac\n",
        daemon.pid()
    );
    let folder = ["systemctl", "launchctl"].map(|name| world.script(name, &script))[0].with_file_name("");
    let port = daemon.port.to_string();
    for (manager, file) in [
        ("systemd", "../.config/systemd/user/omp-acp.service"),
        ("launchd", "../Library/LaunchAgents/omp-acp.plist"),
    ] {
        let printed = world
            .omp_acp(&["service", "print", "--manager", manager, "--port", &port])
            .output()
            .unwrap();
        world.write(file, &String::from_utf8(printed.stdout).unwrap());
    }
    world
        .omp_acp(&["service"])
        .args(arguments)
        .env("PATH", folder)
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

fn await_progress(service: &mut Child, thread: &str) {
    assert!(
        BufReader::new(service.stderr.as_mut().unwrap())
            .lines()
            .any(|line| line.unwrap().contains(thread))
    );
}

#[test]
fn running_turns_finish_and_a_prompt_that_is_sent_meanwhile_runs_on_the_next_daemon() {
    for [command, manager] in [["restart", "--manager=launchd"], ["install", "--manager=systemd"]] {
        let (world, gate) = (World::new(), Gate::default());
        let mut daemon = world.daemon(&[]);
        let (editor, other, follower) = (daemon.editor(), daemon.editor(), daemon.editor());
        let (thread, second, third) = (editor.new_thread(), other.new_thread(), other.new_thread());
        follower.load(&thread);
        world
            .model
            .on("SLOW", [Reply::text("begun").wait(&gate).then(", finished")]);
        let turn = editor.start(&thread, "SLOW");
        editor.sees_text(&thread, "begun");
        let mut restart = service(&world, &daemon, &[command, manager]);
        await_progress(&mut restart, &thread);
        let (held, dropped) = (other.start(&second, "HELD"), other.start(&third, "DROPPED"));
        let script = daemon
            .command(&["ask", "SCRIPT"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        eventually("the script has its thread", || {
            (items(&daemon.status()["threads"]).len() == 4).then_some(())
        });
        other.cancel(&third);
        assert_eq!(dropped.wait().stop_reason(), "cancelled");
        gate.open();
        assert_eq!(turn.wait().text(), "begun, finished");
        eventually("the daemon has stopped", || (!is_running(daemon.pid())).then_some(()));
        assert!(daemon.stop(Signal::TERM).success());
        assert_lacks!(world.model_saw(), "HELD");

        let between = editor.start(&thread, "BETWEEN");
        let next = world.daemon(&["--port", &daemon.port.to_string()]);
        assert!(restart.wait().unwrap().success());
        assert_eq!([held.wait().text(), between.wait().text()], ["ok", "ok"]);
        assert_eq!(script.wait_with_output().unwrap().stdout, b"ok\n");
        eventually("both follow again", || {
            items(&next.status()["threads"])
                .iter()
                .any(|open| items(&open["connections"]).len() == 2)
                .then_some(())
        });
        world.model.on("AFTER", [Reply::text("followed")]);
        editor.prompt(&thread, "AFTER");
        follower.sees_text(&thread, "followed");
        assert_lacks!(other.wire(), "_omp-acp/");
    }
}

#[test]
fn a_restart_can_be_called_off_and_now_does_not_wait() {
    let world = World::new();
    let daemon = world.daemon(&[]);
    let editor = daemon.editor();
    let (thread, second) = (editor.new_thread(), editor.new_thread());
    world.model.on("SLOW", [Reply::text("begun").wait(&Gate::default())]);
    let turn = editor.start(&thread, "SLOW");
    editor.sees_text(&thread, "begun");
    let mut restart = service(&world, &daemon, &["restart"]);
    await_progress(&mut restart, &thread);
    let held = editor.start(&second, "HELD");
    restart.kill().and_then(|()| restart.wait()).unwrap();
    assert_eq!(held.wait().text(), "ok");
    assert!(
        service(&world, &daemon, &["restart", "--now", "--manager=systemd"])
            .wait()
            .unwrap()
            .success()
    );
    assert_eq!(turn.wait().stop_reason(), "cancelled");
}
