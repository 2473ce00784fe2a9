//! A connection's life: the handshake, reading frames, and closing in good order.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use verdict_node::rules::Command;
use verdict_node::{Broker, Conclusion};

use crate::channel::{After, Channel};
use crate::error::{Code, Exception, Result};
use crate::frame::{self, Frame, Reader};
use crate::leftovers::Leftovers;
use crate::method::{self, Method};
use crate::reply::{self, Reply};
use crate::reply_to::Addresses;
use crate::session::Session;
use crate::{handshake, unacked};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// How long a client gets to answer `connection.close`.
const CLOSE_TIME: Duration = Duration::from_secs(2);
const DEADLINE_CHECK: Duration = Duration::from_millis(250);
/// A burst is committed in parts, so that the disk syncs one while the next is being read.
const FRAMES_PER_FLUSH: usize = 384;
const NEVER: Duration = Duration::from_secs(365 * 24 * 60 * 60);

struct Connection {
    session: Session,
    /// `None` is a channel that the broker has closed, until the client agrees.
    channels: HashMap<u16, Option<Channel>>,
    /// Those that have gathered acks.
    acking: Vec<u16>,
}

enum End {
    /// The client asked to close.
    Asked,
    /// The socket failed or fell silent.
    Lost,
    Failed(Exception),
}

impl From<Exception> for End {
    fn from(exception: Exception) -> End {
        End::Failed(exception)
    }
}

pub async fn run(
    socket: TcpStream,
    peer: SocketAddr,
    broker: Broker,
    addresses: Addresses,
    mut stopping: watch::Receiver<bool>,
) {
    let _ = socket.set_nodelay(true);
    let (reader, mut writer) = socket.into_split();
    let mut reader = Reader::new(reader, handshake::FRAME_MAX as usize);
    let terms =
        match timeout(HANDSHAKE_TIME, handshake::shake(&mut reader, &mut writer, &broker)).await {
            Ok(Ok(terms)) => terms,
            Ok(Err(Some(refusal))) => {
                tracing::info!(%peer, reason = ?refusal.text, "refused an AMQP connection");
                let _ = handshake::send(&mut writer, Reply::Close(&refusal)).await;
                return await_close(&mut reader).await;
            }
            Ok(Err(None)) | Err(_) => return,
        };

    let session = Session::new(peer, terms, broker.clone(), addresses);
    let (outlet, heartbeat) = (session.outlet.clone(), session.terms.heartbeat);
    let writing = tokio::spawn({
        let (outlet, broker) = (outlet.clone(), broker.clone());
        async move { outlet.run(writer, heartbeat, &broker).await }
    });
    let mut connection = Connection { session, channels: HashMap::new(), acking: Vec::new() };
    let Err(end) = connection.serve(&mut reader, &mut stopping).await;
    let broker_is_stopping = *stopping.borrow();
    connection.shut(broker_is_stopping).await;
    match end {
        End::Asked => {
            outlet.send(0, Reply::CloseOk);
            await_close(&mut reader).await;
        }
        End::Lost => tracing::debug!(%peer, "lost an AMQP connection"),
        End::Failed(exception) => {
            tracing::info!(%peer, reason = ?exception.text, "closing an AMQP connection");
            outlet.send(0, Reply::Close(&exception));
            await_close(&mut reader).await;
        }
    }
    outlet.close();
    let mut unwritten = writing.await.unwrap_or_default();
    unwritten.extend(outlet.take_unwritten());
    unacked::conclude(&broker, unwritten, Conclusion::Lost).await;
}

/// Reads on until the client has agreed to close, or has hung up. If the broker hung up first, the
/// client might take that for a failure, or never see the reason.
async fn await_close(reader: &mut Reader) {
    let agreed = async {
        loop {
            match reader.next().await {
                Ok(Some(frame))
                    if !matches!(
                        (frame.channel, method::id_of(&frame.payload)),
                        (0, (10, 50 | 51))
                    ) => {}
                Ok(_) => return,
                Err(_) => reader.buffer.clear(),
            }
        }
    };
    let _ = timeout(CLOSE_TIME, agreed).await;
}

impl Connection {
    async fn serve(
        &mut self,
        reader: &mut Reader,
        stopping: &mut watch::Receiver<bool>,
    ) -> Result<Infallible, End> {
        let outlet = self.session.outlet.clone();
        let patience = self.session.terms.heartbeat.map_or(NEVER, |interval| 2 * interval);
        let (mut closed, mut stopped) = (pin!(outlet.closed()), pin!(stopping.changed()));
        let (mut check, mut heard) = (pin!(sleep(patience)), Instant::now());
        let (mut unread, mut checking) = (true, false);
        loop {
            if unread && !self.session.is_backed_up() {
                unread = self.receive_some(reader).await?;
                heard = Instant::now();
            }
            if std::mem::take(&mut checking) && self.session.has_deadlines {
                self.close_overdue_channels().await?;
            }
            if self.session.has_deadlines && check.deadline() > Instant::now() + DEADLINE_CHECK {
                check.as_mut().reset(Instant::now() + DEADLINE_CHECK);
            }
            let backed_up = self.session.is_backed_up();
            tokio::select! {
                biased;
                _ = &mut stopped => Err(Code::ConnectionForced.because("the broker is stopping").into()),
                committed = self.session.next_commit() => committed.map_err(End::from),
                () = &mut check => {
                    check.as_mut().reset(heard + patience);
                    checking = true;
                    if heard.elapsed() >= patience { Err(End::Lost) } else { Ok(()) }
                }
                () = &mut closed => Err(End::Lost),
                () = tokio::task::yield_now(), if unread && !backed_up => Ok(()),
                () = outlet.emptied(), if backed_up => Ok(()),
                open = reader.fill(), if !backed_up && !unread => {
                    unread = true;
                    if open { Ok(()) } else { Err(End::Lost) }
                }
            }?;
        }
    }

    /// Acts on frames that have arrived, then commits what they published and acked. Returns whether
    /// there may be more.
    async fn receive_some(&mut self, reader: &mut Reader) -> Result<bool, End> {
        let mut frames = 0;
        while frames < FRAMES_PER_FLUSH
            && let Some(frame) = reader.buffered()?
        {
            // The answer to a `basic.get` may be large, so the next waits for room.
            let is_get = frame.kind == frame::METHOD && method::id_of(&frame.payload) == (60, 70);
            self.receive(frame).await?;
            frames = if is_get { FRAMES_PER_FLUSH } else { frames + 1 };
        }
        self.report_acks().await;
        self.session.flush().await?;
        Ok(frames == FRAMES_PER_FLUSH)
    }

    async fn report_acks(&mut self) {
        for number in self.acking.drain(..) {
            if let Some(Some(channel)) = self.channels.get_mut(&number) {
                channel.report_acks(&mut self.session).await;
            }
        }
    }

    async fn receive(&mut self, frame: Frame) -> Result<(), End> {
        let number = frame.channel;
        let (Some(Some(channel)), false) =
            (self.channels.get_mut(&number), frame.kind == frame::HEARTBEAT)
        else {
            return self.receive_outside_channels(&frame);
        };
        let was_acking = !channel.acked.is_empty();
        match channel.receive(&mut self.session, frame).await {
            Ok(After::Open) if was_acking || channel.acked.is_empty() => {}
            Ok(After::Open) => self.acking.push(number),
            Ok(After::Closed) => Box::pin(self.close_channel(number, None)).await?,
            Err(exception) if exception.code.closes_only_its_channel() => {
                Box::pin(self.close_channel(number, Some(exception))).await?;
            }
            Err(exception) => return Err(exception.into()),
        }
        Ok(())
    }

    /// A frame on channel 0, or on a channel that is not open.
    fn receive_outside_channels(&mut self, frame: &Frame) -> Result<(), End> {
        let (number, id, outlet) =
            (frame.channel, method::id_of(&frame.payload), &self.session.outlet);
        let closing = self.channels.contains_key(&number);
        let refuse = |code: Code, why: &str| Err(code.because(why).caused_by(id).into());
        match frame.kind {
            frame::HEARTBEAT if number == 0 => return Ok(()),
            frame::HEARTBEAT => {
                return refuse(Code::UnexpectedFrame, "a heartbeat belongs on channel 0");
            }
            // The client sent these before it heard that the channel was closed.
            _ if closing && (frame.kind != frame::METHOD || !matches!(id, (20, 40 | 41))) => {
                return Ok(());
            }
            frame::METHOD => {}
            _ if number == 0 => {
                return refuse(Code::UnexpectedFrame, "content cannot be on channel 0");
            }
            _ => return refuse(Code::ChannelError, "expected 'channel.open'"),
        }
        match (number, method::decode(&frame.payload).map_err(|error| error.caused_by(id))?) {
            (0, Method::Connection(method::Connection::Close)) => return Err(End::Asked),
            (0, Method::Connection(method::Connection::UpdateSecret)) => {
                outlet.send(0, reply::UPDATE_SECRET_OK)
            }
            (0, _) => {
                return refuse(Code::ChannelError, "unexpected method in connection state running");
            }
            (_, Method::ChannelClose) if closing => outlet.send(number, Reply::CloseOk),
            (_, Method::ChannelCloseOk) => _ = self.channels.remove(&number),
            (_, Method::ChannelOpen) if number > self.session.terms.channel_max => {
                return refuse(Code::NotAllowed, "that channel number is above the agreed maximum");
            }
            (_, Method::ChannelOpen) => {
                outlet.send(number, Reply::ChannelOpenOk);
                self.channels.insert(number, Some(Channel::new(number, &self.session)));
            }
            _ => return refuse(Code::ChannelError, "expected 'channel.open'"),
        }
        Ok(())
    }

    /// Closes a channel at the client's wish, or for an exception.
    async fn close_channel(&mut self, number: u16, exception: Option<Exception>) -> Result<()> {
        // Its confirms must go out before its close, and never on a later channel of that number.
        self.session.flush().await?;
        self.session.await_commits().await?;
        if let Some(channel) = self.channels.remove(&number).flatten() {
            let mut leftovers = Leftovers::default();
            leftovers.gather(channel, &mut self.session).await;
            leftovers.give_back(&self.session.broker).await;
        }
        self.session.await_commits().await?;
        self.session.outlet.send(number, exception.as_ref().map_or(Reply::CloseOk, Reply::Close));
        if let Some(exception) = exception {
            tracing::debug!(peer = %self.session.peer, reason = ?exception.text, "closed an AMQP channel");
            self.channels.insert(number, None);
        }
        Ok(())
    }

    async fn close_overdue_channels(&mut self) -> Result<()> {
        let now = std::time::Instant::now();
        let overdue = |channel: &Channel| channel.shared.flow.lock().unacked.is_overdue(now);
        let overdue =
            self.channels.iter().filter(|(_, channel)| channel.as_ref().is_some_and(overdue));
        for number in overdue.map(|(&number, _)| number).collect::<Vec<_>>() {
            let why = format!("delivery acknowledgement on channel {number} timed out");
            self.close_channel(number, Some(Code::PreconditionFailed.because(why))).await?;
        }
        Ok(())
    }

    /// Commits what was published whole, returns what was held, and deletes its exclusive queues.
    async fn shut(mut self, broker_is_stopping: bool) {
        let (session, mut leftovers) = (&mut self.session, Leftovers::default());
        for channel in self.channels.into_values().flatten() {
            leftovers.gather(channel, session).await;
        }
        if broker_is_stopping {
            leftovers.forget_messages();
        }
        leftovers.give_back(&session.broker).await;
        let _ = session.flush().await;
        let _ = session.await_commits().await;
        let deletions = session.exclusive_queues.iter().map(|&id| Command::DeleteQueue { id });
        // One is refused only if its queue has gone already.
        let _ = session.broker.commit_all(deletions.collect()).await;
    }
}
