//! Two threads and the user at work in the same files, with jobs and kills. Each of the three has a line of its own in
//! each file, so it can be told whose change has gone.

#![expect(clippy::disallowed_methods, reason = "a test may block")]

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use omp_acp_base::disk::Disk;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::fixture::{TestProject, as_if_killed};
use super::restore::{self, Unsaved};
use super::{Change, Fate, Ledger, Named, Owner, Reach, Side, TurnId, WatchedCall, Watcher, Way};

const FILES: &[&str] = &["a", "b", "d/c"];
const START: &str = "mkdir d; for f in a b d/c; do printf '%s\\n' 0 p q r 0 s t u 0 > $f; done";

/// By the number of their line.
#[derive(Clone, Copy, Debug)]
enum Who {
    Thread = 0,
    OtherThread = 4,
    User = 8,
}

#[derive(Clone, Debug)]
enum Event {
    Write(Who, &'static str),
    Command(Who, &'static str),
    /// The thread's job, which is started if none runs.
    JobWrites(&'static str),
    JobEnds,
    UserSaves(&'static str),
    Kill,
}

fn event() -> impl Strategy<Value = Event> {
    let thread = || select(&[Who::Thread, Who::OtherThread][..]);
    prop_oneof![
        3 => (thread(), select(FILES)).prop_map(|(who, file)| Event::Write(who, file)),
        2 => (thread(), select(FILES)).prop_map(|(who, file)| Event::Command(who, file)),
        2 => select(FILES).prop_map(Event::JobWrites),
        1 => Just(Event::JobEnds),
        3 => select(FILES).prop_map(Event::UserSaves),
        1 => Just(Event::Kill),
    ]
}

struct Play {
    project: TestProject,
    watcher: Watcher,
    thread: Owner,
    other: Owner,
    job: Option<WatchedCall>,
    edits: usize,
    /// The files that have changed while a command of the thread ran, and not by the other thread.
    uncertain: BTreeSet<&'static str>,
    saved_during_job: BTreeSet<&'static str>,
}

impl Play {
    fn new() -> Self {
        let project = TestProject::with(START);
        Self {
            watcher: Watcher::new(project.store.clone()),
            thread: Owner::new(project.ledger.clone(), project.begin_turn()),
            other: Owner::new(Ledger::of(&project.store, "other"), TurnId::now()),
            project,
            job: None,
            edits: 0,
            uncertain: BTreeSet::new(),
            saved_during_job: BTreeSet::new(),
        }
    }

    fn lines(&self, file: &str) -> Vec<String> {
        let text = fs::read_to_string(self.project.path(file)).unwrap();
        text.lines().map(str::to_owned).collect()
    }

    fn edit(&mut self, who: Who, file: &str) {
        self.edits += 1;
        let mut lines = self.lines(file);
        lines[who as usize] = self.edits.to_string();
        fs::write(self.project.path(file), lines.join("\n") + "\n").unwrap();
    }

    fn begin(&self, who: Who, reach: Reach) -> WatchedCall {
        let owner = if let Who::Thread = who {
            &self.thread
        } else {
            &self.other
        };
        self.watcher.begin(owner.clone(), reach, Disk::here())
    }

    fn begin_command(&self, who: Who) -> WatchedCall {
        let reach = Reach::Folders {
            roots: vec![self.project.root.clone()],
            home: self.project.root.with_file_name("home"),
        };
        self.begin(who, reach)
    }

    fn play(&mut self, event: &Event) {
        let disk = Disk::here();
        match *event {
            Event::Write(who, file) => {
                let path = self.project.path(file);
                let call = self.begin(who, Reach::Files(vec![Named { path, text: None }]));
                self.edit(who, file);
                self.watcher.end(call, disk);
            }
            Event::Command(who, file) => {
                let call = self.begin_command(who);
                self.edit(who, file);
                self.watcher.end(call, disk);
                if let Who::Thread = who {
                    self.uncertain.insert(file);
                }
            }
            Event::JobWrites(file) => {
                self.job = self.job.take().or_else(|| Some(self.begin_command(Who::Thread)));
                self.edit(Who::Thread, file);
                self.uncertain.insert(file);
            }
            Event::JobEnds => {
                if let Some(job) = self.job.take() {
                    self.watcher.end(job, disk);
                }
            }
            Event::UserSaves(file) => {
                self.edit(Who::User, file);
                if self.job.is_some() {
                    self.uncertain.insert(file);
                    self.saved_during_job.insert(file);
                }
            }
            Event::Kill => {
                let watcher = std::mem::replace(&mut self.watcher, Watcher::new(self.project.store.clone()));
                as_if_killed((watcher, self.job.take()), &self.project.store);
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_undo_takes_the_turns_own_lines_from_the_chosen_files_and_loses_nothing(
        events in vec(event(), 1..12),
        chosen in subsequence(&["a", "b", "d"][..], 0..=3),
        has_yes: bool,
    ) {
        let disk = Disk::here();
        let mut play = Play::new();
        for event in events.iter().chain([&Event::JobEnds]) {
            play.play(event);
        }
        let (project, turn) = (&play.project, play.thread.turn);
        let ledger = &project.ledger;
        let tree = project.tree();
        let lines: Vec<_> = FILES.iter().map(|file| play.lines(file)).collect();

        let mut changes = project.changes(&[turn]);
        // A folder, so that a file that only the other thread has changed is not taken by its name.
        let mut part: Vec<PathBuf> = chosen.iter().map(|name| project.path(name)).collect();
        part.retain(|path| path.is_dir() || changes.paths.contains_key(path));
        changes.keep_within(&part);
        if !has_yes {
            changes.drop_uncertain();
        }
        let commit = |made: &[Change]| ledger.note_undo(turn, Side::Project, made, disk);
        let fates = restore::apply(ledger, &changes, Way::Back, &Unsaved::default(), commit, disk).unwrap();

        for (file, mut expected) in FILES.iter().zip(lines) {
            let path = project.path(file);
            let is_chosen = part.is_empty() || part.iter().any(|named| path.starts_with(named));
            let is_taken = is_chosen && (has_yes || !play.uncertain.contains(file));
            let now = play.lines(file);
            // The user's line is then among the turn's changes, and may be in conflict with a later save.
            let has_users_line = is_taken && play.saved_during_job.contains(file);
            if has_users_line {
                expected[Who::User as usize].clone_from(&now[Who::User as usize]);
            }
            if is_taken && !(has_users_line && matches!(fates.get(&path), Some(Fate::Kept(_)))) {
                "0".clone_into(&mut expected[Who::Thread as usize]);
            }
            prop_assert_eq!(now, expected, "{}: {:?}", file, fates);
        }

        project.begin_turn();
        for (_, changes) in ledger.replaced(std::slice::from_ref(&project.root), disk).unwrap() {
            project.apply(&changes, Way::Forward);
        }
        prop_assert_eq!(project.tree(), tree);
    }
}
