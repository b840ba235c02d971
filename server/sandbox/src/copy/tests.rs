//! Random changes by the agent and by the user, on plain folders.

#![expect(clippy::disallowed_methods, reason = "a test may block")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use omp_acp_checkpoint::{Fate, Way, restore};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// Some are in the way of others.
const PATHS: [&str; 6] = ["a", "b", "c", "c/d", "c/e/f", "c/e"];
const LINES: usize = 12;

struct PlainFolders(OwnFiles);

impl Access for PlainFolders {
    fn view(&self, root: &Path, _: Disk) -> io::Result<Folder> {
        let stored = File::open(self.0.in_tree(root))?;
        Ok(Folder::of_descriptor(stored.into(), root.to_owned()))
    }

    fn git(&self, _: &Path, _: &[&str], _: &str, _: Disk) -> io::Result<File> {
        Err(io::Error::other("there is no repository"))
    }
}

#[derive(Clone, Debug)]
enum Step {
    /// Puts a new word on one line, in place of whatever is in the file's way.
    Edit {
        is_user: bool,
        path: usize,
        line: usize,
    },
    Delete {
        is_user: bool,
        path: usize,
    },
    Prompt,
    Apply,
    /// An apply that is killed when the files are written.
    KilledApply,
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    let place = (any::<bool>(), 0..PATHS.len());
    prop_oneof![
        6 => (place.clone(), 0..LINES).prop_map(|((is_user, path), line)| Step::Edit { is_user, path, line }),
        2 => place.prop_map(|(is_user, path)| Step::Delete { is_user, path }),
        2 => Just(Step::Prompt),
        2 => Just(Step::Apply),
        1 => Just(Step::KilledApply),
        1 => Just(Step::Restart),
    ]
}

/// The text of each file below a folder.
fn texts(top: &Path) -> BTreeMap<&'static str, String> {
    let read = |path| Some((path, fs::read_to_string(top.join(path)).ok()?));
    PATHS.into_iter().filter_map(read).collect()
}

fn words(top: &Path) -> BTreeSet<String> {
    let texts = texts(top);
    let lines = texts.values().flat_map(|text| text.lines());
    lines
        .filter(|line| line.starts_with("word"))
        .map(str::to_owned)
        .collect()
}

fn delete(path: &Path) {
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
}

fn edit(path: &Path, line: usize, word: &str) {
    let blank = || {
        (0..LINES)
            .map(|number| format!("{number}\n"))
            .collect::<Vec<_>>()
            .concat()
    };
    let text = fs::read_to_string(path).unwrap_or_else(|_| blank());
    let mut lines: Vec<&str> = text.lines().collect();
    lines[line] = word;
    delete(path);
    path.ancestors().filter(|above| above.is_file()).for_each(delete);
    Disk::here().write(path, (lines.join("\n") + "\n").as_bytes()).unwrap();
}

/// Returns the files that go on waiting.
fn apply(copy: &mut Copy, is_killed: bool, disk: Disk) -> usize {
    let ledger = copy.ledger().unwrap();
    let mut waiting = copy.waiting(&[], disk).unwrap().changes;
    let plan = Plan::of(&waiting, &BTreeMap::new(), &ledger, disk).unwrap();
    let fates = restore::apply(
        &ledger,
        &plan.changes,
        Way::Forward,
        &restore::Unsaved::default(),
        |_| Ok(()),
        disk,
    )
    .unwrap();
    let is_kept = |path: &PathBuf| plan.refused.contains_key(path) || matches!(fates.get(path), Some(Fate::Kept(_)));
    waiting.paths.retain(|path, _| !is_kept(path));
    if !is_killed {
        copy.agree_on(&waiting, Way::Forward, disk).unwrap();
    }
    copy.waiting(&[], disk).unwrap().changes.files().count()
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(33), failure_persistence: None, ..Config::default() })]

    #[test]
    fn nothing_of_either_side_is_lost(steps in prop::collection::vec(step(), 1..24)) {
        let disk = Disk::here();
        let folder = tempfile::tempdir().unwrap();
        let store = Store::at(&folder.path().join("store"), disk).unwrap();
        let project = store.path().with_file_name("project");
        for path in &PATHS[..2] {
            edit(&project.join(path), 0, "0");
        }
        let files = OwnFiles { path: store.path().join("copy") };
        files.create(disk).unwrap();
        let access = PlainFolders(files.clone());
        let copied = files.in_tree(&project);
        let mut copy = Copy::load(files.clone(), store.clone(), disk).unwrap();
        copy.fill(project.clone(), disk).unwrap();
        copy.set_thread(Some("thread"), disk).unwrap();

        // A word may go only where its author, or someone who has it before them, replaces it.
        let mut alive = BTreeSet::new();
        for (number, step) in steps.iter().enumerate() {
            let users_before = texts(&project);
            let side = |is_user| if is_user { &project } else { &copied };
            match *step {
                Step::Edit { is_user, path, .. } | Step::Delete { is_user, path } => {
                    let before = words(side(is_user));
                    let path = side(is_user).join(PATHS[path]);
                    if let Step::Edit { line, .. } = *step {
                        edit(&path, line, &format!("word{number}"));
                        alive.insert(format!("word{number}"));
                    } else {
                        delete(&path);
                    }
                    let after = words(side(is_user));
                    alive.retain(|word| after.contains(word) || !before.contains(word));
                }
                Step::Prompt => {
                    copy.bring_in(&access, disk).unwrap();
                    prop_assert_eq!(texts(&project), users_before);
                }
                Step::Apply => drop(apply(&mut copy, false, disk)),
                Step::KilledApply => drop(apply(&mut copy, true, disk)),
                Step::Restart => copy = Copy::load(files.clone(), store.clone(), disk).unwrap(),
            }
            let everywhere = &words(&project) | &words(&copied);
            prop_assert!(alive.is_subset(&everywhere), "step {} has lost one of {:?}", number, alive);
        }

        let still_waiting = apply(&mut copy, false, disk);
        copy.bring_in(&access, disk).unwrap();
        if still_waiting == 0 && copy.waiting(&[], disk).unwrap().is_empty() {
            prop_assert_eq!(texts(&project), texts(&copied));
            prop_assert!(alive.is_subset(&words(&project)));
        }
    }
}
