//! End to end: the built binaries, a real socket and the pinned OMP. Only the model is scripted.

mod agents;
mod any_release;
mod buffers;
mod checkpoints;
mod clients;
mod command_rules;
mod conformance;
mod credentials;
mod directories;
mod drifts;
mod editors;
mod edits;
mod extensions;
mod faults;
mod generated_commands;
mod git_tool;
mod going_back;
mod history;
mod isolation;
mod large_files;
mod later;
mod later_gate;
#[cfg(target_os = "linux")]
mod layers;
mod lifetimes;
mod limits;
mod meanwhile;
mod missing;
mod options;
mod outsiders;
mod own_omp;
mod permissions;
mod places;
mod planning;
mod read_only;
mod restart;
mod review;
#[cfg(target_os = "linux")]
mod sandbox;
#[cfg(target_os = "linux")]
mod sandbox_git;
mod sandbox_mode;
#[cfg(target_os = "linux")]
mod sandbox_network;
#[cfg(target_os = "linux")]
mod sandbox_walls;
mod secrets;
mod service;
mod sharing;
mod socket;
mod spares;
mod stored;
mod surface;
mod terminal;
mod trust;
mod turn;
mod waits;
mod writes;
