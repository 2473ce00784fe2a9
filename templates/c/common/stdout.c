#include <stdio.h>

// A plugin never exits, so a buffer that waits to be full might never be written.
__attribute__((constructor)) static void flush_each_line(void) {
  setvbuf(stdout, NULL, _IOLBF, 0);
}
