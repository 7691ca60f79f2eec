// Threads and scratch memory. Kernels split work by shape alone, so the thread count never changes a bit.
#pragma once

#include <algorithm>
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

// Calls body(task, thread) for each task. Threads take runs of neighbouring tasks, which keeps data in their caches.
template <class Body>
void parallel_for(int threads, Index tasks, Body body) {
#ifdef _OPENMP
  if (const int team = usable_threads(threads, tasks); team > 1) {
#pragma omp parallel for schedule(static) num_threads(team) firstprivate(body)
    for (Index task = 0; task < tasks; ++task) body(task, omp_get_thread_num());
    return;
  }
#endif
  for (Index task = 0; task < tasks; ++task) body(task, 0);
}

// The same for tasks of uneven cost.
template <class Body>
void parallel_queue(int threads, Index tasks, Body body) {
#ifdef _OPENMP
  if (const int team = usable_threads(threads, tasks); team > 1) {
#pragma omp parallel for schedule(dynamic) num_threads(team)
    for (Index task = 0; task < tasks; ++task) body(task, omp_get_thread_num());
    return;
  }
#endif
  for (Index task = 0; task < tasks; ++task) body(task, 0);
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
