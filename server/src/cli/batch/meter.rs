//! Shows how a job is going: a bar on a terminal, log lines elsewhere, and a report at the end.

use std::time::{Duration, Instant};

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};

use crate::tasks::batch::{Job, Progress, Summary};

const LOG_INTERVAL: Duration = Duration::from_secs(10);
/// Enough to show a mistake that every line has.
const FAILURES_SHOWN: u64 = 3;

pub struct Meter {
    bar: ProgressBar,
    started: Instant,
    logged: Instant,
    /// By this run.
    answered: u64,
    failed: u64,
}

impl Meter {
    pub fn new() -> Self {
        let (bar, now) = (ProgressBar::hidden(), Instant::now());
        Self { bar, started: now, logged: now, answered: 0, failed: 0 }
    }

    pub fn show(&mut self, progress: Progress) {
        match progress {
            Progress::Planned { requests } => {
                let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} lines{msg}");
                let bar = ProgressBar::new(requests).with_style(style.expect("the template is valid"));
                *self = Self { bar, ..Self::new() };
                self.bar.tick();
            }
            Progress::Found => self.bar.inc(1),
            Progress::Answered(entry) => {
                self.answered += 1;
                self.failed += u64::from(entry.failure.is_some());
                if let Some(cause) = entry.failure.as_ref().filter(|_| self.failed <= FAILURES_SHOWN) {
                    self.bar.suspend(|| tracing::warn!("line {} failed: {cause:?}", entry.line));
                }
                self.bar.inc(1);
                self.show_pace();
            }
        }
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }

    pub fn report(&self, job: &Job, Summary { requests, tally }: &Summary) -> String {
        let [requests, completed, failed, earlier] =
            [*requests, tally.completed, tally.failed, tally.lines().saturating_sub(self.answered)]
                .map(HumanCount);
        let [input, cached, output] =
            [tally.usage.input_tokens, tally.usage.cached_tokens, tally.usage.output_tokens].map(HumanCount);
        let (seconds, rate) = (self.started.elapsed().as_secs_f64(), self.rate());
        let resumed =
            if earlier.0 > 0 { format!(", after {earlier} lines in earlier runs") } else { String::new() };
        format!(
            "Answered  {completed} of {requests}, in {}\n\
             Failed    {failed}, in {}\n\
             Tokens    {input} in ({cached} cached), {output} out\n\
             Time      {seconds:.1} s, at {rate:.1} lines/s{resumed}\n",
            job.output(),
            job.errors(),
        )
    }

    fn show_pace(&mut self) {
        let (done, all) = (self.bar.position(), self.bar.length().unwrap_or_default());
        let left = self.started.elapsed().mul_f64(all.saturating_sub(done) as f64 / self.answered as f64);
        let pace =
            format!(", {:.1} a second, {} failed, {} left", self.rate(), self.failed, HumanDuration(left));
        if self.bar.is_hidden() && self.logged.elapsed() >= LOG_INTERVAL {
            self.logged = Instant::now();
            tracing::info!("{done}/{all} lines{pace}");
        }
        self.bar.set_message(pace);
    }

    fn rate(&self) -> f64 {
        self.answered as f64 / self.started.elapsed().as_secs_f64()
    }
}
