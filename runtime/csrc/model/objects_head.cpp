// The light detector's head, which turns cells into objects as tasks/detection/heads/light/head.py does.
#include <cmath>

#include "model/build_card.h"
#include "model/head.h"
#include "model/prototype_masks.h"

namespace normvit::model {
namespace {

using namespace steps;
using Box = std::array<float, 4>;

// A box's side in strides at an offset of zero, and the largest logarithm of its factor.
constexpr float kBaseSide = 3, kMaxLogSize = 6;
// NMS looks at this many of the best cells for each object that may be found.
constexpr std::size_t kCellsPerObject = 10, kLeastCells = 1000;

struct Level {
  Index features, logits;
  float stride;
};

struct Cell {
  const float* features;
  float x, y, stride, logit;
  nvt::Object object;
};

float iou(const Box& a, const Box& b) {
  const auto area = [](const Box& box) { return std::max(0.0f, box[2] - box[0]) * std::max(0.0f, box[3] - box[1]); };
  const float shared = area({std::max(a[0], b[0]), std::max(a[1], b[1]), std::min(a[2], b[2]), std::min(a[3], b[3])});
  return shared / (area(a) + area(b) - shared);
}

// Keeps up to `most` of the best cells whose boxes no better one of their class overlaps by more than `max_iou`.
std::vector<Cell> suppressed(std::vector<Cell> cells, std::size_t most, double max_iou) {
  std::stable_sort(cells.begin(), cells.end(), [](const Cell& a, const Cell& b) { return a.logit > b.logit; });
  cells.resize(std::min(cells.size(), std::max(kCellsPerObject * most, kLeastCells)));
  std::vector<Cell> kept;
  for (const Cell& cell : cells) {
    const auto covers = [&](const Cell& better) {
      return better.object.label == cell.object.label && iou(better.object.box, cell.object.box) > max_iou;
    };
    if (kept.size() < most && std::none_of(kept.begin(), kept.end(), covers)) kept.push_back(cell);
  }
  return kept;
}

struct ObjectsHead : Head {
  const Index classes;
  const std::vector<Level> levels;
  const SharedStep box_layer;
  const double min_score, nms_iou;
  const int max_objects;
  // For masks.
  SharedStep mask_layer;
  Index prototypes = 0;
  float prototype_stride = 0;

  ObjectsHead(const Value& call, const nvt::Card& card)
      : classes(card.classes.size()), levels(call[0].each([](const Value& level) {
          return Level{map_index(level[0]), map_index(level[1]), (float)level[2].integer(1, 1024)};
        })),
        box_layer(linear_step(call[1])), min_score(call[2].number(0, 1)), nms_iou(call[3].number(0, 1)),
        max_objects(call[4].integer(1, kMostObjects)) {
    expect(levels.size() <= 8, "its head has too many levels");
    for (const Level& level : levels) inputs.insert(inputs.end(), {level.features, level.logits});
    has_masks = !call[5].is_none();
    if (!has_masks) return;
    inputs.push_back(prototypes = map_index(call[5][0]));
    prototype_stride = call[5][1].integer(1, 1024), mask_layer = linear_step(call[5][2]);
  }

  static SharedStep linear_step(const Value& call) {
    return make_conv({build_linear(call, Products{})}, 1, 1, 0, Activation::kNone);
  }
  static Index outputs_of(const Step& layer) { return layer.output_shape({1, 1, 1, layer.channels}).channels; }

  void check(const std::vector<MapView>& maps) const override {
    for (const Level& level : levels) {
      const MapShape features = maps[level.features].shape, logits = maps[level.logits].shape;
      require_fit(features.channels == box_layer->channels && logits.channels == classes &&
                  features.height == logits.height && features.width == logits.width);
    }
    require_fit(outputs_of(*box_layer) == 4);
    require_fit(!has_masks ||
                (mask_layer->channels == box_layer->channels &&
                 outputs_of(*mask_layer) == kMaskGrid * kMaskGrid * (maps[prototypes].shape.channels + 1)));
  }

  // Returns the cells whose best class scores more than the least score, without their boxes.
  std::vector<Cell> likely_cells(const Batch& batch, Index image) const {
    const float least = batch.options.min_score.value_or(min_score);
    std::vector<Cell> cells;
    for (const Level& level : levels) {
      const auto& [shape, logits] = batch.maps[level.logits];
      for (Index at = 0, pixel = image * shape.area(); at < shape.area(); ++at, ++pixel) {
        const float* row = logits + pixel * classes;
        const float logit = largest(row, classes), score = 1 / (1 + std::exp(-logit));
        if (!(score > least)) continue;
        cells.push_back({batch.maps[level.features].values + pixel * box_layer->channels,
                         (at % shape.width + 0.5f) * level.stride,
                         (at / shape.width + 0.5f) * level.stride,
                         level.stride,
                         logit,
                         {.score = score, .label = std::int32_t(std::find(row, row + classes, logit) - row)}});
      }
    }
    return cells;
  }

  static float largest(const float* values, Index count) {
    Vec vector = splat(values[0]);
    Index at = 0;
    for (; at + kLanes <= count; at += kLanes) vector = maximum(vector, load(values + at));
    float result = reduce_lanes(vector, [](auto a, auto b) { return a > b ? a : b; });
    for (; at < count; ++at) result = std::max(result, values[at]);
    return result;
  }

  // Boxes and masks are computed only for the cells that need them.
  static std::vector<float> apply(const Step& layer, const std::vector<Cell>& cells, const Batch& batch) {
    std::vector<float> features, outputs(cells.size() * outputs_of(layer));
    for (const Cell& cell : cells) features.insert(features.end(), cell.features, cell.features + layer.channels);
    if (!cells.empty())
      layer.run(1, batch.workspace, {1, (Index)cells.size(), 1, layer.channels}, features.data(), outputs.data());
    return outputs;
  }

  // Gives each cell its box, clipped to the image, and drops those that have no area left.
  void decode_boxes(std::vector<Cell>& cells, const Batch& batch) const {
    const std::vector<float> offsets = apply(*box_layer, cells, batch);
    for (const float* offset = offsets.data(); Cell& cell : cells) {
      for (const int axis : {0, 1}) {
        const float centre = (axis ? cell.y : cell.x) + offset[axis] * cell.stride;
        const float half = std::exp(std::min(offset[2 + axis], kMaxLogSize)) * cell.stride * (kBaseSide / 2);
        cell.object.box[axis] = std::max(centre - half, 0.0f);
        cell.object.box[2 + axis] = std::min<float>(centre + half, axis ? batch.height : batch.width);
      }
      offset += 4;
    }
    std::erase_if(cells, [](const Cell& cell) {
      const Box& box = cell.object.box;
      return !(box[2] > box[0] && box[3] > box[1]);
    });
  }

  void add_masks(std::vector<Cell>& cells, const Batch& batch, Index image) const {
    MapView map = batch.maps[prototypes];
    map.values += image * map.shape.area() * map.shape.channels;
    const std::vector<float> weights = apply(*mask_layer, cells, batch);
    for (const float* own = weights.data(); Cell& cell : cells) {
      cell.object.mask = blend_mask(map, prototype_stride, own, cell.object.box);
      own += weights.size() / cells.size();
    }
  }

  void append_outputs(const Batch& batch, nvt::Outputs& outputs) const override {
    const nvt::RunOptions& options = batch.options;
    for (Index image = 0; image < batch.maps[0].shape.images; ++image) {
      std::vector<Cell> cells = likely_cells(batch, image);
      decode_boxes(cells, batch);
      cells =
          suppressed(std::move(cells), options.max_objects.value_or(max_objects), options.nms_iou.value_or(nms_iou));
      if (has_masks) add_masks(cells, batch, image);
      std::vector<nvt::Object>& objects = outputs.objects.emplace_back();
      for (Cell& cell : cells) objects.push_back(std::move(cell.object));
    }
  }
};

}  // namespace

std::unique_ptr<const Head> build_objects_head(const Value& call, const nvt::Card& card) {
  if (!call.is_call("objects", 6)) call.reject("a head that finds objects");
  return std::make_unique<ObjectsHead>(call, card);
}

}  // namespace normvit::model
