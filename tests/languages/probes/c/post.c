// Copy this and post.h next to your plugin.c.
#include "post.h"

#include <string.h>

enum { MAX_WRITE_BYTES = 4096 };

static bool address(wasi_http_types_borrow_outgoing_request_t request, const char *url) {
  const char *host = strstr(url, "://");
  if (!host) return false;
  host += 3;
  plugin_string_t authority = {(uint8_t *)host, strcspn(host, "/")}, path;
  plugin_string_set(&path, host[authority.len] ? host + authority.len : "/");
  wasi_http_types_method_t method = {.tag = WASI_HTTP_TYPES_METHOD_POST};
  wasi_http_types_scheme_t scheme = {
      .tag = strncmp(url, "http:", 5) ? WASI_HTTP_TYPES_SCHEME_HTTPS : WASI_HTTP_TYPES_SCHEME_HTTP};
  return wasi_http_types_method_outgoing_request_set_method(request, &method) &&
         wasi_http_types_method_outgoing_request_set_scheme(request, &scheme) &&
         wasi_http_types_method_outgoing_request_set_authority(request, &authority) &&
         wasi_http_types_method_outgoing_request_set_path_with_query(request, &path);
}

// It reports no error: the response, or the lack of one, says better what went wrong.
static void write_body(wasi_http_types_own_outgoing_body_t sink, plugin_list_u8_t body) {
  wasi_io_streams_own_output_stream_t stream;
  wasi_http_types_method_outgoing_body_write(wasi_http_types_borrow_outgoing_body(sink), &stream);
  for (size_t at = 0; at < body.len; at += MAX_WRITE_BYTES) {
    size_t left = body.len - at;
    plugin_list_u8_t chunk = {body.ptr + at, left < MAX_WRITE_BYTES ? left : MAX_WRITE_BYTES};
    wasi_io_streams_stream_error_t error;
    if (!wasi_io_streams_method_output_stream_blocking_write_and_flush(
            wasi_io_streams_borrow_output_stream(stream), &chunk, &error)) {
      if (error.tag == WASI_IO_STREAMS_STREAM_ERROR_LAST_OPERATION_FAILED) {
        wasi_io_error_error_drop_own(error.val.last_operation_failed);
      }
      break;
    }
  }
  wasi_io_streams_output_stream_drop_own(stream);
  wasi_http_types_error_code_t error;
  if (!wasi_http_types_static_outgoing_body_finish(sink, NULL, &error)) {
    wasi_http_types_error_code_free(&error);
  }
}

static int await_status(wasi_http_types_borrow_future_incoming_response_t future) {
  wasi_io_poll_own_pollable_t ready =
      wasi_http_types_method_future_incoming_response_subscribe(future);
  wasi_io_poll_method_pollable_block(wasi_io_poll_borrow_pollable(ready));
  wasi_io_poll_pollable_drop_own(ready);
  wasi_http_types_result_result_own_incoming_response_error_code_void_t answer;
  wasi_http_types_method_future_incoming_response_get(future, &answer);
  if (answer.val.ok.is_err) {
    wasi_http_types_error_code_free(&answer.val.ok.val.err);
    return 0;
  }
  wasi_http_types_own_incoming_response_t response = answer.val.ok.val.ok;
  int status = wasi_http_types_method_incoming_response_status(
      wasi_http_types_borrow_incoming_response(response));
  wasi_http_types_incoming_response_drop_own(response);
  return status;
}

int post(const char *url, plugin_list_u8_t body) {
  wasi_http_types_own_outgoing_request_t request =
      wasi_http_types_constructor_outgoing_request(wasi_http_types_constructor_fields());
  if (!address(wasi_http_types_borrow_outgoing_request(request), url)) {
    wasi_http_types_outgoing_request_drop_own(request);
    return 0;
  }
  wasi_http_types_own_outgoing_body_t sink;
  wasi_http_types_method_outgoing_request_body(wasi_http_types_borrow_outgoing_request(request),
                                               &sink);
  wasi_http_types_own_future_incoming_response_t future;
  wasi_http_types_error_code_t error;
  if (!wasi_http_outgoing_handler_handle(request, NULL, &future, &error)) {
    wasi_http_types_error_code_free(&error);
    wasi_http_types_outgoing_body_drop_own(sink);
    return 0;
  }
  write_body(sink, body);
  int status = await_status(wasi_http_types_borrow_future_incoming_response(future));
  wasi_http_types_future_incoming_response_drop_own(future);
  return status;
}
