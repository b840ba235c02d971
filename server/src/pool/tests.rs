use std::sync::Arc;
use std::time::{Duration, Instant};

use omp_acp_agents::startup::{Digest, Place, Spec};
use omp_acp_policy::authority::Authority;
use omp_acp_policy::profile::Profile;

use super::slots::{
    ClientId, Decision, Limits, Need, Purpose, RuntimeId, Slot, SlotState, Statefulness, Tenant, choose, unwanted,
};

pub const LIMITS: Limits = Limits {
    runtimes: 3,
    per_connection: 2,
    idle: Duration::from_mins(10),
};

pub fn tenant(client: u64, thread: &str) -> Tenant {
    Tenant {
        client: ClientId(client),
        thread: thread.to_owned(),
        mcp_servers: Vec::new(),
    }
}

pub fn need(purpose: Purpose, cwd: &str) -> Need {
    let spec = Spec {
        place: Place {
            cwd: cwd.into(),
            ..Place::default()
        },
        ..Spec::default()
    };
    Need {
        purpose,
        spec: Arc::new(spec),
        digest: Digest::default(),
        can_enter: (0..9).map(RuntimeId).collect(),
    }
}

/// Numbered in order, the oldest first. A directory that ends in `?` is still starting, and one in `!` is stale.
fn slots(start: Instant, states: &[(SlotState, &str)]) -> Vec<Slot> {
    let slot = |(number, (state, cwd)): (u64, &(SlotState, &str))| Slot {
        state: state.clone(),
        has_started: !cwd.ends_with('?'),
        digest: Digest {
            user: cwd.ends_with('!').into(),
            project: 0,
        },
        ..Slot::spare(
            RuntimeId(number),
            &need(Purpose::Spare, cwd.trim_end_matches(['?', '!'])),
            start + Duration::from_millis(number),
        )
    };
    (0..).zip(states).map(slot).collect()
}

#[test]
#[expect(clippy::too_many_lines, reason = "it is one table")]
fn what_is_chosen_for_each_need() {
    use Decision::{Refuse, Start};
    use SlotState::{Background, Idle, Leased, Spare};
    let [reuse, moved, evict] =
        [Decision::Reuse, Decision::Move, Decision::Evict].map(|make| move |id| make(RuntimeId(id)));
    let (turn, new, own) = (
        || Purpose::Turn(tenant(1, "t")),
        || Purpose::NewThread(ClientId(1)),
        || Spare(Some(ClientId(1))),
    );
    let others = |thread| Leased(tenant(2, thread));
    let table = [
        ("nothing is there", vec![], turn(), Start),
        (
            "its own thread, though stale",
            vec![(Spare(None), "/p"), (Idle(tenant(1, "t")), "/p!")],
            turn(),
            reuse(1),
        ),
        (
            "its own job",
            vec![(Background(tenant(1, "t")), "/p")],
            turn(),
            reuse(0),
        ),
        (
            "its own idle before a spare",
            vec![(Spare(None), "/p"), (Idle(tenant(1, "u")), "/p")],
            turn(),
            reuse(1),
        ),
        (
            "never another's",
            vec![(Idle(tenant(2, "t")), "/p"), (Background(tenant(2, "t")), "/p")],
            turn(),
            Start,
        ),
        (
            "never another thread's job",
            vec![(Background(tenant(1, "u")), "/p")],
            turn(),
            Start,
        ),
        (
            "a started spare first",
            vec![(Spare(None), "/p?"), (Spare(None), "/p")],
            turn(),
            reuse(1),
        ),
        ("a stale spare goes", vec![(Spare(None), "/p!")], turn(), evict(0)),
        ("a spare moves", vec![(Spare(None), "/q")], new(), moved(0)),
        (
            "a stale or used one does not",
            vec![(Spare(None), "/q!"), (Idle(tenant(1, "u")), "/q")],
            turn(),
            Start,
        ),
        ("nor one for a spare", vec![(Spare(None), "/q")], Purpose::Spare, Start),
        (
            "a new thread only looks",
            vec![(Leased(tenant(1, "u")), "/p"), (Leased(tenant(1, "v")), "/p")],
            new(),
            reuse(0),
        ),
        (
            "its limit, with one idle",
            vec![(Leased(tenant(1, "u")), "/p"), (Idle(tenant(1, "v")), "/q")],
            turn(),
            evict(1),
        ),
        (
            "its limit, also for a spare",
            vec![
                (Leased(tenant(1, "u")), "/p"),
                (Leased(tenant(1, "v")), "/p"),
                (Spare(None), "/p"),
            ],
            turn(),
            Refuse,
        ),
        (
            "the limit of all",
            vec![
                (others("a"), "/p"),
                (Idle(tenant(3, "b")), "/p"),
                (Idle(tenant(3, "c")), "/p"),
            ],
            turn(),
            evict(1),
        ),
        (
            "which a spare does not force",
            vec![(others("a"), "/p"), (others("b"), "/p"), (Idle(tenant(3, "c")), "/p")],
            Purpose::Spare,
            Refuse,
        ),
    ];
    for (case, states, purpose, expected) in table {
        assert_eq!(
            choose(&slots(Instant::now(), &states), &need(purpose, "/p"), LIMITS),
            expected,
            "{case}"
        );
    }
    let starting = slots(Instant::now(), &[(own(), "/q?"), (own(), "/r?")]);
    assert_eq!(
        choose(
            &starting,
            &Need {
                can_enter: Vec::new(),
                ..need(new(), "/p")
            },
            LIMITS
        ),
        Refuse
    );
}

#[test]
fn what_is_unwanted_as_time_passes() {
    let (start, idle) = (Instant::now(), |client| (SlotState::Idle(tenant(client, "t")), "/p"));
    let spare = (SlotState::Spare(None), "/p");
    let states = [
        idle(9),
        spare.clone(),
        spare.clone(),
        spare,
        idle(1),
        idle(1),
        (SlotState::Background(tenant(9, "t")), "/p"),
        (SlotState::Leased(tenant(9, "t")), "/p"),
    ];
    let after = |seconds| {
        unwanted(
            &slots(start, &states),
            &[ClientId(1)],
            start + Duration::from_secs(seconds),
            LIMITS,
        )
        .iter()
        .map(|id| id.0)
        .collect::<Vec<_>>()
    };
    assert_eq!(
        [after(1), after(20), after(100), after(601)],
        [
            vec![0, 1],
            vec![0, 1, 2, 4],
            vec![0, 1, 2, 4, 5],
            vec![0, 1, 2, 3, 4, 5, 6]
        ]
    );
}

fn need_in(mode: Authority, purpose: Purpose) -> Need {
    let spec = Spec {
        profile: Profile::of_mode(mode),
        ..Spec::default()
    };
    Need {
        spec: Arc::new(spec),
        ..need(purpose, "")
    }
}

fn slot_in(mode: Authority, state: SlotState) -> Slot {
    Slot {
        state,
        has_started: true,
        ..Slot::spare(RuntimeId(0), &need_in(mode, Purpose::Spare), Instant::now())
    }
}

#[test]
fn a_runtime_that_holds_something_of_its_thread_serves_no_other() {
    let chosen = |statefulness, thread| {
        let used = [Slot {
            statefulness,
            ..slot_in(Authority::Ask, SlotState::Idle(tenant(1, "a")))
        }];
        choose(
            &used,
            &need_in(Authority::Ask, Purpose::Turn(tenant(1, thread))),
            LIMITS,
        )
    };
    assert_eq!(chosen(Statefulness::Stateful, "a"), Decision::Reuse(RuntimeId(0)));
    assert_eq!(chosen(Statefulness::Stateful, "b"), Decision::Start);
    assert_eq!(chosen(Statefulness::Stateless, "b"), Decision::Reuse(RuntimeId(0)));
}

#[test]
fn state_is_the_last_to_go_and_outlasts_the_idle_timeout_while_it_is_followed() {
    let start = Instant::now();
    let mut both = slots(
        start,
        &[
            (SlotState::Idle(tenant(1, "a")), "/p"),
            (SlotState::Idle(tenant(1, "b")), "/q"),
        ],
    );
    let turn = need(Purpose::Turn(tenant(1, "c")), "/p");
    both[0].statefulness = Statefulness::Stateful;
    assert_eq!(choose(&both, &turn, LIMITS), Decision::Evict(RuntimeId(1)));
    both[1].statefulness = Statefulness::Stateful;
    assert_eq!(choose(&both, &turn, LIMITS), Decision::Evict(RuntimeId(0)));
    let opening = need(Purpose::NewThread(ClientId(1)), "/p");
    assert_eq!(choose(&both, &opening, LIMITS), Decision::Reuse(RuntimeId(0)));

    both[0].is_followed = true;
    assert_eq!(
        unwanted(&both, &[ClientId(1)], start + LIMITS.idle * 2, LIMITS),
        [RuntimeId(1)]
    );
}
