//! One command in a sandbox, by `omp-acp sandbox-run`.

use std::process::Command;

use omp_acp_tests::*;

/// Runs `script` in a sandbox on the project.
pub fn inside(world: &World, options: &[&str], script: &str) -> Command {
    let mut command = world.omp_acp(&["sandbox-run"]);
    command.args(options).args(["--", "bash", "-c", script]);
    command.current_dir(&world.project);
    command
}

/// What it prints, and then its errors and our notes.
pub fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

pub fn run(world: &World, script: &str) -> String {
    printed(&mut inside(world, &[], script))
}

#[test]
fn a_command_writes_its_project_gives_its_exit_code_and_leaves_no_folder() {
    let world = World::new();
    let script = "echo $OMP_ACP_SANDBOX > made; touch ../outside; exit 3";
    let output = inside(&world, &[], script).output().unwrap();
    assert_eq!(output.status.code(), Some(3), "{output:?}");
    assert_eq!(world.read("made").unwrap(), "1\n");
    assert_eq!(world.read("../outside"), None);
    assert_eq!(std::fs::read_dir(world.state().join("tmp")).unwrap().count(), 0);
}

#[test]
fn ctrl_c_reaches_the_command() {
    let world = World::new();
    let script = "trap 'exit 7' INT; touch begun; sleep 1000";
    let mut running = inside(&world, &[], script).spawn().unwrap();
    eventually("the command has begun", || world.read("begun"));
    signal(running.id(), Signal::INT);
    assert_eq!(running.wait().unwrap().code(), Some(7));
}

#[test]
fn nothing_runs_in_the_home_directory_or_with_a_bubblewrap_that_does_not_work() {
    let world = World::new();
    let told = printed(inside(&world, &[], "touch made").current_dir(&world.home));
    assert_has!(told, "too broad");

    let script = "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1\n";
    let folder = world.script("bwrap", script).with_file_name("");
    let told = printed(inside(&world, &[], "touch made").env("PATH", folder));
    assert_has!(told, "setting up uid map: Permission denied");
    assert_eq!(world.read("made"), None);
}
