//! omp-acp and `omp acp` side by side, each with a thread that has had a turn.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use omp_acp_tests::{Reply, Value, World, assert_lacks, last_result};

use crate::client::Client;
use crate::figures::{Samples, row};
use crate::peer;

pub struct Side {
    pub client: Client,
    pub thread: Value,
}

pub struct Pair<'a> {
    world: &'a World,
    /// Ours is first.
    sides: [Side; 2],
}

impl Side {
    pub fn open(command: Command, project: &Path) -> Self {
        let mut client = Client::spawn(command, project);
        let thread = client.new_thread();
        client.first_token(&thread);
        Self { client, thread }
    }

    pub fn timed_turn(&mut self, prompt: &str) -> Duration {
        let start = Instant::now();
        self.client.prompt(&self.thread, prompt, |_| ());
        start.elapsed()
    }

    /// A turn in which the model makes these calls unasked. The last must succeed.
    pub fn timed_calls(&mut self, world: &World, calls: Vec<Reply>) -> Duration {
        self.timed_calls_asking(world, calls, 0)
    }

    pub fn timed_calls_asking(&mut self, world: &World, calls: Vec<Reply>, questions: usize) -> Duration {
        world.model.on("calls", calls);
        self.client.questions = 0;
        let time = self.timed_turn("calls");
        assert_eq!(self.client.questions, questions);
        let last = world.model.take_requests().pop().expect("a request");
        for failure in ["error", "exited with code"] {
            assert_lacks!(last_result(&last).to_lowercase(), failure);
        }
        time
    }
}

impl<'a> Pair<'a> {
    pub fn open(world: &'a World, ours: Command, project: &Path) -> Self {
        let sides = [ours, peer(world)].map(|command| Side::open(command, project));
        // Both runtimes look for new models after their start, and a daemon starts its next spare.
        std::thread::sleep(Duration::from_secs(4));
        Self { world, sides }
    }

    /// Has the sides do `work` in turn, and prints their times. No two runs of `work` get the same number.
    pub fn compare(&mut self, name: &str, rounds: usize, mut work: impl FnMut(&mut Side, usize) -> Duration) {
        let mut times: [Samples; 2] = Default::default();
        for round in 0..rounds {
            for (index, side) in self.sides.iter_mut().enumerate() {
                times[index].time(work(side, round * 2 + index));
            }
            self.world.model.take_requests();
        }
        row(name, "ms", &times[0], &times[1]);
    }
}
