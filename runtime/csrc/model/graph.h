// A network as a list of nodes. Map 0 is the normalized image, and node i makes map i + 1 from earlier maps.
#pragma once

#include "model/build_steps.h"
#include "steps/resize.h"
#include "steps/sequence.h"

namespace normvit::model {

// All that one call writes to. It is kept for the next call, which then allocates nothing.
struct Memory {
  steps::Workspace workspace;
  std::vector<steps::Buffer<float>> buffers;
};

struct MapView {
  steps::MapShape shape;
  float* values = nullptr;
};

class Graph {
 public:
  // `kept` are the maps that are read after the last node.
  Graph(const Value& nodes, const std::vector<Index>& kept, Products products);

  // Returns every map's shape, or throws std::invalid_argument if a step cannot take its input.
  std::vector<MapView> plan(steps::MapShape image) const;
  // Gives each planned map its memory. Maps that are never needed at the same time share it.
  void allocate(Memory& memory, std::vector<MapView>& maps) const;
  // Computes all maps from the first.
  void run(int threads, Memory& memory, const std::vector<MapView>& maps) const;

 private:
  // Either steps(input), or input + resized(other).
  struct Node {
    Index input, other;
    std::vector<steps::SharedStep> steps;
    std::optional<steps::Sequence> sequence;
    steps::Resizing resizing;
  };

  std::vector<Node> nodes_;
  std::vector<std::size_t> buffer_of_map_;
  std::size_t buffers_ = 0;
};

}  // namespace normvit::model
