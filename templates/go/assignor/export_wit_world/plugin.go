package export_wit_world

import (
	"slices"

	wit "go.bytecodealliance.org/pkg/wit/types"

	group "local/plugin/bindings/verdict_plugin_group"
)

func Assign(members []group.Member, partitions []group.Partition) wit.Result[[]uint32, string] {
	counts := make([]int, len(members))
	var plan []uint32
	for _, partition := range partitions {
		owner := -1
		for i, member := range members {
			if slices.Contains(member.Topics, partition.Topic) && (owner < 0 || counts[i] < counts[owner]) {
				owner = i
			}
		}
		if owner < 0 {
			return wit.Err[[]uint32]("no member wants " + partition.Topic)
		}
		counts[owner]++
		plan = append(plan, uint32(owner))
	}
	return wit.Ok[[]uint32, string](plan)
}
