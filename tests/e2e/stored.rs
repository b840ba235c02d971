//! What an earlier release stored opens whole. `tests/fixtures/COMMIT` has the files that it wrote in a home.

use omp_acp_tests::*;

use crate::conformance::serve;

fn restore(world: &World, from: &std::path::Path, to: &std::path::Path) {
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        match std::fs::read_to_string(entry.path()) {
            Ok(text) => drop(world.write(target, &text.replace("@HOME@", world.home.to_str().unwrap()))),
            Err(_) => restore(world, &entry.path(), &target),
        }
    }
}

#[test]
fn the_files_of_a3302b7_open_whole() {
    let (world, fixtures) = (World::new(), repository().join("tests/fixtures/a3302b7"));
    for (name, place) in [
        ("state", world.state()),
        ("omp", world.agent.join("sessions/stored")),
        ("zot", world.home.join("zot")),
    ] {
        restore(&world, &fixtures.join(name), &place);
    }
    let secret = world.state().join("secret");
    std::fs::set_permissions(&secret, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    let before = world.read(&secret);
    // For each thread: its runtime, and what that release's own `session/load` gave.
    let threads: Value = serde_json::from_str(&world.read(fixtures.join("threads.json")).unwrap()).unwrap();
    assert_eq!(items(&threads).len(), 4);
    for thread in items(&threads) {
        let daemon = Daemon::start(&world, &mut serve(&world, thread["runtime"].as_str().unwrap(), "auto"));
        let loaded = daemon.editor().load(thread["id"].as_str().unwrap());
        let found = json!({"story": loaded.story(), "statuses": loaded.statuses(), "options": crate::options::current(&loaded.result)});
        assert_eq!(found, thread["loaded"]);
    }
    assert_eq!(world.read(secret), before);
}
