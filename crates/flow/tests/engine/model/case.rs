//! A random graph and the way to run it, as plain data. Times are in milliseconds.

use fastrand::Rng;

pub(super) const LIMITS: usize = 2;

#[derive(Debug)]
pub(super) struct Case {
    pub(super) seed: u64,
    pub(super) tasks: Vec<Task>,
    pub(super) limits: [usize; LIMITS],
    pub(super) concurrency: Option<usize>,
    pub(super) fail_fast: bool,
    pub(super) cancel_at: Option<u64>,
    pub(super) timeout: Option<u64>,
    pub(super) abort_at: Option<u64>,
    pub(super) drop_at: Option<u64>,
}

#[derive(Clone, Debug)]
pub(super) struct Task {
    pub(super) name: String,
    /// Earlier siblings.
    pub(super) after: Vec<usize>,
    /// An earlier sibling with a body, and whether its output is required.
    pub(super) input: Option<(usize, bool)>,
    pub(super) skipped: bool,
    pub(super) always: bool,
    pub(super) limits: Vec<usize>,
    pub(super) timeout: Option<u64>,
    pub(super) action: Action,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    Body(Body),
    Group(Vec<Task>),
    Subflow(Vec<Task>),
    /// So many items, each running these tasks.
    FanOut(usize, Vec<Task>),
}

#[derive(Clone, Debug)]
pub(super) struct Body {
    /// How long each attempt takes, and how it ends. Only the last may be final.
    pub(super) script: Vec<(u64, Answer)>,
    pub(super) pause: u64,
    pub(super) grace: u64,
    pub(super) attempt_timeout: Option<u64>,
    pub(super) spawned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Answer {
    Done,
    Minor,
    NotReady,
    Severe,
    Panic,
    Skip,
}

fn sometimes<T>(random: &mut Rng, one_in: u8, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (random.u8(..one_in) == 0).then(|| make(random))
}

impl Case {
    pub(super) fn random(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let (is_limited, is_interrupted) = (random.bool(), random.bool());
        let mut moment = |one_in| {
            sometimes(random, one_in, |random| random.u64(..80)).filter(|_| is_interrupted)
        };
        let (cancel_at, timeout, abort_at, drop_at) = (moment(3), moment(4), moment(6), moment(8));
        Self {
            seed,
            tasks: siblings(random, 3, is_limited, is_interrupted),
            limits: [random.usize(1..3), random.usize(1..4)],
            concurrency: sometimes(random, 2, |random| random.usize(1..4)).filter(|_| is_limited),
            fail_fast: is_interrupted && random.u8(..4) == 0,
            cancel_at,
            timeout,
            abort_at,
            drop_at,
        }
    }
}

fn siblings(random: &mut Rng, depth: usize, is_limited: bool, is_interrupted: bool) -> Vec<Task> {
    let mut tasks: Vec<Task> = Vec::new();
    for index in 0..random.usize(..=2 * depth + 2) {
        let action = match sometimes(random, 5, |random| random.u8(..3)).filter(|_| depth > 0) {
            None => Action::Body(body(random, is_interrupted)),
            Some(0) => Action::Group(siblings(random, depth - 1, is_limited, is_interrupted)),
            Some(1) => Action::Subflow(siblings(random, depth - 1, is_limited, is_interrupted)),
            Some(_) => Action::FanOut(
                random.usize(..3),
                siblings(random, depth - 1, is_limited, is_interrupted),
            ),
        };
        let (always, has_body) = (random.u8(..7) == 0, matches!(action, Action::Body(_)));
        let source = random
            .choice(0..index)
            .filter(|&source| has_body && matches!(tasks[source].action, Action::Body(_)));
        tasks.push(Task {
            name: format!("t{index}"),
            after: (0..index).filter(|_| random.u8(..4) == 0).collect(),
            input: source
                .filter(|_| random.bool())
                .map(|source| (source, !always && random.bool())),
            skipped: random.u8(..8) == 0,
            always,
            limits: (0..LIMITS).filter(|_| is_limited && random.u8(..4) == 0).collect(),
            timeout: sometimes(random, 8, |random| random.u64(..40)).filter(|_| is_interrupted),
            action,
        });
    }
    tasks
}

fn body(random: &mut Rng, is_interrupted: bool) -> Body {
    use Answer::*;
    let retries = sometimes(random, 3, |random| random.usize(1..3)).unwrap_or(0);
    let mut answers: Vec<_> =
        (0..retries).map(|_| if random.bool() { Minor } else { NotReady }).collect();
    answers.push(
        [Minor, NotReady, Severe, Panic, Skip].get(random.usize(..30)).copied().unwrap_or(Done),
    );
    Body {
        script: answers
            .into_iter()
            .map(|answer| (random.u64(..4) * random.u64(..6), answer))
            .collect(),
        pause: random.u64(1..8),
        grace: random.u64(..2) * random.u64(..10),
        attempt_timeout: sometimes(random, 8, |random| random.u64(..12)).filter(|_| is_interrupted),
        spawned: random.u8(..5) == 0,
    }
}
