//! The `verdict` command: a broker (`serve`), and a client of its HTTP API (nearly all the rest).

mod client;
mod commands;
mod output;
mod progress;
mod scratch;
mod signals;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use client::Client;
use commands::{
    bench, binding, dead, demo, exchange, fetch, group, handler, import, plugin, policy, publish,
    queue, serve, topic, vhost,
};
use output::Output;

/// A message broker that runs its consumers as WebAssembly components
#[derive(Parser)]
#[command(name = "verdict", version, max_term_width = 100)]
struct Cli {
    /// Where the broker is
    #[arg(long, global = true, help_heading = "Global options")]
    #[arg(env = "VERDICT_URL", default_value = "http://127.0.0.1:7400")]
    url: String,
    /// The namespace to work in
    #[arg(long, global = true, help_heading = "Global options")]
    #[arg(env = "VERDICT_VHOST", default_value = "/")]
    vhost: String,
    /// Print one JSON object a line instead of tables
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch a broker of its own check sample orders, for a few seconds
    Demo,
    /// Run the broker
    Serve(serve::Args),
    /// Create, inspect and delete topics
    #[command(subcommand)]
    Topic(topic::Command),
    /// Publish a file or standard input, a message a line
    Publish(publish::Args),
    /// Read a topic's messages by offset, without consuming them
    Fetch(fetch::Args),
    /// Deploy and operate WebAssembly handlers
    #[command(subcommand)]
    Handler(handler::Command),
    /// Start, build and test handlers and assignors
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Create queues, and inspect every subscription
    #[command(subcommand)]
    Queue(queue::Command),
    /// List, redrive and purge dead letters
    #[command(subcommand)]
    Dead(dead::Command),
    /// See which stream owns which partition
    #[command(subcommand)]
    Group(group::Command),
    /// Create, list and delete separate namespaces
    #[command(subcommand)]
    Vhost(vhost::Command),
    /// Create, list and delete AMQP exchanges
    #[command(subcommand)]
    Exchange(exchange::Command),
    /// Bind queues and exchanges to exchanges
    #[command(subcommand)]
    Binding(binding::Command),
    /// Set TTLs, limits and dead-letter exchanges by the pattern of a name
    #[command(subcommand)]
    Policy(policy::Command),
    /// Load RabbitMQ's exported vhosts, topology and policies
    Import(import::Args),
    /// Measure a broker of its own on this machine
    Bench(bench::Args),
}

fn run(cli: Cli) -> anyhow::Result<()> {
    let (client, out) = (&Client::new(&cli.url).in_vhost(cli.vhost), Output { json: cli.json });
    match cli.command {
        Command::Demo => demo::run(out),
        Command::Serve(args) => serve::run(args),
        Command::Topic(command) => topic::run(client, out, command),
        Command::Publish(args) => publish::run(client, out, args),
        Command::Fetch(args) => fetch::run(client, out, args),
        Command::Handler(command) => handler::run(client, out, command),
        Command::Plugin(command) => plugin::run(out, command),
        Command::Queue(command) => queue::run(client, out, command),
        Command::Dead(command) => dead::run(client, out, command),
        Command::Group(command) => group::run(client, out, command),
        Command::Vhost(command) => vhost::run(client, out, command),
        Command::Exchange(command) => exchange::run(client, out, command),
        Command::Binding(command) => binding::run(client, out, command),
        Command::Policy(command) => policy::run(client, out, command),
        Command::Import(args) => import::run(client, out, args),
        Command::Bench(args) => bench::run(out, args),
    }
}

fn main() -> ExitCode {
    let Err(error) = run(Cli::parse()) else { return ExitCode::SUCCESS };
    // Whoever was reading, `head` perhaps, has seen enough.
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(io::stderr(), "error: {}", output::printable(&format!("{error:#}")));
    ExitCode::FAILURE
}
