#include "plugin.h"

// POSTs through wasi:http. Returns the response's status, or 0 if none came.
int post(const char *url, plugin_list_u8_t body);
