//! Maven's settings: the user's mirrors without their logins, and the proxy, which Maven takes from nowhere else.

use std::fmt::Write;

use super::variables::has_credentials;
use super::{Content, Draft};
use crate::hosts::PROXY_PORT;

const MIRROR_FIELDS: [&str; 3] = ["id", "mirrorOf", "url"];

pub(super) fn add_settings(draft: &mut Draft) {
    let file = draft.home.join(".m2/settings.xml");
    let users = draft.real(&file).and_then(|real| draft.files.text(&real));
    let mut text = "<settings>\n<mirrors>\n".to_owned();
    text.extend(mirrors(&users.unwrap_or_default()));
    text.push_str("</mirrors>\n<proxies>\n");
    for protocol in ["http", "https"] {
        let _ = writeln!(
            text,
            "<proxy><id>{protocol}</id><protocol>{protocol}</protocol><host>127.0.0.1</host><port>{PROXY_PORT}</port></proxy>"
        );
    }
    text.push_str("</proxies>\n</settings>\n");
    draft.put(&file, Content::Text(text));
}

fn mirrors(settings: &str) -> Vec<String> {
    let Ok(document) = roxmltree::Document::parse(settings) else {
        return Vec::new();
    };
    let mirrors = document.descendants().filter(|node| node.has_tag_name("mirror"));
    mirrors.filter_map(harmless_mirror).collect()
}

fn harmless_mirror(mirror: roxmltree::Node) -> Option<String> {
    let mut fields = String::new();
    for name in MIRROR_FIELDS {
        let value = mirror.children().find(|field| field.has_tag_name(name))?.text()?.trim();
        if has_credentials(value) || value.contains(['<', '&', '{']) {
            return None;
        }
        let _ = write!(fields, "<{name}>{value}</{name}>");
    }
    Some(format!("<mirror>{fields}</mirror>\n"))
}
