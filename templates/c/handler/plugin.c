#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "plugin.h"

// The arguments are ours to free. The answer is freed for us, so its strings go on the heap.
void exports_plugin_handle(plugin_message_t *message, plugin_verdict_t *verdict) {
  plugin_list_u8_t *value = &message->value;
  *verdict = (plugin_verdict_t){.tag = VERDICT_PLUGIN_TYPES_VERDICT_NACK};

  if (value->len == 0 || value->ptr[0] != '{') {
    printf("rejecting offset %" PRIu64 "\n", message->offset);
    verdict->tag = VERDICT_PLUGIN_TYPES_VERDICT_REJECT;
    plugin_string_dup(&verdict->val.reject, "not a JSON object");
  } else if (message->attempt == 1 && memmem(value->ptr, value->len, "\"flaky\"", 7)) {
    plugin_string_dup(&verdict->val.nack.reason, "not ready yet");
  } else {
    plugin_string_t topic;
    plugin_string_set(&topic, "processed");
    plugin_list_u8_t *key = message->key.is_some ? &message->key.val : NULL;
    verdict_plugin_output_list_header_t headers = {0};
    // If it fails, its error becomes the reason for the nack.
    if (verdict_plugin_output_emit(&topic, key, value, &headers, &verdict->val.nack.reason)) {
      verdict->tag = VERDICT_PLUGIN_TYPES_VERDICT_ACK;
    }
  }
  plugin_message_free(message);
}
