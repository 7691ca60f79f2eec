// Threads and scratch memory. Kernels split work by shape alone, so the thread count never changes a bit.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>

#include "simd.h"

// On macOS PyTorch brings its own OpenMP runtime, and a process that starts a second one aborts. There the threads
// come from the system's Grand Central Dispatch. On Linux both use the one libgomp, and so share their threads.
#if defined(__APPLE__)
#define NORMVIT_DISPATCH
#endif

#if defined(NORMVIT_DISPATCH)
#include <dispatch/dispatch.h>
#elif defined(_OPENMP)
#include <omp.h>
#endif

namespace normvit {

// Set in a forked child, where the runtime would wait forever for its parent's threads.
inline bool forked = false;

#if defined(NORMVIT_DISPATCH) || defined(_OPENMP)
constexpr bool kThreaded = true;
#else
constexpr bool kThreaded = false;
#endif

// Calls work(thread) on up to `team` threads, each with its own number below `team`.
template <class Work>
void run_team(int team, Work work) {
  // Through a pointer that the compiler cannot follow, so that one thread runs the same instructions as many.
  // Two inlined copies may fuse different multiplications and additions, and so round differently.
  void (*volatile const call)(void*, std::size_t) = [](void* shared, std::size_t thread) {
    Work own = *static_cast<Work*>(shared);
    own((int)thread);
  };
  if (team == 1) return call(&work, 0);
#if defined(NORMVIT_DISPATCH)
  dispatch_apply_f(team, DISPATCH_APPLY_AUTO, &work, call);
#elif defined(_OPENMP)
#pragma omp parallel num_threads(team)
  call(&work, omp_get_thread_num());
#endif
}

inline int usable_threads(int threads, Index tasks) {
  return forked ? 1 : (int)std::max<Index>(1, std::min<Index>(threads, tasks));
}

// Calls body(task, thread) for each task. A thread first takes its own run of neighbouring tasks, which keeps data in
// its caches, and then helps with the others' runs, as cores are often unequal or shared.
// A pass that goes Backwards starts on what the pass before it left in cache.
template <bool Backwards = false, class Body>
void parallel_for(int threads, Index tasks, Body body) {
  struct alignas(64) Run {
    std::atomic<Index> taken{0};
  };
  const int team = kThreaded ? usable_threads(threads, tasks) : 1;
  const std::unique_ptr<Run[]> all_runs(team > 1 ? new Run[team] : nullptr);
  run_team(team, [=, runs = all_runs.get()](int thread) mutable {
    for (int turn = 0; turn < team; ++turn) {
      const Index run = (thread + turn) % team, first = run * tasks / team, count = (run + 1) * tasks / team - first;
      if (runs && runs[run].taken.load(std::memory_order_relaxed) >= count) continue;
      for (Index next = 0;; ++next) {
        const Index at = runs ? runs[run].taken.fetch_add(1, std::memory_order_relaxed) : next;
        if (at >= count) break;
        body(first + (Backwards ? count - 1 - at : at), thread);
      }
    }
  });
}

// Uninitialised rows of equal length. Made outside parallel regions, where a failed allocation can be reported.
template <class T>
class Scratch {
 public:
  Scratch(Index rows, Index length)
      : pitch_(ceil_div(length * sizeof(T), sizeof(Line))), lines_(new Line[rows * pitch_]) {}
  T* operator[](Index row) const { return reinterpret_cast<T*>(lines_.get() + row * pitch_); }

 private:
  struct alignas(64) Line {
    unsigned char bytes[64];
  };
  Index pitch_;
  std::unique_ptr<Line[]> lines_;
};

}  // namespace normvit
