//! One deal of a queue's ready messages: each consumer with credit gets its share, in turn, and
//! the highest priority first.

use std::ops::ControlFlow;
use std::sync::Arc;

use verdict_core::{SubscriptionId, Timestamp};

use crate::push::{Member, Seats};
use crate::shared::Shared;
use crate::signal::Subject;
use crate::{Claim, Credit, Result, Sink};

const MAX_BATCH: u64 = 2048;
const MAX_BATCH_BYTES: u64 = 256 << 10;
/// After so many rounds of the consumers, a pump looks again at who they are.
const MAX_ROUNDS: u32 = 8;

struct Deal<'a> {
    shared: &'a Shared,
    queue: SubscriptionId,
    roster: &'a Seats,
    /// What the roster's clock reads if no one else has changed the order.
    clock: u64,
    ready: u64,
    /// When there may be more even if nothing happens.
    until: Option<Timestamp>,
}

struct Hand {
    priority: i32,
    seat: u64,
    member: Arc<Member>,
}

/// Why a deal ends before every consumer is served.
enum End {
    NothingReady,
    /// Another deal follows at once.
    Interrupted,
}

/// Returns when there may be more even if nothing happens.
pub fn deal(shared: &Shared, queue: SubscriptionId, roster: &Seats) -> Result<Option<Timestamp>> {
    let (single_active, ready) = shared.dispatch(queue, |d, _| {
        Ok((d.subscription.queue.rules.single_active_consumer, d.length()?))
    })?;
    let (clock, hands) = {
        let roster = roster.lock();
        let seats = roster.in_order(single_active).into_iter();
        let hands =
            seats.map(|(seat, s)| Hand { priority: s.priority, seat, member: s.consumer.clone() });
        (roster.clock(), hands.collect::<Vec<_>>())
    };
    let mut deal = Deal { shared, queue, roster, clock, ready, until: None };
    let levels = hands.chunk_by(|a, b| a.priority == b.priority);
    let end =
        levels.map(|level| deal.serve_level(level)).find_map(Result::transpose).transpose()?;

    let credit = hands.iter().map(|hand| hand.member.sink.credit().messages.min(MAX_BATCH)).sum();
    shared.dispatch(queue, |dispatcher, _| {
        // With a backlog, its consumers are behind, or it cannot serve them now.
        let backlog = match end {
            Some(End::Interrupted) => dispatcher.length()? > credit,
            _ => deal.ready > 0,
        };
        dispatcher.set_appetite(if backlog { 0 } else { credit })
    })?;
    Ok(deal.until)
}

impl Deal<'_> {
    /// Goes round consumers of one priority until none can take more.
    fn serve_level(&mut self, level: &[Hand]) -> Result<Option<End>> {
        let mut hungry: Vec<_> = level.iter().collect();
        for _ in 0..MAX_ROUNDS {
            let share = self.ready.div_ceil(hungry.len() as u64).clamp(1, MAX_BATCH);
            for hand in std::mem::take(&mut hungry) {
                match self.serve(hand, share)? {
                    ControlFlow::Continue(took) => hungry.extend(took.then_some(hand)),
                    ControlFlow::Break(end) => return Ok(Some(end)),
                }
            }
            if hungry.is_empty() {
                return Ok(None);
            }
        }
        self.shared.signals.wake(Subject::Subscription(self.queue));
        Ok(Some(End::Interrupted))
    }

    /// Goes on with whether the consumer was offered something.
    fn serve(
        &mut self,
        Hand { seat, member, .. }: &Hand,
        share: u64,
    ) -> Result<ControlFlow<End, bool>> {
        let Credit { messages, busy_for, more_in } = member.sink.credit();
        if messages == 0 {
            let more_at = more_in.map(|wait| self.shared.clock.now() + wait);
            self.until = Timestamp::soonest(self.until, more_at);
            return Ok(ControlFlow::Continue(false));
        }
        Ok(match member.consumer.try_claim(messages.min(share), None, busy_for)? {
            // Its consumer has given way since these were put in order. Dropping the claim brings
            // another deal.
            Ok(claim)
                if starts_with_a_return(&claim) && self.roster.lock().clock() != self.clock =>
            {
                ControlFlow::Break(End::Interrupted)
            }
            Ok(claim) => {
                self.clock += 1;
                self.ready = self.ready.saturating_sub(claim.lease.count());
                self.roster.lock().end_turn(*seat);
                // A partition that cannot be read rests, and shows why.
                ControlFlow::Continue(offer(claim, &*member.sink).is_ok())
            }
            Err(time) => {
                self.until = Timestamp::soonest(self.until, time);
                // What is at the head may have to go out alone, to a consumer that is idle.
                match busy_for.is_some() && self.ready > 0 {
                    true => ControlFlow::Continue(false),
                    false => ControlFlow::Break(End::NothingReady),
                }
            }
        })
    }
}

fn starts_with_a_return(Claim { lease, .. }: &Claim) -> bool {
    lease.offsets.first().is_some_and(|first| lease.returns(first.start) > 0)
}

/// Reads a claim, and leaves with the sink what it takes.
fn offer(claim: Claim, sink: &dyn Sink) -> Result<()> {
    let lease = Arc::new(claim.lease.clone());
    claim.hand_over(MAX_BATCH_BYTES, |messages| sink.deliver(&lease, messages))?;
    claim.keep();
    Ok(())
}
