//! Every decision of omp-acp, as a pure function or a table. No I/O and no async.

pub mod account;
pub mod approval;
pub mod authority;
pub mod commands;
pub mod confinement;
pub mod directory;
pub mod disclosure;
pub mod dotenv;
pub mod environment;
pub mod framing;
pub mod instructions;
pub mod libraries;
pub mod limits;
pub mod loopback;
pub mod permission;
pub mod proof;
pub mod redaction;
pub mod refusal;
pub mod sandbox;
pub mod secrets;
pub mod shell;
pub mod surface;
pub mod switch;
pub mod thinking;
pub mod trust;
