// A head turns a graph's last maps into the model's outputs.
#pragma once

#include "model/graph.h"
#include "model/model.h"

namespace normvit::model {

// Some images that went through the graph together.
struct Batch {
  // Their size before padding. The padded one is that of maps[0].
  Index height, width;
  const std::vector<MapView>& maps;
  const nvt::RunOptions& options;
  steps::Workspace& workspace;
};

struct Head {
  virtual ~Head() = default;

  // The maps that it reads.
  std::vector<Index> inputs;
  bool has_masks = false;
  // Throws std::invalid_argument unless the maps have shapes that it can read.
  virtual void check(const std::vector<MapView>& maps) const = 0;
  virtual void append_outputs(const Batch& batch, nvt::Outputs& outputs) const = 0;
};

inline Index map_index(const Value& value) { return value.integer(0, INT32_MAX); }

std::unique_ptr<const Head> build_logits_head(const Value& call, const nvt::Card& card);
std::unique_ptr<const Head> build_objects_head(const Value& call, const nvt::Card& card);

}  // namespace normvit::model
