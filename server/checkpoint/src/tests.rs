//! Random changes by the agent and by the user, through the watcher, the ledger and back.

#![expect(clippy::disallowed_methods, reason = "a test may block")]

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use omp_acp_base::disk::Disk;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::fixture::{TestProject, Tree, differing};
use super::{Fate, Named, NetChanges, Owner, Reach, Version, Watcher, Way};

/// Each of `x`, `x/y` and `z` is a file at one time and a folder at another.
const PATHS: &[&str] = &["a", "b", "x", "x/a", "x/y", "x/y/a", "z", "z/b"];
/// The user shares two files with the agent.
const USERS_PATHS: &[&str] = &["a", "b", "mine", "yours"];
const COMMIT_ALL: &str = "export HOME=$PWD GIT_CONFIG_NOSYSTEM=1; unset XDG_CONFIG_HOME GIT_DIR GIT_INDEX_FILE
    git init -q; git add -A; git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m start";

#[derive(Clone, Debug)]
enum Edit {
    Write(&'static str, u16),
    Remove(&'static str),
    Move(&'static str, &'static str),
    SetMode(&'static str, u32),
    Link(&'static str, &'static str),
}

#[derive(Clone, Debug)]
enum Event {
    Command(Vec<Edit>),
    NamedWrite(&'static str, u16),
    User(Edit),
}

fn edit(paths: &'static [&'static str]) -> impl Strategy<Value = Edit> {
    let path = || select(paths);
    prop_oneof![
        3 => (path(), any::<u16>()).prop_map(|(path, number)| Edit::Write(path, number)),
        1 => path().prop_map(Edit::Remove),
        2 => (path(), path()).prop_map(|(from, to)| Edit::Move(from, to)),
        1 => (path(), select(&[0o700, 0o755, 0o750][..])).prop_map(|(path, mode)| Edit::SetMode(path, mode)),
        1 => (path(), path()).prop_map(|(path, target)| Edit::Link(path, target)),
    ]
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        3 => vec(edit(PATHS), 1..4).prop_map(Event::Command),
        2 => (select(PATHS), any::<u16>()).prop_map(|(path, number)| Event::NamedWrite(path, number)),
        2 => edit(USERS_PATHS).prop_map(Event::User),
    ]
}

fn remove(path: &Path) {
    if fs::remove_file(path).is_err() {
        let _ = fs::remove_dir_all(path);
    }
}

/// Turns all that is on the way to a path into folders.
fn make_way(project: &TestProject, name: &str) -> PathBuf {
    let mut path = project.root.clone();
    for part in name.split('/') {
        if path.is_symlink() || !path.is_dir() {
            remove(&path);
            fs::create_dir(&path).unwrap();
        }
        path.push(part);
    }
    path
}

fn perform(edit: &Edit, project: &TestProject) {
    match *edit {
        Edit::Write(name, number) => {
            let path = make_way(project, name);
            if path.is_symlink() || path.is_dir() {
                remove(&path);
            }
            fs::write(path, format!("{number:05}\n")).unwrap();
        }
        Edit::Remove(name) => remove(&make_way(project, name)),
        Edit::Move(from, to) => {
            let from = make_way(project, from);
            let to = make_way(project, to);
            // The user's files stay files.
            if !from.is_dir() || !USERS_PATHS.iter().any(|name| project.path(name) == to) {
                let _ = fs::rename(from, to);
            }
        }
        Edit::SetMode(name, mode) => {
            let path = make_way(project, name);
            if !path.is_symlink() {
                let _ = fs::set_permissions(path, Permissions::from_mode(mode));
            }
        }
        Edit::Link(name, target) => {
            let path = make_way(project, name);
            remove(&path);
            symlink(project.path(target), path).unwrap();
        }
    }
}

/// What the agent has done to one path, by whole trees.
struct Done {
    before: Version,
    after: Version,
    is_mixed: bool,
}

fn at(tree: &Tree, path: &Path) -> Version {
    tree.get(path).cloned().unwrap_or(Version::Absent)
}

fn play(event: &Event, owner: Owner, watcher: &Watcher, project: &TestProject) {
    let disk = Disk::here();
    match event {
        Event::User(edit) => perform(edit, project),
        Event::Command(edits) => {
            let reach = Reach::Folders {
                roots: vec![project.root.clone()],
                home: project.root.with_file_name("home"),
            };
            let call = watcher.begin(owner, reach, disk);
            for edit in edits {
                perform(edit, project);
            }
            watcher.end(call, disk);
        }
        Event::NamedWrite(name, number) => {
            let path = project.path(name);
            let named = Named {
                path: path.clone(),
                text: None,
            };
            let call = watcher.begin(owner, Reach::Files(vec![named]), disk);
            // As a tool does, it goes through links, and fails where something is in its way.
            let _ = fs::create_dir_all(path.with_file_name(""));
            let _ = fs::write(path, format!("{number:05}\n"));
            watcher.end(call, disk);
        }
    }
}

/// Where the user's changes meet the agent's, more may be kept than those: the other half of a move, and its folders.
fn check(project: &TestProject, changes: &NetChanges, done: &BTreeMap<PathBuf, Done>, way: Way) {
    let start = project.tree();
    let mut expected = start.clone();
    let mut has_conflict = false;
    for (path, done) in done {
        let (from, goal) = match way {
            Way::Back => (&done.after, &done.before),
            Way::Forward => (&done.before, &done.after),
        };
        let now = at(&start, path);
        if from == goal || now == *goal {
            continue;
        }
        if done.is_mixed || now != *from {
            has_conflict = true;
        } else if *goal == Version::Absent {
            expected.remove(path);
        } else {
            expected.insert(path.clone(), goal.clone());
        }
    }

    let fates = project.apply(changes, way);
    let end = project.tree();
    if !has_conflict {
        assert_eq!(end, expected, "{way:?}: {fates:?}");
    }
    for path in differing(&end, &expected) {
        assert_eq!(at(&end, &path), at(&start, &path), "{way:?}: {}", path.display());
        if at(&end, &path).is_file() || at(&expected, &path).is_file() {
            let name = path.strip_prefix(&project.root).unwrap().to_str().unwrap();
            assert!(matches!(fates[name], Fate::Kept(_)), "{way:?}: {name}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        ..ProptestConfig::default()
    })]

    #[test]
    fn undo_and_redo_give_back_the_right_trees(
        start in vec(edit(PATHS), 0..12),
        is_repository in any::<bool>(),
        turns in vec(vec(event(), 1..5), 1..4),
    ) {
        let project = TestProject::with("");
        for edit in &start {
            perform(edit, &project);
        }
        if is_repository {
            project.run(COMMIT_ALL);
        }
        let watcher = Watcher::new(project.store.clone());
        let mut ids = Vec::new();
        let mut done: BTreeMap<PathBuf, Done> = BTreeMap::new();
        for events in &turns {
            let owner = Owner::new(project.ledger.clone(), project.begin_turn());
            ids.push(owner.turn);
            for event in events {
                let before = project.tree();
                play(event, owner.clone(), &watcher, &project);
                if matches!(event, Event::User(_)) {
                    continue;
                }
                let after = project.tree();
                for path in differing(&before, &after) {
                    let done = done.entry(path.clone()).or_insert(Done {
                        before: at(&before, &path),
                        after: at(&before, &path),
                        is_mixed: false,
                    });
                    done.is_mixed |= done.after != at(&before, &path);
                    done.after = at(&after, &path);
                }
            }
        }
        let changes = project.changes(&ids);
        check(&project, &changes, &done, Way::Back);
        check(&project, &changes, &done, Way::Forward);
    }
}
