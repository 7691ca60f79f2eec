// Cuts a large image into overlapping tiles, as normvit_runtime/tiles.py does.
#pragma once

#include <algorithm>

#include "capi/image.h"

namespace normvit::capi {

constexpr double kTileOverlap = 0.25;

// Where each tile starts along one side: the fewest that overlap by kTileOverlap, evenly spread.
inline std::vector<int> tile_starts(int length, int tile) {
  if (length <= tile) return {0};
  const std::int64_t spare = length - tile, stride = std::max(1, int(tile * (1 - kTileOverlap)));
  const std::int64_t steps = (spare + stride - 1) / stride;
  std::vector<int> starts;
  for (std::int64_t step = 0; step <= steps; ++step) starts.push_back(spare * step / steps);
  return starts;
}

// The tiles that cover an image, row by row. With a `tile` of 0, the whole image is the only one.
inline std::vector<Rectangle> tile_grid(Size size, int tile) {
  if (!tile) return {{0, 0, size.width, size.height}};
  const std::vector<int> lefts = tile_starts(size.width, tile);
  std::vector<Rectangle> tiles;
  for (const int top : tile_starts(size.height, tile))
    for (const int left : lefts)
      tiles.push_back({left, top, left + std::min(tile, size.width), top + std::min(tile, size.height)});
  return tiles;
}

}  // namespace normvit::capi
