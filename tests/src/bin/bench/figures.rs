//! Samples, memory, and the rows of the report.

use std::time::Duration;

#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn add(&mut self, value: f64) {
        self.0.insert(self.0.partition_point(|known| *known < value), value);
    }

    pub fn time(&mut self, duration: Duration) {
        self.add(duration.as_secs_f64() * 1000.0);
    }

    pub fn of(value: f64) -> Self {
        Self(vec![value])
    }

    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }

    /// The median, and in brackets the first and third quartile.
    fn show(&self, unit: &str) -> String {
        let number = |value: f64| format!("{value:.0$}", if value < 1.0 { 2 } else { usize::from(value < 100.0) });
        match self.0.len() {
            0 => String::new(),
            1 => format!("{} {unit}", number(self.0[0])),
            count => format!(
                "{} {unit} ({}–{})",
                number(self.median()),
                number(self.0[count / 4]),
                number(self.0[count * 3 / 4])
            ),
        }
    }
}

pub fn heading(peer: &str) {
    println!("\n| Measure | omp-acp | {peer} | Ratio |\n|---|---|---|---|");
}

/// The ratio is the peer's over ours, so more is better.
pub fn row(measure: &str, unit: &str, ours: &Samples, peer: &Samples) {
    let ratio = if peer.0.is_empty() {
        String::new()
    } else {
        format!("{:.2}", peer.median() / ours.median())
    };
    println!("| {measure} | {} | {} | {ratio} |", ours.show(unit), peer.show(unit));
}

pub fn alone(measure: &str, unit: &str, ours: &Samples) {
    row(measure, unit, ours, &Samples::default());
}

#[expect(clippy::cast_precision_loss, reason = "no process has 2^52 kilobytes")]
pub fn megabytes(pid: u32, file: &str, field: &str) -> f64 {
    omp_acp_tests::kilobytes(pid, file, field) as f64 * 1024.0 / 1e6
}

/// Of these processes and all below them.
pub fn tree_megabytes(roots: &[u32], field: &str) -> f64 {
    let children = |pid: u32| {
        let listed = std::process::Command::new("pgrep")
            .args(["-P", &pid.to_string()])
            .output()
            .unwrap()
            .stdout;
        String::from_utf8(listed)
            .unwrap()
            .lines()
            .map(|child| child.parse().unwrap())
            .collect::<Vec<u32>>()
    };
    roots
        .iter()
        .map(|pid| megabytes(*pid, "smaps_rollup", field) + tree_megabytes(&children(*pid), field))
        .sum()
}
