//! Two changes of one file, as one.

use git2::MergeFileInput;

/// `None` if the changes overlap, or the file is no text. No markers are ever made.
pub fn merge_bytes(base: &[u8], one: &[u8], other: &[u8]) -> Option<Vec<u8>> {
    if one == other || other == base {
        return Some(one.to_vec());
    }
    if one == base {
        return Some(other.to_vec());
    }
    if [base, one, other].iter().any(|bytes| bytes.contains(&0)) {
        return None;
    }
    let merged = git2::merge_file(&input(base), &input(one), &input(other), None).ok()?;
    merged.is_automergeable().then(|| merged.content().to_vec())
}

/// Each permission bit as the side has it that has changed it.
pub fn merge_modes(base: u32, one: u32, other: u32) -> u32 {
    base ^ ((base ^ one) | (base ^ other))
}

fn input(bytes: &[u8]) -> MergeFileInput<'_> {
    let mut input = MergeFileInput::new();
    input.content(bytes);
    input
}
