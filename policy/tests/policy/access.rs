use std::path::{Path, PathBuf};

use omp_acp_policy::approval::{Always, Approval, Ruling, UserRules, decide};
use omp_acp_policy::authority::{Authority, Caller, Peer};
use omp_acp_policy::environment::Environment;
use omp_acp_policy::jail::{Grants, seatbelt_arguments};
use omp_acp_policy::proof::{Challenge, Secret, Side};
use omp_acp_policy::refusal::Refusal;
use omp_acp_policy::{account, directory, thinking};

#[test]
fn a_guest_has_read_only_whatever_the_ceiling_and_nobody_has_more_than_it() {
    for ceiling in Authority::ALL {
        assert_eq!(
            Caller::new(Peer::Guest, ceiling).modes().collect::<Vec<_>>(),
            [Authority::ReadOnly, Authority::Plan]
        );
        let owner = Caller::new(Peer::Owner, ceiling);
        assert_eq!(owner.choose_mode("default"), Ok(ceiling.min(Authority::Ask)));
        assert_eq!(owner.starting_mode(Some(Authority::Auto)), ceiling);
    }
}

#[test]
fn approval_follows_the_mode_the_users_rules_and_earlier_answers() {
    use Approval::*;
    use Authority::*;
    let writes = |by_rules, by_settings| UserRules {
        only_reads: false,
        by_rules,
        by_settings,
    };
    let usual = writes(Ruling::Prompt, Ruling::Allow);
    for (mode, user_rules, always, expected) in [
        (
            ReadOnly,
            writes(Ruling::Allow, Ruling::Allow),
            Some(Always::Allow),
            Refuse(Refusal::Write),
        ),
        (Authority::Ask, usual, None, Approval::Ask),
        (Authority::Ask, usual, Some(Always::Allow), Run),
        (
            Authority::Ask,
            usual,
            Some(Always::Reject),
            Refuse(Refusal::RejectedByRule),
        ),
        (
            Authority::Ask,
            writes(Ruling::Deny, Ruling::Deny),
            Some(Always::Allow),
            Refuse(Refusal::DeniedBySettings),
        ),
        (
            Authority::Ask,
            UserRules {
                only_reads: true,
                ..writes(Ruling::Allow, Ruling::Allow)
            },
            None,
            Run,
        ),
        (Auto, usual, None, Run),
        (Auto, writes(Ruling::Prompt, Ruling::Prompt), None, Approval::Ask),
    ] {
        assert_eq!(
            decide(mode, user_rules, always),
            expected,
            "{mode} {user_rules:?} {always:?}"
        );
    }
}

#[test]
fn a_root_opens_the_folder_that_it_names_and_no_other_broad_one() {
    let admit = |path: &str, mode, roots: &[&str]| {
        directory::admit(
            Path::new(path),
            mode,
            Path::new("/home/me"),
            &roots.iter().map(PathBuf::from).collect::<Vec<_>>(),
        )
    };
    assert_eq!(
        admit("/home/me/.ssh", Authority::ReadOnly, &["/home/me"]),
        Err(Refusal::BroadDirectory)
    );
    assert_eq!(admit("/home/me/.config/nvim", Authority::ReadOnly, &[]), Ok(()));
    assert_eq!(admit("/home/me", Authority::Ask, &[]), Ok(()));
    assert_eq!(
        admit("/srv/code-other", Authority::Auto, &["/srv/code"]),
        Err(Refusal::OutsideRoots)
    );
}

#[test]
fn a_proof_holds_for_one_side_one_address_one_pair_of_nonces_and_one_secret() {
    let challenge = |address: &str, client_nonce, daemon_nonce| Challenge {
        address: address.parse().unwrap(),
        client_nonce,
        daemon_nonce,
    };
    let secret = Secret([1; 32]);
    let real = challenge("127.0.0.1:1", "ab", "c");
    let proof = real.prove(Side::Daemon, &secret);
    assert!(real.verify(Side::Daemon, &secret, &proof));
    assert!(!real.verify(Side::Client, &secret, &proof) && !real.verify(Side::Daemon, &Secret([2; 32]), &proof));
    assert!(!real.verify(Side::Daemon, &secret, &proof[..2]) && !real.verify(Side::Daemon, &secret, ""));
    for other in [
        challenge("127.0.0.1:2", "ab", "c"),
        challenge("[::1]:1", "ab", "c"),
        challenge("127.0.0.1:1", "a", "bc"),
    ] {
        assert!(!other.verify(Side::Daemon, &secret, &proof));
    }
}

#[test]
fn the_peers_account_is_that_of_its_own_end_in_lsof() {
    let output = "p1\nu501\nf9\nn127.0.0.1:8282->127.0.0.1:5000\np2\nu502\nf3\nn127.0.0.1:5000->127.0.0.1:8282\n";
    let of = |peer: &str| account::in_lsof(output, peer.parse().unwrap(), "127.0.0.1:8282".parse().unwrap());
    assert_eq!((of("127.0.0.1:5000"), of("127.0.0.1:500")), (Some(502), None));
}

#[test]
fn no_path_is_part_of_the_seatbelt_profile() {
    let awkward = PathBuf::from("/a\") (allow default) (\"");
    let grants = Grants {
        writable_directories: vec![awkward.clone()],
        writable_files: vec!["/db".into()],
        scratch: "/scratch".into(),
        lock_directories: Vec::new(),
        executables: vec!["/bun".into()],
        hidden: vec!["/hidden".into()],
        needed: Vec::new(),
        closed: vec!["/secret".into()],
    };
    let arguments: Vec<String> = seatbelt_arguments(&grants)
        .into_iter()
        .map(|word| word.into_string().unwrap())
        .collect();
    let parameters: Vec<&String> = arguments[..16].iter().skip(1).step_by(2).collect();
    let [written, read] = ["P0", "P5"].map(|name| format!("{name}={}", awkward.display()));
    assert_eq!(
        parameters,
        [
            &written,
            "P1=/scratch",
            "P2=/db",
            "P3=/bun",
            "P4=/hidden",
            &read,
            "P6=/scratch",
            "P7=/secret"
        ]
    );
    let profile = &arguments[17];
    for denial in ["(deny file-write*)", "(deny process-exec*)", "(deny mach-lookup)"] {
        assert!(profile.contains(denial), "{denial}");
    }
    assert_eq!(profile.matches('(').count(), profile.matches(')').count());
    assert!(profile.ends_with(
        "(allow file-write* (subpath (param \"P0\")))\n(allow file-write* (subpath (param \"P1\")))\n\
         (allow file-write* (literal (param \"P2\")))\n(allow process-exec* (literal (param \"P3\")))\n\
         (deny file-read-data (subpath (param \"P4\")))\n(allow file-read-data (subpath (param \"P5\")))\n\
         (allow file-read-data (subpath (param \"P6\")))\n(deny file-read-data (subpath (param \"P7\")))\n\
         (allow file-read-data (vnode-type DIRECTORY))\n"
    ));
}

#[test]
fn thinking_is_clipped_to_what_the_model_has() {
    let offered = ["off", "low", "high"].map(String::from);
    let clipped = ["off", "minimal", "medium", "max", "auto"].map(|wanted| thinking::clip(wanted, &offered).unwrap());
    assert_eq!(clipped, ["off", "low", "low", "high", "low"]);
    assert_eq!(thinking::clip("high", &offered[..1]), Some("off"));
}

#[test]
fn environments_are_alike_unless_something_that_matters_differs() {
    let of = |pairs: &[(&str, &str)]| {
        Environment::default().with(pairs.iter().map(|(name, value)| (name.into(), value.into())))
    };
    let one = of(&[("PATH", "/a"), ("WINDOWID", "1"), ("OMP_ACP_RUNTIME_COMMAND", "x")]);
    assert!(one.is_like(&of(&[("PATH", "/a"), ("SHLVL", "2")])));
    assert!(!one.is_like(&of(&[("PATH", "/b")])) && !one.is_like(&of(&[("PATH", "/a"), ("A_KEY", "k")])));
}
