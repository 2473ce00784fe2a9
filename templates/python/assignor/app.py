# Keep every import up here: only modules that are loaded at build time go into the plugin.
import wit_world
from componentize_py_types import Err
from wit_world.imports.group import Member, Partition


class WitWorld(wit_world.WitWorld):
    def assign(self, members: list[Member], partitions: list[Partition]) -> list[int]:
        counts = [0] * len(members)
        plan = []
        for partition in partitions:
            takers = [i for i, m in enumerate(members) if partition.topic in m.topics]
            if not takers:
                raise Err(f"no member wants {partition.topic}")
            owner = min(takers, key=lambda i: counts[i])
            counts[owner] += 1
            plan.append(owner)
        return plan
