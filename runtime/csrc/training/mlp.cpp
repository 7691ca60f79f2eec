// A small MLP in training: y = activation(x @ first^T + bias) @ second^T. The activation is StarReLU if its (scale,
// bias) are given, and otherwise GELU. With `bfloat16` the factors are rounded to that, and may be of either dtype.
//
// A block of rows goes through both layers while it is in cache. Of the wide tensors, only the activation's input goes
// to memory: `hidden` holds it for backward, block by block, and within a block panel by panel.
#include "training/gelu.h"
#include "training/row_blocks.h"

namespace normvit::training {
namespace {

constexpr Index kWidthMultiple = 32;

struct Activation {
  bool is_star;
  float scale, bias;

  // Replaces z with its activation, and writes the derivative, and what StarReLU's scale multiplies.
  template <int R>
  NORMVIT_INLINE void operator()(Vec (&z)[R], Vec (&slope)[R], Vec (&squared)[R]) const {
    if (!is_star) return gelu_with_slope(z, slope);
    NORMVIT_EACH_ROW {
      const Vec positive = relu(z[r]);
      slope[r] = 2 * scale * positive, squared[r] = positive * positive, z[r] = scale * squared[r] + bias;
    }
  }
};

struct Mlp {
  Shape shape, hidden_shape;
  Index rows, C, H;
  const float *first, *second;
  Activation activation;

  Mlp(const Tensor& x, const Tensor& first_in, const Tensor& second_in, const MaybeTensor& star_in)
      : shape(shape_of(x)), hidden_shape(shape) {
    const Shape first_shape = shape_of(first_in, "first", 2);
    H = first_shape[0], C = first_shape[1];
    first = data<float>(first_in, "first", {H, C}), second = data<float>(second_in, "second", {C, H});
    require(C % kWidthMultiple == 0 && H % kWidthMultiple == 0, "first", "needs sides that are multiples of 32");
    require(!shape.empty() && shape.back() == C, "x", "has the wrong shape");
    rows = x.size() / C, hidden_shape.back() = H;
    const float* star = data<float>(star_in, "star", {2});
    activation = {star != nullptr, star ? star[0] : 0, star ? star[1] : 0};
  }
};

template <class T>
void activate(const Activation activation, const T* hidden, Index rows, Index cols, T* to, Index stride) {
  for_row_groups(0, rows, [=]<int R>(Index row, Constant<R>) NORMVIT_INLINE_LAMBDA {
    for (Index c = 0; c < cols; c += kLanes) {
      Vec z[R], slope[R], squared[R];
      NORMVIT_EACH_ROW z[r] = load(hidden + (row + r) * cols + c);
      activation(z, slope, squared);
      NORMVIT_EACH_ROW store(to + (row + r) * stride + c, z[r]);
    }
  });
}

// Writes a panel's activations again, and the gradient of their input, whose rows are `stride` apart. Adds to the two
// rows of `sums` the columns' gradients: of the first layer's bias for GELU, and of its scale and bias for StarReLU.
template <class T>
void activate_backward(const Activation activation, const T* hidden, const float* grad, Index rows, Index cols,
                       T* activated, T* grad_hidden, Index stride, float* sums) {
  for_row_groups(0, rows, [=]<int R>(Index row, Constant<R>) NORMVIT_INLINE_LAMBDA {
    for (Index c = 0; c < cols; c += kLanes) {
      Vec z[R], slope[R], squared[R] = {}, first_sum{}, second_sum{};
      NORMVIT_EACH_ROW z[r] = load(hidden + (row + r) * cols + c);
      activation(z, slope, squared);
      NORMVIT_EACH_ROW {
        // The next panel, which is in memory, arrives while this one's products run.
        __builtin_prefetch(hidden + (rows + row + r) * cols + c, 0, 2);
        const Vec upstream = load(grad + (row + r) * cols + c);
        store(activated + (row + r) * cols + c, z[r]);
        store(grad_hidden + (row + r) * stride + c, upstream * slope[r]);
        first_sum += upstream * (activation.is_star ? squared[r] : slope[r]), second_sum += upstream;
      }
      accumulate(sums + c, first_sum), accumulate(sums + kTileColumns + c, second_sum);
    }
  });
}

void forward(int threads, const Tensor& input, const Tensor& first_in, const MaybeTensor& bias_in,
             const MaybeTensor& star, const Tensor& second_in, bool bfloat16, const Tensor& hidden_out,
             const Tensor& output) {
  const Mlp mlp(input, first_in, second_in, star);
  const Index C = mlp.C, H = mlp.H;
  const Factor x(input, "x", mlp.shape, bfloat16), y(output, "y", mlp.shape, bfloat16);
  const float* bias = data<float>(bias_in, "bias", {H});
  with_arithmetic(bfloat16, [&]<class Math>(Math) {
    using T = typename Math::Value;
    T* hidden = data<T>(hidden_out, "hidden", mlp.hidden_shape);
    const Panels<Math> first(threads, {mlp.first, H, C, C, 1}), second(threads, {mlp.second, C, H, H, 1});
    const Index block = kBlockDepth * Math::kValues, blocks = ceil_div(mlp.rows, block);
    const Scratch<float> scratch(usable_threads(threads, blocks), kBlockDepth * (C + H));
    parallel_for(threads, blocks, [&](Index task, int thread) {
      const Index row = task * block, rows = std::min(block, mlp.rows - row);
      float *words = scratch[thread], *activated = words + kBlockDepth * C;
      x.copy_rows<Math>(row, row + rows, words);
      for (Index h = 0; h < H; h += kTileColumns) {
        T* panel = hidden + row * H + h * rows;
        first.multiply(h, words, rows, bias, panel, first.width(h));
        activate(mlp.activation, panel, rows, first.width(h), reinterpret_cast<T*>(activated) + h, H);
      }
      second.multiply(activated, row, rows, y);
    });
  });
}

// The parameters' gradients over some rows, in rows of kTileColumns. Each panel of hidden units has C rows for the
// first weight, transposed, C for the second, and the two of `activate_backward`.
struct Gradients {
  Index C, H;

  Index panel_size() const { return (2 * C + 2) * kTileColumns; }
  Index size() const { return ceil_div(H, kTileColumns) * panel_size(); }
  Index at(Index row, Index h) const { return h / kTileColumns * panel_size() + row * kTileColumns + h % kTileColumns; }

  // Writes those of the hidden units [h, h + kLanes) to tensors.
  void write(const float* from, Index h, float* first, float* second, float* sums) const {
    for (Index c = 0; c < C; c += kLanes) {
      Vec square[kLanes];
      for (Index i = 0; i < kLanes; ++i) square[i] = load(from + at(c + i, h));
      transpose(square);
      for (Index i = 0; i < kLanes; ++i) store(first + (h + i) * C + c, square[i]);
    }
    for (Index c = 0; c < C; ++c) store(second + c * H + h, load(from + at(C + c, h)));
    for (Index i = 0; i < 2; ++i) store(sums + i * H + h, load(from + at(2 * C + i, h)));
  }
};

template <class Math>
struct Backward {
  using T = typename Math::Value;
  static constexpr Index kBlock = kBlockDepth * Math::kValues;
  const Mlp& mlp;
  const Factor grad, x, grad_x;
  const T* hidden;
  // Both are transposed.
  const Panels<Math> first, second;

  Index space() const { return kBlockDepth * (mlp.C + mlp.H + 2 * odd_cache_lines(mlp.C) + 4 * kTileColumns); }

  // Writes x's gradient for the block at `row`, and adds to the parameters' gradients, or writes them if `is_first`.
  void run(Index row, bool is_first, float* scratch, float* gradients) const {
    const Index C = mlp.C, H = mlp.H, rows = std::min(kBlock, mlp.rows - row), depth = ceil_div(rows, Math::kValues);
    const Layout left{odd_cache_lines(C), kTileColumns}, right{kTileColumns, 0};
    const auto take = [&](Index width) { return (scratch += kBlockDepth * width) - kBlockDepth * width; };
    float *words = take(C), *x_columns = take(left.row_stride), *grad_columns = take(left.row_stride);
    float *grad_activated = take(2 * kTileColumns), *columns = take(kTileColumns);
    T *activated = reinterpret_cast<T*>(take(kTileColumns)), *grad_hidden = reinterpret_cast<T*>(take(H));
    grad.copy_rows<Math>(row, row + rows, words);
    grad.copy<Math>(row, row + rows, 0, C, left, grad_columns);
    x.copy<Math>(row, row + rows, 0, C, left, x_columns);
    for (Index h = 0; h < H; h += kTileColumns, gradients += Gradients{C, H}.panel_size()) {
      const Index cols = second.width(h);
      const auto add_product = [&](const float* lefts, const Factor factor, float* to) {
        factor.copy<Math>(0, rows, 0, cols, right, columns);
        for (Index c = 0; c < C; c += kTileRows)
          add_tile<Math>(C - c, cols, lefts + c, left.row_stride, columns, depth, false, to + c * kTileColumns);
      };
      float* sums = gradients + 2 * C * kTileColumns;
      if (is_first) std::fill_n(gradients, Gradients{C, H}.panel_size(), 0.0f);
      second.multiply(h, words, rows, nullptr, grad_activated, cols);
      activate_backward(mlp.activation, hidden + row * H + h * rows, grad_activated, rows, cols, activated,
                        grad_hidden + h, H, sums);
      add_product(grad_columns, {activated, cols}, gradients + C * kTileColumns);
      add_product(x_columns, {grad_hidden + h, H}, gradients);
    }
    first.multiply(reinterpret_cast<const float*>(grad_hidden), row, rows, grad_x);
  }
};

// `sums` is (2, H), as in `activate_backward`.
void backward(int threads, const Tensor& grad, const Tensor& input, const Tensor& hidden, const Tensor& first,
              const MaybeTensor& star, const Tensor& second, bool bfloat16, const Tensor& grad_input,
              const Tensor& grad_first_out, const Tensor& grad_second_out, const Tensor& sums_out) {
  const Mlp mlp(input, first, second, star);
  const Index C = mlp.C, H = mlp.H;
  float* grad_first = data<float>(grad_first_out, "grad_first", {H, C});
  float* grad_second = data<float>(grad_second_out, "grad_second", {C, H});
  float* sums = data<float>(sums_out, "sums", {2, H});
  with_arithmetic(bfloat16, [&]<class Math>(Math) {
    const Backward<Math> pass{mlp,
                              {grad, "grad", mlp.shape, bfloat16},
                              {input, "x", mlp.shape, bfloat16},
                              {grad_input, "grad_x", mlp.shape, bfloat16},
                              data<typename Math::Value>(hidden, "hidden", mlp.hidden_shape),
                              {threads, {mlp.first, C, H, 1, C}},
                              {threads, {mlp.second, H, C, 1, H}}};
    const Gradients layout{C, H};
    const Index blocks = ceil_div(mlp.rows, pass.kBlock);
    const Scratch<float> scratch(usable_threads(threads, blocks), pass.space());
    const auto total = sum_over_blocks(threads, blocks, layout.size(), [&](Index i, int thread, bool first, float* to) {
      pass.run(i * pass.kBlock, first, scratch[thread], to);
    });
    parallel_for(threads, H / kLanes,
                 [&](Index i, int) { layout.write(total[0], i * kLanes, grad_first, grad_second, sums); });
  });
}

const Bindings bindings([](nb::module_& m) {
  m.def("mlp_forward", forward, WithoutGil());
  m.def("mlp_backward", backward, WithoutGil());
});

}  // namespace
}  // namespace normvit::training
