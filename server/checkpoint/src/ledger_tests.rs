#![expect(clippy::disallowed_methods, reason = "a test may block")]

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use omp_acp_base::disk::Disk;
use omp_acp_base::store::{short_name, write_whole};

use super::fixture::TestProject;
use super::prune::{prune_others, prune_thread};
use super::{Change, Entry, Fate, Ledger, Mark, TurnId, Uncopied, Version, Way};

const LOST: Version = Version::Uncopied(Uncopied::Lost);

#[test]
fn paths_and_targets_that_are_not_utf8_are_stored_as_they_are() {
    let project = TestProject::with("");
    let path = PathBuf::from(OsStr::from_bytes(b"/caf\xe9"));
    let link = Version::Link { target: path.clone() };
    let change = Change {
        path: path.clone(),
        before: Version::Absent,
        after: link.clone(),
    };
    let turn = TurnId::now();
    project
        .ledger
        .record(turn, &[Entry::Found(change)], Disk::here())
        .unwrap();
    assert_eq!(project.changes(&[turn]).paths[&path].after, link);
}

#[test]
fn earlier_turns_follow_a_renamed_project() {
    let mut project = TestProject::with("echo 1 > a");
    let first = project.record("echo 2 > a");
    let from = project.root.clone();
    project.root.set_file_name("renamed");
    fs::rename(&from, &project.root).unwrap();
    let to = project.root.clone();
    project.ledger.mark(&Mark::Renamed { from, to }, Disk::here()).unwrap();
    let second = project.record("echo 3 > a");

    project.apply(&project.changes(&[first, second]), Way::Back);
    assert_eq!(fs::read(project.path("a")).unwrap(), b"1\n");
    let timeline = project.ledger.timeline(Disk::here()).unwrap();
    assert_eq!(timeline.standing[0].began.cwd, project.root);
}

fn make_older(path: &Path) {
    let file = File::open(path).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_hours(1)).unwrap();
}

#[test]
fn the_oldest_contents_go_first_and_their_files_are_kept() {
    let disk = Disk::here();
    let project = TestProject::with("echo 1 > a");
    let ledger = &project.ledger;
    let first = project.record("echo 2 > a");
    let second = project.record("echo 3 > a");
    for path in disk.children(&ledger.objects()).chain([ledger.turn_file(first)]) {
        make_older(&path);
    }
    prune_thread(ledger, 3 * 4096, disk).unwrap();
    assert_eq!(ledger.usage(disk).unwrap(), 3 * 4096);
    prune_thread(ledger, 1, disk).unwrap();
    assert_eq!(ledger.usage(disk).unwrap(), 2 * 4096);
    assert_eq!(project.changes(&[first]).paths[&project.path("a")].before, LOST);
    assert_eq!(
        project.apply(&project.changes(&[second]), Way::Back)["a"],
        Fate::Restored
    );
    let fates = project.apply(&project.changes(&[first]), Way::Back);
    assert_eq!(fates["a"], Fate::Kept("there is no copy of it".to_owned()));

    let older = Ledger::of(&project.store, "older");
    let newer = Ledger::of(&project.store, "newer");
    let content = older.keep(&b"x"[..], disk).unwrap();
    newer.keep(&b"x"[..], disk).unwrap();
    make_older(&older.usage_file());
    prune_others(&project.store, ledger, 3 * 4096, disk).unwrap();
    assert!(!older.has(&content, disk));
    assert!(newer.has(&content, disk));
    prune_others(&project.store, ledger, 1, disk).unwrap();
    assert_eq!(ledger.usage(disk).unwrap(), 2 * 4096);
}

#[test]
fn a_large_turn_loses_its_middle_versions_and_costs_other_threads_nothing() {
    let disk = Disk::here();
    let project = TestProject::with("");
    let ledger = &project.ledger;
    let turn = TurnId::now();
    let versions = ["1", "2", "3"].map(|text| Version::File {
        content: ledger.keep(text.as_bytes(), disk).unwrap(),
        mode: 0o644,
    });
    for pair in versions.windows(2) {
        let change = Change {
            path: project.path("a"),
            before: pair[0].clone(),
            after: pair[1].clone(),
        };
        ledger.record(turn, &[Entry::Found(change)], disk).unwrap();
    }
    for path in disk.children(&ledger.objects()) {
        make_older(&path);
    }
    prune_thread(ledger, 1, disk).unwrap();
    assert_eq!(
        versions.map(|version| ledger.has(version.content().unwrap(), disk)),
        [true, false, true]
    );

    let other = Ledger::of(&project.store, "other");
    let content = other.keep(&b"x"[..], disk).unwrap();
    ledger.set_usage(u64::MAX, disk).unwrap();
    prune_others(&project.store, ledger, u64::MAX - 1, disk).unwrap();
    assert!(other.has(&content, disk));
}

/// As the earlier release has written them, by thread and history entry.
const OLD_COPIES: &[(&str, &str, &str)] = &[
    (
        "thread",
        "e1",
        r#"{"version":1,"entry":"e1","call":"c1","files":[{"path":"ROOT/script","before":{"text":"1\n"},"after":{"text":"2\n"}},{"path":"ROOT/linked/new","before":"absent","after":{"text":"new\n"}}]}"#,
    ),
    (
        "thread",
        "e2",
        r#"{"version":1,"entry":"e2","call":"c2","files":[{"path":"ROOT/script","before":{"text":"2\n"},"after":{"text":"3\n"}},{"path":"ROOT/binary","before":{"bytes":[255,0]},"after":"absent"},{"path":"ROOT/large","before":"unknown","after":"unknown"},{"path":"ROOT/secret","before":{"text":"1\n"},"after":{"text":"2\n"}}]}"#,
    ),
    ("thread", "e2", r#"{"version":1,"entry":"e2","ca"#),
    ("thread", "e3", r#"{"version":1,"entry":"e3","call":"c3","files":[]}"#),
    ("other", "e1", r#"{"version":1,"entry":"e1","call":"c4","files":[]}"#),
];

#[test]
fn the_copies_of_an_earlier_release_can_be_undone_and_go_with_their_thread() {
    let disk = Disk::here();
    let project = TestProject::with(
        "echo 1 > script; chmod 755 script; echo 1 > secret; chmod 600 secret; mkdir real; ln -s real linked
        printf '\\377\\000' > binary; chmod 644 binary; echo large > large",
    );
    let before = project.tree();
    project.run("echo 3 > script; echo 2 > secret; echo new > real/new; chmod 664 real/new; rm binary");
    let folder = project.store.path().join("undo");
    for (time, (thread, entry, json)) in OLD_COPIES.iter().enumerate() {
        let name = format!("{time:032x}.{}.{}.json", short_name(thread), short_name(entry));
        let json = json.replace("ROOT", project.root.to_str().unwrap());
        write_whole(&folder.join(name), json.as_bytes(), disk).unwrap();
    }
    let later = project.record("rm secret");

    let old = TurnId::now();
    let entries = ["e1".to_owned(), "e2".to_owned()];
    for _ in 0..2 {
        let calls = project
            .ledger
            .adopt_copies(&project.store, "thread", &entries, old, disk);
        assert_eq!(calls.unwrap(), ["c1", "c2"]);
    }
    let fates = project.apply(&project.changes(&[old, later]), Way::Back);
    assert_eq!(project.tree(), before);
    assert_eq!(fates["large"], Fate::Kept("it is too large to have a copy".to_owned()));

    project.ledger.remove(disk).unwrap();
    assert!(Ledger::all(&project.store, disk).is_empty());
    assert_eq!(disk.children(&folder).count(), 1);
}

#[test]
fn a_content_that_a_crash_has_damaged_is_mended_when_it_is_kept_again() {
    let disk = Disk::here();
    let project = TestProject::with("");
    for size in [10, 2_000_000] {
        let bytes = vec![b'x'; size];
        let content = project.ledger.keep(&bytes[..], disk).unwrap();
        let usage = project.ledger.usage(disk).unwrap();
        let object = project.ledger.objects().join(&content.hash);
        fs::write(&object, vec![0; size]).unwrap();
        assert_eq!(project.ledger.keep(&bytes[..], disk).unwrap(), content);
        assert!(fs::read(&object).unwrap() == bytes, "of {size} bytes");
        assert_eq!(project.ledger.usage(disk).unwrap(), usage);
    }
}
