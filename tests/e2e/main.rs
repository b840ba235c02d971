//! End to end: the built binaries, a real socket and the pinned OMP. Only the model is scripted.

mod agents;
mod any_release;
mod buffers;
mod clients;
mod conformance;
mod credentials;
mod directories;
mod drifts;
mod editors;
mod edits;
mod extensions;
mod faults;
mod going_back;
mod history;
mod isolation;
#[cfg(target_os = "linux")]
mod layers;
mod limits;
mod meanwhile;
mod options;
mod outsiders;
mod permissions;
mod planning;
mod read_only;
mod restart;
mod review;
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
