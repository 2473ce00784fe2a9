//! Balances the number of partitions per member, and leaves in place all that it can.

use std::collections::BTreeSet;

wit_bindgen::generate!({ world: "assignor", path: "../../../wit" });

struct Sticky;
export!(Sticky);

struct Plan<'a> {
    wanted: Vec<BTreeSet<&'a str>>,
    partitions: &'a [Partition],
    /// Each member's partitions, those that it had before first.
    owned: Vec<Vec<usize>>,
    /// How many partitions each member has, and the member.
    by_load: BTreeSet<(usize, usize)>,
}

impl Plan<'_> {
    fn wants(&self, member: usize, partition: usize) -> bool {
        let topic = self.partitions[partition].topic.as_str();
        self.wanted.get(member).is_some_and(|topics| topics.contains(topic))
    }

    fn change(&mut self, member: usize, change: impl FnOnce(&mut Vec<usize>)) {
        self.by_load.remove(&(self.owned[member].len(), member));
        change(&mut self.owned[member]);
        self.by_load.insert((self.owned[member].len(), member));
    }

    /// The least loaded member that wants the partition, among those with fewer than `below`.
    fn taker(&self, partition: usize, below: usize) -> Option<usize> {
        let mut lighter = self.by_load.range(..(below, 0)).map(|&(_, member)| member);
        lighter.find(|&member| self.wants(member, partition))
    }

    /// A giver, a place in its list and a taker, if some move would even things out.
    fn best_move(&self) -> Option<(usize, usize, usize)> {
        self.by_load.iter().rev().find_map(|&(load, giver)| {
            let mut newest_first = self.owned[giver].iter().enumerate().rev();
            newest_first
                .find_map(|(at, &partition)| Some((giver, at, self.taker(partition, load - 1)?)))
        })
    }
}

impl Guest for Sticky {
    fn assign(members: Vec<Member>, partitions: Vec<Partition>) -> Result<Vec<u32>, String> {
        let mut plan = Plan {
            wanted: members.iter().map(|m| m.topics.iter().map(String::as_str).collect()).collect(),
            partitions: &partitions,
            owned: vec![Vec::new(); members.len()],
            by_load: (0..members.len()).map(|member| (0, member)).collect(),
        };

        let mut homeless = Vec::new();
        for (index, partition) in partitions.iter().enumerate() {
            match partition.owner.map(|owner| owner as usize).filter(|&o| plan.wants(o, index)) {
                Some(owner) => plan.change(owner, |owned| owned.push(index)),
                None => homeless.push(index),
            }
        }
        for index in homeless {
            let taker = plan.taker(index, usize::MAX);
            let taker =
                taker.ok_or_else(|| format!("no member wants {}", partitions[index].topic))?;
            plan.change(taker, |owned| owned.push(index));
        }
        while let Some((giver, at, taker)) = plan.best_move() {
            let index = plan.owned[giver][at];
            plan.change(giver, |owned| _ = owned.remove(at));
            plan.change(taker, |owned| owned.push(index));
        }

        let mut owners = vec![0; partitions.len()];
        for (member, owned) in (0..).zip(&plan.owned) {
            owned.iter().for_each(|&index| owners[index] = member);
        }
        Ok(owners)
    }
}
