// The light detector's masks, as tasks/detection/heads/light/masks.py blends them from prototypes.
#pragma once

#include "model/graph.h"
#include "model/model.h"

namespace normvit::model {

// The side of the grid of weights that an object has for each prototype.
constexpr Index kMaskGrid = 4;

// Returns an object's mask. `prototypes` is one image's map at this stride, and `weights` are (kMaskGrid, kMaskGrid,
// prototypes + 1), of which the last channel is added as it is.
std::vector<float> blend_mask(MapView prototypes, float stride, const float* weights, std::array<float, 4> box);

}  // namespace normvit::model
