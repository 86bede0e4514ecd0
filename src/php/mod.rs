//! The PHP binding. This file has the module's life cycle, and `invoke_method`, which every method call goes through.
//!
//! A method converts its arguments to `Value`s, calls the core, and converts the response to a PHP value. It reports a
//! failure as an `Error`, which `invoke_method` throws. Userland code can call any method again, so no borrow of an
//! object's state may last while userland code runs. For that reason the core only queues its notices and its reports
//! for `onCall()`, and `run_pending_callbacks` delivers them after the method's work. The one exception is a closure
//! that gives a password: while it runs, `invoke_method` refuses the calls of its object.
//!
//! - `engine`: safe wrappers around PHP's C API.
//! - `convert`: PHP's arguments to `Value`s, and replies to PHP values.
//! - `classes`: the methods of this extension's own classes.
//! - `phpredis`: the classes of phpredis, on the same core.
//! - `aliases`: reads the aliases from php.ini.
//! - `exceptions`: the exception classes, and which error becomes which class.
//! - `job_timer`: interrupts a job's handler at `job_timeout`.
//! - `session`: the session save handler.
//! - `settings`: the INI settings.
//! - `stubs`: renders the stubs for IDEs.
//! - `swoole`: warns of a blocking command in a coroutine.

mod aliases;
mod classes;
mod convert;
#[allow(unsafe_code)]
pub mod engine;
mod exceptions;
mod job_timer;
mod phpredis;
mod session;
mod settings;
mod stubs;
mod swoole;

use ext_php_rs::prelude::{ModuleBuilder, php_module};
use ext_php_rs::zend::ModuleEntry;

use classes::password_closures;
use convert::arguments;
use engine::{Call, Zval, status};

use crate::error::{Error, Result};
use crate::net::{pool, shared_pool, stats};
use crate::routing::shared_view;
use crate::system::{background, fork};
use crate::{cache, runtime};

#[php_module]
#[php(startup = start)]
pub fn module(module: ModuleBuilder) -> ModuleBuilder {
    module.shutdown_function(stop).post_deactivate_function(after_request).info_function(info)
}

fn start(_kind: i32, module_number: i32) -> i32 {
    let started = engine::enter(|| match start_up(module_number) {
        Ok(()) => Some(()),
        Err(error) => {
            engine::log_error(&format!("redis_shard: {error}"));
            None
        }
    });
    status(started.flatten())
}

/// Runs once, before any worker is forked, so the workers inherit the shared memory and the descriptors made here.
fn start_up(module_number: i32) -> Result<()> {
    fork::install_handlers();
    runtime::install(runtime::Hooks {
        allocation_costs: &engine::memory::ALLOCATION_COSTS,
        available_memory: engine::memory::available,
        reclaim_memory: engine::memory::reclaim,
        setting: engine::setting,
        working_directory: engine::working_directory,
        warn: engine::warn,
        log: engine::log_error,
        before_blocking: swoole::warn_of_blocking,
        may_open: engine::may_open,
        call_password_closure: password_closures::call,
    });
    engine::register_settings(&settings::SETTINGS, module_number);
    engine::set_invoker(invoke_method)?;
    let no_shared_memory = |cause| Error::refused(format!("no shared memory: {cause}"));
    stats::start().map_err(no_shared_memory)?;
    shared_view::start().map_err(no_shared_memory)?;
    start_shared_pool()?;
    start_cache()?;
    engine::interrupt::install(job_timer::on_interrupt);
    engine::save_path::install();
    engine::register(&stubs::all_classes());
    classes::listener::EVERY_CALL_HOLDER.declare();
    engine::register_save_handler::<session::OwnHandler>("redis_shard")?;
    aliases::define_from_ini();
    if let Some(version) = phpredis::PhpredisVersion::configured() {
        phpredis::provide(version)?;
    }
    Ok(())
}

fn start_shared_pool() -> Result<()> {
    let size = settings::shared_connections(&settings::value(settings::SHARED_CONNECTIONS))?;
    let servers = settings::shared_servers(&settings::value(settings::SHARED_SERVERS))?;
    if size == 0 {
        return Ok(());
    }
    let problem = match shared_pool::start(size, servers) {
        Err(cause) => format!("sockets are not shared between workers: {cause}"),
        Ok(fewer) if fewer < servers => {
            format!("the hard limit on open files has room for {fewer} of the {servers} redis_shard.shared_servers")
        }
        Ok(_) => return Ok(()),
    };
    engine::log_error(&format!("PHP Warning:  redis_shard: {problem}"));
    Ok(())
}

fn start_cache() -> Result<()> {
    let size = settings::cache_size(&settings::value(settings::CACHE_SIZE))?;
    if size > 0
        && let Err(cause) = cache::start(size)
    {
        engine::log_error(&format!("PHP Warning:  redis_shard: there is no cache: {cause}"));
    }
    if settings::is_on(settings::CACHE_ADVICE)
        && let Err(cause) = cache::advice::start()
    {
        engine::log_error(&format!("PHP Warning:  redis_shard: there is no cache advice: {cause}"));
    }
    Ok(())
}

extern "C" fn stop(_kind: i32, module_number: i32) -> i32 {
    engine::interrupt::uninstall();
    engine::save_path::uninstall();
    engine::unregister_undeclared();
    engine::unregister_settings(module_number);
    status(engine::enter(|| {
        background::stop_all();
        cache::stop();
        cache::advice::stop();
        pool::close_all();
        shared_pool::stop();
        shared_view::stop();
        stats::stop();
    }))
}

/// Cleans up after a request, as PHP's post-deactivate hook. Request shutdown would be too early, since objects in
/// cycles are freed after it.
extern "C" fn after_request() -> i32 {
    engine::enter(job_timer::stop_all);
    engine::enter(engine::end_sessions);
    engine::enter(runtime::log_deferred_warnings);
    status(engine::enter(pool::release_after_request))
}

extern "C" fn info(module: *mut ModuleEntry) {
    engine::enter(|| {
        let version = ("Version".to_owned(), env!("CARGO_PKG_VERSION").to_owned());
        let counts = pool::stats().map(|(name, count)| (format!("Pool: {name}"), count.to_string()));
        let shared = shared_pool::totals().map(|(name, count)| (format!("Shared sockets: {name}"), count.to_string()));
        let cached = cache::totals().map(|(name, .., count)| (format!("Cache: {name}"), count.to_string()));
        engine::print_info(&[&[version][..], &aliases::info_rows(), &counts, &shared, &cached].concat());
        engine::print_settings(module);
    });
}

/// Runs a method and returns its result, or throws its error. If `crash` is set, the method has panicked already, and
/// only that error is thrown.
fn invoke_method(call: &mut Call<'_>, crash: Option<Error>) -> Zval {
    let mut result = match crash {
        None if arguments::is_count_right(call) || call.method.checks_own_count => {
            password_closures::refuse_if_fetching(call).and_then(|()| (call.method.run)(call))
        }
        None => return exceptions::throw_wrong_count(call),
        Some(error) => Err(error),
    };
    if result.is_ok() && !runtime::has_pending_callbacks() {
        return result.unwrap_or_default();
    }
    if runtime::has_pending_callbacks() {
        call.hide_secrets();
        result = run_pending_callbacks(call).and(result);
    }
    result.unwrap_or_else(|error| {
        call.hide_secrets();
        match call.method.as_phpredis {
            Some(_) => phpredis::throw(call, &error),
            None => {
                exceptions::throw(&error, None);
            }
        }
        engine::null()
    })
}

/// Delivers what the core has queued for userland: reports for the listener, and notices of new connections.
///
/// An exception that the call has thrown is caught first, and thrown again after the listener has run. The notices
/// are dropped in that case.
#[cold]
pub fn run_pending_callbacks(call: &Call<'_>) -> Result<()> {
    if !runtime::take_pending_callbacks() {
        return Ok(());
    }
    let new_connections = pool::take_announcements();
    let thrown = engine::catch();
    engine::check_not_exiting()?;
    classes::listener::deliver_reports(call)?;
    if let Some(thrown) = thrown {
        return Err(engine::throw(thrown));
    }
    for host in &new_connections {
        engine::notice(&format!("redis_shard: new connection to {host}"))?;
    }
    Ok(())
}
