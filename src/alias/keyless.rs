//! Routes the commands that have no key, for a program that takes several shards for one server.
//!
//! Such a command goes to every shard if it changes or counts something, and to one shard if all would say the same.
//! Any other command is refused, since one shard's reply would pass for that of all.

use super::script;
use super::verify::responsive_place;
use crate::command::{Access, Batch, Merge, Routing, Words};
use crate::error::{Error, ErrorKind, Result};
use crate::exec::Executor;
use crate::routing::placement::tag_or_key;

/// The commands that every shard must run. A subcommand follows its command after a `|`.
const FOR_EVERY_SHARD: &str = "SAVE BGSAVE BGREWRITEAOF SWAPDB CONFIG|SET CONFIG|RESETSTAT CONFIG|REWRITE \
     CLIENT|SETNAME CLIENT|SETINFO CLIENT|NO-EVICT CLIENT|NO-TOUCH SLOWLOG|RESET MEMORY|PURGE ACL|SETUSER ACL|DELUSER \
     ACL|SAVE ACL|LOAD";
/// The commands that one shard can answer for all.
const FOR_ANY_SHARD: &str = "TIME ROLE COMMAND HELLO LOLWUT CONFIG|GET CLIENT|GETNAME CLIENT|ID CLIENT|INFO \
     MODULE|LIST ACL|WHOAMI ACL|CAT ACL|GENPASS ACL|GETUSER ACL|LIST ACL|USERS ACL|DRYRUN";

/// Sets the routing of the batch's last request, which a program has sent to an alias with several shards.
pub fn route_last_request(executor: &Executor, batch: &mut Batch) -> Result<()> {
    let Some(mut request) = batch.requests.last().cloned() else { return Ok(()) };
    let name = batch.name(&request);
    let arguments = batch.arguments(&request);
    let has_keys = batch.keys(&request).next().is_some();
    if name == b"SCRIPT" && arguments.is(0, "LOAD") {
        script::remember(arguments.at(1));
    }
    let is_listed_in = |list| is_listed_in(list, name, arguments.at(0));
    let is_script = name.starts_with(b"EVAL") || name.starts_with(b"FCALL");
    let has_tag = || batch.keys(&request).any(|key| tag_or_key(key.full) != key.full);
    let lists_keys = is_script && script::covers_all_keys(name, arguments.at(0)) && !has_tag();
    request.routing = match request.spec.routing {
        // A raw command is not split by itself.
        split @ Routing::Split(_) if has_keys && arguments.count() % request.spec.keys.width() == 0 => split,
        _ if has_keys && !lists_keys => return Ok(()),
        _ if has_keys && executor.topology.shards().is_none() => {
            let message = "a script that lists keys cannot have keys on a Cluster: pass its pattern in ARGV";
            return Err(Error::new(ErrorKind::CrossShard, message));
        }
        _ if is_script => match script::reach_of(name, arguments.at(0))? {
            script::Reach::AnyShard => Routing::At(responsive_place(executor)),
            script::Reach::EveryShard { merge, writes } => {
                request.access = if writes { request.access } else { Access::Unrepeatable };
                Routing::EveryShard(merge)
            }
        },
        Routing::EveryShard(Merge::Echo) => Routing::EveryShard(Merge::SignOfLife),
        Routing::EveryShard(Merge::ByShard) => Routing::EveryShard(Merge::Info),
        _ if name == b"SCRIPT" && arguments.is(0, "EXISTS") => Routing::EveryShard(Merge::Everywhere),
        _ if name == b"LASTSAVE" => Routing::EveryShard(Merge::Least),
        every_shard @ Routing::EveryShard(_) => every_shard,
        _ if is_listed_in(FOR_EVERY_SHARD) => Routing::EveryShard(Merge::First),
        _ if is_listed_in(FOR_ANY_SHARD) => Routing::At(responsive_place(executor)),
        _ => {
            let name = batch.printable_name(&request);
            let remedy = "send it to a shard's own address, or use RedisShard::alias()->nodes()";
            return Err(Error::refused(format!("{name} is about one server, and this alias has several: {remedy}")));
        }
    };
    batch.requests.pop();
    batch.requests.push(request);
    Ok(())
}

fn is_listed_in(list: &str, name: &[u8], first_argument: &[u8]) -> bool {
    list.split(' ').any(|entry| match entry.split_once('|') {
        Some((command, subcommand)) => {
            command.as_bytes() == name && subcommand.as_bytes().eq_ignore_ascii_case(first_argument)
        }
        None => entry.as_bytes() == name,
    })
}
