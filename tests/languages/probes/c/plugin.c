// Uses state, the environment and HTTP, or fails an assertion.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "post.h"

static uint8_t count(void) {
  plugin_list_u8_t key = {(uint8_t *)"tally", 5}, before;
  uint8_t tally = 1;
  if (verdict_plugin_state_get(&key, &before)) {
    tally += before.ptr[0];
    plugin_list_u8_free(&before);
  }
  plugin_string_t error;
  if (!verdict_plugin_state_set(&key, &(plugin_list_u8_t){&tally, 1}, &error)) abort();
  return tally;
}

void exports_plugin_handle(plugin_message_t *message, plugin_verdict_t *verdict) {
  assert((message->value.len != 5 || memcmp(message->value.ptr, "crash", 5)) && "on purpose");
  const char *url = getenv("URL");
  printf("%s %d\n", url, count());

  int status = post(url, message->value);
  *verdict = (plugin_verdict_t){.tag = VERDICT_PLUGIN_TYPES_VERDICT_ACK};
  if (status) {
    printf("answer %d\n", status);
  } else {
    verdict->tag = VERDICT_PLUGIN_TYPES_VERDICT_NACK;
    plugin_string_dup(&verdict->val.nack.reason, "no answer");
  }
  plugin_message_free(message);
}
