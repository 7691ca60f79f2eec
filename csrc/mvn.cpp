// MVN over (N, ..., C). Each direction is one pass of sums, a small merge, and one pass that writes.
// The passes are separate calls so that ranks can pool their batch statistics in between.
#include <numeric>

#include "mvn_views.h"

namespace normvit {
namespace {

// Calls body(first row, R) on runs of R rows. A run shares each load of a per-channel value, stays in the first-level
// cache between its passes, and overlaps its rows' slow horizontal sums.
template <class Body>
NORMVIT_INLINE void for_runs(const Grid& grid, Index task, Body body) {
  Index row = grid.first_row(task);
  const Index end = row + grid.rows(task);
  for (; row + 4 <= end; row += 4) body(row, std::integral_constant<int, 4>{});
  for (; row < end; ++row) body(row, std::integral_constant<int, 1>{});
}

#define NORMVIT_EACH_ROW NORMVIT_UNROLL for (int r = 0; r < R; ++r)
#define NORMVIT_EACH_CHANNEL _Pragma("GCC ivdep") for (Index c = 0, end = C; c < end; ++c)

// Writes each sample's (mean, variance) and, if asked, the batch's (mean, variance, count).
void moments(int threads, const Tensor& input, const Tensor& instance_out, const MaybeTensor& batch_out) {
  const Grid grid(input);
  const Index N = grid.N, C = grid.C;
  double* instance = data<double>(instance_out, "instance", {N, 2, C});
  double* batch = data<double>(batch_out, "batch", {3, C});
  const Index wide = ceil_div(C, kLanes) * kLanes;
  const Scratch<float> partial(grid.tasks(), 3 * wide);

  with_dtype(input, "x", [&]<class T>(T) {
    const T* x = data<T>(input, "x", grid.shape);
    parallel_for(threads, grid.tasks(), [&, C, wide](Index task, int) {
      // Sums are taken about the chunk's first row, so the variance never comes from two large numbers.
      float *origin = partial[task], *sum = origin + wide, *squares = sum + wide;
      const T* row = x + grid.first_row(task) * C;
      for_vectors(C, [=](Index c, auto lanes) { store(origin + c, load(row + c, lanes)); });
      std::fill_n(sum, 2 * wide, 0.0f);
      for_runs(grid, task, [=]<int R>(Index first, std::integral_constant<int, R>) {
        for_vectors(C, [=](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
          const Vec from = load(origin + c);
          Vec plain = load(sum + c), squared = load(squares + c);
          NORMVIT_EACH_ROW {
            const Vec d = load(x + (first + r) * C + c, lanes) - from;
            plain += d, squared += d * d;
          }
          store(sum + c, plain), store(squares + c, squared);
        });
      });
    });
  });

  parallel_for(threads, N, [&, C, wide](Index n, int) {
    double *mean = instance + n * 2 * C, *variance = mean + C;
    const float* base = partial[n * grid.chunks];
    std::fill_n(mean, 2 * C, 0.0);
    for (Index task = n * grid.chunks; task < (n + 1) * grid.chunks; ++task) {
      const float *origin = partial[task], *sum = origin + wide, *squares = sum + wide;
      const double rows = grid.rows(task);
      NORMVIT_EACH_CHANNEL {
        const double step = (double)origin[c] - base[c];
        mean[c] += sum[c] + rows * step;
        variance[c] += squares[c] + step * (2.0 * sum[c] + rows * step);
      }
    }
    const double share = 1.0 / grid.P;
    NORMVIT_EACH_CHANNEL {
      const double drift = mean[c] * share, spread = variance[c] * share - drift * drift;
      mean[c] = base[c] + drift;
      variance[c] = spread < 0 ? 0 : spread;
    }
  });

  if (!batch) return;
  const double share = 1.0 / N;
  std::fill_n(batch, 2 * C, 0.0);
  std::fill_n(batch + 2 * C, C, (double)N * grid.P);
  for (Index n = 0; n < N; ++n)
    NORMVIT_EACH_CHANNEL batch[c] += instance[n * 2 * C + c] * share;
  for (Index n = 0; n < N; ++n)
    NORMVIT_EACH_CHANNEL {
      const double d = instance[n * 2 * C + c] - batch[c];
      batch[C + c] += (instance[(n * 2 + 1) * C + c] + d * d) * share;
    }
}

template <int R, class T>
NORMVIT_INLINE void measure_rows(const T* x, Index C, float eps, bool centred, RowView (&out)[R]) {
  const float share = 1.0f / C, mean_share = centred ? share : 0;
  Vec sum[R] = {}, squares[R] = {};
  for_vectors(C, [&](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
    NORMVIT_EACH_ROW sum[r] += load(x + r * C + c, lanes);
  });
  NORMVIT_EACH_ROW out[r].pivot = sum_lanes(sum[r]) * mean_share, sum[r] = Vec{};
  for_vectors(C, [&](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
    NORMVIT_EACH_ROW {
      const Vec d = zero_unused(load(x + r * C + c, lanes) - out[r].pivot, lanes);
      sum[r] += d, squares[r] += d * d;
    }
  });
  NORMVIT_EACH_ROW {
    const float drift = sum_lanes(sum[r]) * mean_share;
    out[r].rstd = 1 / std::sqrt(std::max(sum_lanes(squares[r]) * share - drift * drift, 0.0f) + eps);
    out[r].shift = -drift * out[r].rstd;
  }
}

RowView* row_views(const Tensor& rows, const Grid& grid) {
  return reinterpret_cast<RowView*>(data<float>(rows, "rows", {grid.N, grid.P, 3}));
}

// Writes y, and each position's layer statistics for backward.
void apply(int threads, const Tensor& input, const Tensor& parameters, const Tensor& instance, const Tensor& batch,
           std::array<double, 3> eps, Index groups, const Tensor& rows_out, const Tensor& output) {
  const Views views(input, parameters, instance, batch, eps, groups);
  const Index C = views.C;
  RowView* rows = row_views(rows_out, views);
  const std::vector<float> row_gains = views.row_gains();
  const Scratch<float> folded(views.N, 3 * C);
  const Scratch<double> space(usable_threads(threads, views.N), 2 * C);

  parallel_for(threads, views.N, [&, C](Index n, int thread) {
    float *pivot = folded[n], *scale = pivot + C, *shift = scale + C;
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
      const float *pivots = folded[task / views.chunks], *scales = pivots + C, *shifts = scales + C;
      const float *gains = row_gains.data(), layer_eps = eps[kLayer];
      for_runs(views, task, [=]<int R>(Index first, std::integral_constant<int, R>) {
        RowView layer[R];
        measure_rows(x + first * C, C, layer_eps, groups >= 0, layer);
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
                   const Tensor& instance, const Tensor& batch, std::array<double, 3> eps, Index groups,
                   const Tensor& rows_in, const Tensor& sums_out, const Tensor& batch_sums_out,
                   const Tensor& grad_parameters) {
  const Views views(input, parameters, instance, batch, eps, groups);
  const Index N = views.N, C = views.C, wide = ceil_div(C, kLanes) * kLanes;
  const RowView* rows = row_views(rows_in, views);
  double* sums = data<double>(sums_out, "sums", {N, 2, C});
  double* batch_sums = data<double>(batch_sums_out, "batch_sums", {2, C});
  float* gradients = data<float>(grad_parameters, "grad_parameters", {5, C});
  const Scratch<float> partial(views.tasks(), 4 * wide);

  with_dtype(input, "x", [&]<class T>(T) {
    const T *x = data<T>(input, "x", views.shape), *g = data<T>(grad, "grad", views.shape);
    parallel_for(threads, views.tasks(), [&, C, wide, x, g](Index task, int) {
      float *plain = partial[task], *centred = plain + wide, *layered = centred + wide, *pivot = layered + wide;
      std::fill_n(plain, 4 * wide, 0.0f);
      views.write_pivots(task / views.chunks, pivot);
      for_runs(views, task, [=]<int R>(Index first, std::integral_constant<int, R>) {
        RowView layer[R];
        NORMVIT_EACH_ROW layer[r] = rows[first + r];
        for_vectors(C, [&](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
          const Vec from = load(pivot + c);
          Vec by_one = load(plain + c), by_input = load(centred + c), by_layer = load(layered + c);
          NORMVIT_EACH_ROW {
            const Vec v = load(x + (first + r) * C + c, lanes), upstream = load(g + (first + r) * C + c, lanes);
            by_one += upstream, by_input += upstream * (v - from), by_layer += upstream * layer[r](v);
          }
          store(plain + c, by_one), store(centred + c, by_input), store(layered + c, by_layer);
        });
      });
    });
  });

  // by_view[n] holds the sum of g * view(x) for each view.
  const Scratch<double> by_view(N, 3 * C), space(usable_threads(threads, N), 2 * C);
  parallel_for(threads, N, [&, C, wide](Index n, int thread) {
    double *plain = sums + n * 2 * C, *centred = plain + C, *out = by_view[n];
    std::fill_n(plain, 2 * C, 0.0);
    std::fill_n(out, 3 * C, 0.0);
    for (Index task = n * views.chunks; task < (n + 1) * views.chunks; ++task) {
      const float* part = partial[task];
      NORMVIT_EACH_CHANNEL plain[c] += part[c], centred[c] += part[wide + c];
      if (!views.layer_is_pooled())
        NORMVIT_EACH_CHANNEL out[kLayer * C + c] += part[2 * wide + c];
    }
    for (int v : {kBatch, kLayer, kInstance}) {
      const PooledView view = views.pooled(v, n, space[thread]);
      NORMVIT_EACH_CHANNEL out[v * C + c] += view.rstd[c] * (centred[c] + view.offset[c] * plain[c]);
    }
  });

  std::vector<double> total(4 * C);
  for (Index n = 0; n < N; ++n) {
    for (Index i = 0; i < 3 * C; ++i) total[i] += by_view[n][i];
    NORMVIT_EACH_CHANNEL total[3 * C + c] += sums[n * 2 * C + c];
  }
  NORMVIT_EACH_CHANNEL {
    double by_weight = 0;
    for (int v : {kBatch, kLayer, kInstance}) {
      gradients[v * C + c] = total[v * C + c] * views.parameters[kWeight * C + c];
      by_weight += total[v * C + c] * views.parameters[v * C + c];
    }
    gradients[kWeight * C + c] = by_weight;
    gradients[kBias * C + c] = batch_sums[c] = total[3 * C + c];
    batch_sums[C + c] = total[kBatch * C + c];
  }
}

// Writes the gradient of x. Without `batch_sums` the batch statistics are constants.
void input_gradient(int threads, const Tensor& grad, const Tensor& input, const Tensor& parameters,
                    const Tensor& instance, const Tensor& batch, std::array<double, 3> eps, Index groups,
                    const Tensor& rows_in, const Tensor& sums_in, const MaybeTensor& batch_sums_in,
                    const Tensor& grad_input) {
  const Views views(input, parameters, instance, batch, eps, groups);
  const Index N = views.N, C = views.C;
  const RowView* rows = row_views(rows_in, views);
  const double* sums = data<double>(sums_in, "sums", {N, 2, C});
  const double* batch_sums = data<double>(batch_sums_in, "batch_sums", {2, C});
  const std::vector<float> row_gains = views.row_gains();
  const Scratch<float> folded(N, 4 * C);
  const Scratch<double> space(usable_threads(threads, N), 4 * C);

  // A pooled view adds rstd * (gain * g - level - tilt * view(x)), where level and tilt are the means of
  // gain * g and gain * g * view(x) over its pool. Together: by_grad * g + by_input * (x - pivot) + constant.
  parallel_for(threads, N, [&, C](Index n, int thread) {
    float *pivot = folded[n], *by_grad = pivot + C, *by_input = by_grad + C, *constant = by_input + C;
    const double *plain = sums + n * 2 * C, *centred = plain + C;
    double *level = space[thread] + 2 * C, *tilt = level + C;
    views.write_pivots(n, pivot);
    std::fill_n(by_grad, 3 * C, 0.0f);
    for (int v : {kBatch, kLayer, kInstance}) {
      if (v == kLayer && !views.layer_is_pooled()) continue;
      const PooledView view = views.pooled(v, n, space[thread]);
      const double* gain = views.gains(v);
      if (v != kBatch) {
        const Index size = v == kLayer ? C / groups : 1;
        const double share = 1.0 / (views.P * size);
        NORMVIT_EACH_CHANNEL {
          level[c] = gain[c] * share * plain[c];
          tilt[c] = gain[c] * share * view.rstd[c] * (centred[c] + view.offset[c] * plain[c]);
        }
        for (Index first = 0; size > 1 && first < 2 * C; first += size)
          std::fill_n(level + first, size, std::accumulate(level + first, level + first + size, 0.0));
      } else if (batch_sums) {
        const double share = 1 / views.batch[2 * C];
        NORMVIT_EACH_CHANNEL {
          level[c] = gain[c] * share * batch_sums[c];
          tilt[c] = gain[c] * share * batch_sums[C + c];
        }
      } else {
        std::fill_n(level, 2 * C, 0.0);
      }
      NORMVIT_EACH_CHANNEL {
        const double rstd = view.rstd[c];
        by_grad[c] += rstd * gain[c];
        by_input[c] -= rstd * rstd * tilt[c];
        constant[c] -= rstd * (level[c] + rstd * tilt[c] * view.offset[c]);
      }
    }
  });

  with_dtype(input, "x", [&]<class T>(T) {
    const T *x = data<T>(input, "x", views.shape), *g = data<T>(grad, "grad", views.shape);
    T* dx = data<T>(grad_input, "grad_x", views.shape);
    parallel_for<true>(threads, views.tasks(), [&, C, x, g, dx](Index task, int) {
      const float *pivots = folded[task / views.chunks], *gains = row_gains.data();
      const float share = 1.0f / C, mean_share = groups >= 0 ? share : 0;
      for_runs(views, task, [=]<int R>(Index first, std::integral_constant<int, R>) {
        RowView layer[R];
        Vec plain[R] = {}, centred[R] = {};
        NORMVIT_EACH_ROW layer[r] = rows[first + r];
        for_vectors(C, [&](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
          const Vec gain = load(gains + c, lanes);
          NORMVIT_EACH_ROW {
            const Vec gained = gain * load(g + (first + r) * C + c, lanes);
            plain[r] += gained, centred[r] += gained * (load(x + (first + r) * C + c, lanes) - layer[r].pivot);
          }
        });
        // The layer view's part is rstd * gain * g + slope * (x - its pivot) + level.
        float slope[R], level[R];
        NORMVIT_EACH_ROW {
          const float sum = sum_lanes(plain[r]), rstd = layer[r].rstd;
          const float tilt = (sum_lanes(centred[r]) * rstd + sum * layer[r].shift) * share;
          slope[r] = -rstd * rstd * tilt, level[r] = -rstd * (sum * mean_share + tilt * layer[r].shift);
        }
        for_vectors(C, [&](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
          const Vec pivot = load(pivots + c, lanes), by_grad = load(pivots + C + c, lanes);
          const Vec by_input = load(pivots + 2 * C + c, lanes), constant = load(pivots + 3 * C + c, lanes);
          const Vec gain = load(gains + c, lanes);
          NORMVIT_EACH_ROW {
            const Index at = (first + r) * C + c;
            const Vec v = load(x + at, lanes), upstream = load(g + at, lanes);
            const Vec rest = (by_input * (v - pivot) + constant) + (slope[r] * (v - layer[r].pivot) + level[r]);
            store(dx + at, (by_grad + layer[r].rstd * gain) * upstream + rest, lanes);
          }
        });
      });
    });
  });
}

// Moves BatchNorm's running mean and unbiased variance toward the batch's.
void track(int, const Tensor& batch_in, double momentum, const Tensor& running_mean, const Tensor& running_var) {
  const Index C = shape_of(running_mean, "running_mean", 1)[0];
  const double* batch = data<double>(batch_in, "batch", {3, C});
  float *mean = data<float>(running_mean, "running_mean", {C}), *variance = data<float>(running_var, "running_var", {C});
  const double unbias = batch[2 * C] / (batch[2 * C] - 1);
  NORMVIT_EACH_CHANNEL {
    mean[c] += momentum * (batch[c] - mean[c]);
    variance[c] += momentum * (batch[C + c] * unbias - variance[c]);
  }
}

}  // namespace

void bind_mvn(nb::module_& m) {
  m.def("mvn_moments", moments, WithoutGil());
  m.def("mvn_track", track);
  m.def("mvn_apply", apply, WithoutGil());
  m.def("mvn_gradient_sums", gradient_sums, WithoutGil());
  m.def("mvn_input_gradient", input_gradient, WithoutGil());
}

}  // namespace normvit
