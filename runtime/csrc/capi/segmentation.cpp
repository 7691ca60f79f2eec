// Finds each pixel's class at the image's own size, as normvit_runtime/tasks/segmentation/winners.py does.
#include "capi/predictor.h"
#include "capi/tiles.h"

namespace normvit::capi {
namespace {

// A wider image is blended in strips to limit memory, and the tiles that two strips share are run twice.
constexpr std::int64_t kTilesInStrip = 12;

ResizedMap logits_of(const Predictor& predictor, ImageView image) {
  const Image input = fitted_input(predictor.card, image);
  return {{predictor.run(input).logits, input.size, int(predictor.card.classes.size())}, image.size};
}

// Takes a row of logits in (classes, width), and overwrites the first class's. `winners` must start as zeros.
void write_winners(float* logits, std::size_t classes, std::size_t width, std::uint16_t* winners) {
  for (std::size_t label = 1; label < classes; ++label)
    for (std::size_t x = 0; x < width; ++x) {
      const float logit = logits[label * width + x], best = logits[x];
      winners[x] = logit > best ? label : winners[x];
      logits[x] = logit > best ? logit : best;
    }
}

void segment_whole(const Predictor& predictor, ImageView image, std::uint16_t* mask) {
  const std::size_t classes = predictor.card.classes.size(), width = image.size.width;
  ResizedMap logits = logits_of(predictor, image);
  std::vector<float> row(classes * width);
  for (int y = 0; y < image.size.height; ++y) {
    logits.write_row(y, row.data());
    write_winners(row.data(), classes, width, mask + y * width);
  }
}

// The sums of tiles' logits between two columns, for as many rows as a tile has.
class Band {
 public:
  Band(int left, int right, int rows, std::size_t classes)
      : left_(left), right_(right), rows_(rows), classes_(classes), width_(right - left) {
    sums_.resize(rows * classes * width_);
  }

  // A tile counts less towards its edges, where the model sees the least.
  void add(Rectangle tile, ResizedMap logits) {
    const auto [width, height] = tile.size();
    const int first = std::max(left_ - tile.left, 0), end = std::min(right_ - tile.left, width);
    std::vector<float> values(classes_ * width), weights(width);
    for (int y = 0; y < height; ++y) {
      logits.write_row(y, values.data());
      for (int x = first; x < end; ++x) weights[x] = float(std::min(y + 1, height - y)) * std::min(x + 1, width - x);
      for (std::size_t label = 0; label < classes_; ++label) {
        float* to = row(tile.top + y) + label * width_ + (tile.left + first - left_);
        for (int x = first; x < end; ++x) to[x - first] += values[label * width + x] * weights[x];
      }
    }
  }

  // Writes the classes of a row that no further tile covers, and clears its place for a later row.
  void finish(int y, std::uint16_t* mask_row) {
    write_winners(row(y), classes_, width_, mask_row + left_);
    std::fill_n(row(y), classes_ * width_, 0);
  }

 private:
  float* row(int y) { return &sums_[y % rows_ * classes_ * width_]; }

  int left_, right_, rows_;
  std::size_t classes_, width_;
  std::vector<float> sums_;
};

void segment_tiles(const Predictor& predictor, ImageView image, int side, std::uint16_t* mask) {
  const auto [width, height] = image.size;
  const std::vector<Rectangle> tiles = tile_grid(image.size, side);
  for (int left = 0, right; left < width; left = right) {
    right = std::min<std::int64_t>(left + kTilesInStrip * side, width);
    Band band(left, right, std::min(side, height), predictor.card.classes.size());
    int finished = 0;
    const auto finish_above = [&](int y) {
      for (; finished < y; ++finished) band.finish(finished, mask + std::size_t(finished) * width);
    };
    for (const Rectangle tile : tiles) {
      finish_above(tile.top);
      if (tile.left < right && tile.right > left) band.add(tile, logits_of(predictor, image.cropped(tile)));
    }
    finish_above(height);
  }
}

}  // namespace

std::vector<std::uint16_t> segment(const Predictor& predictor, ImageView image) {
  std::vector<std::uint16_t> mask(image.size.area());
  const std::optional<int> tile = predictor.card.tile;
  if (tile && std::max(image.size.width, image.size.height) > *tile)
    segment_tiles(predictor, image, *tile, mask.data());
  else
    segment_whole(predictor, image, mask.data());
  return mask;
}

}  // namespace normvit::capi
