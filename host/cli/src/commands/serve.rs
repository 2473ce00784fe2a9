//! `verdict serve`: starts the broker's parts in order, and stops them in the reverse.

use std::io::{IsTerminal, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::timeout;
use tracing_subscriber::filter::LevelFilter;
use verdict_http::model::Size;
use verdict_node::{Broker, Config};
use verdict_runtime::Runtime;

use crate::signals;

/// Starts the first line on stdout, which ends with the API's URL.
pub const READY_PREFIX: &str = "Verdict is ready at ";
/// How long requests in progress get to finish.
const REQUEST_GRACE: Duration = Duration::from_secs(3);
const LARGEST_MESSAGE_LIMIT: ByteSize = ByteSize::mib(256);

#[derive(clap::Args)]
pub struct Args {
    /// The data folder, made if it is missing
    #[arg(long, value_name = "DIR", env = "VERDICT_DATA", default_value = "./verdict-data")]
    data: PathBuf,
    /// The loopback address for the HTTP API; port 0 takes any free one
    #[arg(long, value_name = "ADDR", env = "VERDICT_HTTP", default_value = "127.0.0.1:7400")]
    http: String,
    /// The loopback address for AMQP 0-9-1
    #[arg(long, value_name = "ADDR", env = "VERDICT_AMQP", default_value = "127.0.0.1:5672")]
    amqp: String,
    /// The loopback address for Kafka clients
    #[arg(long, value_name = "ADDR", env = "VERDICT_KAFKA", default_value = "127.0.0.1:9092")]
    kafka: String,
    /// Where Kafka clients are told to connect [default: the address that they came in by]
    #[arg(long, value_name = "HOST:PORT", env = "VERDICT_KAFKA_ADVERTISE")]
    kafka_advertise: Option<verdict_kafka::Address>,
    /// The most that a message's key, value and headers may come to
    #[arg(long, value_name = "SIZE", env = "VERDICT_MAX_MESSAGE_BYTES", default_value = "16MiB")]
    max_message_bytes: Size,
    /// The memory that all plugin instances share
    #[arg(long, value_name = "SIZE", env = "VERDICT_PLUGIN_MEMORY", default_value = "4GiB")]
    plugin_memory: Size,
    /// Refuse new messages when less disk than this is free, so that consumers can go on
    #[arg(long, value_name = "SIZE", env = "VERDICT_DISK_RESERVE", default_value = "256MiB")]
    disk_reserve: Size,
    /// How much to log to stderr: off, error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "VERDICT_LOG", default_value = "info")]
    log: LevelFilter,
}

pub fn run(args: Args) -> Result<()> {
    let colours = std::io::stderr().is_terminal();
    let logs = tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(args.log);
    logs.with_ansi(colours).with_target(false).log_internal_errors(false).init();

    let network =
        tokio::runtime::Builder::new_multi_thread().thread_name("network").enable_all().build()?;
    let result = network.block_on(serve(args));
    // A plugin may still be compiling, for a request that will get no answer.
    network.shutdown_background();
    result
}

async fn listen(address: &str, option: &str) -> Result<(TcpListener, SocketAddr)> {
    let resolved = address.to_socket_addrs();
    let resolved: Vec<_> = resolved
        .with_context(|| format!("{address:?} is not an address such as 127.0.0.1:7400"))?
        .collect();
    ensure!(
        resolved.iter().all(|address| address.ip().is_loopback()),
        "{address} is not a loopback address; the broker has no log-in, so it serves only this machine"
    );
    let listener = TcpListener::bind(&resolved[..]).await.with_context(|| {
        format!("cannot listen on {address} (another can be given with {option})")
    })?;
    let bound = listener.local_addr()?;
    Ok((listener, bound))
}

async fn serve(args: Args) -> Result<()> {
    let stop_requested = signals::stop_requested()?;
    let max_message_bytes = args.max_message_bytes.0;
    ensure!(
        max_message_bytes <= LARGEST_MESSAGE_LIMIT.as_u64(),
        "--max-message-bytes can be at most {LARGEST_MESSAGE_LIMIT}"
    );
    let (listener, address) = listen(&args.http, "--http").await?;
    let (amqp_listener, amqp_address) = listen(&args.amqp, "--amqp").await?;
    let (kafka_listener, kafka_address) = listen(&args.kafka, "--kafka").await?;

    let config =
        Config { data: args.data, max_message_bytes, disk_reserve_bytes: args.disk_reserve.0 };
    let (broker, workers) = Broker::open(config).context("cannot open the data folder")?;
    broker.drop_transient().await?;
    let runtime = Runtime::start(broker.clone(), args.plugin_memory.0)?;
    let (stop, stopping) = watch::channel(false);
    let amqp = tokio::spawn(verdict_amqp::serve(amqp_listener, broker.clone(), stopping.clone()));
    let kafka = verdict_kafka::Server::start(broker.clone(), runtime.clone(), args.kafka_advertise);
    let kafka = tokio::spawn(kafka.serve(kafka_listener, stopping.clone()));
    let http =
        tokio::spawn(verdict_http::serve(listener, broker.clone(), runtime.clone(), stopping));
    tracing::info!(http = %address, amqp = %amqp_address, kafka = %kafka_address, "ready");
    let _ = writeln!(
        std::io::stdout(),
        "{READY_PREFIX}http://{address}\nAMQP is at amqp://{amqp_address}\n\
         Kafka is at kafka://{kafka_address}"
    );

    tokio::select! {
        () = stop_requested => tracing::info!("stopping"),
        () = broker.failed() => {}
    }
    stop.send_replace(true);
    let answered = timeout(REQUEST_GRACE, async { tokio::join!(http, amqp, kafka) });
    let _ = tokio::join!(answered, runtime.stop());
    workers.stop()?;
    tracing::info!("stopped cleanly");
    Ok(())
}
