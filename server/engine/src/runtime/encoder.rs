//! An encoder's handle and thread. Each pass takes inputs from all the waiting requests in turn.

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread;

use tealight_kernels::Cpu;
use tokio::sync::oneshot;

use super::{Compute, Turn};
use crate::families::{EncoderConfig, Tiling};
use crate::forward::EncoderInput;
use crate::forward::encoder::{Host, Pass, SLICE_ROWS, Scratch};
use crate::pack::EncoderModel;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum EncodeError {
    #[error("input {index} has {tokens} tokens, and must have from 1 to {limit}")]
    Length { index: usize, tokens: usize, limit: usize },
    #[error("input {index} has the token id {id}, which is outside the model's vocabulary")]
    UnknownToken { index: usize, id: u32 },
    #[error("input {index} has {bytes} bytes of pixels, and must have {expected}")]
    Pixels { index: usize, bytes: usize, expected: usize },
    #[error("the model produced values that are not numbers")]
    NotFinite,
    #[error("the model could not be run")]
    Failed,
}

/// Dropping it stops its thread once the waiting requests are done or dropped.
pub struct Encoder {
    inbox: mpsc::Sender<Job>,
    config: EncoderConfig,
}

struct Job {
    inputs: VecDeque<EncoderInput>,
    is_background: bool,
    /// Of the inputs so far. `None` if a pass failed.
    outputs: Option<Vec<Vec<f32>>>,
    reply: oneshot::Sender<Option<Vec<Vec<f32>>>>,
}

impl Encoder {
    /// Starts on threads that other models may share.
    pub fn start_on(compute: Compute, model: EncoderModel) -> io::Result<Self> {
        let ((inbox, arrivals), config) = (mpsc::channel(), model.config().clone());
        thread::Builder::new().name("encoder".into()).spawn(move || serve(&model, &arrivals, &compute))?;
        Ok(Self { inbox, config })
    }

    pub fn config(&self) -> &EncoderConfig {
        &self.config
    }

    /// Each input's [outputs](EncoderConfig::outputs), which do not depend on the other inputs. An embedding is not
    /// yet normalised. Dropping the future stops the work.
    pub async fn encode(&self, inputs: Vec<EncoderInput>) -> Result<Vec<Vec<f32>>, EncodeError> {
        self.encode_with(inputs, false).await
    }

    /// As [`Self::encode`]. Background work runs only while no other waits for this model.
    pub async fn encode_with(
        &self,
        inputs: Vec<EncoderInput>,
        is_background: bool,
    ) -> Result<Vec<Vec<f32>>, EncodeError> {
        for (index, EncoderInput { tokens, pixels, .. }) in inputs.iter().enumerate() {
            let expected = self.config.tiling.as_ref().map_or(0, Tiling::tile_bytes);
            if pixels.len() != expected {
                return Err(EncodeError::Pixels { index, bytes: pixels.len(), expected });
            }
            let limit = self.config.max_tokens;
            if !(1..=limit).contains(&tokens.len()) {
                return Err(EncodeError::Length { index, tokens: tokens.len(), limit });
            }
            if let Some(&id) = tokens.iter().find(|&&id| id as usize >= self.config.body.vocab_size) {
                return Err(EncodeError::UnknownToken { index, id });
            }
        }
        if inputs.is_empty() {
            return Ok(Vec::new());
        }
        let (reply, outcome) = oneshot::channel();
        self.inbox.send(Job { inputs: inputs.into(), is_background, outputs: Some(Vec::new()), reply }).ok();
        let outputs = outcome.await.ok().flatten().ok_or(EncodeError::Failed)?;
        if outputs.iter().flatten().all(|value| value.is_finite()) {
            Ok(outputs)
        } else {
            Err(EncodeError::NotFinite)
        }
    }
}

fn serve(model: &EncoderModel, arrivals: &mpsc::Receiver<Job>, compute: &Compute) {
    let mut scratch = Scratch::default();
    while let Ok(first) = arrivals.recv() {
        let (mut jobs, mut turn) = (vec![first], compute.turn());
        loop {
            jobs.extend(arrivals.try_iter());
            jobs.retain(|job| !job.reply.is_closed());
            if jobs.is_empty() {
                break;
            }
            step(model, &mut jobs, &mut turn, &mut scratch);
        }
    }
}

fn step(model: &EncoderModel, jobs: &mut Vec<Job>, turn: &mut Turn, scratch: &mut Scratch) {
    let Picked { inputs, owners, next_first } = pick(jobs);
    let mut host = Shift { turn, jobs, owners: &owners };
    let outputs = catch_unwind(AssertUnwindSafe(|| Pass::new(model, &mut host, scratch, None).run(&inputs)));
    let (outputs, width) = (outputs.ok().and_then(Result::ok), model.config().outputs());
    for (index, &owner) in owners.iter().enumerate() {
        match (&mut jobs[owner].outputs, &outputs) {
            (Some(own), Some(outputs)) => own.push(outputs[index * width..][..width].to_vec()),
            (own, _) => *own = None,
        }
    }
    jobs.rotate_left(next_first);
    for job in jobs.extract_if(.., |job| job.inputs.is_empty() || job.outputs.is_none()) {
        job.reply.send(job.outputs).ok();
    }
}

#[derive(Default)]
struct Picked {
    inputs: Vec<EncoderInput>,
    /// For each input, its job.
    owners: Vec<usize>,
    /// The job whose input did not fit.
    next_first: usize,
}

/// Takes an input from each job in turn, until a slice is full. A longer input is a pass by itself.
fn pick(jobs: &mut [Job]) -> Picked {
    let is_background = jobs.iter().all(|job| job.is_background);
    let mut turns =
        VecDeque::from_iter((0..jobs.len()).filter(|&job| jobs[job].is_background == is_background));
    let (mut picked, mut rows) = (Picked::default(), 0);
    while let Some(job) = turns.pop_front() {
        let Some(next) = jobs[job].inputs.front() else { continue };
        rows += next.tokens.len();
        if rows > SLICE_ROWS && !picked.inputs.is_empty() {
            return Picked { next_first: job, ..picked };
        }
        picked.inputs.extend(jobs[job].inputs.pop_front());
        picked.owners.push(job);
        turns.push_back(job);
    }
    picked
}

/// A pass's hold on the threads.
struct Shift<'a, 'compute> {
    turn: &'a mut Turn<'compute>,
    jobs: &'a [Job],
    owners: &'a [usize],
}

impl Host for Shift<'_, '_> {
    fn cpu(&mut self) -> &mut Cpu {
        &mut self.turn.cpu
    }

    fn pause(&mut self) -> candle_core::Result<()> {
        if self.owners.iter().all(|&job| self.jobs[job].reply.is_closed()) {
            return Err(candle_core::Error::msg("nobody waits for it"));
        }
        self.turn.offer();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(lengths: &[usize], is_background: bool) -> Job {
        let inputs = lengths.iter().map(|&length| EncoderInput::new(vec![0; length])).collect();
        Job { inputs, is_background, outputs: Some(Vec::new()), reply: oneshot::channel().0 }
    }

    #[test]
    fn requests_take_turns_and_background_ones_wait() {
        let quarter = SLICE_ROWS / 4;
        let mut jobs = [
            job(&[1; 9], true),
            job(&[quarter; 9], false),
            job(&[quarter], false),
            job(&[quarter; 2], false),
        ];
        let picked = pick(&mut jobs);
        assert_eq!((picked.owners, picked.next_first), (vec![1, 2, 3, 1], 3));
        assert_eq!(pick(&mut jobs[..1]).owners, [0; 9]);
        assert_eq!(pick(&mut [job(&[SLICE_ROWS + 1], false), job(&[1], false)]).owners, [0]);
    }
}
