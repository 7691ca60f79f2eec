// Enlarges a detector's small masks to their boxes, as normvit_runtime/tasks/detection/masks.py does.
#include "capi/objects.h"

namespace normvit::capi {
namespace {

// The map with a border of zeros, one value wide.
FloatMap padded(const FloatMap& map) {
  const Size size{map.size.width + 2, map.size.height + 2};
  FloatMap result{std::vector<float>(size.area()), size, 1};
  for (std::size_t y = 0; y < std::size_t(map.size.height); ++y)
    std::copy_n(&map.values[y * map.size.width], map.size.width, &result.values[(y + 1) * size.width + 1]);
  return result;
}

// The part of the image that the padded map stretches over. It may reach past the tile.
Rectangle padded_box(const SmallMask& mask) {
  const int side = mask.scores.size.width;
  const float growth = (side + 2.0) / side;
  const auto [x1, y1, x2, y2] = mask.box;
  const float x = (x2 + x1) / 2, y = (y2 + y1) / 2;
  const float half_width = (x2 - x1) / 2 * growth, half_height = (y2 - y1) / 2 * growth;
  return {mask.tile.left + int(x - half_width), mask.tile.top + int(y - half_height),
          mask.tile.left + int(x + half_width) + 1, mask.tile.top + int(y + half_height) + 1};
}

Rectangle visible_box(const SmallMask& mask) {
  const Rectangle box = padded_box(mask), tile = mask.tile;
  const int left = std::clamp(box.left, tile.left, tile.right), top = std::clamp(box.top, tile.top, tile.bottom);
  return {left, top, std::clamp(box.right, left, tile.right), std::clamp(box.bottom, top, tile.bottom)};
}

void paint(const SmallMask& mask, Patch& patch) {
  const Rectangle box = padded_box(mask), visible = visible_box(mask);
  ResizedMap scores(padded(mask.scores), box.size());
  std::vector<float> row(box.size().width);
  for (int y = visible.top; y < visible.bottom; ++y) {
    scores.write_row(y - box.top, row.data());
    std::uint8_t* to = patch.pixels.data() + std::size_t(y - patch.place.top) * patch.place.size().width;
    for (int x = visible.left; x < visible.right; ++x) to[x - patch.place.left] |= row[x - box.left] > 0.5f;
  }
}

}  // namespace

Patch enlarged(const std::vector<SmallMask>& masks) {
  if (masks.empty()) return {};
  Rectangle all = visible_box(masks[0]);
  for (const SmallMask& mask : masks) {
    const Rectangle one = visible_box(mask);
    all = {std::min(all.left, one.left), std::min(all.top, one.top), std::max(all.right, one.right),
           std::max(all.bottom, one.bottom)};
  }
  Patch patch{all, std::vector<std::uint8_t>(all.size().area())};
  for (const SmallMask& mask : masks) paint(mask, patch);
  return patch;
}

}  // namespace normvit::capi
