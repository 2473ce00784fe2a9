//! One channel: its state, and which code each of its frames goes to.

use std::sync::Arc;

use crate::error::{Code, Result};
use crate::flow::SharedFlow;
use crate::frame::{self, Frame};
use crate::method::{self, Method};
use crate::methods::{Content, Transaction};
use crate::reply::{self, Reply};
use crate::reply_to::Address;
use crate::session::Session;
use crate::unacked::Run;

pub struct Channel {
    pub shared: Arc<SharedFlow>,
    /// The publish whose header and body are arriving.
    pub content: Option<Content>,
    pub mode: Mode,
    /// What an empty queue name stands for.
    pub last_queue: Option<String>,
    pub reply_address: Option<Address>,
    /// Acks that have been read, to be reported together.
    pub acked: Vec<Run>,
}

pub enum Mode {
    Plain,
    /// With the tag of the last publish.
    Confirming(u64),
    Transactional(Transaction),
}

/// Whether a channel is still open after a frame.
#[derive(PartialEq)]
pub enum After {
    Open,
    Closed,
}

impl Channel {
    pub fn new(number: u16, session: &Session) -> Channel {
        let shared = SharedFlow {
            channel: number,
            outlet: session.outlet.clone(),
            flow: Default::default(),
        };
        let (content, last_queue, reply_address, acked) = Default::default();
        Channel {
            shared: Arc::new(shared),
            content,
            mode: Mode::Plain,
            last_queue,
            reply_address,
            acked,
        }
    }

    pub fn send(&self, reply: Reply<'_>) {
        self.shared.outlet.send(self.shared.channel, reply);
    }

    pub fn answer(&self, no_wait: bool, reply: Reply<'_>) {
        if !no_wait {
            self.send(reply);
        }
    }

    pub async fn receive(&mut self, session: &mut Session, frame: Frame) -> Result<After> {
        if frame.kind != frame::METHOD || self.content.is_some() {
            let received = self.receive_content(session, frame).await;
            return received
                .map(|()| After::Open)
                .map_err(|error| error.caused_by((frame::BASIC_CLASS, 40)));
        }
        let result = match method::decode(&frame.payload) {
            Ok(Method::Publish(publish)) => {
                self.begin_publish(publish, &frame.payload).map(|()| After::Open)
            }
            Ok(Method::Settle { tag, multiple, how }) => {
                self.settle(session, tag, multiple, how).await.map(|()| After::Open)
            }
            // The rest are rare, and their futures large.
            Ok(method) => Box::pin(self.act(session, method)).await,
            Err(error) => Err(error),
        };
        result.map_err(|error| error.caused_by(method::id_of(&frame.payload)))
    }

    async fn act(&mut self, session: &mut Session, method: Method<'_>) -> Result<After> {
        // Its answer must reflect all that the client has sent before it.
        self.report_acks(session).await;
        session.flush().await?;
        session.await_commits().await?;
        match method {
            Method::ChannelClose => return Ok(After::Closed),
            Method::ChannelOpen => {
                return Err(Code::ChannelError.because("second 'channel.open' seen"));
            }
            Method::Connection(_) => {
                return Err(
                    Code::CommandInvalid.because("a connection's methods belong on channel 0")
                );
            }
            Method::ChannelFlow { active: false } => {
                return Err(Code::NotImplemented.because("active=false"));
            }
            Method::ChannelFlow { active: true } => self.send(Reply::FlowOk),
            Method::AccessRequest => self.send(Reply::AccessRequestOk),
            Method::ExchangeDeclare(declare) => self.declare_exchange(session, declare).await?,
            Method::ExchangeDelete { name, if_unused, no_wait } => {
                self.delete_exchange(session, name, if_unused).await?;
                self.answer(no_wait, reply::EXCHANGE_DELETE_OK);
            }
            Method::Bind { binding, bind, no_wait } => {
                self.bind(session, binding, bind, no_wait).await?
            }
            Method::QueueDeclare(declare) => self.declare_queue(session, declare).await?,
            Method::QueuePurge { name, no_wait } => {
                let purged = self.purge_queue(session, name).await?;
                self.answer(no_wait, Reply::PurgeOk(purged));
            }
            Method::QueueDelete { name, if_unused, if_empty, no_wait } => {
                let deleted = self.delete_queue(session, name, if_unused, if_empty).await?;
                self.answer(no_wait, Reply::QueueDeleteOk(deleted));
            }
            Method::Qos { bytes, messages, global } => self.set_prefetch(bytes, messages, global),
            Method::Consume(consume) => self.consume(session, consume)?,
            Method::Cancel { tag, no_wait } => {
                self.cancel(tag).await;
                self.answer(no_wait, Reply::CancelOk(tag));
            }
            Method::Get { queue, no_ack } => self.get(session, queue, no_ack).await?,
            Method::Recover { requeue: false, .. } => {
                return Err(Code::NotImplemented.because("requeue=false"));
            }
            Method::Recover { requeue: true, no_wait } => self.recover(session, no_wait).await?,
            Method::ConfirmSelect { no_wait } => {
                self.select_confirms()?;
                self.answer(no_wait, reply::CONFIRM_SELECT_OK);
            }
            Method::TxSelect => self.select_transactions()?,
            Method::TxCommit => self.commit(session).await?,
            Method::TxRollback => self.roll_back()?,
            Method::Ignored
            | Method::ChannelCloseOk
            | Method::Publish(_)
            | Method::Settle { .. } => {}
        }
        Ok(After::Open)
    }
}
