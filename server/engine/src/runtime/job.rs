//! One request's way from logits to events: scoring, sampling, checking drafts, and ending.

use std::time::{Duration, Instant};

use super::outbox::Outbox;
use super::request::{Event, Events, Finish, FinishReason, Prefill, Request};
use crate::forward::{HeadPass, Logits, PlacedTile};
use crate::sample::{Drafter, GenerationError, Grammar, Sampler, Scores, score};
use crate::schedule::{Entry, Group, Sequence};

/// A slow grammar gets no further through a draft or a forced run than this allows, since other streams wait. It is not tuned.
const DRAFT_PATIENCE: Duration = Duration::from_millis(50);

pub(crate) struct Job {
    pub outbox: Outbox,
    pub holds_place: bool,
    pub deadline: Option<Instant>,
    prompt_len: usize,
    max_tokens: usize,
    min_tokens: usize,
    stop_tokens: Vec<u32>,
    top_logprobs: Option<usize>,
    candidates: Vec<u32>,
    prompt_top_logprobs: usize,
    grammar: Option<Grammar>,
    sampler: Sampler,
    drafter: Drafter,
    submitted: Instant,
    started: Option<Instant>,
    /// Whether the draft came from the drafter, not from the grammar.
    guessed: bool,
    outcome: Option<Result<FinishReason, GenerationError>>,
}

impl Job {
    pub fn entry(
        request: Request,
        tiles: Vec<PlacedTile>,
        group: Group,
        holds_place: bool,
    ) -> (Entry<Self>, Events) {
        let (outbox, receiver) = Outbox::new(request.token_interval);
        let prompt_len = request.prompt.len();
        let job = Self {
            outbox,
            holds_place,
            prompt_len,
            max_tokens: request.max_tokens,
            min_tokens: request.min_tokens,
            stop_tokens: request.stop_tokens,
            top_logprobs: request.top_logprobs,
            candidates: request.candidates,
            prompt_top_logprobs: request.score_prompt.map_or(0, |scoring| scoring.top_logprobs),
            deadline: request.deadline,
            grammar: request.grammar,
            sampler: Sampler::new(request.sampling, &request.prompt),
            drafter: Drafter::new(&request.prompt, &request.prediction),
            submitted: Instant::now(),
            started: None,
            guessed: false,
            outcome: None,
        };
        let next_scored =
            request.score_prompt.map(|scoring| scoring.from.max(1)).filter(|&from| from < prompt_len);
        let mut sequence =
            Sequence::new(request.prompt, tiles, group, request.cache_salt.as_deref(), next_scored);
        sequence.mark_turns(&job.stop_tokens);
        (Entry { sequence, job }, receiver)
    }

    /// The most tokens that the sequence can come to have.
    pub fn full_len(&self) -> usize {
        self.prompt_len + self.max_tokens
    }

    pub fn start(&mut self, now: Instant) {
        self.started.get_or_insert(now);
    }

    /// Scores need all the logits. A draft's later rows may allow any number of tokens.
    pub fn head_pass(&mut self, sequence: &Sequence) -> HeadPass {
        if self.top_logprobs.is_some() || sequence.next_scored.is_some() || !self.sampler.takes_bounds() {
            HeadPass::Whole
        } else if sequence.draft.is_empty() && self.grammar.as_mut().is_some_and(Grammar::allows_few) {
            HeadPass::Nothing
        } else {
            HeadPass::HighBits
        }
    }

    pub fn fail(&mut self, error: GenerationError) {
        self.outcome.get_or_insert(Err(error));
    }

    /// Whether it has ended, run out of time, or lost its reader.
    pub fn is_over(&mut self, now: Instant) -> bool {
        if self.deadline.is_some_and(|deadline| deadline <= now) {
            self.outcome.get_or_insert(Ok(FinishReason::Deadline));
        }
        self.outcome.is_some() || !self.outbox.has_reader()
    }

    pub fn send_last_event(mut self) {
        let (accepted_prediction_tokens, rejected_prediction_tokens) = self.drafter.prediction_usage();
        match self.outcome.take() {
            Some(Ok(reason)) => {
                self.outbox.send(Event::Finished(Finish {
                    reason,
                    accepted_prediction_tokens,
                    rejected_prediction_tokens,
                }));
            }
            Some(Err(error)) => self.outbox.send(Event::Failed(error)),
            None => {}
        }
    }

    /// The tokens that the grammar forces, if they need scores, or else guessed ones.
    pub fn draft(&mut self, sequence: &Sequence, max_forced: usize, max_guesses: usize) -> Vec<u32> {
        let room = self.full_len().saturating_sub(sequence.tokens.len() + 1);
        let grammar = self.grammar.as_mut().filter(|_| max_forced > 0 && self.top_logprobs.is_some());
        let forced = grammar.map(Grammar::forced_tokens).unwrap_or_default();
        self.guessed = forced.is_empty();
        let mut draft = if self.guessed { self.drafter.draft(max_guesses) } else { forced };
        draft.truncate(room.min(max_forced));
        draft
    }

    /// How many tokens of the step's draft were right, if they were guesses.
    pub fn settle_draft(&mut self, sequence: &Sequence) -> Option<usize> {
        let accepted = sequence.valid_end() - sequence.step().start - 1;
        self.guessed.then_some(accepted).inspect(|&accepted| self.drafter.learn(accepted))
    }

    /// Takes the logits of consecutive positions, from `first_position` on.
    pub fn observe<'a>(
        &mut self,
        sequence: &mut Sequence,
        first_position: usize,
        rows: impl Iterator<Item = Logits<'a>>,
    ) {
        let (mut prompt_scores, start) = (Vec::new(), Instant::now());
        for (next, logits) in (first_position + 1..).zip(rows) {
            if self.outcome.is_some() || !sequence.draft.is_empty() && next > sequence.valid_end() {
                break;
            }
            if !logits.set.sum(logits.values).is_finite() {
                return self.fail(GenerationError::NotANumber);
            }
            if next < self.prompt_len {
                let (token, top) = (sequence.tokens[next], self.prompt_top_logprobs);
                prompt_scores.push(score(logits.set, logits.values, token, top, &[]));
                sequence.next_scored = Some(next + 1).filter(|&next| next < self.prompt_len);
                continue;
            }
            // A forced token has taken this place.
            if next < sequence.tokens.len() {
                continue;
            }
            self.send_prompt_scores(&mut prompt_scores);
            if next == self.prompt_len {
                self.send_prefilled(sequence);
            }
            let vocab_size = logits.values.len();
            self.outcome = self.generate(sequence, logits).transpose();
            self.take_forced(sequence, vocab_size, start);
            if start.elapsed() > DRAFT_PATIENCE {
                break;
            }
        }
        self.send_prompt_scores(&mut prompt_scores);
    }

    /// A token that has no rival needs no logits, unless it is to be scored. The model reads such tokens as it reads
    /// a prompt, and never sees those that end the answer.
    fn take_forced(&mut self, sequence: &mut Sequence, vocab_size: usize, start: Instant) {
        while self.outcome.is_none()
            && self.top_logprobs.is_none()
            && start.elapsed() < DRAFT_PATIENCE
            && let Some(id) = self.grammar.as_mut().and_then(Grammar::only_token)
            && (id as usize) < vocab_size
            && !(self.sampler.bans(id) || self.held_back(sequence).contains(&id))
        {
            self.outcome = self.add(sequence, id, None).transpose();
        }
    }

    /// The stop tokens, while the answer is too short for them.
    fn held_back(&self, sequence: &Sequence) -> &[u32] {
        if sequence.tokens.len() - self.prompt_len < self.min_tokens { &self.stop_tokens } else { &[] }
    }

    fn send_prompt_scores(&mut self, scores: &mut Vec<Scores>) {
        if !scores.is_empty() {
            self.outbox.send(Event::PromptScores(std::mem::take(scores)));
        }
    }

    fn send_prefilled(&mut self, sequence: &Sequence) {
        let started = self.started.unwrap_or(self.submitted);
        self.outbox.send(Event::Prefilled(Prefill {
            cached_tokens: sequence.cached_tokens.unwrap_or(0),
            queued: started - self.submitted,
            duration: started.elapsed(),
        }));
    }

    /// Draws one token, and says whether that ends the answer.
    fn generate(
        &mut self,
        sequence: &mut Sequence,
        logits: Logits,
    ) -> Result<Option<FinishReason>, GenerationError> {
        if self.max_tokens == 0 {
            return Ok(Some(FinishReason::Length));
        }
        // Sampling uses up the logits.
        let to_score = self.top_logprobs.map(|top| (logits.values.to_vec(), top));
        self.held_back(sequence).iter().for_each(|&token| logits.values[token as usize] = f32::NEG_INFINITY);
        if let Some(grammar) = &mut self.grammar {
            grammar.mask(logits.values)?;
        }
        let (set, id) = (logits.set, self.sampler.draw(logits, sequence.tokens.len())?);
        let scores = to_score.map(|(raw_logits, top)| score(set, &raw_logits, id, top, &self.candidates));
        self.add(sequence, id, scores)
    }

    fn add(
        &mut self,
        sequence: &mut Sequence,
        id: u32,
        scores: Option<Scores>,
    ) -> Result<Option<FinishReason>, GenerationError> {
        sequence.tokens.push(id);
        self.sampler.record(id);
        self.drafter.record(id);
        self.outbox.hold(Event::Token { id, scores });

        let mut stopped = self.stop_tokens.contains(&id);
        if let Some(grammar) = self.grammar.as_mut().filter(|_| !stopped) {
            grammar.accept(id)?;
            stopped = grammar.is_done();
        }
        Ok(stopped
            .then_some(FinishReason::Stop)
            .or((sequence.tokens.len() == self.full_len()).then_some(FinishReason::Length)))
    }
}
