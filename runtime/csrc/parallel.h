// Threads and scratch memory. Kernels split work by shape alone, so results do not depend on the thread count.
#pragma once

#include <atomic>
#include <memory>

#include "arch/threads.h"
#include "simd.h"

namespace normvit {

// Set in a forked child, where OpenMP would wait forever for its parent's threads.
inline bool forked = false;

// Calls work(thread) on up to `team` threads, each with its own number below `team`.
template <class Work>
void run_team(int team, Work work) {
  // Through a pointer that the compiler cannot follow, so that one thread runs the same instructions as many.
  // Two inlined copies may fuse different multiplications and additions, and so round differently.
  const volatile ThreadWork call = [](void* shared, std::size_t thread) {
    Work own = *static_cast<Work*>(shared);
    own((int)thread);
  };
  team == 1 ? call(&work, 0) : run_threads(team, &work, call);
}

inline int usable_threads(int threads, Index tasks) {
  return forked ? 1 : (int)std::max<Index>(1, std::min<Index>(threads, tasks));
}

// Calls body(task, thread) for each task. A thread first takes its own run of neighbouring tasks, which keeps data in
// its caches, and then helps with the others' runs, as cores are often unequal or shared.
// With Backwards, a run starts at its last task, whose data the previous pass left in cache.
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
      : pitch_(ceil_div(length * sizeof(T), sizeof(CacheLine))), lines_(new CacheLine[rows * pitch_]) {}
  T* operator[](Index row) const { return reinterpret_cast<T*>(lines_.get() + row * pitch_); }

 private:
  Index pitch_;
  std::unique_ptr<CacheLine[]> lines_;
};

}  // namespace normvit
