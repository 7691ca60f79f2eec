// The coefficients of MVN's three views for each sample and channel, computed in double from the moments.
#pragma once

#include <cmath>

#include "bindings/tensor.h"

namespace normvit {

// Rows of the (5, C) parameter tensor. The first three also number the views.
enum { kBatch, kLayer, kInstance, kWeight, kBias };

// One for each view, and optionally a fourth: the batch view's relative epsilon.
using Epsilons = std::vector<double>;

// N samples of P positions and C channels, cut into chunks of positions that fit in cache.
struct Grid {
  static constexpr Index kChunkRows = 64;
  Shape shape;
  Index N, P, C, chunks;

  explicit Grid(const Tensor& x) : shape(shape_of(x)) {
    require(shape.size() >= 2 && x.size() > 0, "x", "must have the shape (N, ..., C) and not be empty");
    N = shape.front(), C = shape.back(), P = x.size() / (N * C), chunks = ceil_div(P, kChunkRows);
  }
  Index tasks() const { return N * chunks; }
  Index first_row(Index task) const { return task / chunks * P + task % chunks * kChunkRows; }
  Index rows(Index task) const { return std::min(kChunkRows, P - task % chunks * kChunkRows); }
  template <class Body>
  NORMVIT_INLINE void for_rows(Index task, Body body) const {
    for_row_groups(first_row(task), first_row(task) + rows(task), body);
  }
};

// A view that pools over positions normalizes x to (x - pivot + offset) * rstd. The pivot is the instance mean
// rounded to float: subtracting it first is exact where the mean dwarfs the spread.
struct PooledView {
  double *offset, *rstd;
};

struct Views : Grid {
  const float* parameters;
  const double *instance, *batch;
  Epsilons eps;
  // The layer view: LayerNorm at 0, RMSNorm at -1, GroupNorm with this many groups above 0.
  Index groups;
  std::vector<double> gains_by_view;

  Views(const Tensor& x, const Tensor& parameters_, const Tensor& instance_, const Tensor& batch_,
        const Epsilons& eps_, Index groups_)
      : Grid(x),
        parameters(data<float>(parameters_, "parameters", {5, C})),
        instance(data<double>(instance_, "instance", {N, 2, C})),
        batch(data<double>(batch_, "batch", {3, C})),
        eps(eps_),
        groups(groups_) {
    require(groups >= -1 && (groups <= 0 || C % groups == 0), "groups", "must divide the channels");
    require(eps.size() == 3 || eps.size() == 4, "eps", "has the wrong length");
    eps.resize(4);
    gains_by_view.resize(3 * C);
    for (int v : {kBatch, kLayer, kInstance})
      for (Index c = 0; c < C; ++c)
        gains_by_view[v * C + c] = (double)parameters[v * C + c] * parameters[kWeight * C + c];
  }

  bool layer_is_pooled() const { return groups > 0; }
  void write_pivots(Index n, float* to) const { std::copy_n(instance + n * 2 * C, C, to); }
  const double* gains(int view) const { return gains_by_view.data() + view * C; }

  // Fills `space`, of 2 C values. The rstd is 0 for a view that has no pooled part.
  PooledView pooled(int view, Index n, double* space) const {
    // Loops over copies of the members vectorise. A store might change a member, for all the compiler knows.
    const Index C = this->C;
    const double *own = instance + n * 2 * C, floor = eps[view];
    const PooledView out{space, space + C};
    const double* mean = view == kBatch ? batch : own;
    const double* variance = mean + C;
    if ((view == kLayer && !layer_is_pooled()) || (view == kInstance && P == 1)) {
      std::fill_n(space, 2 * C, 0.0);
    } else if (view == kLayer) {
      for (Index size = C / groups, first = 0; first < C; first += size) {
        double centre = 0, spread = 0;
        for (Index c = first; c < first + size; ++c) centre += mean[c] / size;
        for (Index c = first; c < first + size; ++c) spread += variance[c] + (mean[c] - centre) * (mean[c] - centre);
        const double rstd = 1 / std::sqrt(spread / size + floor);
        for (Index c = first; c < first + size; ++c) out.offset[c] = (float)own[c] - centre, out.rstd[c] = rstd;
      }
    } else {
      for (Index c = 0; c < C; ++c) out.offset[c] = (float)own[c] - mean[c];
      for (Index c = 0; c < C; ++c) out.rstd[c] = 1.0f / std::sqrt((float)(variance[c] + floor));
      // The variance is at least eps[3] times the sample's mean squared deviation, which bounds the view.
      for (Index c = 0; view == kBatch && eps[3] > 0 && c < C; ++c) {
        const double d = own[c] - mean[c], least = eps[3] * (own[C + c] + d * d);
        if (least > variance[c] + floor) out.rstd[c] = 1 / std::sqrt(least);
      }
    }
    return out;
  }

  // The gain of the layer view where it is taken position by position.
  std::vector<float> row_gains() const {
    return layer_is_pooled() ? std::vector<float>(C) : std::vector<float>(gains(kLayer), gains(kLayer) + C);
  }
};

// One position's layer view: (x - pivot) * rstd + shift.
struct RowView {
  float pivot, rstd, shift;
  NORMVIT_INLINE Vec operator()(Vec x) const { return (x - pivot) * rstd + shift; }
};

}  // namespace normvit
