//! Asking an assignor for a plan, and checking its answer.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use verdict_node::{Member, PartitionLoad, Plan, Planner};

use crate::bindings::assignor as wit;
use crate::compiler::{Program, World};
use crate::error::Fault;
use crate::leash::Leash;
use crate::sandbox::{Sandbox, on_guest_thread};
use crate::{Error, Result, Runtime, Shared, bundled_assignor};

const TIMEOUT: Duration = Duration::from_secs(1);
const MEMORY_BYTES: u64 = 64 << 20;
const FALLBACK: &str = "sticky";

impl Planner for Runtime {
    fn plan<'a>(
        &'a self,
        assignor: &'a str,
        members: &'a [Member],
        loads: &'a [PartitionLoad],
    ) -> Pin<Box<dyn Future<Output = Result<Plan, String>> + Send + 'a>> {
        Box::pin(async {
            plan(&self.0, assignor, members, loads).await.map_err(|why| why.to_string())
        })
    }
}

/// An assignor that fails moves nothing that has an owner; the fallback places the rest.
pub async fn plan(
    shared: &Arc<Shared>,
    assignor: &str,
    members: &[Member],
    loads: &[PartitionLoad],
) -> Result<Plan> {
    let partition = |load: &PartitionLoad| {
        let topic = load.status.topic.to_string();
        let by_id = |owner: &String| members.binary_search_by(|m| (*m.id).cmp(owner)).ok();
        let owner = load.status.owner.as_ref().and_then(by_id);
        let owner = owner.filter(|&owner| members[owner].topics.contains(&topic));
        wit::Partition {
            topic,
            id: load.status.id.index,
            lag: load.status.unsettled,
            rate: load.messages_per_second,
            owner: owner.map(|owner| owner as u32),
        }
    };
    let partitions: Vec<_> = loads.iter().map(partition).collect();

    let (owners, fault) = match ask(shared, assignor, members, &partitions).await {
        Ok(owners) => (owners, None),
        Err(fault) => {
            let placed = ask(shared, FALLBACK, members, &partitions).await?;
            let kept = partitions.iter().zip(placed).map(|(p, placed)| p.owner.unwrap_or(placed));
            (kept.collect(), Some(fault.to_string()))
        }
    };
    let changes = loads.iter().zip(&partitions).zip(owners);
    let moved = changes.filter(|((_, partition), owner)| partition.owner != Some(*owner));
    let moves =
        moved.map(|((load, _), owner)| (load.status.id, members[owner as usize].id.to_string()));
    Ok(Plan { moves: moves.collect(), fault })
}

async fn load(shared: &Shared, name: &str) -> Result<Program> {
    if let Some(program) = shared.assignors.lock().get(name) {
        return Ok(program.clone());
    }
    let code = bundled_assignor(name)?;
    let program = shared.sandbox.compiler.compile(code, World::Assignor).await?;
    shared.assignors.lock().insert(name.into(), program.clone());
    Ok(program)
}

async fn ask(
    shared: &Arc<Shared>,
    name: &str,
    members: &[Member],
    partitions: &[wit::Partition],
) -> Result<Vec<u32>> {
    let failed = |why: String| Error::Unfit(format!("the assignor {name:?} failed: {why}"));
    let program = load(shared, name).await?;
    let describe = |member: &Member| wit::Member {
        id: member.id.to_string(),
        topics: member.topics.clone(),
        labels: member.labels.clone(),
    };
    let group: Vec<_> = members.iter().map(describe).collect();

    let (shared, partitions) = (shared.clone(), partitions.to_vec());
    let answer = on_guest_thread(move || {
        call(&shared.sandbox, &program, &BTreeMap::new(), &group, &partitions)
    });
    answer.await.map_err(|fault| fault.to_string()).flatten().map_err(failed)
}

/// Runs an assignor on this thread, and checks its answer.
pub fn call(
    sandbox: &Sandbox,
    program: &Program,
    env: &BTreeMap<String, String>,
    members: &[wit::Member],
    partitions: &[wit::Partition],
) -> Result<Result<Vec<u32>, String>, Fault> {
    let (mut store, instance) =
        sandbox.instantiate(program, MEMORY_BYTES, env, Leash::with_timeout(TIMEOUT))?;
    let assign = instance.get_typed_func::<_, (Result<Vec<u32>, String>,)>(&mut store, "assign")?;
    let _ticking = sandbox.ticker.keep_ticking();
    let (answer,) = assign.call(&mut store, (members, partitions))?;
    Ok(answer.and_then(|owners| check(members, partitions, owners)))
}

fn check(
    members: &[wit::Member],
    partitions: &[wit::Partition],
    owners: Vec<u32>,
) -> Result<Vec<u32>, String> {
    if owners.len() != partitions.len() {
        return Err(format!(
            "it named {} owners for {} partitions",
            owners.len(),
            partitions.len()
        ));
    }
    for (wit::Partition { topic, id, .. }, &owner) in partitions.iter().zip(&owners) {
        if !members.get(owner as usize).is_some_and(|member| member.topics.contains(topic)) {
            return Err(format!("it gave {topic}-{id} to member {owner}, which cannot take it"));
        }
    }
    Ok(owners)
}
