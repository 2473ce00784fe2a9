//! What closed channels leave behind: their consumers, and the messages that they held.

use verdict_node::{Broker, Conclusion, Place};

use crate::channel::{Channel, Mode};
use crate::session::Session;
use crate::unacked::{self, Run};

#[derive(Default)]
pub struct Leftovers {
    places: Vec<Place>,
    held: Vec<Run>,
    returned: Vec<Run>,
}

impl Leftovers {
    /// Nothing is delivered on the channel after this.
    pub async fn gather(&mut self, mut channel: Channel, session: &mut Session) {
        {
            let mut flow = channel.shared.flow.lock();
            self.places.extend(flow.consumers.drain().map(|(_, consumer)| consumer.place));
            self.held.extend(flow.unacked.take_all());
            self.returned.extend(flow.pausing.drain().flat_map(|(_, runs)| runs));
        }
        if let Mode::Transactional(transaction) = &mut channel.mode {
            self.held.extend(transaction.take_deliveries());
        }
        channel.report_acks(session).await;
    }

    /// For when the broker is stopping: it will have them ready again, with no return counted.
    pub fn forget_messages(&mut self) {
        self.held.clear();
        self.returned.clear();
    }

    /// The messages return before the consumers leave, so that a successor meets them in their order.
    pub async fn give_back(self, broker: &Broker) {
        let mut commits = unacked::conclude(broker, self.returned, Conclusion::Requeue).await;
        commits.extend(unacked::conclude(broker, self.held, Conclusion::Lost).await);
        for commit in commits {
            let _ = commit.replies().await;
        }
        for place in self.places {
            place.leave().await;
        }
    }
}
