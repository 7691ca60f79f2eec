// Convolution over (N, H, W, C) with packed weights; a linear layer is the 1 x 1 case.
// y = activation(x * weight + bias) + keep * y, so a residual add costs no pass of its own.
//
// `weight` is (panels, rows, cols, C, 16), a panel holding 16 output channels. The layout is the same for every
// instruction set, so a packed model can move between machines. The caller pads x.
#include "activation.h"
#include "parallel.h"
#include "tensor.h"
#include "tile.h"

namespace normvit {
namespace {

constexpr Index kPanel = 16;
// About how many input values stay in cache while every column passes over them.
constexpr Index kBlockValues = 64 * 1024;
// Up to this many weights stay in cache instead, and the output is written in order.
constexpr Index kFewWeights = 64 * 1024;

// Weights to read into cache while others are in use: `pace` values for every kStride steps of a tile.
constexpr Index kStride = 4;
struct Ahead {
  const float* from;
  Index pace;
};

struct Product {
  const float *x, *weight, *bias, *keep;
  float* y;
  Index H, W, C, out_h, out_w, outputs, rows, run, stride;
  Activation activation;

  Index depth() const { return rows * run; }
  const float* column(Index c) const { return weight + c / kPanel * depth() * kPanel + c % kPanel; }
  const float* patch(Index pixel) const {
    if (out_w == W && out_h == H) return x + pixel * C;
    const Index line = pixel / out_w;
    return x + ((line / out_h * H + line % out_h * stride) * W + pixel % out_w * stride) * C;
  }

  template <int P, int V>
  __attribute__((noinline)) void tile(Index pixel, Index first, Ahead ahead) const {
    const float *inputs[P], *weights[V];
    NORMVIT_UNROLL
    for (int p = 0; p < P; ++p) inputs[p] = patch(pixel + p);
    NORMVIT_UNROLL
    for (int v = 0; v < V; ++v) weights[v] = column(first + v * kLanes);
    float* to = y + pixel * outputs + first;
    NORMVIT_UNROLL
    for (int p = 0; p < P; ++p) __builtin_prefetch(to + p * outputs, 1);
    Vec sums[P][V] = {};
    for (Index row = 0, step = 0; row < rows; ++row) {
      Index at = row * W * C;
      const Index end = at + run;
      const auto advance = [&]() NORMVIT_INLINE_LAMBDA {
        multiply_add(sums, [&](int p) { return inputs[p][at]; }, [&](int v) { return load(weights[v] + step); });
        ++at, step += kPanel;
      };
      for (; at + kStride <= end; ahead.from += ahead.pace) {
        __builtin_prefetch(ahead.from, 0, 2);
        NORMVIT_UNROLL
        for (int i = 0; i < kStride; ++i) advance();
      }
      while (at < end) advance();
    }
    if (P == kTileRows && first + kColumns <= outputs && activation != Activation::kGelu)
      return finish_in_registers(sums, to, first);
    Vec done[kTileRows][kVectors];
    NORMVIT_UNROLL
    for (int p = 0; p < P; ++p) {
      NORMVIT_UNROLL
      for (int v = 0; v < V; ++v) done[p][v] = sums[p][v];
    }
    finish(done, P, to, first);
  }

  template <int P, int V>
  NORMVIT_INLINE void finish_in_registers(Vec (&sums)[P][V], float* to, Index first) const {
    const Index pitch = outputs;
    const auto each = [&](auto step) NORMVIT_INLINE_LAMBDA {
      NORMVIT_UNROLL
      for (int i = 0; i < P * V; ++i) step(sums[i / V][i % V], to + i / V * pitch + i % V * kLanes, first + i % V * kLanes);
    };
    each([&](Vec& sum, float*, Index c) NORMVIT_INLINE_LAMBDA { sum += load(bias + c); });
    if (activation == Activation::kSquaredRelu)
      each([](Vec& sum, float*, Index) NORMVIT_INLINE_LAMBDA { sum = activate(sum, Activation::kSquaredRelu); });
    if (keep) each([&](Vec& sum, float* at, Index c) NORMVIT_INLINE_LAMBDA { sum += load(keep + c) * load(at); });
    each([](Vec& sum, float* at, Index) NORMVIT_INLINE_LAMBDA { store(at, sum); });
  }

  void finish(const Vec (&sums)[kTileRows][kVectors], int pixels, float* to, Index first) const {
    const Product self = *this;
    for_vectors(std::min(kColumns, outputs - first), [&](Index c, auto lanes) {
      const Vec shift = load(self.bias + first + c, lanes);
      for (int p = 0; p < pixels; ++p) {
        float* at = to + p * self.outputs + c;
        Vec value = activate(sums[p][c / kLanes] + shift, self.activation);
        if (self.keep) value += load(self.keep + first + c, lanes) * load(at, lanes);
        store(at, value, lanes);
      }
    });
  }

  void any_tile(Index pixel, Index pixels, Index first, Ahead ahead) const {
    with_constant<kTileRows>(std::min<Index>(kTileRows, pixels - pixel), [&](auto P) {
      with_constant<kVectors>(std::min<Index>(kVectors, ceil_div(outputs - first, kLanes)),
                              [&](auto V) { tile<decltype(P)::value, decltype(V)::value>(pixel, first, ahead); });
    });
  }
};

void convolve(int threads, const Tensor& input, const Tensor& weight, const Tensor& bias, Index stride,
              const std::string& activation, const MaybeTensor& keep, const Tensor& output) {
  const Shape in = shape_of(input, "x", 4), packed = shape_of(weight, "weight", 5);
  const Index outputs = shape_of(bias, "bias", 1)[0], rows = packed[1], cols = packed[2], C = in[3];
  require(stride > 0 && rows <= in[1] && cols <= in[2], "x", "is smaller than the filter");
  const Index out_h = (in[1] - rows) / stride + 1, out_w = (in[2] - cols) / stride + 1;
  const Index panels = ceil_div(outputs, kPanel);
  const Product product{data<float>(input, "x", in),
                        data<float>(weight, "weight", {panels, rows, cols, C, kPanel}),
                        data<float>(bias, "bias", {outputs}),
                        data<float>(keep, "keep", {outputs}),
                        data<float>(output, "y", {in[0], out_h, out_w, outputs}),
                        in[1], in[2], C, out_h, out_w, outputs, rows, cols * C, stride,
                        activation_named(activation)};

  const Index pixels = in[0] * out_h * out_w, tiles = ceil_div(pixels, kTileRows), columns = ceil_div(outputs, kColumns);
  if (product.depth() * outputs <= kFewWeights)
    return parallel_for(threads, ceil_div(tiles, 2), [&](Index pair, int) {
      for (Index first = 0; first < outputs; first += kColumns)
        for (Index tile = 2 * pair; tile < std::min(tiles, 2 * pair + 2); ++tile)
          product.any_tile(tile * kTileRows, pixels, first, {product.weight, 0});
    });
  const Index block_limit = std::clamp<Index>(kBlockValues / product.depth() / kTileRows, 12, 40);
  const Index block = ceil_div(tiles, ceil_div(tiles, block_limit));
  // A task runs down a block of tiles. The next takes the next columns, and after the last the next block.
  parallel_for(threads, ceil_div(tiles, block) * columns, [&](Index task, int) {
    const Index top = task / columns * block, first = task % columns * kColumns;
    // The tiles share the fetching of the next columns, so that memory is never asked for more than it can give.
    const Index height = std::min(block, tiles - top), next = first + kColumns;
    const Index pace = next < outputs ? std::min(kPanel, ceil_div(kStride * std::max(kColumns, kPanel), height)) : 0;
    const float* from = product.column(pace ? next : first);
    for (Index turn = 0; turn < height; ++turn, from += pace * (product.depth() / kStride))
      product.any_tile((top + turn) * kTileRows, pixels, first, {from, pace});
  });
}

// Packs a linear layer's (outputs, inputs) weight, which may be a transposed view.
void pack_linear(int threads, const Tensor& weight, const Tensor& packed) {
  const Shape shape = shape_of(weight, "weight", 2);
  const Index outputs = shape[0], inputs = shape[1], by_output = weight.stride(0), by_input = weight.stride(1);
  const float* from = data<float>(weight, "weight", shape, 2);
  float* to = data<float>(packed, "packed", {ceil_div(outputs, kPanel), 1, 1, inputs, kPanel});
  parallel_for(threads, ceil_div(outputs, kPanel), [=](Index panel, int) {
    const Index count = std::min(kPanel, outputs - panel * kPanel);
    for (Index i = 0; i < inputs; ++i) {
      const float* source = from + panel * kPanel * by_output + i * by_input;
      float* line = to + (panel * inputs + i) * kPanel;
      if (count == kPanel && by_output == 1) {
        std::memcpy(line, source, kPanel * sizeof(float));
      } else {
        for (Index o = 0; o < count; ++o) line[o] = source[o * by_output];
        std::fill(line + count, line + kPanel, 0.0f);
      }
    }
  });
}

}  // namespace

void bind_packed_conv(nb::module_& m) {
  m.def("packed_conv", convolve, WithoutGil());
  m.def("pack_linear", pack_linear, WithoutGil());
}

}  // namespace normvit
