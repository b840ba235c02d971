mod access;
mod commands;
mod hosts;
mod parsers;
mod permission;
mod protected_files;
mod redaction;
mod walls;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 512,
        ..Config::default()
    }
}
