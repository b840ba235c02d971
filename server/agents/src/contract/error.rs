//! How a runtime fails, each with the way to mend it.

use std::path::PathBuf;

use omp_acp_policy::limits;
use omp_acp_policy::refusal::Refusal;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuntimeError {
    #[error("`{name}` was not found. Install it with `{install}`, or set OMP_ACP_RUNTIME_COMMAND to its executable")]
    Missing { name: String, install: &'static str },
    #[error("the agent has no model to use. Run `omp-acp --terminal-login` and log in, or set a provider's API key")]
    NoModel,
    #[error("the agent could not be started: {0}. `omp-acp doctor` checks each link")]
    Start(String),
    #[error(
        "the agent could not be started: {} did not start it ({how}). The agent, and the `bun` or `node` that it needs, \
         must also run outside a project. If either is a version manager's shim, set a global version \
         (`mise use --global`, `asdf set --home`, `volta install`), or set OMP_ACP_RUNTIME_COMMAND to the real executable. \
         `omp-acp install-omp` needs neither, and `omp-acp doctor` checks each link",
        launcher.display()
    )]
    Launcher { launcher: PathBuf, how: String },
    #[error(
        "the agent's trial, which comes before its first use, did not come to its end: {0}. \
         It is tried again with the next request. If that fails too, the log has more, and `omp-acp doctor` checks each link"
    )]
    Untried(String),
    #[error("{0}")]
    Unproved(String),
    #[error(
        "the agent stopped ({0}). The thread is kept: send the prompt again. If it keeps stopping, run `omp-acp doctor`"
    )]
    Died(String),
    #[error(
        "the agent stopped {} times in this directory just now, so it is not started again for {:?}. \
         Run `omp-acp doctor`",
        limits::CRASHES,
        limits::CRASH_WINDOW
    )]
    KeepsDying,
    #[error(
        "{0}\n\nThe provider did not take your credentials. Run `omp-acp --terminal-login` and log in, or set its API key"
    )]
    Credentials(String),
    #[error(
        "{0}\n\nThat is more than the model takes. `/undo` takes this prompt back, and `/compact` shortens the thread"
    )]
    Overflow(String),
    #[error("the connection to the model's provider failed. The thread is kept: send the prompt again. ({0})")]
    Unreachable(String),
    #[error(
        "this thread has spent as much as it may, so no more is sent to the model. To go on, begin a new thread, or raise the cap: \
         `--max-cost` of `omp-acp ask` or of the daemon, or OMP's `session.maxCost`"
    )]
    CostCap,
    #[error("the goal is not met, and is paused, since its last rounds made no progress. `/goal resume` goes on")]
    GoalStalled,
    #[error("this thread is open in the agent's own terminal. Leave it there, then send the prompt again")]
    OpenElsewhere,
    #[error("{} cannot be used. {fault}", file.display())]
    Configuration { file: PathBuf, fault: String },
    /// The agent or its provider said no, in these words.
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl RuntimeError {
    /// Whether the process was ended from outside, for instance for want of memory.
    pub(crate) fn is_kill(&self) -> bool {
        let Self::Died(how) = self else { return false };
        let cause = how.split(':').next().unwrap_or_default();
        [
            "killed",
            "killed by signal 9",
            "killed by signal 15",
            "killed by signal 2",
            "killed by signal 1",
        ]
        .contains(&cause)
    }
}

impl From<std::io::Error> for RuntimeError {
    fn from(error: std::io::Error) -> Self {
        Self::Start(error.to_string())
    }
}
