// The matrix product: (tokens, inputs) by packed (inputs, outputs), a tile of registers at a time.
#include "product/linear.h"

#include "parallel.h"

namespace normvit::product {
namespace {

constexpr Index kCacheLine = sizeof(CacheLine);
constexpr int kTermsPerPrefetch = kLanes == 16 ? 2 : 4;

// Weights to read into cache while others are in use: `pace` bytes for every kTermsPerPrefetch terms of the product.
struct Prefetch {
  const unsigned char* from;
  Index pace;
};

// Computes Rows x Vectors of the product from (`token`, `column`), and writes whole vectors from offset `corner`.
template <class Math, int Rows, int Vectors>
void compute_tile(const Linear& layer, const Input& input, const Output& output, Index token, Index column,
                  Index corner, Prefetch prefetch) {
  using Vector = typename Math::Vector;
  constexpr bool kInt8 = std::is_same_v<Vector, Ints>;
  Tile<Math, Rows, Vectors> tile;
  const Map to{output.to.values + corner, output.to.pixel_stride, output.to.panel_stride};
  tile.for_each([&](int r, Index c, Vector&) NORMVIT_INLINE_LAMBDA {
    if (c % kPanel == 0) __builtin_prefetch(to.at(r, c), 1);
  });
  // Every code is too large by its token's zero point, so the sums start with that excess taken off.
  if constexpr (kInt8)
    tile.for_each([&](int r, Index c, Vector& sum) NORMVIT_INLINE_LAMBDA {
      sum = input.scales[token + r].zero_point * read<Ints>(layer.negated_sums.data() + column + c);
    });
  const Index depth = layer.depth(), panel_bytes = layer.panel_bytes(), token_bytes = input.token_bytes;
  const unsigned char* tokens = input.tokens + token * token_bytes;
  const unsigned char* weights = layer.weight_in_use() + column / kPanel * panel_bytes + column % kPanel * 4;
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
    const Index runs = depth / kRunTerms;
    const std::int8_t* factors = layer.run_factors.data() + column * runs * 2;
    for (Index left = runs; left > 0; --left, prefetch.from += prefetch.pace) {
      __builtin_prefetch(prefetch.from, 0, 2);
      tile.template add_run<kRunTerms>(left_word, factors, [&](int v, int term) NORMVIT_INLINE_LAMBDA {
        // Each row reads the weights anew. No register is free for them, and the compiler would copy them to the stack.
        if (v + term == 0) asm volatile("" : "+r"(weights));
        return right_vector(v, term);
      });
      tokens += kRunTerms * 4, weights += kRunTerms * kPanel * 4, factors += kPanel * 2;
    }
  } else {
    for (Index left = depth / kTermsPerPrefetch; left > 0; --left, prefetch.from += prefetch.pace) {
      __builtin_prefetch(prefetch.from, 0, 2);
      NORMVIT_UNROLL
      for (int i = 0; i < kTermsPerPrefetch; ++i) add_term();
    }
  }
  _Pragma("GCC unroll 1") for (Index left = depth % kTermsPerPrefetch; left > 0; --left) add_term();

  Tile<Float32, Rows, Vectors> values;
  values.for_each([&](int r, Index c, Vec& value) NORMVIT_INLINE_LAMBDA {
    if constexpr (kInt8) {
      const Vec scaled = __builtin_convertvector(tile.sums[r][c / kLanes], Vec) * input.scales[token + r].scale;
      value = scaled * load(layer.weight_scale.data() + column + c) + load(layer.bias.data() + column + c);
    } else {
      value = tile.sums[r][c / kLanes] + load(layer.bias.data() + column + c);
    }
  });
  if (const float* residual = output.residual)
    values.for_each([&](int r, Index c, Vec& value) NORMVIT_INLINE_LAMBDA {
      const Vec scale = output.residual_scale ? load(output.residual_scale + column + c) : splat(1);
      value += scale * load(residual + corner + to.offset(r, c));
    });
  if (output.activation == Activation::kSquaredRelu)
    values.for_each([&](int, Index, Vec& value) NORMVIT_INLINE_LAMBDA { value = squared_relu(value) + output.shift; });
  values.for_each([&](int r, Index c, Vec& value) NORMVIT_INLINE_LAMBDA { store(to.at(r, c), value); });
}

// GELU needs too many registers to run among the sums, so it runs on the written strip while that is in cache.
void apply_gelu(const Map& map, Index corner, Index rows, Index columns) {
  for_vectors(columns, [&](Index c, auto lanes) {
    gelu_of_column(map.at(0, c) + corner, rows, map.pixel_stride, lanes, [](Vec value) { return value; });
  });
}

using TileKernel = decltype(&compute_tile<Float32, 1, 1>);

template <class Math>
TileKernel tile_kernel(Index rows, Index columns) {
  TileKernel kernel = nullptr;
  with_constant<Math::kRows>(rows, [&](auto Rows) {
    with_constant<kTileVectors>(ceil_div(columns, kLanes), [&](auto Vectors) {
      kernel = compute_tile<Math, decltype(Rows)::value, decltype(Vectors)::value>;
    });
  });
  return kernel;
}

// For a tile that ends inside a vector: calls compute(output) on a padded copy of it.
template <class Compute>
void through_padding(const Output& output, Index corner, Index rows, Index columns, Compute compute) {
  alignas(64) float values[kTileRows * kTileColumns];
  Output padded = output;
  padded.to = Map::rows(values, kTileColumns), padded.residual = output.residual ? values : nullptr;
  for (Index r = 0; output.residual && r < rows; ++r)
    for_vectors(columns, [&](Index c, auto lanes) {
      store(padded.to.at(r, c), load(output.residual + corner + output.to.offset(r, c), lanes));
    });
  compute(padded);
  for (Index r = 0; r < rows; ++r)
    for_vectors(columns,
                [&](Index c, auto lanes) { store(output.to.at(r, c) + corner, load(padded.to.at(r, c)), lanes); });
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
    const bool last = column + kTileColumns >= layer.outputs;
    const Linear& coming = last && next ? *next : layer;
    const Index coming_column = last ? 0 : column + kTileColumns;
    const Index panels = ceil_div(std::min(kTileColumns, coming.outputs - coming_column), kPanel);
    const Index pace = std::min(kCacheLine, ceil_div(panels * coming.panel_bytes(), tiles * prefetches_per_tile));
    const unsigned char* from = coming.weight_in_use() + coming_column / kPanel * coming.panel_bytes();
    const Index columns = std::min(kTileColumns, layer.outputs - column);
    const TileKernel kernels[] = {tile_kernel<Math>(short_rows, columns), tile_kernel<Math>(short_rows + 1, columns)};
    const Index begin = share * tiles / shares, end = (share + 1) * tiles / shares;
    const auto first_token = [=](Index tile) { return tile * short_rows + std::min(tile, tall_tiles); };
    for (Index i = begin; i < end; ++i) {
      const bool tall = i < tall_tiles;
      const Index token = first_token(i), rows = short_rows + tall;
      const auto compute = [&](const Output& into, Index corner = 0) NORMVIT_INLINE_LAMBDA {
        kernels[tall](layer, input, into, token, column, corner, {from + i * prefetches_per_tile * pace, pace});
      };
      if (columns % kLanes)
        through_padding(output, output.to.offset(token, column), rows, columns, compute);
      else
        compute(output, output.to.offset(token, column));
    }
    if (const Index token = first_token(begin); output.activation == Activation::kGelu)
      apply_gelu(output.to, output.to.offset(token, column), first_token(end) - token, columns);
  });
}

}  // namespace

void multiply(int threads, const Linear& layer, const Input& input, const Output& output, const Linear* next) {
  if (layer.arithmetic == Arithmetic::kInt8Dot) return multiply_by<Int8Dot>(threads, layer, input, output, next);
  if (!layer.run_weight.empty()) return multiply_by<Int8Runs>(threads, layer, input, output, next);
  if (layer.arithmetic == Arithmetic::kInt8Pairs) return multiply_by<Int8Pairs>(threads, layer, input, output, next);
  multiply_by<Float32>(threads, layer, input, output, next);
}

}  // namespace normvit::product
