//! What checkpoints cost, beside a separate git directory that takes each with `add -A` and `write-tree`.
//!
//! The daemon takes one before and one after each command. Their time is that of a turn,
//! less that of the same turn in a repository of one file.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use omp_acp_tests::{Daemon, Reply, World, assert_has, json};

use crate::figures::{self, Samples, alone, megabytes, row};
use crate::pair::Side;
use crate::{AUTO, ROUNDS, settle};

/// Git's first checkpoint takes too long for more.
const FIRST_ROUNDS: usize = 3;
/// The commands of one turn. With many, the noise of a turn counts for less.
const COMMANDS: u32 = 10;
/// The file that each command adds a line to.
const CHANGED: &str = "0/0/0.txt";

pub fn measure(world: &World) {
    figures::heading("A separate git directory");
    let tiny = repository(world, 1);
    let small = repository(world, 5_000);
    let large = repository(world, 100_000);
    first(world, &large, &tiny);
    later(world, "5,000", &small, &tiny);
    later(world, "100,000", &large, &tiny);
    for size in [1, 15, 60] {
        memory(world, size);
    }
}

/// Our side includes the checkpoint after the command, and git's does not.
fn first(world: &World, project: &Path, tiny: &Path) {
    let mut ours = Samples::default();
    let mut theirs = Samples::default();
    for _ in 0..FIRST_ROUNDS {
        theirs.time(Separate::new(world, project).checkpoint());
        let daemon = world.daemon(&AUTO);
        let mut measured = Thread::open(world, &daemon, project);
        let mut baseline = Thread::open(world, &daemon, tiny);
        let without = baseline.append_lines(1);
        ours.add(measured.append_lines(1) - without);
        for folder in [project, tiny] {
            git(world.command("git").current_dir(folder), &["checkout", "-q", CHANGED]);
        }
    }
    row(
        "The first checkpoint of a clean repository of 100,000 files",
        "ms",
        &ours,
        &theirs,
    );
}

fn later(world: &World, files: &str, project: &Path, tiny: &Path) {
    let separate = Separate::new(world, project);
    separate.checkpoint();
    let daemon = world.daemon(&AUTO);
    let mut measured = Thread::open(world, &daemon, project);
    let mut baseline = Thread::open(world, &daemon, tiny);
    measured.append_lines(1);
    baseline.append_lines(1);

    let checkpoints = 2 * COMMANDS;
    let mut ours = Samples::default();
    let mut theirs = Samples::default();
    for _ in 0..ROUNDS {
        let without = baseline.append_lines(COMMANDS);
        ours.add((measured.append_lines(COMMANDS) - without) / f64::from(checkpoints));
        separate.checkpoint();
        let mut time = Duration::ZERO;
        for number in 0..COMMANDS {
            time += separate.checkpoint();
            let mut file = File::options().append(true).open(project.join(CHANGED)).unwrap();
            writeln!(file, "{number}").unwrap();
            time += separate.checkpoint();
        }
        theirs.time(time / checkpoints);
    }
    row(&format!("Each later one, on {files} files"), "ms", &ours, &theirs);
}

/// The file is in no repository, so the daemon has to copy it both before and after.
fn memory(world: &World, size: u64) {
    let project = world.home.join(format!("{size}-megabytes"));
    fs::create_dir(&project).unwrap();
    let mut noise = File::open("/dev/urandom").unwrap().take(size * 1_000_000);
    io::copy(&mut noise, &mut File::create(project.join("data.bin")).unwrap()).unwrap();
    let daemon = world.daemon(&AUTO);
    let mut thread = Thread::open(world, &daemon, &project);
    thread.run(&["echo more >> data.bin".to_owned()]);
    let peak = Samples::of(megabytes(daemon.pid(), "status", "VmHWM:"));
    let listed = thread.changes();
    assert!(
        listed.contains("data.bin | binary") || listed.contains("too large for a diff"),
        "the file has no copy: {listed}"
    );
    alone(
        &format!("The daemon's peak after a command changed a file of {size} MB"),
        "MB",
        &peak,
    );
}

/// Clean and packed, with a hundred files of some 400 bytes in each folder.
pub fn repository(world: &World, files: usize) -> PathBuf {
    let project = world.home.join(format!("{files}-files"));
    for number in 0..files {
        let name = format!("{}/{}/{number}.txt", number / 10_000, number / 100);
        world.write(project.join(name), &format!("A line of file {number}\n").repeat(20));
    }
    // Git reads again each file that is as new as its index.
    std::thread::sleep(Duration::from_secs(2));
    let steps: [&[&str]; 4] = [
        &["init", "-q"],
        &["add", "-A"],
        &["commit", "-qm", "Begin"],
        &["repack", "-adq"],
    ];
    for step in steps {
        git(world.command("git").current_dir(&project), step);
    }
    project
}

fn git(command: &mut Command, arguments: &[&str]) {
    for setting in ["user.name=Bench", "user.email=bench@example.org", "gc.auto=0"] {
        command.args(["-c", setting]);
    }
    let output = command.args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// A git directory outside the project, with an index and objects of its own.
struct Separate<'a> {
    world: &'a World,
    project: &'a Path,
    folder: tempfile::TempDir,
}

impl<'a> Separate<'a> {
    fn new(world: &'a World, project: &'a Path) -> Self {
        let folder = tempfile::tempdir_in(&world.root).unwrap();
        let separate = Self { world, project, folder };
        separate.git(&["init", "-q"]);
        separate
    }

    fn git(&self, arguments: &[&str]) {
        let mut command = self.world.command("git");
        command
            .current_dir(self.project)
            .env("GIT_DIR", self.folder.path())
            .env("GIT_WORK_TREE", self.project);
        git(&mut command, arguments);
    }

    fn checkpoint(&self) -> Duration {
        let start = Instant::now();
        self.git(&["add", "-A"]);
        self.git(&["write-tree"]);
        start.elapsed()
    }
}

pub struct Thread<'a> {
    world: &'a World,
    side: Side,
}

impl<'a> Thread<'a> {
    /// Its runtime has started, and has run no command.
    pub fn open(world: &'a World, daemon: &Daemon, project: &Path) -> Self {
        let side = Side::open(daemon.shim(), project);
        settle(daemon);
        Self { world, side }
    }

    /// The milliseconds of a turn in which each command adds a line to a file.
    fn append_lines(&mut self, count: u32) -> f64 {
        let commands: Vec<_> = (0..count).map(|number| format!("echo {number} >> {CHANGED}")).collect();
        let time = self.run(&commands);
        assert_has!(self.changes(), format!("{CHANGED} | +{count} -0"));
        time.as_secs_f64() * 1000.0
    }

    pub fn run(&mut self, commands: &[String]) -> Duration {
        let call = |command| Reply::call("bash", json!({"command": command}));
        self.side.timed_calls(self.world, commands.iter().map(call).collect())
    }

    /// What the checkpoints of the last turn have found.
    fn changes(&self) -> String {
        let mut command = self
            .world
            .omp_acp(&["diff", "--stat", self.side.thread.as_str().unwrap()]);
        let output = command.output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }
}
