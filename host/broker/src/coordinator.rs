//! Runs Kafka's groups. Each that has members has a task, which feeds its rules with requests, time
//! and plans, and journals what has changed before it answers.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::future::{BoxFuture, OptionFuture};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use verdict_core::group::{Answer, Live, PlanWanted, Refusal, Request, TopicShape, Topics};
use verdict_core::{self as rules, Command, DEFAULT_VHOST, PartitionId, PartitionStatus};

use crate::{Broker, Error, Member, PartitionLoad, Plan, Result};

/// How a group gets a plan. The runtime, which runs the assignors, lies above the broker.
pub trait Planner: Send + Sync {
    fn plan<'a>(
        &'a self,
        assignor: &'a str,
        members: &'a [Member],
        loads: &'a [PartitionLoad],
    ) -> BoxFuture<'a, Result<Plan, String>>;
}

type ReplyTo = oneshot::Sender<Result<Answer, Refusal>>;
/// It needs no bound, since a connection waits for each answer before it asks again.
type Inbox = mpsc::UnboundedReceiver<(Request, ReplyTo)>;
type Mailbox = mpsc::UnboundedSender<(Request, ReplyTo)>;
/// An epoch, each member's target in it, and any fault of the assignor.
type Planned = (i32, HashMap<Arc<str>, BTreeSet<PartitionId>>, Option<String>);

pub struct Coordinator {
    broker: Broker,
    planner: Box<dyn Planner>,
    running: Mutex<HashMap<Arc<str>, Mailbox>>,
    /// One copy for all groups, made again when it is next needed after a change.
    topics: Mutex<(watch::Receiver<()>, Arc<Topics>)>,
}

impl Coordinator {
    /// Resumes the groups that had members when the broker stopped.
    pub fn start(broker: Broker, planner: impl Planner + 'static) -> Arc<Coordinator> {
        let mut changes = broker.catalog_changes();
        changes.mark_changed();
        let active: Vec<_> = broker.look(|state| {
            let active = state.groups.iter().filter(|(_, group)| !group.members.is_empty());
            active.map(|(name, _)| name.clone()).collect()
        });
        let (planner, topics) = (Box::new(planner), Mutex::new((changes, Arc::default())));
        let coordinator =
            Arc::new(Coordinator { broker, planner, running: Mutex::default(), topics });
        let mut running = coordinator.running.lock();
        running.extend(active.into_iter().map(|name| (name.clone(), coordinator.spawn(name))));
        drop(running);
        coordinator
    }

    pub async fn ask(self: &Arc<Self>, group: &str, request: Request) -> Result<Answer> {
        let (reply, answer) = oneshot::channel();
        {
            let mut running = self.running.lock();
            let inbox =
                running.entry(group.into()).or_insert_with_key(|name| self.spawn(name.clone()));
            let _ = inbox.send((request, reply));
        }
        Ok(answer.await.map_err(|_| Error::OutcomeUnknown)?.map_err(rules::Error::Group)?)
    }

    fn spawn(self: &Arc<Self>, name: Arc<str>) -> Mailbox {
        let (coordinator, (sender, mut inbox)) = (self.clone(), mpsc::unbounded_channel());
        tokio::spawn(async move {
            // A refused change means that the group was deleted meanwhile, so it starts over.
            while let Err(Error::Refused(_)) = coordinator.run(&name, &mut inbox).await {}
        });
        sender
    }

    async fn run(self: &Arc<Self>, name: &Arc<str>, inbox: &mut Inbox) -> Result<()> {
        let broker = &self.broker;
        let mut live: Live<ReplyTo> =
            broker.look(|state| Live::resume(state.groups.get(name), broker.now()));
        let (mut requests, mut planning) = (Vec::new(), None);
        loop {
            if requests.iter().any(|(request, _)| matches!(request, Request::Heartbeat(_))) {
                live.see(self.topics()?);
            }
            requests
                .drain(..)
                .for_each(|(request, reply)| live.handle(request, reply, broker.now()));
            let due = live.tick(broker.now());
            if planning.is_none() {
                let plan = |wanted| tokio::spawn(self.clone().plan(name.clone(), wanted));
                planning = live.plan_wanted().map(plan);
            }
            let (change, answers) = live.take_output();
            if let Some(change) = change {
                broker
                    .commit(Command::ChangeGroup { name: name.clone(), change: change.into() })
                    .await?;
            }
            answers.into_iter().for_each(|(reply, answer)| _ = reply.send(answer));

            if live.is_idle() {
                let mut running = self.running.lock();
                if inbox.is_empty() {
                    running.remove(name);
                    return Ok(());
                }
            }
            tokio::select! {
                _ = inbox.recv_many(&mut requests, usize::MAX) => {}
                () = broker.shared.wait(std::future::pending(), due) => {}
                Some(planned) = OptionFuture::from(planning.as_mut()) => {
                    let (epoch, targets, fault) = planned.map_err(|_| Error::Stopping)??;
                    live.adopt(epoch, targets, fault);
                    planning = None;
                }
            }
        }
    }

    fn topics(&self) -> Result<Arc<Topics>> {
        let (changes, topics) = &mut *self.topics.lock();
        if changes.borrow_and_update().has_changed() {
            *topics = self.broker.catalog(|catalog| {
                let shapes = catalog.topics.within(DEFAULT_VHOST).map(|topic| {
                    let (id, partitions, internal) =
                        (topic.id, topic.partitions, topic.is_internal());
                    (topic.name.local.clone(), TopicShape { id, partitions, internal })
                });
                Ok(Arc::new(shapes.collect()))
            })?;
        }
        Ok(topics.clone())
    }

    async fn plan(self: Arc<Self>, group: Arc<str>, wanted: PlanWanted) -> Result<Planned> {
        let loads = self.broker.loads(self.statuses(&group, &wanted)).await?;
        let members = wanted.members.iter().map(|(name, member)| Member::of_group(name, member));
        let members: Vec<_> = members.collect();
        let plan = self.planner.plan(&wanted.assignor, &members, &loads).await;
        let Plan { moves, fault } =
            plan.unwrap_or_else(|fault| Plan::of_last_resort(&members, &loads, fault));
        fault.as_ref().inspect(|fault| tracing::warn!(?group, ?fault, "an assignor failed"));

        let owners =
            loads.into_iter().filter_map(|load| Some((load.status.id, load.status.owner?)));
        let mut targets = HashMap::<_, BTreeSet<_>>::new();
        for (partition, owner) in owners.chain(moves).collect::<HashMap<_, _>>() {
            targets.entry(owner.into()).or_default().insert(partition);
        }
        Ok((wanted.epoch, targets, fault))
    }

    /// The partitions that some member wants, by topic name and then number.
    fn statuses(&self, group: &str, wanted: &PlanWanted) -> Vec<PartitionStatus> {
        let PlanWanted { members, topics, .. } = wanted;
        let targets =
            members.iter().flat_map(|(name, m)| m.planned.target.iter().map(move |id| (*id, name)));
        let owners: HashMap<_, _> = targets.collect();
        let names: BTreeSet<_> = members.values().flat_map(|member| &member.topics).collect();
        let shapes = names.into_iter().filter_map(|name| Some((name, *topics.get(name)?)));
        let partitions =
            shapes.flat_map(|(name, shape)| shape.partition_ids().map(move |id| (name, id)));
        self.broker.look(|state| {
            let status = |(topic, id): (&Arc<str>, PartitionId)| {
                let end = state.partitions.get(&id).map_or(0, |log| log.end);
                let unsettled = state.groups.get(group).map_or(0, |group| state.lag(group, id));
                let owner = owners.get(&id).map(|owner| owner.to_string());
                PartitionStatus { topic: topic.clone(), id, owner, end, unsettled, problem: None }
            };
            partitions.map(status).collect()
        })
    }
}
