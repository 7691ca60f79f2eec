// Lends each call the memory that an earlier one left. It takes no lock, which a fork could leave held for ever.
#pragma once

#include <atomic>

#include "model/graph.h"

namespace normvit::model {

class MemoryPool {
 public:
  ~MemoryPool() {
    for (auto& slot : slots_) delete slot.load();
  }

  std::unique_ptr<Memory> take() {
    for (auto& slot : slots_)
      if (Memory* idle = slot.load() ? slot.exchange(nullptr) : nullptr) return std::unique_ptr<Memory>(idle);
    return std::make_unique<Memory>();
  }

  void give_back(std::unique_ptr<Memory> memory) {
    for (auto& slot : slots_)
      if (Memory* empty = nullptr; slot.compare_exchange_strong(empty, memory.get())) return (void)memory.release();
  }

 private:
  std::array<std::atomic<Memory*>, 64> slots_{};
};

}  // namespace normvit::model
