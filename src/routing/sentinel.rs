//! Finds a primary through its Sentinels, and remembers it until it is doubted.

use std::sync::Arc;

use super::{Lookup, no_answer};
use crate::config::{Host, Sentinel, Server};
use crate::error::{Error, ErrorKind, Result};
use crate::memo::Memo;
use crate::resp::encode;
use crate::transport::{ExchangeOptions, ServerBatch, exchange};

#[derive(Clone)]
struct Known {
    primary: Arc<Server>,
    is_doubted: bool,
}

static PRIMARIES: Memo<Arc<Sentinel>, Known> = Memo::empty();

pub fn primary(group: &Arc<Sentinel>, lookup: Lookup<'_>) -> Result<Arc<Server>> {
    let doubted = match PRIMARIES.get(group) {
        Some(known) if !known.is_doubted => return Ok(known.primary),
        known => known.map(|known| known.primary),
    };
    let host = ask(group, lookup, doubted.as_ref().map(|server| &server.host))?;
    let mut primary = Server::new(host, group.credentials.clone(), group.tls.clone());
    primary.must_be_primary = true;
    let primary = Arc::new(primary);
    PRIMARIES.set(Arc::clone(group), Known { primary: Arc::clone(&primary), is_doubted: false });
    Ok(primary)
}

pub fn doubt(group: &Arc<Sentinel>) {
    if let Some(known) = PRIMARIES.get(group) {
        PRIMARIES.set(Arc::clone(group), Known { is_doubted: true, ..known });
    }
}

/// Asks all Sentinels at once. A quick one may be behind the others, so it takes a majority to name
/// the doubted host again.
fn ask(group: &Sentinel, lookup: Lookup<'_>, doubted: Option<&Host>) -> Result<Host> {
    let question = encode::packed(&[b"SENTINEL", b"get-master-addr-by-name", group.service.as_bytes()]);
    let mut batches: Vec<ServerBatch> = Vec::new();
    for server in &group.sentinels {
        if batches.iter().all(|batch| batch.server != *server) {
            let mut batch = ServerBatch::new(Arc::clone(server), lookup.connect_timeout);
            batch.push(&question, 1);
            batches.push(batch);
        }
    }
    let news = |batches: &[ServerBatch]| batches.iter().filter_map(answer).find(|host| Some(host) != doubted);
    let decided = |batches: &[ServerBatch]| {
        news(batches).is_some() || batches.iter().filter_map(answer).count() * 2 > batches.len()
    };
    // Sentinels are seldom needed, so their sockets are not kept.
    let owner = crate::transport::Owner::new(Some(false));
    exchange(
        &mut batches,
        ExchangeOptions { decided: Some(&decided), ..ExchangeOptions::new(&owner, lookup.attempt_deadline()) },
    );
    news(&batches).or_else(|| batches.iter().find_map(answer)).ok_or_else(|| {
        let causes: Vec<Error> =
            batches.iter().map(|batch| no_answer(batch, "it does not know this service")).collect();
        let (kind, causes) =
            Error::join(&causes).map_or((ErrorKind::Connection, String::new()), |all| (all.kind(), all.to_string()));
        Error::on_shard(kind, &group.service, &format!("no sentinel named a primary ({causes})"))
    })
}

fn answer(batch: &ServerBatch) -> Option<Host> {
    let [host, port] = batch.reply(0)?.fields();
    Some(Host::Tcp(host.text()?.to_owned(), port.int()?.try_into().ok()?))
}
