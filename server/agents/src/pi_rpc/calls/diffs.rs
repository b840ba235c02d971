//! What a call has made of a file, for the editor to show.

use crate::pi_rpc::RpcRuntime;
use crate::pi_rpc::buffers::{self, FileVersions};
use crate::pi_rpc::tools::FileChange;

/// Bytes. A smaller file is shown whole.
const LARGE: usize = 256 * 1024;
const LINES_AROUND: usize = 5;

/// `None` if the file is as it was.
pub async fn change(runtime: &RpcRuntime, before: FileVersions, is_edit: bool) -> Option<FileChange> {
    let (new, _) = buffers::stored_text(runtime, &before.path).await;
    if is_edit && before.unsaved.is_some() && new == before.as_saved() {
        // An edit that came to nothing leaves the user's text unsaved, as it was.
        buffers::unsave(runtime, before).await;
        return None;
    }
    // An editor's buffer may differ from the disk anywhere, so only a file that is on the disk is cut.
    let may_cut = before.unsaved.is_none();
    let whole = FileChange {
        old: before.unsaved.or(before.disk),
        path: before.path,
        new,
        lines_before: 0,
    };
    if whole.old == whole.new {
        return None;
    }
    if let (Some(old), Some(new)) = (&whole.old, &whole.new)
        && may_cut
        && old.len().min(new.len()) >= LARGE
    {
        let (old, new, lines_before) = changed_part(old, new);
        return Some(FileChange {
            old: Some(old.to_owned()),
            new: Some(new.to_owned()),
            lines_before,
            ..whole
        });
    }
    Some(whole)
}

/// Both texts from the first changed line to the last, with a few lines around, and how many lines come before that.
fn changed_part<'a>(old: &'a str, new: &'a str) -> (&'a str, &'a str, u32) {
    let lines = |text: &'a str| text.split_inclusive('\n');
    let is_same = |(old, new): &(&str, &str)| old == new;
    let same_lines = lines(old).zip(lines(new)).take_while(is_same).count();
    let skipped = same_lines.saturating_sub(LINES_AROUND);
    let length_of = |count: usize| lines(old).take(count).map(str::len).sum::<usize>();
    let start = length_of(skipped);

    let changed_at = length_of(same_lines);
    let ends = lines(&old[changed_at..]).rev().zip(lines(&new[changed_at..]).rev());
    let same_ends: Vec<usize> = ends.take_while(is_same).map(|(line, _)| line.len()).collect();
    let cut: usize = same_ends[..same_ends.len().saturating_sub(LINES_AROUND)].iter().sum();
    let lines_before = u32::try_from(skipped).unwrap_or(u32::MAX);
    (&old[start..old.len() - cut], &new[start..new.len() - cut], lines_before)
}
