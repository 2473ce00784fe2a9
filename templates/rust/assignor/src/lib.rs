wit_bindgen::generate!({ path: "wit", generate_all });

struct Plugin;
export!(Plugin);

impl Guest for Plugin {
    fn assign(members: Vec<Member>, partitions: Vec<Partition>) -> Result<Vec<u32>, String> {
        let mut counts = vec![0; members.len()];
        let mut plan = Vec::new();
        for partition in partitions {
            let owner = (0..members.len())
                .filter(|&index| members[index].topics.contains(&partition.topic))
                .min_by_key(|&index| counts[index])
                .ok_or_else(|| format!("no member wants {}", partition.topic))?;
            counts[owner] += 1;
            plan.push(owner as u32);
        }
        Ok(plan)
    }
}
