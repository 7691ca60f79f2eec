// The matrix product: (tokens, inputs) by packed (inputs, outputs), a tile of registers at a time.
#include "product/linear.h"

#include <array>

#include "parallel.h"

namespace normvit::product {
namespace {

constexpr Index kCacheLine = sizeof(CacheLine);
// With few registers a term is short, and the loop around it would take too many of the core's instruction slots.
constexpr int kTermsPerPrefetch = kLanes == 16 ? 1 : 4;

// What the tiles of one strip of columns share. Each pointer is to the value for the strip's first column.
struct Strip {
  Input input;
  Index depth, panel_bytes;
  const unsigned char* weights;
  const std::int8_t* run_factors;
  const std::int32_t* negated_sums;
  const float *weight_scale, *bias, *residual_scale;
  Activation activation;
  float shift;
  // Weights to read into cache while these are in use: `pace` bytes for every kTermsPerPrefetch terms.
  const unsigned char* prefetch;
  Index pace;
};

// Calls body(value, address, column) over a tile whose first value lies at `row`, with the strides of `map`.
template <int Rows, int Vectors, class T, class Body>
NORMVIT_INLINE void for_addresses(Tile<Float32, Rows, Vectors>& tile, T* row, const Map& map, Body body) {
  tile.for_each([&](int, Index c, Vec& value) NORMVIT_INLINE_LAMBDA {
    body(value, row + map.offset(0, c), c);
    if (c < (Vectors - 1) * kLanes) return;
    row += map.pixel_stride;
    asm("" : "+r"(row));  // Or the compiler works out every address in advance, and keeps them on the stack.
  });
}

// Returns the sums of Rows x Vectors of the product, from `token` on.
template <class Math, int Rows, int Vectors>
NORMVIT_INLINE Tile<Math, Rows, Vectors> sum_tile(Strip& strip, Index token) {
  using Vector = typename Math::Vector;
  Tile<Math, Rows, Vectors> tile;
  // Every code is too large by its token's zero point, so the sums start with that excess taken off.
  if constexpr (std::is_same_v<Vector, Ints>)
    tile.for_each([&](int r, Index c, Vector& sum) NORMVIT_INLINE_LAMBDA {
      sum = strip.input.scales[token + r].zero_point * read<Ints>(strip.negated_sums + c);
    });
  const Index depth = strip.depth, panel_bytes = strip.panel_bytes, token_bytes = strip.input.token_bytes;
  const unsigned char *tokens = strip.input.tokens + token * token_bytes, *weights = strip.weights;
  const unsigned char* prefetch = strip.prefetch;
  const auto left_word = [&](int r, int term = 0) NORMVIT_INLINE_LAMBDA { return tokens + r * token_bytes + term * 4; };
  const auto right_vector = [&](int v, int term = 0) NORMVIT_INLINE_LAMBDA {
    return read<Vector>(weights + v * kLanes / kPanel * panel_bytes + (term * kPanel + v * kLanes % kPanel) * 4);
  };
  const auto add_term = [&]() NORMVIT_INLINE_LAMBDA {
    tile.add(left_word, right_vector);
    tokens += 4, weights += kPanel * 4;
  };
  if constexpr (kHasInt8Runs && std::is_same_v<Math, Int8Runs>) {
    static_assert(Vectors * kLanes <= kPanel && kTermsPerPrefetch == kRunTerms);
    const std::int8_t* factors = strip.run_factors;
    for (Index left = depth / kRunTerms; left > 0; --left, prefetch += strip.pace) {
      __builtin_prefetch(prefetch, 0, 2);
      tile.template add_run<kRunTerms>(left_word, factors, [&](int v, int term) NORMVIT_INLINE_LAMBDA {
        // Each row reads the weights anew. No register is free for them, and the compiler would copy them to the stack.
        if (v + term == 0) asm volatile("" : "+r"(weights));
        return right_vector(v, term);
      });
      tokens += kRunTerms * 4, weights += kRunTerms * kPanel * 4, factors += kPanel * 2;
    }
  } else {
    if (depth < 1) __builtin_unreachable();
    for (Index left = depth / kTermsPerPrefetch; left > 0; --left, prefetch += strip.pace) {
      __builtin_prefetch(prefetch, 0, 2);
      NORMVIT_UNROLL
      for (int i = 0; i < kTermsPerPrefetch; ++i) add_term();
    }
  }
  _Pragma("GCC unroll 1") for (Index left = depth % kTermsPerPrefetch; left > 0; --left) add_term();
  strip.prefetch = prefetch;
  return tile;
}

// Computes `tiles` tiles of Rows x Vectors down a strip, from `token` on, and writes whole vectors from `to` on.
// `residual` is null, or has the strides of `to`. Float32's GELU is left to apply_gelu.
template <class Math, int Rows, int Vectors>
void compute_tiles(Strip& strip, Index token, Index tiles, const Map& to, const float* residual) {
  for (Index corner = 0; tiles > 0; --tiles, token += Rows, corner += Rows * to.pixel_stride) {
    Tile<Math, Rows, Vectors> tile = sum_tile<Math, Rows, Vectors>(strip, token);
    Tile<Float32, Rows, Vectors> values;
    values.for_each([&](int r, Index c, Vec& value) NORMVIT_INLINE_LAMBDA {
      if constexpr (std::is_same_v<typename Math::Vector, Ints>) {
        const Vec sum = __builtin_convertvector(tile.sums[r][c / kLanes], Vec);
        value = sum * strip.input.scales[token + r].scale * load(strip.weight_scale + c) + load(strip.bias + c);
      } else {
        value = tile.sums[r][c / kLanes] + load(strip.bias + c);
      }
    });
    if (residual)
      for_addresses(values, residual + corner, to, [&](Vec& value, const float* from, Index c) NORMVIT_INLINE_LAMBDA {
        multiply_add(value, load(strip.residual_scale + c), load(from));
      });
    const auto write = [&, map = to](auto activate) NORMVIT_INLINE_LAMBDA {
      for_addresses(values, map.values + corner, map,
                    [&](Vec value, float* at, Index) NORMVIT_INLINE_LAMBDA { store(at, activate(value)); });
    };
    if (strip.activation == Activation::kSquaredRelu)
      write([shift = strip.shift](Vec value) NORMVIT_INLINE_LAMBDA { return squared_relu(value) + shift; });
    else if (!std::is_same_v<Math, Float32> && strip.activation == Activation::kGelu)
      write([](Vec value) NORMVIT_INLINE_LAMBDA { return rough_gelu(value); });
    else
      write([](Vec value) NORMVIT_INLINE_LAMBDA { return value; });
  }
}

// The exact GELU needs too many registers to run among the sums, so it runs on the written strip, still in cache.
void apply_gelu(const Map& map, Index rows, Index columns) {
  for_vectors(columns, [&](Index c, auto lanes) {
    gelu_of_column(map.at(0, c), rows, map.pixel_stride, lanes, [](Vec value) { return value; });
  });
}

using TileKernel = decltype(&compute_tiles<Float32, 1, 1>);

template <class Math>
TileKernel tile_kernel(Index rows, Index columns) {
  TileKernel kernel = nullptr;
  with_constant<Math::kRows>(rows, [&](auto Rows) {
    with_constant<kTileVectors>(ceil_div(columns, kLanes), [&](auto Vectors) {
      kernel = compute_tiles<Math, decltype(Rows)::value, decltype(Vectors)::value>;
    });
  });
  return kernel;
}

// For tiles that end inside a vector: computes each in a padded copy.
void through_padding(TileKernel kernel, Strip& strip, Index token, Index tiles, Index rows, Index columns, Map to,
                     const float* residual) {
  alignas(64) float values[kTileRows * kTileColumns];
  const Map padded = Map::rows(values, kTileColumns);
  for (Index first = 0; first < tiles * rows; first += rows) {
    for (Index r = 0; residual && r < rows; ++r)
      for_vectors(columns, [&](Index c, auto lanes) {
        store(padded.at(r, c), load(residual + to.offset(first + r, c), lanes));
      });
    kernel(strip, token + first, 1, padded, residual ? values : nullptr);
    for (Index r = 0; r < rows; ++r)
      for_vectors(columns, [&](Index c, auto lanes) { store(to.at(first + r, c), load(padded.at(r, c)), lanes); });
  }
}

Strip strip_at(Index column, const Linear& layer, const Input& input, const Output& output) {
  static constexpr auto kOnes = [] {
    std::array<float, kTileColumns> ones{};
    return ones.fill(1), ones;
  }();
  const auto from_column = [=](const auto* values, Index each = 1) { return values ? values + column * each : values; };
  return {input,
          layer.depth(),
          layer.panel_bytes(),
          layer.weight_in_use() + column / kPanel * layer.panel_bytes() + column % kPanel * 4,
          from_column(layer.run_factors.data(), layer.depth() / kRunTerms * 2),
          from_column(layer.negated_sums.data()),
          from_column(layer.weight_scale.data()),
          from_column(layer.bias.data()),
          output.residual_scale ? output.residual_scale + column : kOnes.data(),
          output.activation,
          output.shift};
}

// A task runs one strip of columns down a share of the tokens, and meanwhile fetches the weights of the next strip.
template <class Math>
void multiply_by(int threads, const Linear& layer, const Input& input, const Output& output, const Linear* next) {
  const Index tiles = ceil_div(input.count, Math::kRows), strips = ceil_div(layer.outputs, kTileColumns);
  const Index shares = strips % threads ? std::min(tiles, ceil_div(4 * threads, strips)) : 1;
  const Index short_rows = input.count / tiles, tall_tiles = input.count % tiles;
  const Index prefetches_per_tile = std::max<Index>(1, layer.depth() / kTermsPerPrefetch);
  parallel_for(threads, strips * shares, [&](Index task, int) {
    const Index column = task / shares * kTileColumns, share = task % shares;
    const Index columns = std::min(kTileColumns, layer.outputs - column);
    const Index begin = share * tiles / shares, end = (share + 1) * tiles / shares;
    const bool last = column + kTileColumns >= layer.outputs;
    const Linear& coming = last && next ? *next : layer;
    const Index coming_column = last ? 0 : column + kTileColumns;
    const Index panels = ceil_div(std::min(kTileColumns, coming.outputs - coming_column), kPanel);
    Strip strip = strip_at(column, layer, input, output);
    strip.pace = std::min(kCacheLine, ceil_div(panels * coming.panel_bytes(), tiles * prefetches_per_tile));
    strip.prefetch = coming.weight_in_use() + coming_column / kPanel * coming.panel_bytes() +
                     begin * prefetches_per_tile * strip.pace;
    const auto compute = [&](Index first, Index count, Index rows) {
      if (!count) return;
      const Index token = first * short_rows + std::min(first, tall_tiles), corner = output.to.offset(token, column);
      const Map to{output.to.values + corner, output.to.pixel_stride, output.to.panel_stride};
      const float* residual = output.residual ? output.residual + corner : nullptr;
      const TileKernel kernel = tile_kernel<Math>(rows, columns);
      if (columns % kLanes)
        through_padding(kernel, strip, token, count, rows, columns, to, residual);
      else
        kernel(strip, token, count, to, residual);
      if (std::is_same_v<Math, Float32> && output.activation == Activation::kGelu)
        apply_gelu(to, count * rows, columns);
    };
    const Index first_short = std::clamp(tall_tiles, begin, end);
    compute(begin, first_short - begin, short_rows + 1);
    compute(first_short, end - first_short, short_rows);
  });
}

}  // namespace

void multiply(int threads, const Linear& layer, const Input& input, const Output& output, const Linear* next) {
  if (layer.arithmetic == Arithmetic::kInt8Dot) return multiply_by<Int8Dot>(threads, layer, input, output, next);
  if (!layer.run_weight.empty()) return multiply_by<Int8Runs>(threads, layer, input, output, next);
  if (layer.arithmetic == Arithmetic::kInt8Pairs) return multiply_by<Int8Pairs>(threads, layer, input, output, next);
  if (!layer.is_float32()) return multiply_by<BFloat16Pairs>(threads, layer, input, output, next);
  multiply_by<Float32>(threads, layer, input, output, next);
}

}  // namespace normvit::product
