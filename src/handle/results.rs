//! What a batch came to, and which error replies are exceptions.

use std::ops::Range;

use super::plan::label;
use super::{Batch, Handle};
use crate::command::Request;
use crate::config::ErrorMode;
use crate::error::{Result, quoted};
use crate::exec::{Replies, Span};
use crate::resp::{ErrorLine, Reply};
use crate::routing::Place;

pub struct Answer {
    pub place: Place,
    pub result: Result<Span>,
}

pub struct Transaction {
    pub requests: Range<usize>,
    /// Set if it did not run, or is not known to have: nil for a changed key, or the error.
    pub failure: Option<Answer>,
}

pub struct Results {
    pub encoded: Batch,
    pub(super) replies: Replies,
    /// One for each request.
    pub(super) answers: Vec<Answer>,
    pub transactions: Vec<Transaction>,
}

pub enum Judged<'a> {
    Reply(Reply<'a>),
    /// An error reply that the caller sees as false.
    False {
        notice: Option<String>,
    },
}

impl Results {
    #[inline(always)]
    pub(super) fn new(batch: Batch) -> Self {
        let answers = Vec::with_capacity(batch.requests.len());
        Self { encoded: batch, replies: Replies::default(), answers, transactions: Vec::new() }
    }

    pub(super) fn reached_exec(&self, transaction: &Transaction) -> bool {
        transaction
            .failure
            .as_ref()
            .is_none_or(|answer| answer.result.as_ref().is_ok_and(|&span| self.replies.at(span).is_nil()))
    }

    #[inline(always)]
    pub fn judge(&self, handle: &Handle, index: usize) -> Result<Judged<'_>> {
        self.judge_answer(handle, &self.answers[index], Some(&self.encoded.requests[index]))
    }

    /// `None` if the transaction ran.
    pub fn judge_transaction(&self, handle: &Handle, transaction: &Transaction) -> Result<Option<Judged<'_>>> {
        transaction.failure.as_ref().map(|answer| self.judge_answer(handle, answer, None)).transpose()
    }

    #[inline(always)]
    fn judge_answer(&self, handle: &Handle, answer: &Answer, request: Option<&Request>) -> Result<Judged<'_>> {
        let reply = self.replies.at(answer.result.clone()?);
        match reply.error() {
            None => Ok(Judged::Reply(reply)),
            Some(line) => self.judge_error(handle, answer, request, line),
        }
    }

    #[cold]
    fn judge_error(
        &self,
        handle: &Handle,
        answer: &Answer,
        request: Option<&Request>,
        line: ErrorLine<'_>,
    ) -> Result<Judged<'_>> {
        let subject = request.filter(|request| request.raises_notice).map(|request| {
            let key = self.encoded.keys(request).next().map_or(&[][..], |key| key.full);
            format!("{} {}", label(&self.encoded, request), quoted(key))
        });
        handle.tolerate(answer.place, line, subject).map(|notice| Judged::False { notice })
    }
}

impl Handle {
    /// Notes an error reply, and fails unless it only means false. Gives a notice about `subject`, if one is due.
    #[cold]
    pub(super) fn tolerate(
        &self,
        place: Place,
        line: ErrorLine<'_>,
        subject: Option<String>,
    ) -> Result<Option<String>> {
        let (client, text) = (&self.client, line.text());
        client.shared.last_error.replace(Some(text.clone()));
        let mode = client.options().errors;
        if mode == ErrorMode::Throw || !line.is_soft() {
            return Err(client.server_error(place, line));
        }
        let subject = subject.filter(|_| mode == ErrorMode::Notice);
        Ok(subject.map(|subject| format!("RedisShard: {subject} failed on {}: {text}", client.topology.name(place))))
    }
}
