//! The scheduler and the page pool against a pretend model, whose cache entry for a token is a
//! digest of everything up to it. So is each page of its state. A wrong page, a stale draft or a bad prefix then
//! shows at once.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;
use crate::forward::{PlacedTile, Tile};

const LIMITS: Limits = Limits {
    running: 4,
    prefill_rows: 24,
    state_pages: 0,
    short_context: usize::MAX,
    work_per_position: 0.05,
    work_alone: 60.0,
    work_beside_streams: 12.0,
    work_before_deadline: f64::INFINITY,
    work_per_second: 100.0,
};
const END_OF_TURN: u32 = 1000;
const LONGEST: usize = 6 * PAGE_TOKENS;

#[derive(Clone, Debug)]
struct Script {
    arrives_at: usize,
    leaves_at: Option<usize>,
    salt: Option<u8>,
    /// Prompts are zeros up to here, so that they share prefixes.
    common: usize,
    rest: Vec<u32>,
    output: usize,
    drafts: Vec<u32>,
    is_background: bool,
    /// How many tokens follow each drawn one with no logits.
    forced: usize,
}

impl Script {
    fn prompt(&self) -> Vec<u32> {
        [vec![0; self.common], self.rest.clone()].concat()
    }

    fn digest(&self, tokens: &[u32]) -> u64 {
        let start = self.salt.map_or(1, |salt| u64::from(salt) + 2);
        tokens.iter().fold(start, |digest, &token| {
            (digest ^ u64::from(token)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(9)
        })
    }

    fn is_complete(&self, sequence: &Sequence) -> bool {
        sequence.tokens.len() == self.prompt().len() + self.output
    }
}

fn script() -> impl Strategy<Value = Script> {
    let timing =
        (0..30usize, proptest::option::weighted(0.2, 0..60usize), proptest::option::weighted(0.2, 0..2u8));
    (timing, 0..50usize, vec(0..2u32, 1..10), 1..38usize, vec(0..2u32, 0..5), any::<bool>(), 0..4usize)
        .prop_map(|((arrives_at, leaves_at, salt), common, rest, output, drafts, is_background, forced)| {
            Script { arrives_at, leaves_at, salt, common, rest, output, drafts, is_background, forced }
        })
}

/// Writes the step's rows, checks all that they would attend to and the state that they start from, and samples.
fn compute(
    memory: &mut HashMap<(u32, usize), u64>,
    Entry { sequence, job }: &mut Entry<Script>,
    limits: Limits,
) {
    if sequence.step().is_empty() {
        return;
    }
    let fed: Vec<u32> =
        sequence.tokens[..sequence.computed].iter().copied().chain(sequence.fed().concat()).collect();
    assert_eq!(fed.len(), sequence.step().end);
    assert!(
        if sequence.is_long { sequence.tokens.len() } else { fed.len() }.gt(&limits.short_context)
            == sequence.is_long
    );
    let is_long = sequence.is_long;
    let digest = |end: usize| job.digest(&fed[..end]) ^ u64::from(is_long);
    let slot = |position: usize| (sequence.pages[position / PAGE_TOKENS], position % PAGE_TOKENS);
    for position in sequence.step() {
        memory.insert(slot(position), digest(position + 1));
    }
    for position in 0..fed.len() {
        assert_eq!(memory.get(&slot(position)), Some(&digest(position + 1)), "at {position}");
    }
    for position in sequence.step() {
        let tokens = if sequence.tokens == fed[..=position] { 1 + job.forced } else { 0 };
        for _ in 0..tokens {
            if !job.is_complete(sequence) {
                sequence.tokens.push((job.digest(&sequence.tokens) >> 20) as u32 % 2);
            }
        }
    }

    let reached = sequence.right_guesses();
    assert_eq!(reached.pages.len(), limits.state_pages);
    for (index, &page) in (0..).zip(reached.pages).filter(|_| sequence.computed > 0) {
        assert_eq!(memory.get(&(page, 0)), Some(&digest(sequence.computed).wrapping_add(index)));
    }
    let snapshots = reached.snapshots.iter().map(|snapshot| (snapshot.position, &snapshot.pages[..]));
    for (end, pages) in snapshots.chain([(reached.positions.end, reached.pages)]) {
        let value = if end <= reached.positions.end { digest(end) } else { 0 };
        memory.extend((0..).zip(pages).map(|(index, &page)| ((page, 0), value.wrapping_add(index))));
    }
}

fn resize(scheduler: &mut Scheduler<Script>, memory: &mut HashMap<(u32, usize), u64>, pages: usize) {
    copy_pages(memory, scheduler.resize(pages));
    memory.retain(|&(page, _), _| (page as usize) < pages);
}

fn copy_pages(memory: &mut HashMap<(u32, usize), u64>, copies: impl IntoIterator<Item = (u32, u32)>) {
    for (from, to) in copies {
        for slot in 0..PAGE_TOKENS {
            memory.insert((to, slot), memory.get(&(from, slot)).copied().unwrap_or(0));
        }
    }
}

fn group(number: u64) -> Group {
    Group { is_background: false, number }
}

fn check_plan(scheduler: &Scheduler<Script>) {
    let sequences = || scheduler.running.iter().map(|entry| &entry.sequence);
    let mut held: HashSet<u32> = sequences().flat_map(|sequence| sequence.pages.clone()).collect();
    for state in sequences().map(|sequence| &sequence.state) {
        let mut pages = state.snapshots.iter().flat_map(|snapshot| &snapshot.pages).chain(&state.pages);
        assert!(pages.all(|&page| held.insert(page)), "a state's page has another use");
    }
    assert_eq!(held.len(), scheduler.pool.held());
    assert!(held.iter().all(|&page| (page as usize) < scheduler.pool.capacity()));
    assert!(scheduler.waiting.iter().all(|entry| entry.sequence.pages.is_empty()));
    assert!(scheduler.running.len() <= LIMITS.running);
    assert!(scheduler.running.is_sorted_by_key(|entry| entry.sequence.rank));

    let prefill: usize =
        sequences().filter(|sequence| !sequence.is_decoding()).map(|sequence| sequence.scheduled).sum();
    let has_foreground = sequences().any(|sequence| !sequence.is_background());
    for sequence in sequences() {
        if has_foreground && sequence.is_background() {
            assert_eq!(sequence.scheduled, 0, "a batch held up a request");
        } else {
            assert!(!sequence.is_decoding() || sequence.scheduled > 0, "a stream was stalled");
        }
    }
    let has_stream = sequences().any(Sequence::is_stream);
    assert!(prefill <= if has_stream { LIMITS.work_beside_streams as usize } else { LIMITS.prefill_rows });
    let is_planned = sequences().any(|sequence| sequence.scheduled > 0);
    assert!(scheduler.is_idle() || is_planned, "there is work, and none was planned");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_sequence_reads_its_own_past_and_ends(scripts in vec(script(), 1..10), spare_pages in vec(0..24usize, 1..5), state_pages in 0..4usize, short_context in 20..2 * LONGEST) {
        let limits = Limits { state_pages, short_context, ..LIMITS };
        let mut scheduler = Scheduler::new(PagePool::new(0), limits);
        let (mut memory, mut ended) = (HashMap::new(), 0);
        for step in 0..2000 {
            resize(&mut scheduler, &mut memory, LONGEST / PAGE_TOKENS + state_pages + spare_pages[step / 7 % spare_pages.len()]);
            for script in scripts.iter().filter(|script| script.arrives_at == step) {
                let group = Group { is_background: script.is_background, number: step as u64 / 8 * 2 + u64::from(script.is_background) };
                let mut sequence = Sequence::new(script.prompt(), Vec::new(), group, script.salt.map(|salt| salt.to_string()).as_deref(), None);
                sequence.mark_turns(&[1]);
                scheduler.waiting.push_back(Entry { sequence, job: script.clone() });
            }
            for Entry { sequence, job } in scheduler.running.iter_mut().filter(|entry| entry.sequence.is_decoding()) {
                sequence.draft.clone_from(&job.drafts);
            }
            scheduler.plan();
            check_plan(&scheduler);
            copy_pages(&mut memory, scheduler.copies.drain(..));
            scheduler.running.iter_mut().for_each(|entry| compute(&mut memory, entry, limits));
            scheduler.commit();
            let left = |job: &Script| job.leaves_at.is_some_and(|leaves_at| leaves_at <= step);
            ended += scheduler.remove(|entry| left(&entry.job) || entry.job.is_complete(&entry.sequence)).len();
        }
        prop_assert_eq!((ended, scheduler.pool.held()), (scripts.len(), 0));
    }
}

#[test]
fn the_longest_unused_tail_is_evicted_first() {
    let mut pool = PagePool::new(3);
    let pages: Vec<u32> = (0..3).filter_map(|_| pool.allocate()).collect();
    let hashes = [[1; 32], [2; 32], [3; 32]];
    pages.iter().zip(hashes).for_each(|(&page, hash)| pool.publish(page, hash));
    pool.release(pages.iter().copied());
    assert_eq!(pool.allocate(), Some(pages[2]));
    assert_eq!(pool.find(hashes), pages[..2]);
}

#[test]
fn a_short_prompt_passes_a_long_one_and_its_twin() {
    let mut scheduler = Scheduler::new(PagePool::new(40), LIMITS);
    for tokens in [vec![0; 200], vec![0; 200], vec![1; 5]] {
        scheduler
            .waiting
            .push_back(Entry { sequence: Sequence::new(tokens, Vec::new(), group(0), None, None), job: () });
    }
    scheduler.plan();
    let steps: Vec<_> = scheduler.running.iter().map(|entry| entry.sequence.step()).collect();
    assert_eq!((steps, scheduler.waiting.len()), (vec![0..19, 0..5], 1));
}

/// Submits prompts of these lengths, which share nothing, and runs a step. Returns the groups that run.
fn step_with(scheduler: &mut Scheduler<()>, number: u64, lengths: &[usize]) -> Vec<u64> {
    for (index, &length) in lengths.iter().enumerate() {
        let sequence = Sequence::new(
            vec![0; length],
            Vec::new(),
            group(number),
            Some(&format!("{number} {index}")),
            None,
        );
        scheduler.waiting.push_back(Entry { sequence, job: () });
    }
    scheduler.plan();
    scheduler.commit();
    scheduler.running.iter().map(|entry| entry.sequence.rank.group).collect()
}

#[test]
fn a_group_with_many_sequences_shares_the_slots() {
    let mut scheduler = Scheduler::new(PagePool::new(100), LIMITS);
    assert_eq!(step_with(&mut scheduler, 0, &[50; 9]), [0; 4]);
    assert_eq!(step_with(&mut scheduler, 1, &[50]), [0, 1, 0, 0]);
    assert_eq!(step_with(&mut scheduler, 2, &[50; 9]), [0, 1, 2, 0]);
    assert_eq!((step_with(&mut scheduler, 3, &[]), scheduler.preemptions), (vec![0, 1, 2, 0], 2));
}

#[test]
fn a_group_with_many_sequences_shares_the_pages() {
    let mut scheduler = Scheduler::new(PagePool::new(22), LIMITS);
    assert_eq!(step_with(&mut scheduler, 0, &[10 * PAGE_TOKENS; 3]), [0, 0]);
    assert_eq!(step_with(&mut scheduler, 1, &[5 * PAGE_TOKENS]), [0, 1]);
}

#[test]
fn a_prompt_that_waits_for_pages_lets_others_pass_until_its_turn() {
    let mut scheduler = Scheduler::new(PagePool::new(22), LIMITS);
    step_with(&mut scheduler, 0, &[10 * PAGE_TOKENS]);
    assert_eq!(step_with(&mut scheduler, 1, &[20 * PAGE_TOKENS]), [0]);
    assert_eq!(step_with(&mut scheduler, 2, &[5 * PAGE_TOKENS]), [0, 2]);
    scheduler.remove(|entry| entry.sequence.rank.group == 0);
    assert_eq!(step_with(&mut scheduler, 3, &[]), [1]);
}

/// Reads a whole prompt, and gives the position at which its computing began.
fn first_computed(scheduler: &mut Scheduler<()>, is_background: bool, tokens: Vec<u32>) -> usize {
    let mut sequence = Sequence::new(tokens, Vec::new(), Group { is_background, number: 0 }, None, None);
    sequence.mark_turns(&[END_OF_TURN]);
    read_whole(scheduler, sequence)
}

fn read_whole(scheduler: &mut Scheduler<()>, sequence: Sequence) -> usize {
    scheduler.waiting.push_back(Entry { sequence, job: () });
    scheduler.plan();
    let first = scheduler.running[0].sequence.computed;
    while !scheduler.is_idle() {
        scheduler.commit();
        scheduler.remove(|entry| entry.sequence.computed == entry.sequence.tokens.len());
        scheduler.plan();
    }
    first
}

#[test]
fn only_a_batchs_lines_share_part_of_a_page() {
    let prompt = |own: u32| [vec![0; 27], vec![own; 30]].concat();
    for (earlier, later, shared) in
        [(true, true, 27), (true, false, 16), (false, true, 16), (false, false, 16)]
    {
        let mut scheduler = Scheduler::new(PagePool::new(100), LIMITS);
        first_computed(&mut scheduler, earlier, prompt(1));
        assert_eq!(first_computed(&mut scheduler, later, prompt(2)), shared);
    }
}

#[test]
fn lines_share_no_part_of_a_page_in_which_an_image_starts() {
    let tile = |value| vec![PlacedTile { positions: 20..24, tile: Tile::new(vec![value]) }];
    for (earlier, later) in [(tile(1.0), tile(2.0)), (tile(1.0), Vec::new()), (Vec::new(), tile(1.0))] {
        let mut scheduler = Scheduler::new(PagePool::new(100), LIMITS);
        let [_, shared] = [(earlier, 1), (later, 2)].map(|(tiles, own)| {
            let (tokens, group) =
                ([vec![0; 27], vec![own; 30]].concat(), Group { is_background: true, number: 0 });
            read_whole(&mut scheduler, Sequence::new(tokens, tiles, group, None, None))
        });
        assert_eq!(shared, 16);
    }
}

#[test]
fn a_long_batch_neither_fills_the_cache_nor_drives_out_a_prefix() {
    let mut scheduler = Scheduler::new(PagePool::new(80), LIMITS);
    first_computed(&mut scheduler, false, vec![9; 33]);
    for line in 1..200 {
        let first = first_computed(&mut scheduler, true, [vec![0; 32], vec![line; 33]].concat());
        assert_eq!(first, if line == 1 { 0 } else { 32 });
    }
    assert!(scheduler.pool.touched() <= 20, "{}", scheduler.pool.touched());
    assert_eq!(first_computed(&mut scheduler, false, vec![9; 33]), 32);
}

#[test]
fn a_step_shrinks_to_end_by_a_deadline() {
    let limits = Limits { prefill_rows: 192, work_per_position: 0.0, work_alone: 1000.0, ..LIMITS };
    for (time_left, rows) in [(None, 192), (Some(Duration::from_millis(500)), 50), (Some(Duration::ZERO), 24)]
    {
        let mut scheduler = Scheduler::new(PagePool::new(100), limits);
        scheduler.limits.end_within(time_left);
        step_with(&mut scheduler, 0, &[500]);
        assert_eq!(scheduler.running[0].sequence.computed, rows);
    }
}

#[test]
fn a_state_is_resumed_after_the_system_prompt_the_last_turn_and_where_prompts_have_parted() {
    let mut scheduler = Scheduler::new(PagePool::new(200), Limits { state_pages: 5, ..LIMITS });
    let turn = |token: u32, len: usize| [vec![token; len], vec![END_OF_TURN]].concat();
    let mut first =
        |turns: &[Vec<u32>]| first_computed(&mut scheduler, false, [turns.concat(), vec![7; 4]].concat());
    assert_eq!(first(&[turn(0, 40), turn(1, 100)]), 0);
    assert_eq!(first(&[turn(0, 40), turn(2, 100)]), 32);
    assert_eq!(first(&[turn(0, 40), turn(1, 100), turn(3, 50), turn(4, 20)]), 128);
    let about_a_document = |question| [turn(0, 40), vec![1; 60], turn(question, 50)];
    assert_eq!([5, 6].map(|question| first(&about_a_document(question))), [32, 96]);
}

#[test]
fn a_later_snapshot_does_not_drive_out_the_system_prompts() {
    let mut scheduler = Scheduler::new(PagePool::new(60), Limits { state_pages: 20, ..LIMITS });
    for question in 1..5 {
        let tokens = [vec![0; 40], vec![END_OF_TURN], vec![question; 50], vec![END_OF_TURN, 7]].concat();
        assert_eq!(first_computed(&mut scheduler, false, tokens), if question == 1 { 0 } else { 32 });
    }
}

#[test]
fn choices_share_one_prefill_where_only_two_states_fit() {
    let mut scheduler = Scheduler::new(PagePool::new(60), Limits { state_pages: 20, ..LIMITS });
    let tokens = [vec![0; 40], vec![END_OF_TURN], vec![1; 150], vec![END_OF_TURN, 7]].concat();
    for _ in 0..3 {
        let mut sequence = Sequence::new(tokens.clone(), Vec::new(), group(0), None, None);
        sequence.mark_turns(&[END_OF_TURN]);
        scheduler.waiting.push_back(Entry { sequence, job: () });
    }
    let mut computed = 0;
    while !scheduler.is_idle() {
        scheduler.plan();
        computed += scheduler.running.iter().map(|entry| entry.sequence.scheduled).sum::<usize>();
        scheduler.commit();
        scheduler.remove(|entry| entry.sequence.computed == entry.sequence.tokens.len());
    }
    assert_eq!(computed, tokens.len() + 2);
}
