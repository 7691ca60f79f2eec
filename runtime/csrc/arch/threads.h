// Where threads come from. On Linux it is OpenMP, so the kernels share libgomp's threads with PyTorch. On macOS a
// second OpenMP runtime beside PyTorch's aborts the process, so there it is the system's Grand Central Dispatch.
#pragma once

#include <cstddef>

#if defined(__APPLE__) || defined(NORMVIT_DISPATCH)
#include <dispatch/dispatch.h>
#elif defined(_OPENMP)
#include <omp.h>
#endif

namespace normvit {

using ThreadWork = void (*)(void* context, std::size_t thread);

// run_threads calls work(context, thread) on up to `count` threads, and waits for them.
#if defined(__APPLE__) || defined(NORMVIT_DISPATCH)
constexpr bool kThreaded = true;
inline void run_threads(int count, void* context, ThreadWork work) {
  dispatch_apply_f(count, DISPATCH_APPLY_AUTO, context, work);
}
#elif defined(_OPENMP)
constexpr bool kThreaded = true;
inline void run_threads(int count, void* context, ThreadWork work) {
#pragma omp parallel num_threads(count)
  work(context, omp_get_thread_num());
}
#else
constexpr bool kThreaded = false;
inline void run_threads(int, void* context, ThreadWork work) { work(context, 0); }
#endif

}  // namespace normvit
