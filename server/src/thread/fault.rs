//! Why a request about a thread failed.

use omp_acp_agents::contract::RuntimeError;
use omp_acp_policy::refusal::Refusal;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// With the value that was refused.
    #[error("{1}: {0}")]
    Refused(Refusal, String),
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error("the thread's history cannot be used: {0}")]
    History(#[from] std::io::Error),
    #[error("nothing was changed, because omp-acp cannot write its own file {0}")]
    Store(std::io::Error),
    #[error("no file was changed, because {0}")]
    Restore(std::io::Error),
    /// With the names of the files.
    #[error("nobody was there to say whether to take back {0}, which may be your own work. `/undo --yes` says yes")]
    UnconfirmedUndo(String),
    #[error("the thread's sandbox cannot go on: {0}")]
    Copy(std::io::Error),
    #[error("omp-acp met a bug in this thread. Its history is kept: send the prompt again")]
    Panicked,
    #[error("the editor has withdrawn the request")]
    Withdrawn,
}

impl Fault {
    /// For `map_err`: a refusal of this value.
    pub fn about(value: impl std::fmt::Debug) -> impl FnOnce(Refusal) -> Self {
        move |refusal| Self::Refused(refusal, format!("{value:?}"))
    }
}
