//! What every other part stands on: the disk, repositories, the platform, our own files, and the values to mask.

pub mod disk;
pub mod git_program;
pub mod lines;
pub mod platform;
pub mod secrets;
pub mod store;
pub mod util;
