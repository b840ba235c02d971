//! Takes each entry of the guard's `INTERNALS` away in turn, and sees the stated result. Run by `tests/internals`.

mod features;
mod promises;

use std::path::Path;
use std::process::ExitCode;
use std::sync::Mutex;

use omp_acp_tests::internals::{Carries, Entry, entries};
use omp_acp_tests::{Daemon, World};

const AT_ONCE: usize = 2;

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let mut chosen = entries();
    chosen.retain(|entry| words.is_empty() || words.iter().any(|word| entry.member.contains(word)));
    if chosen.is_empty() {
        eprintln!("No entry has that name.");
        return ExitCode::FAILURE;
    }
    let queue = Mutex::new(chosen.into_iter());
    let next = || queue.lock().unwrap().next();
    let failed = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| {
                while let Some(entry) = next() {
                    let member = entry.member.clone();
                    let check = std::thread::Builder::new()
                        .name(member.clone())
                        .spawn(move || take_away(&entry));
                    if check.unwrap().join().is_ok() {
                        println!("as stated  {member}");
                    } else {
                        println!("FAILED     {member}");
                        failed.lock().unwrap().push(member);
                    }
                }
            });
        }
    });
    let failed = failed.into_inner().unwrap();
    if failed.is_empty() {
        return ExitCode::SUCCESS;
    }
    eprintln!("Not as stated: {}", failed.join(", "));
    ExitCode::FAILURE
}

fn take_away(entry: &Entry) {
    let install = World::fresh();
    let omp = install.drifted_omp(&entry.member);
    match &entry.carries {
        Carries::Promise(promise) => promises::check(&omp, promise),
        Carries::SpeedUp(speed_up) => features::check_main_job(&omp, &[], std::slice::from_ref(speed_up)),
        Carries::Features(lost) => {
            features::check_main_job(&omp, lost, &[]);
            for feature in lost {
                features::try_to_use(&omp, feature);
            }
        }
    }
}

fn serve<'a>(world: &'a World, omp: &Path, ceiling: &str) -> Daemon<'a> {
    Daemon::start(
        world,
        world
            .serve(&["--authority", ceiling])
            .env("OMP_ACP_RUNTIME_COMMAND", omp),
    )
}
