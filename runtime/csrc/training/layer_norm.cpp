// LayerNorm over (..., C). The output and its gradient may have another dtype than x, which saves autocast's casts.
// Backward finds each row's statistics again, while it is in cache anyway, so nothing but x is kept.
#include <cmath>

#include "training/row_chunks.h"

namespace normvit {
namespace {

// Finds the mean and the inverse standard deviation of R rows.
template <int R, class T>
NORMVIT_INLINE void row_statistics(const T* x, Index C, float eps, float (&mean)[R], float (&rstd)[R]) {
  const float inv_count = 1.0f / C;
  Vec sum[R] = {}, squares[R] = {};
  for_vectors(C, [&](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
    NORMVIT_EACH_ROW sum[r] += load(x + r * C + c, lanes);
  });
  NORMVIT_EACH_ROW mean[r] = sum_lanes(sum[r]) * inv_count;
  for_vectors(C, [&](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
    NORMVIT_EACH_ROW {
      const Vec centred = zero_unused(load(x + r * C + c, lanes) - mean[r], lanes);
      squares[r] += centred * centred;
    }
  });
  NORMVIT_EACH_ROW rstd[r] = 1 / std::sqrt(sum_lanes(squares[r]) * inv_count + eps);
}

void forward(int threads, const Tensor& input, const Tensor& weight_in, const MaybeTensor& bias_in, float eps,
             const Tensor& output) {
  const RowChunks matrix(input);
  const auto weight = matrix.per_channel(weight_in, "weight", 1), bias = matrix.per_channel(bias_in, "bias", 0);
  with_dtype(input, "x", [&]<class In>(In) {
    with_dtype(output, "y", [&]<class Out>(Out) {
      const In* x = data<In>(input, "x", matrix.shape);
      Out* y = data<Out>(output, "y", matrix.shape);
      matrix.for_each(threads, [=, C = matrix.C, w = weight.data(), b = bias.data()](Index first, Index end) {
        for_row_groups(first, end, [=]<int R>(Index row, Constant<R>) {
          float mean[R], rstd[R];
          row_statistics(x + row * C, C, eps, mean, rstd);
          for_vectors(C, [&](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
            const Vec scale = load(w + c), shift = load(b + c);
            NORMVIT_EACH_ROW {
              const Index at = (row + r) * C + c;
              store(y + at, (load(x + at, lanes) - mean[r]) * rstd[r] * scale + shift, lanes);
            }
          });
        });
      });
    });
  });
}

// Writes the gradient of x, plus `residual` if given, and to `sums` (2, C) those of the weight and the bias.
void backward(int threads, const Tensor& grad, const Tensor& input, const Tensor& weight_in, float eps,
              const MaybeTensor& residual_in, const Tensor& grad_input, const Tensor& sums_out) {
  const RowChunks matrix(input);
  const auto weight = matrix.per_channel(weight_in, "weight", 1);
  const Index C = matrix.C, padded_c = matrix.padded_c;
  with_dtype(input, "x", [&]<class In>(In) {
    with_dtype(grad, "grad", [&]<class Out>(Out) {
      const In *x = data<In>(input, "x", matrix.shape), *residual = data<In>(residual_in, "residual", matrix.shape);
      const Out* g = data<Out>(grad, "grad", matrix.shape);
      In* dx = data<In>(grad_input, "grad_x", matrix.shape);
      matrix.sum_columns(threads, 2, sums_out, [=, w = weight.data()](Index first, Index end, float* sums) {
        for_row_groups(first, end, [=]<int R>(Index row, Constant<R>) {
          float mean[R], rstd[R], mean_g[R], mean_g_normed[R];
          row_statistics(x + row * C, C, eps, mean, rstd);
          Vec sum_g[R] = {}, sum_g_normed[R] = {};
          for_vectors(C, [&](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
            const Vec scale = load(w + c);
            Vec grad_weight{}, grad_bias{};
            NORMVIT_EACH_ROW {
              const Index at = (row + r) * C + c;
              const Vec upstream = load(g + at, lanes);
              const Vec product = upstream * ((load(x + at, lanes) - mean[r]) * rstd[r]);
              grad_weight += product, grad_bias += upstream;
              sum_g[r] += upstream * scale, sum_g_normed[r] += product * scale;
            }
            accumulate(sums + c, grad_weight), accumulate(sums + padded_c + c, grad_bias);
          });
          NORMVIT_EACH_ROW mean_g[r] = sum_lanes(sum_g[r]) / C, mean_g_normed[r] = sum_lanes(sum_g_normed[r]) / C;
          for_vectors(C, [&](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
            const Vec scale = load(w + c);
            NORMVIT_EACH_ROW {
              const Index at = (row + r) * C + c;
              const Vec normed = (load(x + at, lanes) - mean[r]) * rstd[r];
              const Vec own = (load(g + at, lanes) * scale - mean_g[r] - normed * mean_g_normed[r]) * rstd[r];
              store(dx + at, residual ? own + load(residual + at, lanes) : own, lanes);
            }
          });
        });
      });
    });
  });
}

const Bindings bindings([](nb::module_& m) {
  m.def("layer_norm_forward", forward, WithoutGil());
  m.def("layer_norm_backward", backward, WithoutGil());
});

}  // namespace
}  // namespace normvit
