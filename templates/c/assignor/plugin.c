#include <stdlib.h>
#include <string.h>

#include "plugin.h"

static bool wants(const plugin_member_t *member, plugin_string_t topic) {
  for (size_t i = 0; i < member->topics.len; i++) {
    plugin_string_t wanted = member->topics.ptr[i];
    if (wanted.len == topic.len && memcmp(wanted.ptr, topic.ptr, topic.len) == 0) return true;
  }
  return false;
}

// The arguments are ours to free. The answer is freed for us, so it goes on the heap.
bool exports_plugin_assign(plugin_list_member_t *members, plugin_list_partition_t *partitions,
                           plugin_list_u32_t *plan, plugin_string_t *error) {
  size_t *counts = calloc(members->len, sizeof *counts);
  *plan = (plugin_list_u32_t){calloc(partitions->len, sizeof *plan->ptr), partitions->len};
  bool placed = true;
  for (size_t p = 0; placed && p < partitions->len; p++) {
    uint32_t *owner = &plan->ptr[p];
    placed = false;
    for (size_t m = 0; m < members->len; m++) {
      if (!wants(&members->ptr[m], partitions->ptr[p].topic)) continue;
      if (!placed || counts[m] < counts[*owner]) *owner = m;
      placed = true;
    }
    if (placed) counts[*owner]++;
  }
  if (!placed) {
    plugin_list_u32_free(plan);
    plugin_string_dup(error, "no member wants one of the topics");
  }
  free(counts);
  plugin_list_member_free(members);
  plugin_list_partition_free(partitions);
  return placed;
}
