#include <base.h>

#if defined(WITH_EXTRA) != USE_EXTRA
#error "add-when does not follow its flag"
#endif

extern "C" int from_c();

extern "C" int answer() {
  return FROM_HEADER + FROM_DEFINES + FROM_FLAGS + from_c() + 50000 * USE_EXTRA;
}
