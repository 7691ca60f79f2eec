// A dense tensor (..., C) as a matrix, cut into chunks of rows by its shape alone.
#pragma once

#include "bindings/tensor.h"

namespace normvit {

struct RowChunks {
  Shape shape;
  // `padded_c` is C rounded up to whole vectors.
  Index rows, C, padded_c, chunk_rows, chunks;

  explicit RowChunks(const Tensor& x) : shape(shape_of(x)) {
    require(shape.size() >= 2 && x.size() > 0, "x", "must have the shape (N, ..., C) and not be empty");
    C = shape.back(), rows = x.size() / C, padded_c = whole_vectors(C);
    chunk_rows = std::clamp<Index>(16384 / C, 32, 512), chunks = ceil_div(rows, chunk_rows);
  }

  // A value for each channel, padded to whole vectors. Every value is `absent` if there is no tensor.
  std::vector<float> per_channel(const MaybeTensor& tensor, const char* name, float absent) const {
    std::vector<float> values(padded_c, absent);
    if (tensor) std::copy_n(data<float>(*tensor, name, {C}), C, values.begin());
    return values;
  }

  // Calls body(first row, end row) on each chunk.
  template <class Body>
  void for_each(int threads, Body body) const {
    parallel_for(threads, chunks, [&](Index chunk, int) {
      body(chunk * chunk_rows, std::min(rows, (chunk + 1) * chunk_rows));
    });
  }

  // Calls body(first row, end row, sums) on each chunk, where sums is (count, padded_c) and starts at zero.
  // Writes their totals, added in a fixed order, to `totals_out`: (count, C).
  template <class Body>
  void sum_columns(int threads, Index count, const Tensor& totals_out, Body body) const {
    float* totals = data<float>(totals_out, "sums", {count, C});
    const Index size = count * padded_c;
    const Scratch<float> partial(chunks, size);
    for_each(threads, [&](Index first, Index end) {
      float* sums = partial[first / chunk_rows];
      std::fill_n(sums, size, 0.0f);
      body(first, end, sums);
    });
    std::vector<double> exact(size);
    for (Index chunk = 0; chunk < chunks; ++chunk)
      for (Index i = 0; i < size; ++i) exact[i] += partial[chunk][i];
    for (Index row = 0; row < count; ++row) std::copy_n(exact.begin() + row * padded_c, C, totals + row * C);
  }
};

}  // namespace normvit
