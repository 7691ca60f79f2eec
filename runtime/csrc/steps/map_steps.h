// The steps around a backbone's blocks: positions, pooling, resizing and the norms of heads. None has a product.
#pragma once

#include "steps/steps.h"

namespace normvit::steps {

// The learned values of one map.
struct Table {
  MapShape shape;
  std::vector<float> values;
};

// x + positions, which are resized bicubically to a map of another size.
SharedStep make_add_positions(Table positions);

// kAverageMax is the mean of the other two.
enum class Pooling { kAverage, kMax, kAverageMax };
// Pools each image into one pixel.
SharedStep make_global_pool(Index channels, Pooling pooling);
// The maximum of each square of this side. The last squares may be cut short.
SharedStep make_max_pool(Index channels, Index side);

// Spreads each pixel's (2, 2, channels / 4) values over four pixels.
SharedStep make_pixel_shuffle(Index channels);
// Doubles the height and the width bilinearly.
SharedStep make_enlarge(Index channels);

SharedStep make_group_norm_relu(Index channels, Index groups, PerChannel gain, PerChannel bias, float eps);
SharedStep make_activate(Index channels, Activation activation);

}  // namespace normvit::steps
