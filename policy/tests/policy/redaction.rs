use omp_acp_policy::redaction::{Redactor, Stream};
use omp_acp_policy::secrets;
use proptest::prelude::*;
use serde_json::json;

fn redactor(secrets: &[&str]) -> Redactor {
    Redactor::new(secrets.iter().map(ToString::to_string).collect())
}

#[test]
fn only_what_may_start_a_secret_is_held_back() {
    let redactor = redactor(&["sk-secret"]);
    let mut stream = Stream::default();
    let pieces = ["plain", " sk-", "y sk-sec", "ret"].map(|delta| stream.push(&redactor, delta));
    assert_eq!(pieces, ["plain", " ", "sk-y ", "[redacted]"]);
}

#[test]
fn json_loses_its_secrets_and_the_providers_fields_at_any_depth() {
    let value = json!({"a": [{"sk-secret": "x sk-secret", "thinkingSignature": "s", "signature": "kept"}, {"type": "redactedThinking", "data": "d"}]});
    assert_eq!(
        redactor(&["sk-secret"]).json(&value),
        json!({"a": [{"[redacted]": "x [redacted]", "signature": "kept"}, "[redacted]"]})
    );
}

#[test]
fn keys_headers_and_base_urls_are_secrets_and_paths_and_settings_are_not() {
    let config = json!({"p": {"apiKey": "k", "baseUrl": "u", "api": "openai", "maxTokens": 5, "headers": {"X-Org": "h", "Content-Type": "json"}}});
    let mut found = secrets::configured(&config);
    found.sort_unstable();
    assert_eq!(found, ["h", "k", "u"]);
    assert_eq!(secrets::in_variable("GITHUB_TOKEN", "Bearer 12345678"), ["12345678"]);
    assert_eq!(
        secrets::in_variable("CUSTOM_HEADERS", "X-A: 12345678\nX-B: 1"),
        ["12345678"]
    );
    for (name, value) in [
        ("SSH_KEY", "/home/me/.ssh/id"),
        ("EDITOR", "a-long-editor"),
        ("API_KEY", "none"),
        ("DB_PASSWORD", "password"),
        ("API_BASE_URL", "http://localhost:3000"),
    ] {
        assert!(secrets::in_variable(name, value).is_empty(), "{name}");
    }
}

proptest! {
    #[test]
    fn any_split_gives_what_the_whole_text_gives(
        secrets in prop::collection::btree_set("[abé]{2,5}", 1..4),
        deltas in prop::collection::vec("[abé ]{0,4}", 0..12),
    ) {
        let redactor = Redactor::new(secrets.clone());
        let mut stream = Stream::default();
        let streamed = deltas.iter().map(|delta| stream.push(&redactor, delta)).collect::<String>() + &stream.flush(&redactor);
        let whole = deltas.concat();
        prop_assert_eq!(&streamed, &redactor.text(&whole));
        if !secrets.iter().any(|secret| whole.contains(secret)) {
            prop_assert_eq!(streamed, whole);
        }
    }

    #[test]
    fn no_flush_lets_a_whole_secret_out(
        secrets in prop::collection::btree_set("[xyé]{2,5}", 1..4),
        deltas in prop::collection::vec(("[xyé ]{0,4}", any::<bool>()), 0..12),
    ) {
        let redactor = Redactor::new(secrets.clone());
        let mut stream = Stream::default();
        let mut shown = String::new();
        for (delta, flush) in deltas {
            shown += &stream.push(&redactor, &delta);
            if flush {
                shown += &stream.flush(&redactor);
            }
        }
        prop_assert!(!secrets.iter().any(|secret| shown.contains(secret)), "{shown}");
    }
}
