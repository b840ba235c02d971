//! What a `write` or an `edit` names, as far as that can be told before it runs.

use std::path::{Path, PathBuf};

use omp_acp_policy::confinement::normalize;

use super::path_readings::uri;

/// How an agent takes the path of a write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PathSyntax {
    /// As the name of a file.
    Literal,
    /// Also as `[PATH#TAG]` or as an address. A file that starts with `#!` is made executable.
    Omp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// Its path has only one reading.
    Plain(PathBuf),
    /// Its path has several readings, and this is the most likely.
    Odd(PathBuf),
    /// One of the thread's own notes, beside its history.
    Note,
    Address,
}

impl Target {
    pub fn of(named: &str, path_syntax: PathSyntax, cwd: &Path, home: &Path) -> Self {
        let text = if path_syntax == PathSyntax::Omp {
            without_header(named)
        } else {
            named
        };
        if path_syntax == PathSyntax::Omp && text.strip_prefix("local://").is_some_and(is_note) {
            return Self::Note;
        }
        if let Ok(file) = url::Url::parse(text)
            && file.scheme() == "file"
        {
            return file.to_file_path().map_or(Self::Address, Self::Odd);
        }
        if path_syntax == PathSyntax::Omp && uri(text).is_some() {
            return Self::Address;
        }
        if is_plain(text) {
            return Self::Plain(normalize(&cwd.join(text)));
        }
        let text = text
            .strip_prefix('@')
            .filter(|rest| rest.starts_with(['/', '~']))
            .unwrap_or(text);
        match text.strip_prefix("~/") {
            Some(in_home) => Self::Odd(normalize(&home.join(in_home))),
            None => Self::Odd(normalize(&cwd.join(text))),
        }
    }

    pub fn file(&self) -> Option<&PathBuf> {
        match self {
            Self::Plain(path) | Self::Odd(path) => Some(path),
            Self::Note | Self::Address => None,
        }
    }
}

/// `[PATH#TAG]` and `[PATH]` mean `PATH` to OMP.
pub fn without_header(named: &str) -> &str {
    let Some(inner) = named
        .trim_end()
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
    else {
        return named;
    };
    let path = match inner.rsplit_once('#') {
        Some((path, tag)) if tag.len() == 4 && tag.bytes().all(|byte| byte.is_ascii_hexdigit()) => path,
        _ => inner,
    };
    if path.is_empty() || path.contains('#') {
        named
    } else {
        path
    }
}

/// The paths in a patch's headers: `@@:open PATH`, `[PATH#TAG]`, or a line such as `*** Update File: PATH`.
/// They only name a call in the editor.
pub fn in_patch(patch: &str) -> Vec<&str> {
    let mut paths = Vec::new();
    for line in patch.lines().map(str::trim_end) {
        if let Some(path) = line.strip_prefix("@@:open ") {
            paths.push(path.trim_matches('"'));
        } else if let Some(header) = line.strip_prefix("*** ") {
            if let Some((_, path)) = header.split_once(" File: ") {
                paths.push(path);
            } else if let Some(path) = header.strip_prefix("Move to: ") {
                paths.push(path);
            }
        } else if line.contains('#') && without_header(line) != line {
            paths.push(without_header(line));
        }
    }
    paths
}

fn is_plain(text: &str) -> bool {
    let is_ordinary = |c: char| {
        let is_visible_non_ascii = !c.is_ascii() && !c.is_whitespace() && !c.is_control() && c != '\u{feff}';
        c.is_ascii_alphanumeric() || " /._-+,=@#$%&!^~'()[]{}".contains(c) || is_visible_non_ascii
    };
    let is_wrapped = text.starts_with(['[', '\'']) && text.ends_with([']', '\'']);
    // After a link, `..` means one place to the kernel and another to an agent that folds it.
    let goes_back = text
        .split('/')
        .skip_while(|part| [".", ".."].contains(part))
        .any(|part| part == "..");
    text.chars().all(is_ordinary)
        && text.trim() == text
        && !text.trim_matches('/').is_empty()
        && !text.starts_with(['@', '~'])
        && !is_wrapped
        && !goes_back
}

fn is_note(name: &str) -> bool {
    let is_simple = |part: &str| {
        let is_word = part
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        is_word && !part.is_empty() && !part.starts_with('.')
    };
    name.split('/').all(is_simple)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(named: &str) -> Target {
        Target::of(named, PathSyntax::Omp, Path::new("/p"), Path::new("/home"))
    }

    #[test]
    fn a_path_is_plain_only_if_it_has_one_reading() {
        for (named, path) in [
            ("src/a b.rs", "/p/src/a b.rs"),
            ("app/[id]/page.tsx", "/p/app/[id]/page.tsx"),
            ("[hello.txt#B6C1]", "/p/hello.txt"),
            ("../lib/é.rs", "/lib/é.rs"),
        ] {
            assert_eq!(target(named), Target::Plain(path.into()), "{named}");
        }
        for (named, path) in [
            ("[a#/../.git/hooks/x", "/p/.git/hooks/x"),
            ("link/../x", "/p/x"),
            ("~/x", "/home/x"),
            ("@/x", "/x"),
            ("file:///etc/x", "/etc/x"),
            ("a.zip:x", "/p/a.zip:x"),
            ("a\u{a0}b", "/p/a\u{a0}b"),
            ("[[a]]", "/p/[a]"),
        ] {
            assert_eq!(target(named), Target::Odd(path.into()), "{named}");
        }
        assert_eq!(
            ["local://n.txt", "[local://a/n.txt#00FF]"].map(target),
            [Target::Note, Target::Note]
        );
        for named in [
            "local://../x",
            "local://%2e%2e/x",
            "local:/x",
            "skill://mine/run.js",
            "[xd://lsp]",
        ] {
            assert_eq!(target(named), Target::Address, "{named}");
        }
    }
}
