mod access;
mod commands;
mod hosts;
mod mounts;
mod parsers;
mod permission;
mod protected_files;
mod redaction;
