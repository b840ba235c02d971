//! OMP reads each file that a prompt mentions as `@path`, with no tool call. A mention that must not be read is
//! changed before OMP gets the text.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use omp_acp_base::disk::{Disk, blocking};
use omp_acp_policy::confinement::{Confinement, normalize};
use omp_acp_policy::instructions::is_space;
use omp_acp_policy::refusal::Refusal;
use serde_json::Value;

use super::RpcRuntime;
use super::gate::{self, Tools};
use super::guard::refuse;
use super::path_readings::{self, Reading};

/// Takes the place of the `@` of a mention that the gate refuses.
const NOT_READ: &str = "(not read) ";
/// A zero-width space. To OMP, an `@` after it begins no mention.
const INVISIBLE_SIGN: &str = "\u{200b}@";
/// Bytes. No path is longer.
const LONGEST: usize = 4096;

/// In a gated runtime: changes the mentions that the gate refuses, in each text of `texts`. Returns whether there were any.
/// `own` are the folders of the loaded skills.
pub async fn drop_refused(runtime: &RpcRuntime, texts: &mut Value, own: Vec<PathBuf>) -> bool {
    let confinement = runtime.confinement();
    let tools = runtime.tools;
    let mut given = texts.take();
    let (changed, refused) = blocking(move |disk| {
        let mut refused = Vec::new();
        each_text(&mut given, &mut |text| {
            *text = replace(text, NOT_READ, |mention| {
                let verdict = admit(mention, &own, tools, &confinement, disk);
                refused.extend(verdict.err().map(|refusal| (refusal, format!("Read {mention}"))));
                verdict.is_err()
            });
        });
        (given, refused)
    })
    .await;
    *texts = changed;
    let has_refused = !refused.is_empty();
    for (refusal, action) in refused {
        refuse(runtime, refusal, action);
    }
    has_refused
}

/// Text that came attached is data, and mentions nothing. Only what names a file is changed, so code stays as it is.
pub fn drop_all(text: &str, cwd: &Path, home: &Path, disk: Disk) -> String {
    replace(text, INVISIBLE_SIGN, |mention| {
        if mention.len() > LONGEST {
            return mention.contains("./");
        }
        let Ok(spellings) = path_readings::spellings(mention, |_| Vec::new()) else {
            return true;
        };
        let mut readings = spellings.iter().map(|text| path_readings::file(text, cwd, home));
        readings.any(|reading| matches!(reading, Ok(Reading::File(path)) if disk.exists(&path)))
    })
}

/// What names no file is prose, and passes.
fn admit(mention: &str, own: &[PathBuf], tools: &Tools, confinement: &Confinement, disk: Disk) -> Result<(), Refusal> {
    if mention.len() > LONGEST {
        return Err(Refusal::OutsidePath);
    }
    for reading in (tools.readings)(mention, &confinement.cwd, &confinement.home)? {
        if let Reading::File(path) = reading
            && (disk.exists(&path) || disk.exists(&normalize(&path)))
        {
            gate::admit_open(&path, own, confinement, &disk)?;
        }
    }
    Ok(())
}

fn each_text(value: &mut Value, change: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(text) => change(text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_text(item, change)),
        Value::Object(fields) => fields.values_mut().for_each(|field| each_text(field, change)),
        _ => {}
    }
}

/// The text with `sign` for the `@` of each mention that `is_dropped`, which is asked once about each.
fn replace(text: &str, sign: &str, mut is_dropped: impl FnMut(&str) -> bool) -> String {
    let mut verdicts = HashMap::new();
    let mut changed = String::new();
    let mut copied = 0;
    for (at, _) in text.match_indices('@') {
        let may_begin = |c: char| is_space(c) || "([{<\"'`".contains(c);
        if !text[..at].chars().next_back().is_none_or(may_begin) {
            continue;
        }
        let mention = mention(&text[at + 1..]);
        if !mention.is_empty() && *verdicts.entry(mention).or_insert_with(|| is_dropped(mention)) {
            changed += &text[copied..at];
            changed += sign;
            copied = at + 1;
        }
    }
    changed + &text[copied..]
}

/// The path that the text after an `@` begins with: all that is between quotes, or else a word without its punctuation.
fn mention(text: &str) -> &str {
    for quote in ['"', '\''] {
        if let Some((quoted, _)) = text.strip_prefix(quote).and_then(|rest| rest.split_once(quote))
            && !quoted.is_empty()
        {
            return quoted.trim_matches(is_space);
        }
    }
    let word = text.split(|c| is_space(c) || c == '@').next().unwrap_or_default();
    word.trim_start_matches(|c| "`\"'([{<".contains(c))
        .trim_end_matches(|c| ")]}>.,;:!?\"'`".contains(c))
}
