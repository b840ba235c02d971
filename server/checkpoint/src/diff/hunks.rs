//! Which lines differ between two texts, in a time that grows only with their size.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::time::{Duration, Instant};

use omp_acp_policy::limits;
use similar::{Algorithm, DiffTag};

const LINES_AROUND: usize = 3;

pub struct Hunk<'a> {
    /// Counted from 0.
    old: Range<usize>,
    new: Range<usize>,
    /// Each with its line break, if it has one.
    pub lines: Vec<(Sign, &'a [u8])>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Sign {
    Same = b' ',
    Added = b'+',
    Removed = b'-',
}

/// What has not been matched when the time is up counts as replaced. That is longer to read, and as right.
pub fn hunks<'a>(old: &'a [u8], new: &'a [u8]) -> Vec<Hunk<'a>> {
    let mebibytes = u32::try_from((old.len() + new.len()) >> 20).unwrap_or(u32::MAX);
    let time: Duration = limits::DIFF_TIME_PER_MIB * mebibytes.saturating_add(2);
    let [old, new] = [old, new].map(|text| text.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
    let [old_numbers, new_numbers] = numbered([&old, &new]);
    let deadline = Some(Instant::now() + time);
    let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, &old_numbers, &new_numbers, deadline);

    let mut hunks = Vec::new();
    let (mut old_line, mut new_line) = (0, 0);
    for group in similar::group_diff_ops(steps, LINES_AROUND) {
        // A step's place is sure only in the text that it has lines of, so the lines between two hunks are counted.
        let skipped = match group[0].as_tag_tuple() {
            (DiffTag::Insert, _, added) => added.start - new_line,
            (_, of_old, _) => of_old.start - old_line,
        };
        let mut hunk = Hunk {
            old: old_line + skipped..old_line + skipped,
            new: new_line + skipped..new_line + skipped,
            lines: Vec::new(),
        };
        for (tag, of_old, of_new) in group.iter().map(similar::DiffOp::as_tag_tuple) {
            hunk.old.end += of_old.len();
            hunk.new.end += of_new.len();
            if tag == DiffTag::Equal {
                hunk.add(Sign::Same, &old[of_old]);
            } else {
                hunk.add(Sign::Removed, &old[of_old]);
                hunk.add(Sign::Added, &new[of_new]);
            }
        }
        (old_line, new_line) = (hunk.old.end, hunk.new.end);
        hunks.push(hunk);
    }
    hunks
}

/// Equal lines get the same number, which is quicker to compare.
fn numbered(texts: [&[&[u8]]; 2]) -> [Vec<usize>; 2] {
    let mut numbers = HashMap::new();
    let mut number_of = |line| {
        let next = numbers.len();
        *numbers.entry(line).or_insert(next)
    };
    texts.map(|lines| lines.iter().map(&mut number_of).collect())
}

impl<'a> Hunk<'a> {
    fn add(&mut self, sign: Sign, lines: &[&'a [u8]]) {
        self.lines.extend(lines.iter().map(|line| (sign, *line)));
    }

    /// As git writes it. `lines_before` is not 0 if the texts are a later part of their file.
    pub fn header(&self, lines_before: usize) -> String {
        let [old, new] = [&self.old, &self.new].map(|range| Span(range.start + lines_before, range.len()));
        format!("@@ -{old} +{new} @@")
    }
}

/// How many lines come before, and how many it has.
struct Span(usize, usize);

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self(before, 0) => write!(out, "{before},0"),
            Self(before, 1) => write!(out, "{}", before + 1),
            Self(before, length) => write!(out, "{},{length}", before + 1),
        }
    }
}
