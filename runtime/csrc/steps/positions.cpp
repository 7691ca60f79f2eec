// Adds learned position embeddings to a map of any size.
#include <cmath>

#include "steps/map_steps.h"

namespace normvit::steps {
namespace {

// The four pixels that an output is blended from along one axis, as in PyTorch's bicubic resizing.
struct CubicTaps {
  Index pixels[4];
  float weights[4];

  CubicTaps(Index position, Index from, Index to) {
    constexpr float a = -0.75f;
    const float place = (position + 0.5f) * ((float)from / to) - 0.5f, before = std::floor(place);
    for (int i = 0; i < 4; ++i) {
      const float d = std::abs(before + (i - 1) - place);
      pixels[i] = std::clamp<Index>((Index)before + i - 1, 0, from - 1);
      weights[i] = d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : ((a * d - 5 * a) * d + 8 * a) * d - 4 * a;
    }
  }
};

struct AddPositions : Step {
  const Table table;

  explicit AddPositions(Table table_) : Step(table_.shape.channels), table(std::move(table_)) {}

  void run(int threads, Workspace&, MapShape shape, const float* x, float* y) const override {
    const Index line_size = shape.width * channels, table_line = table.shape.width * channels;
    const bool is_resized = shape.height != table.shape.height || shape.width != table.shape.width;
    const Scratch<float> blended(usable_threads(threads, shape.lines()), is_resized ? table_line : 0);
    parallel_for(threads, shape.lines(), [&](Index line, int thread) {
      const float *from = x + line * line_size, *positions = table.values.data();
      float *to = y + line * line_size, *row = blended[thread];
      if (!is_resized)
        return for_vectors(line_size, [=, own = positions + line % shape.height * line_size](Index i, auto lanes) {
          store(to + i, load(from + i, lanes) + load(own + i, lanes), lanes);
        });
      blend(CubicTaps(line % shape.height, table.shape.height, shape.height), positions, table_line, nullptr, row);
      for (Index column = 0; column < shape.width; ++column, from += channels, to += channels)
        blend(CubicTaps(column, table.shape.width, shape.width), row, channels, from, to);
    });
  }

  // Writes the weighted sum of four runs of `size` values, plus `addend` unless it is null.
  static void blend(const CubicTaps& taps, const float* runs, Index size, const float* addend, float* to) {
    for_vectors(size, [=](Index c, auto lanes) {
      Vec sum{};
      for (int i = 0; i < 4; ++i) sum += taps.weights[i] * load(runs + taps.pixels[i] * size + c, lanes);
      store(to + c, addend ? sum + load(addend + c, lanes) : sum, lanes);
    });
  }
};

}  // namespace

SharedStep make_add_positions(Table positions) { return std::make_shared<AddPositions>(std::move(positions)); }

}  // namespace normvit::steps
