// Checks the user's options and applies them to a card, as Pipeline.overridden does in Python.
#include "capi/predictor.h"

namespace normvit::capi {
namespace {

constexpr int kLargestSize = 4096, kSmallestTile = 32;

// The option's value, or nothing if it is NORMVIT_DEFAULT.
template <class Number>
std::optional<Number> checked(const char* name, Number value, int least, int most, bool suits_task = true) {
  if (value == NORMVIT_DEFAULT) return {};
  const std::string option = std::string("The option ") + name;
  if (!suits_task) throw std::invalid_argument(option + " means nothing to this model. Leave it NORMVIT_DEFAULT.");
  if (!(least <= value && value <= most))
    throw std::invalid_argument(option + " must be from " + std::to_string(least) + " to " + std::to_string(most) +
                                ", or NORMVIT_DEFAULT. Start from normvit_default_options().");
  return value;
}

int whole_side(double side) { return std::clamp(std::nearbyint(side), 1.0, 1e9); }

// A new tile alone keeps a tiled model's zoom.
void set_dense_sizes(nvt::Card& card, std::optional<int> tile, std::optional<int> img_size) {
  if (tile) card.tile = *tile ? tile : std::nullopt;
  int size = img_size.value_or(card.size);
  if (!card.tile && img_size) {
    card.max_zoom.reset();
  } else if (!card.tile && card.max_zoom) {
    size = kLargestSize;
  } else if (card.max_zoom) {
    size = img_size.value_or(whole_side(*card.max_zoom * *card.tile));
    card.max_zoom = double(size) / *card.tile;
  }
  if (card.short_side) card.short_side = whole_side(double(*card.short_side) * size / card.size);
  card.size = size;
}

}  // namespace

nvt::Card overridden(const nvt::Model& network, const normvit_options& options) {
  nvt::Card card = network.card();
  const bool has_boxes = card.task == nvt::Task::kDetection, is_dense = card.resize == nvt::Resize::kFit;
  checked("threads", options.threads, 1, 1024);
  const auto img_size = checked("img_size", options.img_size, 4, kLargestSize);
  const auto tile = checked("tile", options.tile, options.tile ? kSmallestTile : 0, 1'000'000, is_dense);
  if (network.has_fixed_size() && img_size.value_or(card.size) != card.size)
    throw std::invalid_argument("This model runs only at " + std::to_string(card.size) +
                                " px. Leave the option img_size NORMVIT_DEFAULT.");
  if (is_dense)
    set_dense_sizes(card, tile, img_size);
  else
    card.size = img_size.value_or(card.size);
  if (const auto most = checked("max_objects", options.max_objects, 1, 100'000, has_boxes)) card.max_objects = most;
  if (const auto iou = checked("nms_iou", options.nms_iou, 0, 1, has_boxes)) card.nms_iou = iou;
  if (const auto least = checked("min_score", options.min_score, 0, 1, !card.thresholds.empty()))
    card.thresholds.assign(card.classes.size(), *least);
  return card;
}

std::optional<double> lowered_floor(const normvit_options& options) {
  constexpr double kUsualFloor = 0.05;
  if (options.min_score == NORMVIT_DEFAULT || options.min_score >= kUsualFloor) return std::nullopt;
  return options.min_score;
}

}  // namespace normvit::capi
