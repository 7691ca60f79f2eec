// How many threads a prediction uses.
#include <pthread.h>
#include <sched.h>

#include <cstdlib>
#include <thread>

#include "capi/predictor.h"

namespace normvit::capi {
namespace {

// In a forked child, OpenMP would wait for ever for its parent's threads. The parent may have started them before it
// opened any model, so forks are watched from the time that the library loads.
bool is_forked_child = false;
const int fork_handler = pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

int usable_cores() {
#if defined(__linux__)
  if (cpu_set_t cores; sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  return std::max(1u, std::thread::hardware_concurrency());
}

}  // namespace

int threads_for(int asked) {
  if (is_forked_child) return 1;
  if (asked != NORMVIT_DEFAULT) return asked;
  const char* variable = std::getenv("OMP_NUM_THREADS");
  const int count = variable ? std::atoi(variable) : 0;
  return count > 0 ? count : usable_cores();
}

}  // namespace normvit::capi
