//! Carries out a plan. Parts travel together, except those that must see the ones before them finished.

use std::mem;

use super::answers::{Answers, Outcome};
use super::moves::{self, End};
use super::plan::{Plan, Step, StepKind};
use super::rename::{self, RenameWay};
use super::sender::{Part, Sender};
use super::{Client, SendOptions, merge};
use crate::command::{Access, Batch, Move, Timeout, Words};
use crate::resp::{ErrorCode, encode};
use crate::routing::Place;
use crate::system::signals::HeldSignals;
use crate::transport::Claim;

pub struct Run<'a> {
    pub client: &'a Client,
    pub batch: &'a Batch,
    pub options: SendOptions<'a>,
    /// Has one outcome for each part that has been dealt with, until they are merged.
    pub answers: &'a mut Answers,
}

impl<'a> Run<'a> {
    #[inline]
    pub fn finish(mut self, plan: &mut Plan) {
        self.answers.last_place = plan.last_place;
        // From the start, or a signal during the commands before a blocking one would not end its wait.
        let signals = plan.steps.iter().any(|step| matches!(step.kind, StepKind::Block(_))).then(HeldSignals::hold);
        let mut sent = 0;
        for step in plan.steps.iter().filter(|step| runs_alone(step)) {
            self.send(
                Sender { personalizes: plan.personalizes, ..self.sender() },
                &mut plan.parts[sent..step.parts.start],
            );
            let part = &mut plan.parts[step.parts.start];
            match (&step.kind, &signals) {
                (StepKind::Block(timeout_at), Some(signals)) => {
                    self.block(step.requests.start, *timeout_at, part.place, signals)
                }
                (StepKind::Across(kind, to), _) => self.move_across(step.requests.start, *kind, [part.place, *to]),
                (StepKind::Transaction(Some(pin)), _) => {
                    let sender =
                        Sender { claim: Claim::Pinned(pin.id()), personalizes: plan.personalizes, ..self.sender() };
                    self.send(sender, std::slice::from_mut(part));
                }
                _ => {}
            }
            sent = step.parts.end;
        }
        self.send(Sender { personalizes: plan.personalizes, ..self.sender() }, &mut plan.parts[sent..]);
        if !plan.steps.is_empty() {
            self.send_substitutes(plan);
            self.merge(plan);
        }
    }

    pub(super) fn sender(&self) -> Sender<'a> {
        let sender = Sender::new(self.client.topology.router(), self.client.lookup(self.options.deadline));
        Sender { claim: self.options.claim, is_behind_proxy: self.client.options().proxy, ..sender }
    }

    fn send(&mut self, sender: Sender<'_>, parts: &mut [Part]) {
        self.send_bytes(sender, &self.batch.bytes, parts);
    }

    pub(super) fn send_bytes(&mut self, sender: Sender<'_>, bytes: &[u8], parts: &mut [Part]) {
        if !parts.is_empty() {
            let known = self.answers.sources.len();
            sender.send(bytes, parts, self.answers);
            self.client.shared.writes.borrow_mut().note(&self.answers.sources[known..]);
        }
    }

    fn move_across(&mut self, index: usize, kind: Move, places: [Place; 2]) {
        let (arguments, deadline) = (self.batch.arguments(&self.batch.requests[index]), self.options.deadline);
        let [source, target] = [0, 1].map(|at| End { key: arguments.at(at).to_vec(), place: places[at] });
        let moved = match kind {
            Move::Copy => moves::copy(self.client, &source, &target, arguments.is(2, "REPLACE"), deadline),
            Move::Rename | Move::RenameNx => moves::rename(self.client, source, target, kind, deadline),
        };
        self.answers.outcomes.push(moved.map_or_else(Outcome::Failed, |moved| Outcome::Int(moved.into())));
    }

    /// Sends a script in full where the server lacks it, and the rename script where RENAME is refused.
    fn send_substitutes(&mut self, plan: &Plan) {
        let (mut bytes, mut parts, mut replaced) = (Vec::new(), Vec::new(), Vec::new());
        for step in plan.steps.iter().filter(|step| matches!(step.kind, StepKind::Script(_) | StepKind::TrialRename(_)))
        {
            let (place, outcome) = (plan.parts[step.parts.start].place, &self.answers.outcomes[step.parts.start]);
            let (arguments, start) = (self.batch.arguments(&self.batch.requests[step.requests.start]), bytes.len());
            let learnt = |kind| rename::learn(self.client, place, kind, outcome, self.options.deadline);
            match step.kind {
                StepKind::Script(script)
                    if outcome.error().is_some_and(|error| error.code() == Some(ErrorCode::NoScript)) =>
                {
                    let words: Vec<&[u8]> =
                        [b"EVAL", script.source()].into_iter().chain(arguments.iter().skip(1)).collect();
                    encode::command(&mut bytes, &words);
                }
                StepKind::TrialRename(kind) if learnt(kind) == Some(RenameWay::Script) => {
                    rename::write_script(&mut bytes, kind, arguments);
                }
                _ => continue,
            }
            parts.push(Part { has_several_keys: true, ..Part::new(start..bytes.len(), place, Access::Write) });
            replaced.push(step.parts.start);
        }
        self.send_bytes(self.sender(), &bytes, &mut parts);
        for position in replaced.into_iter().rev() {
            self.answers.outcomes.swap_remove(position);
        }
    }

    /// Turns the outcomes of the parts into those of the requests and transactions.
    fn merge(&mut self, plan: &Plan) {
        let mut of_parts = mem::take(&mut self.answers.outcomes);
        let mut next = 0;
        for step in &plan.steps {
            self.answers.outcomes.extend(of_parts[next..step.parts.start].iter_mut().map(mem::take));
            let merged = self.outcome_of(step, &plan.parts[step.parts.clone()], &mut of_parts[step.parts.clone()]);
            self.answers.outcomes.push(merged);
            next = step.parts.end;
        }
        self.answers.outcomes.extend(of_parts[next..].iter_mut().map(mem::take));
    }

    fn outcome_of(&self, step: &Step, parts: &[Part], outcomes: &mut [Outcome]) -> Outcome {
        let requests = &self.batch.requests[step.requests.clone()];
        let name = |position: usize| self.client.topology.name(parts[position].place);
        match &step.kind {
            StepKind::Skip => merge::of_nothing(&requests[0]),
            StepKind::Merge(how, keys) => {
                merge::of_shards(self.answers, *how, requests[0].access, outcomes, keys, &name)
            }
            StepKind::Transaction(pin) => {
                let mut merged = merge::of_transaction(self.answers, requests, &outcomes[0], &|| name(0));
                // Only an EXEC that was understood is sure to have ended the watch.
                if !matches!(merged, Outcome::Aborted { error: Some(_), .. }) {
                    pin.iter().for_each(|pin| pin.lift());
                }
                if let Outcome::Committed(inner) = &mut merged {
                    let waits = requests
                        .iter()
                        .zip(inner)
                        .filter(|(request, _)| request.spec.timeout == Some(Timeout::AckMillis));
                    waits.for_each(|(_, outcome)| *outcome = self.vouched(mem::take(outcome), parts[0].place));
                }
                merged
            }
            _ => mem::take(&mut outcomes[0]),
        }
    }
}

fn runs_alone(step: &Step) -> bool {
    matches!(step.kind, StepKind::Block(_) | StepKind::Across(..) | StepKind::Transaction(Some(_)))
}
