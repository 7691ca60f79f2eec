// Turns a detector's rows into objects in the image's own coordinates.
#include "capi/predictor.h"
#include "capi/tiles.h"

namespace normvit::capi {
namespace {

// The most objects in an image or a tile, for a card that sets no limit.
constexpr int kUsualLimit = 100;

// The objects in one tile, in that tile's pixels.
std::vector<Found> found_in(const Predictor& predictor, ImageView image, Rectangle tile) {
  const Image input = fitted_input(predictor.card, image.cropped(tile));
  const double sides[] = {double(tile.size().width), double(tile.size().height)};
  const float scales[] = {float(sides[0] / input.size.width), float(sides[1] / input.size.height)};
  nvt::Outputs outputs = predictor.run(input);
  std::vector<Found> found;
  for (auto& [box, score, label, mask] : outputs.objects[0]) {
    for (int edge = 0; edge < 4; ++edge) box[edge] = std::min(box[edge] * scales[edge % 2], float(sides[edge % 2]));
    if (!(score > 0 && box[2] > box[0] && box[3] > box[1])) continue;
    found.push_back({label, score, rounded({box[0], box[1], box[2], box[3]}), {}});
    if (mask.empty()) continue;
    found.back().masks.push_back({{std::move(mask), {nvt::kMaskSize, nvt::kMaskSize}, 1}, box, tile});
  }
  return found;
}

}  // namespace

Detections detect(const Predictor& predictor, ImageView image) {
  const nvt::Card& card = predictor.card;
  const double lowest_threshold = *std::min_element(card.thresholds.begin(), card.thresholds.end());
  const std::size_t limit = card.max_objects.value_or(kUsualLimit);
  const std::vector<Rectangle> tiles = tile_grid(image.size, card.tile.value_or(0));
  bool reached_limit = false;
  std::vector<std::vector<Found>> found;
  for (const Rectangle tile : tiles) {
    found.push_back(found_in(predictor, image, tile));
    reached_limit |= found.back().size() == limit && found.back().back().score >= lowest_threshold;
  }
  auto objects = tiles.size() == 1 ? std::move(found[0]) : joined(tiles, std::move(found), image.size, card.nms_iou);
  if (card.max_objects && objects.size() > limit) {
    reached_limit |= objects[limit].score >= lowest_threshold;
    objects.resize(limit);
  }
  std::erase_if(objects, [&](const Found& object) { return object.score < card.thresholds[object.label]; });
  return {std::move(objects), reached_limit};
}

}  // namespace normvit::capi
