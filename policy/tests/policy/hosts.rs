use std::net::IpAddr;

use omp_acp_policy::hosts::{Destination, HostPattern, Resolved, is_public};

fn address(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[test]
fn a_destination_has_one_spelling_and_always_stores_a_pattern_that_covers_it() {
    for (written, shown, stored) in [
        ("Example.ORG.:443", "example.org:443", "example.org"),
        ("example.org:8443", "example.org:8443", "example.org:8443"),
        ("127.0.0.1:80", "localhost:80", "localhost:80"),
        ("LOCALHOST.:5432", "localhost:5432", "localhost:5432"),
        ("[0:0::1]:5432", "localhost:5432", "localhost:5432"),
        ("[::ffff:127.0.0.1]:1", "localhost:1", "localhost:1"),
        ("127.0.0.2:80", "127.0.0.2:80", "127.0.0.2:80"),
        ("[::ffff:c000:201]:80", "192.0.2.1:80", "192.0.2.1"),
        ("[2001:DB8:0::1]:443", "[2001:db8::1]:443", "[2001:db8::1]"),
    ] {
        let destination: Destination = written.parse().unwrap();
        assert_eq!(destination.to_string(), shown);
        let json = serde_json::to_value(destination.pattern()).unwrap();
        assert_eq!(json, stored);
        let pattern: HostPattern = serde_json::from_value(json).unwrap();
        assert!(pattern.covers(&destination), "{written}");
    }
}

#[test]
fn what_a_resolver_could_read_otherwise_is_no_host() {
    let long_label = format!("{}.org", "a".repeat(64));
    let long_name = format!("{}org", "a.".repeat(126));
    for text in [
        "",
        ".",
        "a.test\0.example.org",
        "a.test .example.org",
        "a.test%00.example.org",
        "user@example.org",
        "example.org..",
        "ex\u{e4}mple.org",
        "-x.org",
        "127.1",
        "0177.0.0.1",
        "0x7f000001",
        "2130706433",
        "0.0.0.0",
        "[::]",
        "::1",
        "[fe80::1%1]",
        "[::1",
        "example.org:",
        "example.org:0",
        "example.org:+80",
        "example.org:65536",
        "https://example.org",
        "*",
        "a.*.org",
        "*.localhost",
        "*.192.0.2.1",
        &long_label,
        &long_name,
    ] {
        assert!(Destination::parse(text, Some(80)).is_err(), "{text:?}");
        assert!(serde_json::from_value::<HostPattern>(text.into()).is_err(), "{text:?}");
    }
    let error = "localhost".parse::<HostPattern>().unwrap_err();
    assert!(error.to_string().contains("needs a port"), "{error}");
}

#[test]
fn a_pattern_covers_its_host_or_subdomains_at_its_port_or_the_web_ports() {
    for (pattern, destination, covers) in [
        ("example.org", "example.org:80", true),
        ("example.org", "example.org:22", false),
        ("example.org", "a.example.org:443", false),
        ("example.org:22", "example.org:443", false),
        ("*.example.org", "a.b.example.org:443", true),
        ("*.example.org", "example.org:443", false),
        ("*.example.org", "badexample.org:443", false),
        ("*.example.org:81", "a.example.org:81", true),
        ("127.0.0.1:5432", "[::1]:5432", true),
    ] {
        let parsed: HostPattern = pattern.parse().unwrap();
        let found = parsed.covers(&destination.parse().unwrap());
        assert_eq!(found, covers, "{pattern} and {destination}");
    }
}

#[test]
fn a_name_covers_only_its_public_addresses() {
    let own = [address("11.0.0.1")];
    for text in ["11.0.0.2", "172.32.0.1", "100.128.0.1", "::ffff:11.0.0.2", "2a00::1"] {
        assert!(is_public(address(text), &own), "{text}");
    }
    for text in [
        "11.0.0.1",
        "::ffff:11.0.0.1",
        "0.1.2.3",
        "10.1.2.3",
        "100.127.0.1",
        "127.9.9.9",
        "169.254.1.1",
        "172.31.0.1",
        "192.168.1.1",
        "255.255.255.255",
        "::1",
        "::10.0.0.1",
        "::ffff:10.0.0.1",
        "64:ff9b::10.0.0.1",
        "2002:a00:1::",
        "fd00::1",
        "fe80::1",
        "ff02::1",
    ] {
        assert!(!is_public(address(text), &own), "{text}");
    }
    let public = address("11.0.0.2");
    let private = address("10.0.0.1");
    assert_eq!(
        Resolved::among(&[private, public], &own),
        Resolved::Public(vec![public])
    );
    assert_eq!(Resolved::among(&[own[0], private], &own), Resolved::Private(private));
}
