#![expect(clippy::disallowed_methods, reason = "a test may block")]

use std::fs;

use super::*;
use crate::fixture::{TestProject, Tree};

const MIXED_START: &str = "echo old > edited; echo key > secret; chmod 600 secret; echo run > script; chmod 755 script
    ln -s edited link; echo moved > a; echo file > to_folder; mkdir -p to_file/deep to_link gone; chmod 700 gone
    echo 1 > to_file/deep/x; echo 2 > to_link/x; echo 3 > gone/x; mkdir other; echo 4 > other/x; ln -s other was_link";
const MIXED_TURN: &str = "echo new > edited; rm secret link; chmod 644 script; mv a b; rm -r to_* gone was_link
    mkdir -p to_folder made/deep was_link; echo 5 > to_folder/x; echo 6 > to_file; ln -s other to_link
    echo 7 > made/deep/x; echo 8 > was_link/x";

fn kept(reason: &str) -> Fate {
    Fate::Kept(reason.to_owned())
}

fn half_of_move() -> Fate {
    kept("it may be the other half of a move that cannot be put back")
}

#[test]
fn bytes_modes_links_and_swaps_go_back_and_forth_and_other_files_are_not_touched() {
    let project = TestProject::with(MIXED_START);
    let before = project.tree();
    let changes = project.turn(MIXED_TURN);
    let after = project.tree();
    let untouched = Disk::here().stamp(&project.path("other/x"));

    let fates = project.apply(&changes, Way::Back);
    assert_eq!(project.tree(), before);
    assert_eq!(fates["b"], Fate::Deleted);
    assert_eq!(fates["secret"], Fate::Restored);
    assert!(!fates.contains_key("made"));
    project.apply(&changes, Way::Forward);
    assert_eq!(project.tree(), after);
    assert_eq!(Disk::here().stamp(&project.path("other/x")), untouched);
}

#[test]
fn what_others_have_changed_is_kept_with_the_reason() {
    let project =
        TestProject::with("mkdir d; for f in since unsaved mixed lost damaged d/x; do echo old $f > $f; done");
    let mut changes =
        project.turn("for f in since unsaved mixed lost damaged d/x; do echo new $f > $f; done; mkdir n; echo 1 > n/x");
    project.run("echo mine > since; mv d e; ln -s e d; echo mine > n/y");
    let mixed = changes.paths.get_mut(&project.path("mixed")).unwrap();
    mixed.gaps.push((Version::Absent, mixed.before.clone()));
    let object = |name| {
        let content = changes.paths[&project.path(name)].before.content().unwrap();
        project.ledger.objects().join(&content.hash)
    };
    fs::remove_file(object("lost")).unwrap();
    fs::write(object("damaged"), "odd damaged\n").unwrap();
    let mut expected = project.tree();
    expected.remove(&project.path("n/x"));

    let edited = Unsaved {
        texts: BTreeMap::from([(project.path("unsaved"), "typed".to_owned())]),
        can_be_replaced: true,
    };
    let fates = apply(&project.ledger, &changes, Way::Back, &edited, |_| Ok(()), Disk::here()).unwrap();
    assert_eq!(project.tree(), expected);
    for (name, reason) in [
        ("since", "it has changed since"),
        ("unsaved", "it has changed since"),
        ("mixed", "something else changed it during that turn"),
        ("lost", "there is no copy of it"),
        ("damaged", "there is no copy of it"),
        ("d/x", "a folder on its way has become a link"),
    ] {
        assert_eq!(fates[&project.path(name)], kept(reason), "{name}");
    }
}

#[test]
fn the_other_half_of_a_move_is_kept() {
    for (turn, half, of_unrelated) in [
        ("mv a b", "b", Fate::Deleted),
        ("mv a there", "there", Fate::Deleted),
        ("mv a b; echo fresh > a", "b", Fate::Deleted),
        ("mv a b; echo more >> b", "b", Fate::Deleted),
        ("mv a b; echo more >> b; echo shim > a", "b", Fate::Deleted),
        ("mkdir d; rm a; echo rewritten > d/a", "d/a", Fate::Deleted),
        ("rm a; echo rewritten > b", "b", half_of_move()),
    ] {
        let project = TestProject::with("seq 5 > a; echo other > there");
        let changes = project.turn(&format!("{turn}; echo unrelated > c"));
        project.run("echo mine > a");
        let fates = project.apply(&changes, Way::Back);
        assert_eq!(fates[half], half_of_move(), "{turn}");
        assert_eq!(fates["c"], of_unrelated, "{turn}");
        assert!(project.path(half).exists());
    }

    let project = TestProject::with("seq 5 > a");
    let changes = project.turn("mv a b");
    project.apply(&changes, Way::Back);
    project.run("echo mine > b");
    assert_eq!(project.apply(&changes, Way::Forward)["a"], half_of_move());
}

#[test]
fn a_text_that_an_editor_has_saved_in_its_own_way_or_not_yet_is_put_back() {
    let project = TestProject::with("echo old > saved; echo old > lagging; echo old > by_command");
    let mut changes = project.turn("for f in *; do printf 'a\\nb' > $f; done");
    for name in ["saved", "lagging"] {
        changes.paths.get_mut(&project.path(name)).unwrap().is_by_command = false;
    }
    project.run("printf '\\357\\273\\277a\\r\\nb\\r\\n' | tee saved > by_command; echo old > lagging");
    let fates = project.apply(&changes, Way::Back);
    assert_eq!(fs::read(project.path("saved")).unwrap(), b"old\n");
    assert_eq!(fates["lagging"], Fate::Unchanged);
    assert_eq!(fates["by_command"], kept("it has changed since"));
}

#[test]
fn a_failure_before_the_commit_changes_nothing() {
    let project = TestProject::with(MIXED_START);
    let changes = project.turn(MIXED_TURN);
    let after = project.tree();
    let unedited = Unsaved::default();
    let refuse = |_: &[Change]| Err(io::Error::other("refused"));
    let error = apply(&project.ledger, &changes, Way::Back, &unedited, refuse, Disk::here()).unwrap_err();
    assert_eq!(error.to_string(), "refused");
    assert_eq!(project.tree(), after);
    assert!(Journal::abandoned(&project.ledger, Disk::here()).is_empty());

    fs::remove_dir_all(project.ledger.objects()).unwrap();
    fs::write(project.ledger.objects(), "").unwrap();
    let commit = |_: &[Change]| panic!("committed");
    let error = apply(&project.ledger, &changes, Way::Back, &unedited, commit, Disk::here()).unwrap_err();
    assert!(error.to_string().starts_with("cannot keep a copy of"), "{error}");
    fs::remove_file(project.ledger.objects()).unwrap();
    assert_eq!(project.tree(), after);
}

#[test]
fn a_change_just_before_a_rename_is_kept_and_so_is_the_other_half() {
    let disk = Disk::here();
    let project = TestProject::with("echo moved > a; echo old > c");
    let changes = project.turn("mv a b; echo new > c");
    let journal = begin(&project, &changes);
    stage::stage_all(&journal.entries, &project.ledger, disk).unwrap();
    let replay = Replay::new(&journal.entries, disk);
    project.run("echo mine > a; echo mine > c");
    let expected = project.tree();
    let fates = replay.finish(disk);
    assert_eq!(project.tree(), expected);
    assert_eq!(fates[&project.path("b")], half_of_move());
}

#[test]
fn a_file_that_fails_to_be_replaced_keeps_the_other_half() {
    let disk = Disk::here();
    let project = TestProject::with("echo moved > a");
    let journal = begin(&project, &project.turn("mv a b; echo shim > a"));
    stage::stage_all(&journal.entries, &project.ledger, disk).unwrap();
    let replay = Replay::new(&journal.entries, disk);
    project.run("echo mine > a");
    assert_eq!(replay.finish(disk)[&project.path("b")], half_of_move());
}

#[test]
fn a_long_chain_of_moves_that_cannot_be_put_back_keeps_everything() {
    let project = TestProject::with("for n in $(seq 40); do echo $n > $n; done");
    let changes = project.turn("for n in $(seq 40); do mv $n $((n - 1)); done; echo unrelated > c");
    project.run("echo mine > 40");
    let expected = project.tree();
    assert_eq!(project.apply(&changes, Way::Back)["c"], half_of_move());
    assert_eq!(project.tree(), expected);
}

fn begin(project: &TestProject, changes: &NetChanges) -> Journal {
    let decide_all = decide_all(&project.ledger, changes, Way::Back, &Unsaved::default(), Disk::here()).unwrap();
    Journal::begin(&project.ledger, decide_all.entries, Disk::here()).unwrap()
}

/// Drops the journal as a kill would, and returns the tree after the next start.
fn kill_and_recover(project: &TestProject, journal: Journal) -> Tree {
    let halfway = project.tree();
    recover(&project.store, Disk::here());
    assert_eq!(project.tree(), halfway, "its process was alive");
    drop(journal);
    recover(&project.store, Disk::here());
    assert!(Journal::abandoned(&project.ledger, Disk::here()).is_empty());
    project.tree()
}

#[test]
fn a_kill_at_any_point_is_rolled_back_or_finished() {
    let disk = Disk::here();
    let project = TestProject::with(MIXED_START);
    let before = project.tree();
    let changes = project.turn(MIXED_TURN);
    let after = project.tree();

    for staged in 0..=changes.paths.len() {
        let journal = begin(&project, &changes);
        stage::stage_all(&journal.entries[..staged], &project.ledger, disk).unwrap();
        assert_eq!(kill_and_recover(&project, journal), after, "{staged} staged");
    }
    for performed in 0.. {
        let mut journal = begin(&project, &changes);
        stage::stage_all(&journal.entries, &project.ledger, disk).unwrap();
        journal.mark_committed(disk);
        let mut replay = Replay::new(&journal.entries, disk);
        let has_more = (0..performed).all(|_| replay.advance(disk));
        assert_eq!(kill_and_recover(&project, journal), before, "{performed} performed");
        if !has_more {
            break;
        }
        project.apply(&changes, Way::Forward);
    }
}

#[test]
fn a_later_change_elsewhere_in_a_file_stays_and_one_in_the_same_place_keeps_the_file() {
    let project = TestProject::with("for f in apart same unsaved; do printf '%s\\r\\n' 1 2 3 4 5 > $f; done");
    let changes = project.turn("for f in *; do printf '%s\\r\\n' turn 2 3 4 5 > $f; done");
    project.run("printf 'mine\\r\\n' >> apart; chmod 700 apart; printf '%s\\r\\n' mine 2 3 4 5 > same");
    let mut unsaved = Unsaved {
        texts: BTreeMap::from([(project.path("unsaved"), "turn\n2\n3\n4\ntyped\n".to_owned())]),
        can_be_replaced: false,
    };
    let undo =
        |unsaved: &Unsaved| apply(&project.ledger, &changes, Way::Back, unsaved, |_| Ok(()), Disk::here()).unwrap();
    let text = |name| fs::read_to_string(project.path(name)).unwrap().replace("\r\n", " ");
    let fates: Vec<Fate> = undo(&unsaved).into_values().collect();
    assert_eq!(
        fates,
        [Fate::Merged, kept("it has changed since"), kept("it has changed since")]
    );
    assert_eq!(
        ["apart", "same", "unsaved"].map(text),
        ["1 2 3 4 5 mine ", "mine 2 3 4 5 ", "turn 2 3 4 5 "]
    );
    assert!(matches!(
        project.tree()[&project.path("apart")],
        Version::File { mode: 0o700, .. }
    ));
    unsaved.can_be_replaced = true;
    undo(&unsaved);
    assert_eq!(text("unsaved"), "1 2 3 4 typed ");
    project.apply(&changes, Way::Forward);
    assert_eq!(text("apart"), "turn 2 3 4 5 mine ");
}

#[test]
fn a_database_with_a_log_is_kept_and_so_is_the_log() {
    let project = TestProject::with("printf 'old\\0' | tee gone.db > gone.db-wal");
    let before = project.tree();
    let mut changes = project.turn("rm gone.db*");
    changes.keep_within(&[project.path("gone.db")]);
    project.apply(&changes, Way::Back);
    assert_eq!(project.tree(), before);

    let project = TestProject::with(
        "printf 'old\\0' | tee closed.db open.db was.db was.db-wal only.db > only.db-wal; echo old | tee travel > travel-journal",
    );
    let changes = project
        .turn("printf 'new\\0' | tee closed.db open.db was.db > only.db-wal; rm was.db-wal; echo new | tee travel > travel-journal");
    project.run("touch open.db-wal");
    let mut fates = project.apply(&changes, Way::Back);
    for name in ["open.db", "was.db", "was.db-wal", "only.db-wal"] {
        let reason = "it belongs to a database with a log beside it, which an undo could corrupt";
        assert_eq!(fates.remove(name), Some(kept(reason)), "{name}");
    }
    assert_eq!(
        fates.into_values().collect::<Vec<_>>(),
        [Fate::Restored, Fate::Restored, Fate::Restored]
    );
}
