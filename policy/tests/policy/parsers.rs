use omp_acp_policy::framing::{Envelope, check_shape, leading_id, mend_surrogates};
use omp_acp_policy::limits::JSON_DEPTH;
use proptest::prelude::*;
use serde_json::json;

proptest! {
    #[test]
    fn mended_json_is_what_lossy_utf16_gives(units in prop::collection::vec(prop::sample::select(vec![0x5cu16, 0x75, 0xd83d, 0xde00, 0xe9]), 0..10)) {
        let escape = |unit: &u16| match unit {
            0x5c => "\\\\".to_owned(),
            0x75 => "ud83d".to_owned(),
            0xe9 => "é".to_owned(),
            _ => format!("\\u{unit:04x}"),
        };
        let literal = format!("\"{}\"", units.iter().map(escape).collect::<String>());
        let expected = String::from_utf16_lossy(&units).replace('u', "ud83d");
        prop_assert_eq!(serde_json::from_str::<String>(&mend_surrogates(&literal))?, expected);
    }

    #[test]
    fn depth_counts_brackets_outside_strings_only(depth in JSON_DEPTH - 2..JSON_DEPTH + 3, text in "[\\[{\"\\\\a]{0,200}") {
        let line = format!("{}{}{}", "[".repeat(depth), json!(text), "]".repeat(depth));
        prop_assert_eq!(check_shape(&line).is_ok(), depth <= JSON_DEPTH);
    }

    #[test]
    fn the_id_of_a_line_is_found_whatever_follows_it(id in "[a,\"}]{0,9}", rest: Vec<u8>) {
        let line = [format!("{{\"jsonrpc\":\"2.0\",\"id\":{},\"params\":[", json!(id)).as_bytes(), &rest].concat();
        prop_assert_eq!(leading_id(&line), json!(id));
        prop_assert!(Envelope::parse(&[b"GET /", &rest[..]].concat()).is_none());
        let escaped = format!("\\{}", String::from_utf8_lossy(&rest));
        prop_assert_eq!(mend_surrogates(&escaped).len(), escaped.len());
    }
}
