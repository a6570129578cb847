//! The learning rate of each round. Rounds are counted from the first of the model, not of the job.

use super::Settings;
use crate::Result;
use crate::base::option_names::AUTO;
use crate::model::RateSpan;

impl Settings {
    /// The rates of all rounds, in order: those that have been trained, those of `learning_rates`, and the rest.
    fn rate_spans(&self) -> impl Iterator<Item = RateSpan> {
        let (first, usual) = (self.first_round(), self.params.learning_rate);
        let scheduled = (first + 1..).zip(self.params.learning_rates.iter().copied());
        let later = [(first, usual)].into_iter().chain(scheduled).chain([(usize::MAX, usual)]);
        let settled = self.earlier_rates.last().map_or(0, |span| span.end);
        let later = later.filter(move |&(end, _)| end > settled).map(|(end, rate)| RateSpan { end, rate });
        self.earlier_rates.iter().copied().chain(later)
    }

    pub fn learning_rate_of(&self, round: usize) -> f32 {
        self.rate_spans().find(|span| round < span.end).map_or(self.params.learning_rate, |span| span.rate)
    }

    /// The rates of the rounds before `end`, in as few spans as possible.
    pub fn rates_before(&self, end: usize) -> Vec<RateSpan> {
        let mut spans: Vec<RateSpan> = Vec::new();
        for span in self.rate_spans() {
            let span = RateSpan { end: span.end.min(end), ..span };
            if span.end > spans.last().map_or(0, |last| last.end) {
                spans.pop_if(|last| last.rate == span.rate);
                spans.push(span);
            }
        }
        spans
    }

    /// The sum of the learning rates of the rounds before `round`.
    pub fn learning_rate_sum_before(&self, round: usize) -> f64 {
        let mut start = 0;
        let sum_of = |span: RateSpan| {
            (span.end - std::mem::replace(&mut start, span.end)) as f64 * f64::from(span.rate)
        };
        self.rates_before(round).into_iter().map(sum_of).fold(0.0, |sum, part| sum + part)
    }

    /// What a model of so many `rounds` records of its rates, besides `learning_rate`.
    pub fn recorded_rates(&self, rounds: usize) -> Vec<RateSpan> {
        let mut spans = self.rates_before(rounds);
        spans.pop_if(|last| last.rate == self.params.learning_rate);
        spans
    }

    pub(super) fn check_rates(&self) -> Result<()> {
        if self.params.learning_rates.is_empty() {
            return Ok(());
        }
        if self.is_auto {
            bail!(
                Usage,
                "`{AUTO}` chooses the learning rate with the rounds; leave it out, or `learning_rates`"
            );
        }
        if self.params.refreshes() {
            bail!(
                Usage,
                "`process_type=update` keeps each round's rate or takes one `learning_rate`; leave out `learning_rates`"
            );
        }
        Ok(())
    }
}
