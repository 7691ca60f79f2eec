// MVN over (N, ..., C). Each direction is one pass of sums, a small merge, and one pass that writes.
// The passes are separate calls so that ranks can pool their batch statistics in between.
#include <numeric>

#include "training/mvn_views.h"

namespace normvit {
namespace {

#define NORMVIT_EACH_CHANNEL _Pragma("GCC ivdep") for (Index c = 0, end = C; c < end; ++c)

// Writes each sample's (mean, variance) and, if asked, the batch's (mean, variance, count).
void moments(int threads, const Tensor& input, const Tensor& instance_out, const MaybeTensor& batch_out) {
  const Grid grid(input);
  const Index N = grid.N, C = grid.C;
  double* instance = data<double>(instance_out, "instance", {N, 2, C});
  double* batch = data<double>(batch_out, "batch", {3, C});
  const Index padded_c = whole_vectors(C);
  const Scratch<float> partial(grid.tasks(), 3 * padded_c);  // (tasks, 3, C): origin, sum, squares

  with_dtype(input, "x", [&]<class T>(T) {
    const T* x = data<T>(input, "x", grid.shape);
    parallel_for(threads, grid.tasks(), [&, C, padded_c](Index task, int) {
      // Sums are taken about the chunk's first row, so the variance never comes from two large numbers.
      float *origin = partial[task], *sum = origin + padded_c, *squares = sum + padded_c;
      const T* row = x + grid.first_row(task) * C;
      for_vectors(C, [=](Index c, auto lanes) { store(origin + c, load(row + c, lanes)); });
      std::fill_n(sum, 2 * padded_c, 0.0f);
      grid.for_rows(task, [=]<int R>(Index first, Constant<R>) {
        for_vectors(C, [=](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
          const Vec from = load(origin + c);
          Vec total = load(sum + c), squared = load(squares + c);
          NORMVIT_EACH_ROW {
            const Vec d = load(x + (first + r) * C + c, lanes) - from;
            total += d, squared += d * d;
          }
          store(sum + c, total), store(squares + c, squared);
        });
      });
    });
  });

  parallel_for(threads, N, [&, C, padded_c](Index n, int) {
    double *mean = instance + n * 2 * C, *variance = mean + C;
    const float* base = partial[n * grid.chunks];
    std::fill_n(mean, 2 * C, 0.0);
    for (Index task = n * grid.chunks; task < (n + 1) * grid.chunks; ++task) {
      const float *origin = partial[task], *sum = origin + padded_c, *squares = sum + padded_c;
      const double rows = grid.rows(task);
      NORMVIT_EACH_CHANNEL {
        const double step = (double)origin[c] - base[c];
        mean[c] += sum[c] + rows * step;
        variance[c] += squares[c] + step * (2.0 * sum[c] + rows * step);
      }
    }
    const double inv_count = 1.0 / grid.P;
    NORMVIT_EACH_CHANNEL {
      const double residual_mean = mean[c] * inv_count, var = variance[c] * inv_count - residual_mean * residual_mean;
      mean[c] = base[c] + residual_mean;
      variance[c] = var < 0 ? 0 : var;
    }
  });

  if (!batch) return;
  const double inv_count = 1.0 / N;
  std::fill_n(batch, 2 * C, 0.0);
  std::fill_n(batch + 2 * C, C, (double)N * grid.P);
  for (Index n = 0; n < N; ++n)
    NORMVIT_EACH_CHANNEL batch[c] += instance[n * 2 * C + c] * inv_count;
  for (Index n = 0; n < N; ++n)
    NORMVIT_EACH_CHANNEL {
      const double d = instance[n * 2 * C + c] - batch[c];
      batch[C + c] += (instance[(n * 2 + 1) * C + c] + d * d) * inv_count;
    }
}

template <int R, class T>
NORMVIT_INLINE void layer_statistics(const T* x, Index C, float eps, bool centred, RowView (&out)[R]) {
  const float inv_count = 1.0f / C, mean_factor = centred ? inv_count : 0;
  Vec sum[R] = {}, squares[R] = {};
  for_vectors(C, [&](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
    NORMVIT_EACH_ROW sum[r] += load(x + r * C + c, lanes);
  });
  NORMVIT_EACH_ROW out[r].pivot = sum_lanes(sum[r]) * mean_factor, sum[r] = Vec{};
  for_vectors(C, [&](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
    NORMVIT_EACH_ROW {
      const Vec d = zero_unused(load(x + r * C + c, lanes) - out[r].pivot, lanes);
      sum[r] += d, squares[r] += d * d;
    }
  });
  NORMVIT_EACH_ROW {
    const float residual_mean = sum_lanes(sum[r]) * mean_factor;
    out[r].rstd =
        1 / std::sqrt(std::max(sum_lanes(squares[r]) * inv_count - residual_mean * residual_mean, 0.0f) + eps);
    out[r].shift = -residual_mean * out[r].rstd;
  }
}

RowView* row_views(const Tensor& rows, const Grid& grid) {
  return reinterpret_cast<RowView*>(data<float>(rows, "rows", {grid.N, grid.P, 3}));
}

// Writes y, and each position's layer statistics for backward.
void apply(int threads, const Tensor& input, const Tensor& parameters, const Tensor& instance, const Tensor& batch,
           const Epsilons& eps, Index groups, const Tensor& rows_out, const Tensor& output) {
  const Views views(input, parameters, instance, batch, eps, groups);
  const Index C = views.C;
  RowView* rows = row_views(rows_out, views);
  const std::vector<float> row_gains = views.row_gains();
  const Scratch<float> coefficients(views.N, 3 * C);  // (N, 3, C): pivot, scale, shift
  const Scratch<double> space(usable_threads(threads, views.N), 2 * C);

  parallel_for(threads, views.N, [&, C](Index n, int thread) {
    float *pivot = coefficients[n], *scale = pivot + C, *shift = scale + C;
    views.write_pivots(n, pivot);
    std::fill_n(scale, C, 0.0f);
    std::copy_n(views.parameters + kBias * C, C, shift);
    for (int v : {kBatch, kLayer, kInstance}) {
      if (v == kLayer && !views.layer_is_pooled()) continue;
      const PooledView view = views.pooled(v, n, space[thread]);
      const double* gain = views.gains(v);
      NORMVIT_EACH_CHANNEL {
        const double slope = gain[c] * view.rstd[c];
        scale[c] += slope;
        shift[c] += slope * view.offset[c];
      }
    }
  });

  with_dtype(input, "x", [&]<class T>(T) {
    const T* x = data<T>(input, "x", views.shape);
    T* y = data<T>(output, "y", views.shape);
    parallel_for<true>(threads, views.tasks(), [&, C, x, y](Index task, int) {
      const float *pivots = coefficients[task / views.chunks], *scales = pivots + C, *shifts = scales + C;
      const float *gains = row_gains.data(), layer_eps = eps[kLayer];
      views.for_rows(task, [=]<int R>(Index first, Constant<R>) {
        RowView layer[R];
        layer_statistics(x + first * C, C, layer_eps, groups >= 0, layer);
        NORMVIT_EACH_ROW rows[first + r] = layer[r];
        for_vectors(C, [&](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
          const Vec pivot = load(pivots + c, lanes), scale = load(scales + c, lanes);
          const Vec shift = load(shifts + c, lanes), gain = load(gains + c, lanes);
          NORMVIT_EACH_ROW {
            const Vec v = load(x + (first + r) * C + c, lanes);
            store(y + (first + r) * C + c, ((v - pivot) * scale + shift) + gain * layer[r](v), lanes);
          }
        });
      });
    });
  });
}

// Writes each sample's sums of g and g * (x - pivot), the batch's sums of g and g * BN(x), and the parameter gradients.
void gradient_sums(int threads, const Tensor& grad, const Tensor& input, const Tensor& parameters,
                   const Tensor& instance, const Tensor& batch, const Epsilons& eps, Index groups,
                   const Tensor& rows_in, const Tensor& sums_out, const Tensor& batch_sums_out,
                   const Tensor& grad_parameters) {
  const Views views(input, parameters, instance, batch, eps, groups);
  const Index N = views.N, C = views.C, padded_c = whole_vectors(C);
  const RowView* rows = row_views(rows_in, views);
  double* sums = data<double>(sums_out, "sums", {N, 2, C});
  double* batch_sums = data<double>(batch_sums_out, "batch_sums", {2, C});
  float* gradients = data<float>(grad_parameters, "grad_parameters", {5, C});
  const Scratch<float> partial(views.tasks(), 4 * padded_c);  // (tasks, 4, C): three sums, pivot

  with_dtype(input, "x", [&]<class T>(T) {
    const T *x = data<T>(input, "x", views.shape), *g = data<T>(grad, "grad", views.shape);
    parallel_for(threads, views.tasks(), [&, C, padded_c, x, g](Index task, int) {
      float *sum_grad = partial[task], *sum_centred = sum_grad + padded_c;
      float *sum_layer = sum_centred + padded_c, *pivot = sum_layer + padded_c;
      std::fill_n(sum_grad, 4 * padded_c, 0.0f);
      views.write_pivots(task / views.chunks, pivot);
      views.for_rows(task, [=]<int R>(Index first, Constant<R>) {
        RowView layer[R];
        NORMVIT_EACH_ROW layer[r] = rows[first + r];
        for_vectors(C, [&](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
          const Vec from = load(pivot + c);
          Vec sum_g = load(sum_grad + c), sum_g_x = load(sum_centred + c), sum_g_layer = load(sum_layer + c);
          NORMVIT_EACH_ROW {
            const Vec v = load(x + (first + r) * C + c, lanes), upstream = load(g + (first + r) * C + c, lanes);
            sum_g += upstream, sum_g_x += upstream * (v - from), sum_g_layer += upstream * layer[r](v);
          }
          store(sum_grad + c, sum_g), store(sum_centred + c, sum_g_x), store(sum_layer + c, sum_g_layer);
        });
      });
    });
  });

  // view_sums[n] holds the sum of g * view(x) for each view.
  const Scratch<double> view_sums(N, 3 * C), space(usable_threads(threads, N), 2 * C);
  parallel_for(threads, N, [&, C, padded_c](Index n, int thread) {
    double *sum_grad = sums + n * 2 * C, *sum_centred = sum_grad + C, *out = view_sums[n];
    std::fill_n(sum_grad, 2 * C, 0.0);
    std::fill_n(out, 3 * C, 0.0);
    for (Index task = n * views.chunks; task < (n + 1) * views.chunks; ++task) {
      const float* part = partial[task];
      NORMVIT_EACH_CHANNEL sum_grad[c] += part[c], sum_centred[c] += part[padded_c + c];
      if (!views.layer_is_pooled())
        NORMVIT_EACH_CHANNEL out[kLayer * C + c] += part[2 * padded_c + c];
    }
    for (int v : {kBatch, kLayer, kInstance}) {
      const PooledView view = views.pooled(v, n, space[thread]);
      NORMVIT_EACH_CHANNEL out[v * C + c] += view.rstd[c] * (sum_centred[c] + view.offset[c] * sum_grad[c]);
    }
  });

  std::vector<double> total(4 * C);
  for (Index n = 0; n < N; ++n) {
    for (Index i = 0; i < 3 * C; ++i) total[i] += view_sums[n][i];
    NORMVIT_EACH_CHANNEL total[3 * C + c] += sums[n * 2 * C + c];
  }
  NORMVIT_EACH_CHANNEL {
    double grad_weight = 0;
    for (int v : {kBatch, kLayer, kInstance}) {
      gradients[v * C + c] = total[v * C + c] * views.parameters[kWeight * C + c];
      grad_weight += total[v * C + c] * views.parameters[v * C + c];
    }
    gradients[kWeight * C + c] = grad_weight;
    gradients[kBias * C + c] = batch_sums[c] = total[3 * C + c];
    batch_sums[C + c] = total[kBatch * C + c];
  }
}

// Writes the gradient of x. Without `batch_sums` the batch statistics are constants.
// `skip` is the gradient of a residual sum that takes x too, times `skip_scale` if that is given.
void input_gradient_with_skip(int threads, const Tensor& grad, const Tensor& input, const Tensor& parameters,
                              const Tensor& instance, const Tensor& batch, const Epsilons& eps, Index groups,
                              const Tensor& rows_in, const Tensor& sums_in, const MaybeTensor& batch_sums_in,
                              const MaybeTensor& skip_in, const MaybeTensor& skip_scale_in, const Tensor& grad_input) {
  const Views views(input, parameters, instance, batch, eps, groups);
  const Index N = views.N, C = views.C;
  const float* skip_scales = data<float>(skip_scale_in, "skip_scale", {C});
  const RowView* rows = row_views(rows_in, views);
  const double* sums = data<double>(sums_in, "sums", {N, 2, C});
  const double* batch_sums = data<double>(batch_sums_in, "batch_sums", {2, C});
  const std::vector<float> row_gains = views.row_gains();
  const Scratch<float> coefficients(N, 4 * C);  // (N, 4, C): pivot, grad_factor, input_factor, constant
  const Scratch<double> space(usable_threads(threads, N), 4 * C);

  // A pooled view adds rstd * (gain * g - mean_g - mean_g_view * view(x)), with the means of
  // gain * g and gain * g * view(x) over its pool. Together: grad_factor * g + input_factor * (x - pivot) + constant.
  parallel_for(threads, N, [&, C](Index n, int thread) {
    float *pivot = coefficients[n], *grad_factor = pivot + C;
    float *input_factor = grad_factor + C, *constant = input_factor + C;
    const double *sum_grad = sums + n * 2 * C, *sum_centred = sum_grad + C;
    double *mean_g = space[thread] + 2 * C, *mean_g_view = mean_g + C;
    views.write_pivots(n, pivot);
    std::fill_n(grad_factor, 3 * C, 0.0f);
    for (int v : {kBatch, kLayer, kInstance}) {
      if (v == kLayer && !views.layer_is_pooled()) continue;
      const PooledView view = views.pooled(v, n, space[thread]);
      const double* gain = views.gains(v);
      if (v != kBatch) {
        const Index size = v == kLayer ? C / groups : 1;
        const double inv_count = 1.0 / (views.P * size);
        NORMVIT_EACH_CHANNEL {
          mean_g[c] = gain[c] * inv_count * sum_grad[c];
          mean_g_view[c] = gain[c] * inv_count * view.rstd[c] * (sum_centred[c] + view.offset[c] * sum_grad[c]);
        }
        for (Index first = 0; size > 1 && first < 2 * C; first += size)
          std::fill_n(mean_g + first, size, std::accumulate(mean_g + first, mean_g + first + size, 0.0));
      } else if (batch_sums) {
        const double inv_count = 1 / views.batch[2 * C];
        NORMVIT_EACH_CHANNEL {
          mean_g[c] = gain[c] * inv_count * batch_sums[c];
          mean_g_view[c] = gain[c] * inv_count * batch_sums[C + c];
        }
      } else {
        std::fill_n(mean_g, 2 * C, 0.0);
      }
      NORMVIT_EACH_CHANNEL {
        const double rstd = view.rstd[c];
        grad_factor[c] += rstd * gain[c];
        input_factor[c] -= rstd * rstd * mean_g_view[c];
        constant[c] -= rstd * (mean_g[c] + rstd * mean_g_view[c] * view.offset[c]);
      }
    }
  });

  with_dtype(input, "x", [&]<class T>(T) {
    const T *x = data<T>(input, "x", views.shape), *g = data<T>(grad, "grad", views.shape);
    T* dx = data<T>(grad_input, "grad_x", views.shape);
    const T* skip = data<T>(skip_in, "skip", views.shape);
    parallel_for<true>(threads, views.tasks(), [&, C, x, g, dx, skip, skip_scales](Index task, int) {
      const float *pivots = coefficients[task / views.chunks], *grad_factors = pivots + C;
      const float *input_factors = grad_factors + C, *constants = input_factors + C, *gains = row_gains.data();
      const float inv_count = 1.0f / C, mean_factor = groups >= 0 ? inv_count : 0;
      views.for_rows(task, [=]<int R>(Index first, Constant<R>) {
        RowView layer[R];
        Vec sum_grad[R] = {}, sum_centred[R] = {};
        NORMVIT_EACH_ROW layer[r] = rows[first + r];
        for_vectors(C, [&](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
          const Vec gain = load(gains + c, lanes);
          NORMVIT_EACH_ROW {
            const Vec gained = gain * load(g + (first + r) * C + c, lanes);
            sum_grad[r] += gained, sum_centred[r] += gained * (load(x + (first + r) * C + c, lanes) - layer[r].pivot);
          }
        });
        // The layer view's part is rstd * gain * g + slope * (x - its pivot) + intercept.
        float slope[R], intercept[R];
        NORMVIT_EACH_ROW {
          const float sum = sum_lanes(sum_grad[r]), rstd = layer[r].rstd;
          const float mean_g_view = (sum_lanes(sum_centred[r]) * rstd + sum * layer[r].shift) * inv_count;
          slope[r] = -rstd * rstd * mean_g_view;
          intercept[r] = -rstd * (sum * mean_factor + mean_g_view * layer[r].shift);
        }
        for_vectors(C, [&](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
          const Vec pivot = load(pivots + c, lanes), grad_factor = load(grad_factors + c, lanes);
          const Vec input_factor = load(input_factors + c, lanes), constant = load(constants + c, lanes);
          const Vec gain = load(gains + c, lanes), skip_scale = skip_scales ? load(skip_scales + c, lanes) : splat(1);
          NORMVIT_EACH_ROW {
            const Index at = (first + r) * C + c;
            const Vec v = load(x + at, lanes), upstream = load(g + at, lanes);
            const Vec rest = (input_factor * (v - pivot) + constant) + (slope[r] * (v - layer[r].pivot) + intercept[r]);
            const Vec own = (grad_factor + layer[r].rstd * gain) * upstream + rest;
            store(dx + at, skip ? own + skip_scale * load(skip + at, lanes) : own, lanes);
          }
        });
      });
    });
  });
}

void input_gradient(int threads, const Tensor& grad, const Tensor& input, const Tensor& parameters,
                    const Tensor& instance, const Tensor& batch, const Epsilons& eps, Index groups,
                    const Tensor& rows, const Tensor& sums, const MaybeTensor& batch_sums, const Tensor& grad_input) {
  input_gradient_with_skip(threads, grad, input, parameters, instance, batch, eps, groups, rows, sums, batch_sums,
                           std::nullopt, std::nullopt, grad_input);
}

// Moves BatchNorm's running mean and unbiased variance toward the batch's.
void track(int, const Tensor& batch_in, double momentum, const Tensor& running_mean, const Tensor& running_var) {
  const Index C = shape_of(running_mean, "running_mean", 1)[0];
  const double* batch = data<double>(batch_in, "batch", {3, C});
  float* mean = data<float>(running_mean, "running_mean", {C});
  float* variance = data<float>(running_var, "running_var", {C});
  const double unbias = batch[2 * C] / (batch[2 * C] - 1);
  NORMVIT_EACH_CHANNEL {
    mean[c] += momentum * (batch[c] - mean[c]);
    variance[c] += momentum * (batch[C + c] * unbias - variance[c]);
  }
}

const Bindings bindings([](nb::module_& m) {
  m.def("mvn_moments", moments, WithoutGil());
  m.def("mvn_track", track);
  m.def("mvn_apply", apply, WithoutGil());
  m.def("mvn_gradient_sums", gradient_sums, WithoutGil());
  m.def("mvn_input_gradient", input_gradient, WithoutGil());
  m.def("mvn_input_gradient_with_skip", input_gradient_with_skip, WithoutGil());
});

}  // namespace
}  // namespace normvit
