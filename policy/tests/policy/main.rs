mod access;
mod commands;
mod hosts;
mod parsers;
mod permission;
mod protected_files;
mod redaction;
mod walls;
