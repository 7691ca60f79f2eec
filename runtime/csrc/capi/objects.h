// The objects that a detector finds, and their masks.
#pragma once

#include <array>
#include <cmath>
#include <optional>

#include "capi/bilinear.h"

namespace normvit::capi {

// x1, y1, x2, y2.
using Box = std::array<double, 4>;

// A box as Python reports it: its corner and its sides are each rounded to a hundredth of a pixel.
inline Box rounded(Box box) {
  const auto round = [](double value) { return std::nearbyint(value * 100) / 100; };
  const double x = round(box[0]), y = round(box[1]);
  return {x, y, round(x + round(box[2] - box[0])), round(y + round(box[3] - box[1]))};
}

// A detector's small square map of scores, which stretches over a box in a tile.
struct SmallMask {
  FloatMap scores;
  std::array<float, 4> box;
  Rectangle tile;
};

struct Found {
  int label;
  float score;
  Box box;
  // One for each tile that adds to the object. They are enlarged last, when most objects have been dropped.
  std::vector<SmallMask> masks;
};

// A rectangle of an image's mask, as 0 and 1. The rest of the mask is empty.
struct Patch {
  Rectangle place;
  std::vector<std::uint8_t> pixels;
};

// The pixels that any of the masks puts in the object.
Patch enlarged(const std::vector<SmallMask>& masks);

// Merges each tile's objects into one list in the image's coordinates, the highest score first.
std::vector<Found> joined(const std::vector<Rectangle>& tiles, std::vector<std::vector<Found>> found, Size size,
                          std::optional<double> nms_iou);

}  // namespace normvit::capi
