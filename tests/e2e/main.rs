//! End to end: the built binaries, a real socket and the pinned OMP. Only the model is scripted.

mod agents;
mod any_release;
mod buffers;
mod checkpoints;
mod clients;
mod command_rules;
mod conformance;
mod credentials;
mod dialogs;
mod directories;
mod edit_formats;
mod editors;
mod edits;
mod expectations;
mod extensions;
mod faults;
mod generated_commands;
mod git_tool;
mod going_back;
mod handover;
mod history;
mod isolation;
mod large_files;
#[cfg(target_os = "linux")]
mod layers;
mod lifetimes;
mod limits;
mod long_work;
mod loops;
mod meanwhile;
mod missing;
mod named_secrets;
mod options;
mod other_omp;
mod outsiders;
mod own_omp;
mod parity;
mod permissions;
mod places;
mod plan_command;
mod planning;
mod protected_files;
mod read_only;
mod restart;
mod review;
#[cfg(target_os = "linux")]
mod sandbox;
#[cfg(target_os = "linux")]
mod sandbox_apply;
#[cfg(target_os = "linux")]
mod sandbox_git;
mod sandbox_mode;
#[cfg(target_os = "linux")]
mod sandbox_mounts;
#[cfg(target_os = "linux")]
mod sandbox_network;
mod secrets;
mod service;
mod services;
mod sharing;
mod socket;
mod spares;
mod stored;
mod surface;
mod terminal;
mod trials;
mod trust;
mod turn;
mod uncertain;
mod undo_parts;
mod unpatched;
mod untrusted_programs;
mod waits;
mod what_asks;
mod writes;
