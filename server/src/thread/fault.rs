//! Why a request about a thread failed.

use omp_acp_policy::refusal::Refusal;

use crate::agent::RuntimeError;
use crate::pool::PoolError;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// With the value that was refused.
    #[error("{1}: {0}")]
    Refused(Refusal, String),
    #[error(transparent)]
    Runtime(#[from] PoolError),
    #[error("the thread's history cannot be used: {0}")]
    History(#[from] std::io::Error),
}

impl From<RuntimeError> for Fault {
    fn from(error: RuntimeError) -> Self {
        Self::Runtime(error.into())
    }
}

impl Fault {
    /// For `map_err`: a refusal of this value.
    pub fn about(value: impl std::fmt::Debug) -> impl FnOnce(Refusal) -> Self {
        move |refusal| Self::Refused(refusal, format!("{value:?}"))
    }
}
