// The matrix product: (tokens, inputs) by packed (inputs, outputs), a tile of registers at a time.
#include "linear.h"

#include "../parallel.h"
#include "dot.h"

#if defined(NORMVIT_VNNI)
#include <cpuid.h>
#endif

namespace normvit::product {
namespace {

constexpr Index kCacheLine = 64;
constexpr int kStepsPerPrefetch = kLanes == 16 ? 2 : 4;

// Weights to read into cache while others are in use: `pace` bytes for every kStepsPerPrefetch steps.
struct Prefetch {
  const unsigned char* from;
  Index pace;
};

template <class T>
NORMVIT_INLINE T read(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// Rows x Vectors of the product from (`token`, `column`), written as whole vectors from offset `corner` of the output.
template <class Dot, int Rows, int Vectors>
void tile(const Linear& layer, const Input& input, const Output& output, Index token, Index column, Index corner,
          Prefetch prefetch) {
  using Vector = typename Dot::Vector;
  constexpr bool kInt8 = !std::is_same_v<Dot, FloatDot>;
  Vector sums[Rows][Vectors] = {};
  const auto each = [&](auto body) NORMVIT_INLINE_LAMBDA {
    NORMVIT_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) body(i / Vectors, i % Vectors);
  };
  const Map to{output.to.values + corner, output.to.pixel_stride, output.to.panel_stride};
  each([&](int r, int v) NORMVIT_INLINE_LAMBDA {
    if (v * kLanes % kPanel == 0) __builtin_prefetch(to.at(r, v * kLanes), 1);
  });
  // Every code is too large by its token's zero point.
  if constexpr (kInt8)
    each([&](int r, int v) NORMVIT_INLINE_LAMBDA {
      sums[r][v] = -input.scales[token + r].zero_point * read<Ints>(layer.weight_sums.data() + column + v * kLanes);
    });
  const Index steps = layer.steps(), panel_bytes = layer.panel_bytes(), token_bytes = input.token_bytes;
  const unsigned char *tokens = input.tokens + token * token_bytes,
                      *weights = layer.weight + column / kPanel * panel_bytes;
  weights += column % kPanel * 4;
  const auto step = [&]() NORMVIT_INLINE_LAMBDA {
    Vector loaded[Vectors];
    NORMVIT_UNROLL
    for (int v = 0; v < Vectors; ++v)
      loaded[v] = read<Vector>(weights + v * kLanes / kPanel * panel_bytes + v * kLanes % kPanel * 4);
    NORMVIT_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vector repeated = read<typename Dot::Scalar>(tokens + r * token_bytes) - Vector{};
      NORMVIT_UNROLL
      for (int v = 0; v < Vectors; ++v) Dot::add(sums[r][v], repeated, loaded[v]);
    }
    tokens += 4, weights += kPanel * 4;
  };
  for (Index left = steps / kStepsPerPrefetch; left > 0; --left, prefetch.from += prefetch.pace) {
    __builtin_prefetch(prefetch.from, 0, 2);
    NORMVIT_UNROLL
    for (int i = 0; i < kStepsPerPrefetch; ++i) step();
  }
  _Pragma("GCC unroll 1") for (Index left = steps % kStepsPerPrefetch; left > 0; --left) step();

  Vec values[Rows][Vectors];
  each([&](int r, int v) NORMVIT_INLINE_LAMBDA {
    const Index at = column + v * kLanes;
    if constexpr (kInt8) {
      const Vec scaled = __builtin_convertvector(sums[r][v], Vec) * input.scales[token + r].scale;
      values[r][v] = scaled * load(layer.weight_scale.data() + at) + load(layer.bias.data() + at);
    } else {
      values[r][v] = sums[r][v] + load(layer.bias.data() + at);
    }
  });
  if (const float* residual = output.residual)
    each([&](int r, int v) NORMVIT_INLINE_LAMBDA {
      const Vec scale = output.residual_scale ? load(output.residual_scale + column + v * kLanes) : splat(1);
      values[r][v] += scale * load(residual + corner + to.offset(r, v * kLanes));
    });
  if (output.activation == Activation::kSquaredRelu)
    each([&](int r, int v) NORMVIT_INLINE_LAMBDA { values[r][v] = squared_relu(values[r][v]) + output.shift; });
  each([&](int r, int v) NORMVIT_INLINE_LAMBDA { store(to.at(r, v * kLanes), values[r][v]); });
}

// GELU needs too many registers to run among the sums, so it follows while they are in the nearest cache.
void apply_gelu(const Map& map, Index corner, Index rows, Index columns) {
  for (Index c = 0, stride = map.pixel_stride; c < columns; c += kLanes)
    for (float *at = map.at(0, c) + corner, *end = at + rows * stride; at != end; at += stride)
      store(at, gelu(load(at)));
}

using TileKernel = decltype(&tile<FloatDot, 1, 1>);

template <class Dot>
TileKernel tile_kernel(Index rows, Index columns) {
  TileKernel kernel = nullptr;
  with_constant<Dot::kRows>(rows, [&](auto Rows) {
    with_constant<kTileVectors>(ceil_div(columns, kLanes), [&](auto Vectors) {
      kernel = tile<Dot, decltype(Rows)::value, decltype(Vectors)::value>;
    });
  });
  return kernel;
}

// For a tile that ends inside a vector: calls compute(output) on a padded copy of it.
template <class Compute>
void through_padding(const Output& output, Index corner, Index rows, Index columns, Compute compute) {
  alignas(64) float values[FloatDot::kRows * kTileColumns];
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
template <class Dot>
void multiply_by(int threads, const Linear& layer, const Input& input, const Output& output, const Linear* next) {
  const Index tiles = ceil_div(input.count, Dot::kRows), strips = ceil_div(layer.outputs, kTileColumns);
  const Index shares = strips % threads ? std::min(tiles, ceil_div(4 * threads, strips)) : 1;
  const Index short_rows = input.count / tiles, tall_tiles = input.count % tiles;
  const Index prefetches_a_tile = std::max<Index>(1, layer.steps() / kStepsPerPrefetch);
  parallel_for(threads, strips * shares, [&](Index task, int) {
    const Index column = task / shares * kTileColumns, share = task % shares;
    const bool last = column + kTileColumns >= layer.outputs;
    const Linear& coming = last && next ? *next : layer;
    const Index coming_column = last ? 0 : column + kTileColumns;
    const Index panels = ceil_div(std::min(kTileColumns, coming.outputs - coming_column), kPanel);
    const Index pace = std::min(kCacheLine, ceil_div(panels * coming.panel_bytes(), tiles * prefetches_a_tile));
    const unsigned char* from = coming.weight + coming_column / kPanel * coming.panel_bytes();
    const Index columns = std::min(kTileColumns, layer.outputs - column);
    const TileKernel kernels[] = {tile_kernel<Dot>(short_rows, columns), tile_kernel<Dot>(short_rows + 1, columns)};
    for (Index i = share * tiles / shares, end = (share + 1) * tiles / shares; i < end; ++i) {
      const bool tall = i < tall_tiles;
      const Index token = i * short_rows + std::min(i, tall_tiles), rows = short_rows + tall;
      const auto compute = [&](const Output& into, Index corner = 0) NORMVIT_INLINE_LAMBDA {
        kernels[tall](layer, input, into, token, column, corner, {from + i * prefetches_a_tile * pace, pace});
        if (into.activation == Activation::kGelu) apply_gelu(into.to, corner, rows, columns);
      };
      if (columns % kLanes)
        through_padding(output, output.to.offset(token, column), rows, columns, compute);
      else
        compute(output, output.to.offset(token, column));
    }
  });
}

}  // namespace

void multiply(int threads, const Linear& layer, const Input& input, const Output& output, const Linear* next) {
#if defined(NORMVIT_VNNI)
  if (layer.arithmetic == Arithmetic::kInt8Vnni) return multiply_by<VnniDot>(threads, layer, input, output, next);
#endif
#if defined(__AVX2__)
  if (layer.arithmetic == Arithmetic::kInt8) return multiply_by<Int8Dot>(threads, layer, input, output, next);
#endif
  multiply_by<FloatDot>(threads, layer, input, output, next);
}

bool has_vnni() {
#if defined(__AVX512F__)
  return __builtin_cpu_supports("avx512vnni");
#elif defined(NORMVIT_VNNI)
  constexpr unsigned kAvxVnni = 1 << 4;
  unsigned eax = 0, ebx, ecx, edx;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & kAvxVnni);
#else
  return false;
#endif
}

}  // namespace normvit::product
