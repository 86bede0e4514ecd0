//! Makes one reply of the replies of several shards.

use super::plan::Part;
use crate::command::Merge;
use crate::error::{Error, ErrorKind, Result};
use crate::exec::{Client, Replies, Span};
use crate::resp::{Item, Reply, encode};
use crate::system::random_index;

pub fn merge(
    client: &Client,
    how: Merge,
    is_read: bool,
    parts: &[Part],
    spans: &[Result<Span>],
    from: &Replies,
) -> Result<Vec<u8>> {
    let results = || spans.iter().map(|span| span.clone().map(|span| from.at(span)));
    // The same complaint from all, such as a syntax error, is the command's own result.
    if results().all(|result| result.is_ok_and(|reply| reply.error().is_some_and(|line| line.is_soft())))
        && let Some(Ok(first)) = results().next()
    {
        return Ok(first.0.to_vec());
    }
    let (mut replies, mut failures) = (Vec::with_capacity(parts.len()), Vec::new());
    for (part, result) in parts.iter().zip(results()) {
        let fits = |reply: &Reply<'_>| how != Merge::InKeyOrder || reply.item() == Item::Array(part.keys.len());
        match client.checked(part.place, result) {
            Ok(reply) if fits(&reply) => replies.push(reply),
            Ok(_) => failures.push(Error::on_shard(
                ErrorKind::Connection,
                &client.topology.name(part.place),
                "unexpected reply",
            )),
            Err(error) => failures.push(error),
        }
    }
    if let Some(error) = Error::join(&failures) {
        let remark = if replies.is_empty() || is_read { "" } else { "; the other shards did their part" };
        return Err(error.reworded(error.kind(), format!("{error}{remark}")));
    }
    let mut out = Vec::with_capacity(replies.iter().map(|reply| reply.0.len()).sum());
    match how {
        Merge::InKeyOrder => {
            let mut ordered = vec![Reply::default(); parts.iter().map(|part| part.keys.len()).sum()];
            for (part, reply) in parts.iter().zip(replies) {
                part.keys.iter().zip(reply.elements()).for_each(|(&key, element)| ordered[key as usize] = element);
            }
            list(&mut out, &ordered);
        }
        Merge::Sum => {
            encode::int(&mut out, replies.iter().filter_map(|reply| reply.int()).fold(0, i64::saturating_add))
        }
        Merge::Concat => list(&mut out, &replies.iter().flat_map(|reply| reply.elements()).collect::<Vec<_>>()),
        Merge::Everywhere => {
            let mut everywhere = vec![true; replies.first().map_or(0, |reply| reply.elements().len())];
            for reply in replies {
                everywhere.iter_mut().zip(reply.elements()).for_each(|(all, here)| *all &= here.int() == Some(1));
            }
            encode::array(&mut out, everywhere.len());
            everywhere.into_iter().for_each(|all| encode::int(&mut out, all.into()));
        }
        Merge::ByShard => {
            encode::array(&mut out, parts.len() * 2);
            for (part, reply) in parts.iter().zip(replies) {
                encode::bulk(&mut out, client.topology.name(part.place).as_bytes());
                out.extend_from_slice(reply.0);
            }
        }
        Merge::First | Merge::Echo => out.extend_from_slice(replies.first().map_or(&[], |reply| reply.0)),
        Merge::AnyOne => {
            replies.retain(|reply| !reply.is_nil());
            out.extend_from_slice(replies.get(random_index(replies.len().max(1))).map_or(b"$-1\r\n", |reply| reply.0));
        }
    }
    Ok(out)
}

fn list(out: &mut Vec<u8>, elements: &[Reply<'_>]) {
    encode::array(out, elements.len());
    elements.iter().for_each(|element| out.extend_from_slice(element.0));
}
