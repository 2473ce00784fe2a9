import type { Member, Partition } from "verdict:plugin/group@0.1.0";

export function assign(members: Member[], partitions: Partition[]): Uint32Array {
  const counts = members.map(() => 0);
  return Uint32Array.from(partitions, ({ topic }) => {
    const takers = [...members.keys()].filter((index) => members[index].topics.includes(topic));
    // A thrown string is the contract's error. Anything else that is thrown is a fault.
    if (takers.length === 0) throw `no member wants ${topic}`;
    const owner = takers.reduce((best, index) => (counts[index] < counts[best] ? index : best));
    counts[owner] += 1;
    return owner;
  });
}
