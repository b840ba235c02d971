//! The programs that make, move and remove files. A rule covers them for plain files, and never for a whole folder.

use std::path::Path;

use super::options::Options;
use super::places::Places;
use super::word::Word;
use crate::confinement::Files;

/// Whether a rule for the program covers these arguments. `None` for a program that is not one of these.
pub fn is_covered(program: &str, arguments: &[Word], places: &Places<impl Files>) -> Option<bool> {
    let flags = match program {
        "rm" => "-f -v --force --verbose",
        "mv" | "cp" => "-f -n -v --force --no-clobber --verbose",
        "touch" => "-c",
        "mkdir" => "-p -v --parents --verbose",
        "rmdir" => "-v --verbose",
        "tee" => "-a --append",
        _ => return None,
    };
    let Some(paths) = plain_operands(Options::new(flags, ""), arguments, places) else {
        return Some(false);
    };
    Some(match program {
        "mv" | "cp" => carries_only_data(&paths, places),
        // `mkdir -p .git/../a` makes both folders.
        "mkdir" => paths.iter().all(|path| !path.trim_start_matches("../").contains("..")),
        _ => true,
    })
}

fn plain_operands<'a>(options: Options, arguments: &'a [Word], places: &Places<impl Files>) -> Option<Vec<&'a str>> {
    // With a limit, an option after an operand is refused, which on a Mac would be a file.
    let operands = options.at_most(usize::MAX).operands(arguments)?;
    let paths: Vec<&str> = operands.into_iter().map(Word::known).collect::<Option<_>>()?;
    if !paths.iter().all(|path| places.is_plain(path)) {
        return None;
    }
    Some(paths)
}

/// The last path may be a folder, so each source's name in it must be plain too.
fn carries_only_data(paths: &[&str], places: &Places<impl Files>) -> bool {
    let Some((destination, sources)) = paths.split_last() else {
        return false;
    };
    sources.iter().all(|source| {
        let Some(name) = Path::new(source).file_name() else {
            return false;
        };
        places.is_data(source) && places.is_plain(&format!("{destination}/{}", name.display()))
    })
}
