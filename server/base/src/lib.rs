//! What every other part stands on: the disk, repositories, the platform, our own files, and the values to mask.

pub mod disk;
pub mod folder;
pub mod git_program;
pub mod lines;
pub mod platform;
pub mod repository;
pub mod secrets;
mod stamp;
pub mod store;
pub mod util;
