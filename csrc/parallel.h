// Threads and scratch memory. Kernels split work by shape alone, so the thread count never changes a bit.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>

#include "simd.h"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace normvit {

// Set in a forked child, where OpenMP would wait forever for its parent's threads.
inline bool forked = false;

inline int usable_threads(int threads, Index tasks) {
  return forked ? 1 : (int)std::max<Index>(1, std::min<Index>(threads, tasks));
}

// Calls body(task, thread) for each task. A thread first takes its own run of neighbouring tasks, which keeps data in
// its caches, and then helps with the others' runs, as cores are often unequal or shared.
// A pass that goes Backwards starts on what the pass before it left in cache.
template <bool Backwards = false, class Body>
void parallel_for(int threads, Index tasks, Body body) {
#ifdef _OPENMP
  if (const int team = usable_threads(threads, tasks); team > 1) {
    struct alignas(64) Run {
      std::atomic<Index> taken{0};
    };
    const std::unique_ptr<Run[]> runs(new Run[team]);
#pragma omp parallel num_threads(team) firstprivate(body)
    for (int thread = omp_get_thread_num(), turn = 0; turn < team; ++turn) {
      const Index run = (thread + turn) % team, first = run * tasks / team, count = (run + 1) * tasks / team - first;
      std::atomic<Index>& taken = runs[run].taken;
      if (taken.load(std::memory_order_relaxed) >= count) continue;
      for (Index at; (at = taken.fetch_add(1, std::memory_order_relaxed)) < count;)
        body(first + (Backwards ? count - 1 - at : at), thread);
    }
    return;
  }
#endif
  for (Index task = 0; task < tasks; ++task) body(Backwards ? tasks - 1 - task : task, 0);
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
