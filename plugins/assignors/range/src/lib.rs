//! For each topic, hands out its partitions in runs, the first members taking one more.

use std::collections::BTreeMap;

wit_bindgen::generate!({ world: "assignor", path: "../../../wit" });

struct Range;
export!(Range);

impl Guest for Range {
    fn assign(members: Vec<Member>, partitions: Vec<Partition>) -> Result<Vec<u32>, String> {
        let mut takers: BTreeMap<&str, Vec<u32>> = BTreeMap::new();
        for (index, member) in (0..).zip(&members) {
            member.topics.iter().for_each(|topic| takers.entry(topic).or_default().push(index));
        }

        let mut plan = Vec::with_capacity(partitions.len());
        for of_topic in partitions.chunk_by(|a, b| a.topic == b.topic) {
            let topic = of_topic[0].topic.as_str();
            let takers = takers.get(topic).ok_or_else(|| format!("no member wants {topic}"))?;
            let (each, extra) = (of_topic.len() / takers.len(), of_topic.len() % takers.len());
            for (rank, &member) in takers.iter().enumerate() {
                plan.extend(std::iter::repeat_n(member, each + usize::from(rank < extra)));
            }
        }
        Ok(plan)
    }
}
