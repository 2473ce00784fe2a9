//! Balances the number of partitions per member, and leaves in place all that it can.

use std::collections::{BTreeMap, BTreeSet};

wit_bindgen::generate!({ world: "assignor", path: "../../../wit" });

struct Sticky;
export!(Sticky);

struct Plan {
    /// Topics go by number: those that each member wants, and that of each partition.
    wanted: Vec<BTreeSet<usize>>,
    topics: Vec<usize>,
    /// Each member's partitions, those that it had before first.
    owned: Vec<Vec<usize>>,
    /// How many of each topic that is.
    counts: Vec<BTreeMap<usize, usize>>,
    /// How many partitions each member has, and the member.
    by_load: BTreeSet<(usize, usize)>,
}

impl Plan {
    fn new(members: &[Member], partitions: &[Partition]) -> Plan {
        let numbers: BTreeMap<&str, usize> =
            partitions.iter().map(|p| p.topic.as_str()).zip(0..).collect();
        let number = |topic: &String| numbers.get(topic.as_str()).copied();
        Plan {
            wanted: members.iter().map(|m| m.topics.iter().filter_map(number).collect()).collect(),
            topics: partitions.iter().filter_map(|partition| number(&partition.topic)).collect(),
            owned: vec![Vec::new(); members.len()],
            counts: vec![BTreeMap::new(); members.len()],
            by_load: (0..members.len()).map(|member| (0, member)).collect(),
        }
    }

    fn wants(&self, member: usize, topic: usize) -> bool {
        self.wanted.get(member).is_some_and(|topics| topics.contains(&topic))
    }

    fn give(&mut self, member: usize, partition: usize) {
        self.by_load.remove(&(self.owned[member].len(), member));
        self.owned[member].push(partition);
        self.by_load.insert((self.owned[member].len(), member));
        *self.counts[member].entry(self.topics[partition]).or_default() += 1;
    }

    fn take(&mut self, member: usize, at: usize) -> usize {
        self.by_load.remove(&(self.owned[member].len(), member));
        let partition = self.owned[member].remove(at);
        self.by_load.insert((self.owned[member].len(), member));
        *self.counts[member].entry(self.topics[partition]).or_default() -= 1;
        partition
    }

    /// The least loaded member that wants the topic, among those with fewer than `below`.
    fn taker(&self, topic: usize, below: usize) -> Option<usize> {
        let mut lighter = self.by_load.range(..(below, 0)).map(|&(_, member)| member);
        lighter.find(|&member| self.wants(member, topic))
    }

    /// A giver, a place in its list and a taker, if some move would even things out.
    fn best_move(&self) -> Option<(usize, usize, usize)> {
        // What a member cannot give away, no lighter one can.
        let mut stuck = BTreeSet::new();
        self.by_load.iter().rev().find_map(|&(load, giver)| {
            let mut topics = self.counts[giver].iter().filter(|(_, count)| **count > 0);
            topics.find(|&(&topic, _)| {
                stuck.insert(topic) && self.taker(topic, load - 1).is_some()
            })?;
            let mut tried = BTreeSet::new();
            self.owned[giver].iter().enumerate().rev().find_map(|(at, &partition)| {
                let topic = Some(self.topics[partition]).filter(|&topic| tried.insert(topic))?;
                Some((giver, at, self.taker(topic, load - 1)?))
            })
        })
    }
}

impl Guest for Sticky {
    fn assign(members: Vec<Member>, partitions: Vec<Partition>) -> Result<Vec<u32>, String> {
        let mut plan = Plan::new(&members, &partitions);
        let mut homeless = Vec::new();
        for (index, partition) in partitions.iter().enumerate() {
            match partition
                .owner
                .map(|owner| owner as usize)
                .filter(|&o| plan.wants(o, plan.topics[index]))
            {
                Some(owner) => plan.give(owner, index),
                None => homeless.push(index),
            }
        }
        for index in homeless {
            let taker = plan.taker(plan.topics[index], usize::MAX);
            let taker =
                taker.ok_or_else(|| format!("no member wants {}", partitions[index].topic))?;
            plan.give(taker, index);
        }
        while let Some((giver, at, taker)) = plan.best_move() {
            let index = plan.take(giver, at);
            plan.give(taker, index);
        }

        let mut owners = vec![0; partitions.len()];
        for (member, owned) in (0..).zip(&plan.owned) {
            owned.iter().for_each(|&index| owners[index] = member);
        }
        Ok(owners)
    }
}
