// Passes over (N, ..., C) that treat each value alone, and sum columns on the way for the gradients of parameters.
// An output may be the same tensor as an input. A per-channel argument that is absent changes nothing.
#include "training/gelu.h"
#include "training/row_chunks.h"

namespace normvit {
namespace {

// Calls body(offset in the tensor, channel, lanes) over the rows.
template <class Body>
NORMVIT_INLINE void for_values(Index first, Index end, Index C, Body body) {
  for (Index row = first; row < end; ++row)
    for_vectors(C, [&](Index c, auto lanes) NORMVIT_INLINE_LAMBDA { body(row * C + c, c, lanes); });
}

// Calls body(offset in the tensor, channel, lanes, R) over groups of R rows.
template <class Body>
NORMVIT_INLINE void for_value_groups(Index first, Index end, Index C, Body body) {
  for_row_groups(first, end, [=](Index row, auto rows) NORMVIT_INLINE_LAMBDA {
    for_vectors(C, [&](Index c, auto lanes) NORMVIT_INLINE_LAMBDA { body(row * C + c, c, lanes, rows); });
  });
}

// z = (x - centre) * scale + shift: a bias, or BatchNorm.
struct Affine {
  std::vector<float> centre, scale, shift;

  Affine(const RowChunks& matrix, const MaybeTensor& centre_, const MaybeTensor& scale_, const MaybeTensor& shift_)
      : centre(matrix.per_channel(centre_, "centre", 0)),
        scale(matrix.per_channel(scale_, "scale", 1)),
        shift(matrix.per_channel(shift_, "shift", 0)) {}
};

// y = gelu(z), or z.
void affine_forward(int threads, const Tensor& input, const MaybeTensor& centre_in, const MaybeTensor& scale_in,
                    const MaybeTensor& shift_in, bool gelu, const Tensor& output) {
  const RowChunks matrix(input);
  const Affine affine(matrix, centre_in, scale_in, shift_in);
  with_dtype(input, "x", [&]<class T>(T) {
    const T* x = data<T>(input, "x", matrix.shape);
    T* y = data<T>(output, "y", matrix.shape);
    matrix.for_each(threads, [&](Index first, Index end) {
      const float *centre = affine.centre.data(), *scale = affine.scale.data(), *shift = affine.shift.data();
      const Index C = matrix.C;
      for_value_groups(first, end, C, [=]<int R>(Index at, Index c, auto lanes, Constant<R>) NORMVIT_INLINE_LAMBDA {
        Vec z[R], slope[R];
        NORMVIT_EACH_ROW z[r] = (load(x + at + r * C, lanes) - load(centre + c)) * load(scale + c) + load(shift + c);
        if (gelu) gelu_with_slope(z, slope);
        NORMVIT_EACH_ROW store(y + at + r * C, z[r], lanes);
      });
    });
  });
}

// Writes the gradient of z, y again if asked, and `sums` (2, C): of that gradient, and of it times (x - centre).
void affine_backward(int threads, const Tensor& grad, const Tensor& input, const MaybeTensor& centre_in,
                     const MaybeTensor& scale_in, const MaybeTensor& shift_in, bool gelu, const Tensor& grad_z_out,
                     const MaybeTensor& output, const Tensor& sums_out) {
  const RowChunks matrix(input);
  const Affine affine(matrix, centre_in, scale_in, shift_in);
  with_dtype(input, "x", [&]<class T>(T) {
    const T *x = data<T>(input, "x", matrix.shape), *g = data<T>(grad, "grad", matrix.shape);
    T *grad_z = data<T>(grad_z_out, "grad_z", matrix.shape), *y = data<T>(output, "y", matrix.shape);
    matrix.sum_columns(threads, 2, sums_out, [&](Index first, Index end, float* sums) {
      const float *centre = affine.centre.data(), *scale = affine.scale.data(), *shift = affine.shift.data();
      float* centred_sums = sums + matrix.padded_c;
      const Index C = matrix.C;
      for_value_groups(first, end, C, [=]<int R>(Index at, Index c, auto lanes, Constant<R>) NORMVIT_INLINE_LAMBDA {
        Vec centred[R], z[R], slope[R], sum{}, centred_sum{};
        NORMVIT_EACH_ROW {
          centred[r] = load(x + at + r * C, lanes) - load(centre + c);
          z[r] = centred[r] * load(scale + c) + load(shift + c), slope[r] = splat(1);
        }
        if (gelu) gelu_with_slope(z, slope);
        NORMVIT_EACH_ROW slope[r] *= load(g + at + r * C, lanes);
        NORMVIT_EACH_ROW {
          store(grad_z + at + r * C, slope[r], lanes);
          if (y) store(y + at + r * C, z[r], lanes);
          sum += slope[r], centred_sum += slope[r] * centred[r];
        }
        accumulate(sums + c, sum), accumulate(centred_sums + c, centred_sum);
      });
    });
  });
}

// out = grad * grad_scale + (x - centre) * scale + shift: the last pass of BatchNorm's backward.
void scale_add_affine(int threads, const Tensor& grad, const MaybeTensor& grad_scale_in, const Tensor& input,
                      const Tensor& centre_in, const Tensor& scale_in, const Tensor& shift_in, const Tensor& output) {
  const RowChunks matrix(input);
  const Affine affine(matrix, centre_in, scale_in, shift_in);
  const auto grad_scales = matrix.per_channel(grad_scale_in, "grad_scale", 1);
  with_dtype(input, "x", [&]<class T>(T) {
    const T *x = data<T>(input, "x", matrix.shape), *g = data<T>(grad, "grad", matrix.shape);
    T* out = data<T>(output, "out", matrix.shape);
    matrix.for_each(threads, [&](Index first, Index end) {
      const float *centre = affine.centre.data(), *scale = affine.scale.data(), *shift = affine.shift.data();
      const float* grad_scale = grad_scales.data();
      for_values(first, end, matrix.C, [=](Index at, Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
        const Vec z = (load(x + at, lanes) - load(centre + c)) * load(scale + c) + load(shift + c);
        store(out + at, load(g + at, lanes) * load(grad_scale + c) + z, lanes);
      });
    });
  });
}

// y = x + keep * (branch * scale + shift), where `keep` (N,) is stochastic depth's factor for each sample.
void residual_forward(int threads, const Tensor& input, const Tensor& branch_in, const Tensor& scale_in,
                      const Tensor& shift_in, const MaybeTensor& keep_in, const Tensor& output) {
  const RowChunks matrix(input);
  const auto scales = matrix.per_channel(scale_in, "scale", 1), shifts = matrix.per_channel(shift_in, "shift", 0);
  const float *x = data<float>(input, "x", matrix.shape), *keep = data<float>(keep_in, "keep", {matrix.shape[0]});
  float* y = data<float>(output, "y", matrix.shape);
  const Index sample_rows = matrix.rows / matrix.shape[0];
  with_dtype(branch_in, "branch", [&]<class T>(T) {
    const T* branch = data<T>(branch_in, "branch", matrix.shape);
    matrix.for_each(threads, [&](Index first, Index end) {
      for (Index row = first; row < end; ++row) {
        const float *scale = scales.data(), *shift = shifts.data(), factor = keep ? keep[row / sample_rows] : 1;
        for_values(row, row + 1, matrix.C, [=](Index at, Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
          const Vec added = load(branch + at, lanes) * load(scale + c) + load(shift + c);
          store(y + at, load(x + at, lanes) + factor * added, lanes);
        });
      }
    });
  });
}

// Writes keep * x in the output's dtype, if asked, and its column sums (1, C).
void sum_rows(int threads, const Tensor& input, const MaybeTensor& keep_in, const MaybeTensor& output,
              const Tensor& sums_out) {
  const RowChunks matrix(input);
  const float* keep = data<float>(keep_in, "keep", {matrix.shape[0]});
  const Index sample_rows = matrix.rows / matrix.shape[0];
  with_dtype(input, "x", [&]<class In>(In) {
    with_dtype(output ? *output : input, "y", [&]<class Out>(Out) {
      const In* x = data<In>(input, "x", matrix.shape);
      Out* y = data<Out>(output, "y", matrix.shape);
      matrix.sum_columns(threads, 1, sums_out, [&](Index first, Index end, float* sums) {
        for (Index row = first; row < end; ++row) {
          const float factor = keep ? keep[row / sample_rows] : 1;
          for_values(row, row + 1, matrix.C, [=](Index at, Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
            const Vec value = factor * load(x + at, lanes);
            if (y) store(y + at, value, lanes);
            accumulate(sums + c, value);
          });
        }
      });
    });
  });
}

// Writes the column sums (1, C) of a * b.
void sum_products(int threads, const Tensor& first_factor, const Tensor& second_factor, const Tensor& sums_out) {
  const RowChunks matrix(first_factor);
  with_dtype(first_factor, "a", [&]<class T>(T) {
    const T *a = data<T>(first_factor, "a", matrix.shape), *b = data<T>(second_factor, "b", matrix.shape);
    matrix.sum_columns(threads, 1, sums_out, [&](Index first, Index end, float* sums) {
      for_values(first, end, matrix.C, [=](Index at, Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
        accumulate(sums + c, load(a + at, lanes) * load(b + at, lanes));
      });
    });
  });
}

const Bindings bindings([](nb::module_& m) {
  m.def("affine_forward", affine_forward, WithoutGil());
  m.def("affine_backward", affine_backward, WithoutGil());
  m.def("scale_add_affine", scale_add_affine, WithoutGil());
  m.def("residual_forward", residual_forward, WithoutGil());
  m.def("sum_rows", sum_rows, WithoutGil());
  m.def("sum_products", sum_products, WithoutGil());
});

}  // namespace
}  // namespace normvit
