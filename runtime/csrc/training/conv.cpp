// A square, ungrouped convolution in training, over (N, H, W, C), with a weight of (outputs, side, side, C).
// With `bfloat16` the factors are rounded to that, and may be of either dtype.
//
// The windows of a block of output pixels are copied into the rows of a matrix, which never leaves the cache.
#include "training/row_blocks.h"

namespace normvit::training {
namespace {

// A window is padded with zeros to a multiple of this, and so are the outputs where a sum runs along them.
constexpr Index kWordsMultiple = 32;
constexpr Index kOutputsMultiple = 16;

struct Conv {
  Shape shape, weight_shape, output_shape;
  Index N, H, W, C, outputs, side, stride, padding, out_h, out_w, window, padded_window, padded_outputs;
  // (padded_outputs, padded_window)
  std::vector<float> weight;

  Conv(const Tensor& x, const Tensor& weight_in, Index stride_, Index padding_)
      : shape(shape_of(x, "x", 4)), weight_shape(shape_of(weight_in, "weight", 4)), stride(stride_), padding(padding_) {
    N = shape[0], H = shape[1], W = shape[2], C = shape[3], outputs = weight_shape[0], side = weight_shape[1];
    const float* values = data<float>(weight_in, "weight", {outputs, side, side, C});
    require(outputs % kOutputsMultiple == 0, "weight", "needs a multiple of 16 outputs");
    require(stride >= 1 && padding >= 0 && padding < side, "stride or padding", "is out of range");
    require(std::min(H, W) + 2 * padding >= side, "x", "is smaller than the weight");
    out_h = (H + 2 * padding - side) / stride + 1, out_w = (W + 2 * padding - side) / stride + 1;
    output_shape = {N, out_h, out_w, outputs}, window = side * side * C;
    padded_window = ceil_div(window, kWordsMultiple) * kWordsMultiple;
    padded_outputs = ceil_div(outputs, kWordsMultiple) * kWordsMultiple;
    weight.resize(padded_outputs * padded_window);
    for (Index o = 0; o < outputs; ++o) std::copy_n(values + o * window, window, &weight[o * padded_window]);
  }

  // Calls body(offset in the matrix, offset in x, lanes) on each vector of the windows of `rows` output pixels from
  // `row` on, in order, without the parts that lie in the padding. Offsets count units of `unit` values.
  template <class Body>
  NORMVIT_INLINE void for_windows(Index row, Index rows, Index unit, Body body) const {
    const Index H = this->H, W = this->W, C = this->C / unit, side = this->side, stride = this->stride;
    const Index padding = this->padding, pitch = padded_window / unit, line = side * C;
    const Index first_inside = ceil_div(padding, stride), end_inside = (W + padding - side + stride) / stride;
    for (Index r = 0; r < rows;) {
      const Index at = row + r, x = at % out_w, top = at / out_w % out_h * stride - padding;
      const Index left = x * stride - padding, first = std::max<Index>(0, -left), k = std::max<Index>(0, -top);
      const Index values = (std::min(side, W - left) - first) * C, lines = std::min(side, H - top) - k;
      // The windows that touch neither side of the image all have one shape.
      const Index run = x >= first_inside && x < end_inside ? std::min(end_inside - x, rows - r) : 1;
      const auto each_line = [&](auto copy) NORMVIT_INLINE_LAMBDA {
        Index to = r * pitch + k * line + first * C;
        Index from = ((at / (out_h * out_w) * H + top + k) * W + left + first) * C;
        for (Index i = 0; i < run; ++i, to += pitch, from += stride * C) {
          if (lines == 3)
            copy(to, from), copy(to + line, from + W * C), copy(to + 2 * line, from + 2 * W * C);
          else
            for (Index j = 0; j < lines; ++j) copy(to + j * line, from + j * W * C);
        }
      };
      if (values < kLanes)
        each_line([=](Index to, Index from) NORMVIT_INLINE_LAMBDA { body(to, from, Tail{values}); });
      else
        each_line([=](Index to, Index from) NORMVIT_INLINE_LAMBDA {
          for_vectors(values, [=](Index i, auto lanes) NORMVIT_INLINE_LAMBDA { body(to + i, from + i, lanes); });
        });
      r += run;
    }
  }

  // Writes the windows as the rows of `matrix`, which needs room for one more vector of words.
  template <class Math>
  void copy_windows(const Factor x, Index row, Index rows, typename Math::Value* matrix) const {
    using T = typename Math::Value;
    // A line's last vector spills zeros onto values that are padding, or that a later line writes.
    const auto run = [&](const auto* from, auto* to, Index unit) {
      for_windows(row, rows, unit, [=](Index i, Index at, auto lanes) NORMVIT_INLINE_LAMBDA {
        Math::write(to + i, load(from + at, lanes));
      });
    };
    std::memset(matrix, 0, rows * padded_window * sizeof(T));
    if (x.is_float) run(static_cast<const float*>(x.values), matrix, 1);
    else if (C % 2) run(static_cast<const T*>(x.values), matrix, 1);
    else run(static_cast<const float*>(x.values), reinterpret_cast<float*>(matrix), 2);  // Pairs move as words.
  }
};

void forward(int threads, const Tensor& input, const Tensor& weight, const MaybeTensor& bias_in, Index stride,
             Index padding, bool bfloat16, const Tensor& output) {
  const Conv conv(input, weight, stride, padding);
  const Factor x(input, "x", conv.shape, bfloat16);
  const float* bias = data<float>(bias_in, "bias", {conv.outputs});
  with_arithmetic(bfloat16, [&]<class Math>(Math) {
    using T = typename Math::Value;
    T* y = data<T>(output, "y", conv.output_shape);
    const Index K = conv.padded_window, outputs = conv.outputs, pixels = conv.N * conv.out_h * conv.out_w;
    const Panels<Math> panels(threads, {conv.weight.data(), outputs, K, K, 1});
    const Index blocks = ceil_div(pixels, kBlockDepth);
    const Scratch<T> matrix(usable_threads(threads, blocks), kBlockDepth * K + 2 * kLanes);
    parallel_for(threads, blocks, [&](Index block, int thread) {
      const Index row = block * kBlockDepth, rows = std::min(kBlockDepth, pixels - row);
      conv.copy_windows<Math>(x, row, rows, matrix[thread]);
      for (Index o = 0; o < outputs; o += kTileColumns)
        panels.multiply(o, reinterpret_cast<float*>(matrix[thread]), rows, bias, y + row * outputs + o, outputs);
    });
  });
}

// Adds grad^T @ windows for one block to `sums`, which has `outputs` rows for each panel of the window.
template <class Math>
void add_weight_gradient(const Conv& conv, const Factor grad, const Factor windows, Index row, Index rows,
                         float* scratch, float* sums) {
  const Index outputs = conv.outputs, depth = ceil_div(rows, Math::kValues);
  const Layout left{odd_cache_lines(outputs), kTileColumns}, right{kTileColumns, 0};
  float *rights = scratch, *lefts = rights + kBlockDepth * kTileColumns;
  grad.copy<Math>(row, row + rows, 0, outputs, left, lefts);
  for (Index k = 0; k < windows.width; k += kTileColumns) {
    const Index cols = std::min(kTileColumns, windows.width - k);
    windows.copy<Math>(0, rows, k, cols, right, rights);
    for (Index o = 0; o < outputs; o += kTileRows)
      add_tile<Math>(outputs - o, cols, lefts + o, left.row_stride, rights, depth, false,
                     sums + k * outputs + o * kTileColumns);
  }
}

// Writes x's gradient. Windows overlap, so a task takes whole images.
template <class Math>
void input_gradient(int threads, const Conv& conv, const Factor grad, const Factor grad_x) {
  using T = typename Math::Value;
  constexpr Index kRows = 48;
  const Index K = conv.padded_window, outputs = conv.outputs, padded_outputs = conv.padded_outputs;
  const Index pixels = conv.out_h * conv.out_w, image = conv.H * conv.W * conv.C;
  const Index group = ceil_div(kRows, pixels), tasks = ceil_div(conv.N, group);
  const Panels<Math> panels(threads, {conv.weight.data(), K, padded_outputs, 1, K});
  const Scratch<float> scratch(usable_threads(threads, tasks), kRows * (K + padded_outputs) + group * image);
  parallel_for(threads, tasks, [&](Index task, int thread) {
    const Index first = task * group, count = std::min(group, conv.N - first);
    float *matrix = scratch[thread], *words = matrix + kRows * K, *sums = words + kRows * padded_outputs;
    std::fill_n(words, kRows * padded_outputs + count * image, 0.0f);
    for (Index row = 0; row < count * pixels; row += kRows) {
      const Index rows = std::min(kRows, count * pixels - row);
      const auto copy = [=](const auto* from) {
        for (Index r = 0; r < rows; ++r)
          for (Index o = 0; o < outputs; o += kLanes)
            store((T*)words + r * padded_outputs + o, load(from + (first * pixels + row + r) * outputs + o));
      };
      grad.is_float ? copy(static_cast<const float*>(grad.values)) : copy(static_cast<const T*>(grad.values));
      panels.multiply(words, 0, rows, {matrix, K});
      conv.for_windows(row, rows, 1, [=](Index from, Index at, auto lanes) NORMVIT_INLINE_LAMBDA {
        store(sums + at, load(sums + at, lanes) + load(matrix + from, lanes), lanes);
      });
    }
    const auto write = [=](auto* to) {
      for_vectors(count * image, [=](Index i, auto lanes) NORMVIT_INLINE_LAMBDA {
        store(to + first * image + i, load(sums + i, lanes), lanes);
      });
    };
    void* to = const_cast<void*>(grad_x.values);
    grad_x.is_float ? write(static_cast<float*>(to)) : write(static_cast<T*>(to));
  });
}

template <class Math>
void weight_gradient(int threads, const Conv& conv, const Factor grad, const Factor x, float* result) {
  using T = typename Math::Value;
  const Index K = conv.padded_window, outputs = conv.outputs, pixels = conv.N * conv.out_h * conv.out_w;
  const Index block = kBlockDepth * Math::kValues, blocks = ceil_div(pixels, block);
  const Index team = usable_threads(threads, blocks), size = ceil_div(K, kTileColumns) * kTileColumns * outputs;
  const Scratch<T> matrix(team, block * K + 2 * kLanes);
  const Scratch<float> scratch(team, kBlockDepth * (kTileColumns + odd_cache_lines(outputs)));
  const auto total = sum_over_blocks(threads, blocks, size, [&](Index i, int thread, bool is_first, float* sums) {
    const Index rows = std::min(block, pixels - i * block);
    if (is_first) std::fill_n(sums, size, 0.0f);
    conv.copy_windows<Math>(x, i * block, rows, matrix[thread]);
    add_weight_gradient<Math>(conv, grad, {matrix[thread], K}, i * block, rows, scratch[thread], sums);
  });
  for (Index o = 0; o < outputs; ++o)
    for (Index k = 0; k < conv.window; k += kTileColumns)
      std::copy_n(total[0] + k * outputs + o * kTileColumns, std::min(kTileColumns, conv.window - k),
                  result + o * conv.window + k);
}

// Writes the gradients that are asked for.
void backward(int threads, const Tensor& grad_in, const Tensor& input, const Tensor& weight, Index stride,
              Index padding, bool bfloat16, const MaybeTensor& grad_input, const MaybeTensor& grad_weight) {
  const Conv conv(input, weight, stride, padding);
  const Factor x(input, "x", conv.shape, bfloat16), grad(grad_in, "grad", conv.output_shape, bfloat16);
  with_arithmetic(bfloat16, [&]<class Math>(Math) {
    if (grad_weight)
      weight_gradient<Math>(threads, conv, grad, x, data<float>(grad_weight, "grad_weight", conv.weight_shape));
    if (grad_input) input_gradient<Math>(threads, conv, grad, {*grad_input, "grad_x", conv.shape, bfloat16});
  });
}

const Bindings bindings([](nb::module_& m) {
  m.def("conv_forward", forward, WithoutGil());
  m.def("conv_backward", backward, WithoutGil());
});

}  // namespace
}  // namespace normvit::training
