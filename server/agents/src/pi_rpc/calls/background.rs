//! Commands that go on after their call has returned. What they change is still their turn's.

use std::sync::Mutex;
use std::time::Instant;

use omp_acp_base::disk::blocking;
use omp_acp_base::util::{Locked, code_span};
use omp_acp_checkpoint::{Entry, Owner};
use rustix::process::{Pid, test_kill_process};

use crate::contract::{BackgroundJob, Watching};

#[derive(Default)]
pub struct BackgroundCommands(Mutex<Vec<BackgroundCommand>>);

pub(super) struct BackgroundCommand {
    pub work: Work,
    /// A list of jobs that was asked for earlier says nothing of it.
    pub added: Instant,
    /// `None` once it has outlasted the time for which it is watched.
    pub watched: Option<(Owner, Watching)>,
}

/// What a call has left running.
pub(super) enum Work {
    /// It is watched until these have ended, or the next prompt comes.
    Jobs(Vec<BackgroundJob>),
    /// By its name. It is meant to last, so it is watched only until the turn ends.
    Service(String),
    /// They have left the shell, as by `setsid` or in a script. Some last, so they too are watched until the turn ends.
    Processes(Vec<u32>),
    /// They are not listed, and may be running while anything is. They too are watched until the turn ends.
    SubagentsJobs,
}

impl Work {
    fn is_among(&self, running: &[BackgroundJob]) -> bool {
        match self {
            Self::Jobs(jobs) => {
                let is_running = |own: &BackgroundJob| {
                    running
                        .iter()
                        .any(|job| (&job.id, job.started) == (&own.id, own.started))
                };
                jobs.iter().any(is_running)
            }
            Self::Service(name) => running.iter().any(|job| job.id == *name),
            Self::Processes(ids) => {
                let mut processes = ids.iter().filter_map(|id| Pid::from_raw(id.cast_signed()));
                processes.any(|process| test_kill_process(process).is_ok())
            }
            Self::SubagentsJobs => !running.is_empty(),
        }
    }

    /// As the start of a sentence.
    fn subject(&self) -> String {
        match self {
            Self::Jobs(jobs) => jobs
                .iter()
                .map(|job| code_span(&job.label))
                .collect::<Vec<_>>()
                .join(" or "),
            Self::Service(name) => code_span(name),
            Self::Processes(_) => "A process that a command had started".to_owned(),
            Self::SubagentsJobs => "A subagent's work".to_owned(),
        }
    }
}

impl BackgroundCommands {
    pub(super) fn add(&self, command: BackgroundCommand) {
        self.0.locked().push(command);
    }

    /// Whether a job of an earlier turn is running, whose changes nobody sees.
    pub(super) fn has_unwatched_job(&self) -> bool {
        self.0.locked().iter().any(|command| command.watched.is_none())
    }

    /// Stops watching those that have ended. `running` has the services too.
    pub async fn follow(&self, running: &[BackgroundJob], asked_at: Instant) {
        self.end(asked_at, |work| !work.is_among(running)).await;
    }

    /// The same, when only the main agent's commands are known.
    pub(super) async fn follow_commands(&self, running: &[BackgroundJob], asked_at: Instant) {
        let has_ended = |work: &Work| matches!(work, Work::Jobs(_) | Work::Processes(_)) && !work.is_among(running);
        self.end(asked_at, has_ended).await;
    }

    pub async fn end_turn(&self) {
        let lasts = |command: &BackgroundCommand| !matches!(command.work, Work::Jobs(_));
        self.give_up(lasts).await;
        self.0.locked().retain(|command| !lasts(command));
    }

    /// What changes from now on is more likely the user's or the new turn's.
    pub async fn begin_prompt(&self) {
        self.give_up(|_| true).await;
    }

    async fn end(&self, asked_at: Instant, has_ended: impl Fn(&Work) -> bool) {
        let ended: Vec<_> = self
            .0
            .locked()
            .extract_if(.., |command| command.added < asked_at && has_ended(&command.work))
            .collect();
        for (_, watching) in ended.into_iter().filter_map(|command| command.watched) {
            watching.end().await;
        }
    }

    /// Stops watching commands that are still running, and notes that in their turns.
    async fn give_up(&self, is_meant: impl Fn(&BackgroundCommand) -> bool) {
        let mut given_up = Vec::new();
        for command in self.0.locked().iter_mut().filter(|command| is_meant(command)) {
            let subject = command.work.subject();
            given_up.extend(command.watched.take().map(|watched| (subject, watched)));
        }
        for (subject, (owner, watching)) in given_up {
            watching.end().await;
            let sentence = format!("{subject} has outlasted its turn. What it has changed since is left out.");
            blocking(move |disk| owner.record(vec![Entry::LeftOut(sentence)], disk)).await;
        }
    }
}
