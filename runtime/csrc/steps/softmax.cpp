// Each query has its own lane, so softmax needs no sum across a vector, and keys and values are read where they lie.
#include "steps/softmax.h"

#include <cmath>

namespace normvit::steps {
namespace {

// 2 to the power x, for x <= 0, within 3e-7 of its size. NaN passes through.
NORMVIT_INLINE Vec power_of_two(Vec x) {
  // Anything less is lost beside the largest weight, which is one, and would lead to slow subnormal products.
  x = maximum(splat(-80), x);
  const Vec rounded = x + kRounder, z = (x - (rounded - kRounder)) * 0.69314718f;
  const Vec series = (((((z * (1 / 720.f) + 1 / 120.f) * z + 1 / 24.f) * z + 1 / 6.f) * z + 0.5f) * z + 1) * z + 1;
  return series * (Vec)(((Bits)rounded + 127) << 23);
}

// One head of up to Vectors * kLanes neighbouring queries of one image.
template <int Vectors>
struct Strip {
  static constexpr Index kWidth = Vectors * kLanes;
  Index count, head_width;
  // (head_width in whole vectors, kWidth), which holds the queries and later the results; and (keys, kWidth).
  float *columns, *scores;

  void read(const float* queries, Index stride) const {
    const float scale = 1.44269504f / std::sqrt((float)head_width);
    for (Index first = 0; first < kWidth; first += kLanes)
      for (Index c = 0; c < head_width; c += kLanes) {
        Vec square[kLanes];
        for (Index i = 0; i < kLanes; ++i)
          square[i] = first + i < count ? load_some(queries + (first + i) * stride + c, head_width - c) : Vec{};
        transpose(square);
        for (Index i = 0; i < kLanes; ++i) store(columns + (c + i) * kWidth + first, square[i] * scale);
      }
  }

  // to += left @ right, where left(row, term) is at left + row * row_stride + term * term_stride.
  static void add_product(const float* left, Index rows, Index row_stride, Index terms, Index term_stride,
                          const float* right, float* to) {
    for (Index first = 0; first < rows; first += kTileRows)
      with_constant<kTileRows>(std::min<Index>(kTileRows, rows - first), [&](auto tile_rows) {
        Tile<Float32, decltype(tile_rows)::value, Vectors> tile;
        const float* term = left + first * row_stride;
        for (Index i = 0; i < terms; ++i, term += term_stride)
          tile.add_row([&](int r) NORMVIT_INLINE_LAMBDA { return term + r * row_stride; }, right + i * kWidth);
        tile.for_each([&](int r, Index c, Vec sum)
                          NORMVIT_INLINE_LAMBDA { accumulate(to + (first + r) * kWidth + c, sum); });
      });
  }

  // Turns a vector of columns of scores into weights, and returns their sum.
  Vec exponentiate(Index first, Index keys) const {
    float* column = scores + first;
    Vec highest = load(column), total{};
    for (Index key = 1; key < keys; ++key) highest = maximum(highest, load(column + key * kWidth));
    for (Index key = 0; key < keys; ++key) {
      const Vec weight = power_of_two(load(column + key * kWidth) - highest);
      store(column + key * kWidth, weight), total += weight;
    }
    return total;
  }

  void write(Index first, Vec factor, float* to, Index stride) const {
    for_vectors(head_width, [&](Index c, auto lanes) {
      Vec square[kLanes];
      for (Index i = 0; i < kLanes; ++i) square[i] = load(columns + (c + i) * kWidth + first) * factor;
      transpose(square);
      for (Index i = 0; i < std::min(kLanes, count - first); ++i)
        store(to + (first + i) * stride + c, square[i], lanes);
    });
  }

  // `sources` start at this image and head. A token's value lies `width` after its key.
  void attend(float* queries, Index stride, const std::array<KeysAndValues, 2>& sources, Index width) const {
    const Index own = sources[0].tokens_per_image, keys = own + sources[1].tokens_per_image;
    read(queries, stride);
    std::fill_n(scores, keys * kWidth, 0.0f);
    for (int i = 0; i < 2; ++i)
      if (const auto [from, step, tokens] = sources[i]; tokens)
        add_product(from, tokens, step, head_width, 1, columns, scores + i * own * kWidth);
    Vec totals[Vectors];
    for (int v = 0; v < Vectors; ++v) totals[v] = exponentiate(v * kLanes, keys);
    std::fill_n(columns, head_width * kWidth, 0.0f);
    for (int i = 0; i < 2; ++i)
      if (const auto [from, step, tokens] = sources[i]; tokens)
        add_product(from + width, head_width, 1, tokens, step, scores + i * own * kWidth, columns);
    for (int v = 0; v < Vectors; ++v) write(v * kLanes, 1 / totals[v], queries, stride);
  }
};

}  // namespace

void attend_by_softmax(int threads, Workspace& workspace, Queries queries, std::array<KeysAndValues, 2> sources) {
  const Index heads = queries.heads, head_width = queries.head_width, tokens = queries.tokens_per_image;
  const Index strips = ceil_div(tokens, kTileColumns), tasks = queries.images * heads * strips;
  const Index columns_size = whole_vectors(head_width) * kTileColumns;
  const Index size = columns_size + (sources[0].tokens_per_image + sources[1].tokens_per_image) * kTileColumns;
  float* scratch = workspace.contexts.reserve(usable_threads(threads, tasks) * size);
  parallel_for(threads, tasks, [&](Index task, int thread) {
    const Index image = task / strips / heads, channel = task / strips % heads * head_width;
    const Index first = task % strips * kTileColumns, count = std::min(kTileColumns, tokens - first);
    auto own = sources;
    for (KeysAndValues& source : own)
      if (source.tokens_per_image) source.keys += image * source.tokens_per_image * source.token_stride + channel;
    float* from = queries.values + (image * tokens + first) * queries.token_stride + channel;
    with_constant<kTileVectors>(ceil_div(count, kLanes), [&]<int Vectors>(Constant<Vectors>) {
      const Strip<Vectors> strip{count, head_width, scratch + thread * size, scratch + thread * size + columns_size};
      strip.attend(from, queries.token_stride, own, heads * head_width);
    });
  });
}

}  // namespace normvit::steps
