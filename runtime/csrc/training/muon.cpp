// Muon's step for a list of weight matrices: momentum, five Newton-Schulz iterations, decay and the update.
//
// An iteration multiplies X (m, n), m >= n, by Z = a + b R + c R^2, where R = X^T X. So the next R is Z R Z, and all
// five can run on the small (n, n) matrices, most of them symmetric, before X is multiplied once by their product.
#include <cmath>

#include "bindings/tensor.h"

namespace normvit {
namespace {

constexpr int kIterations = 5;
constexpr float kA = 3.4445f, kB = -4.775f, kC = 2.0315f;
// Sides are padded with zeros to a multiple of this, which is a whole number of vectors and at least one tile.
constexpr Index kSideMultiple = 16;

Index padded(Index side) { return ceil_div(side, kSideMultiple) * kSideMultiple; }

struct Matrix {
  float* values;
  Index rows, cols, row_stride, col_stride = 1;

  float* operator[](Index row) const { return values + row * row_stride; }
  Matrix transposed() const { return {values, cols, rows, col_stride, row_stride}; }
};

// Hands out matrices from one thread's scratch row.
struct Arena {
  float* next;

  static Index space_for(Index rows, Index cols) {
    const Index m = padded(std::max(rows, cols)), n = padded(std::min(rows, cols));
    return 2 * odd_cache_lines(m) * odd_cache_lines(n) + 4 * n * odd_cache_lines(n);
  }
  Matrix take(Index rows, Index cols) {
    const Matrix matrix{next, rows, cols, odd_cache_lines(cols)};
    next += rows * matrix.row_stride;
    return matrix;
  }
};

template <int V>
__attribute__((noinline)) void multiply_tile(const Matrix a, const Matrix b, const Matrix out, Index row, Index col) {
  Tile<Float32, kTileRows, V> tile;
  const float *left = a[row], *right = b.values + col;
  for (Index k = 0; k < b.rows; ++k, left += a.col_stride, right += b.row_stride)
    tile.add_row([&](int p) { return left + p * a.row_stride; }, right);
  tile.for_each([&](int p, Index c, Vec sum) NORMVIT_INLINE_LAMBDA { store(out[row + p] + col + c, sum); });
}

// Writes the square of `to` that starts at (row, col), from the square of `from` at (col, row).
void transpose_square(const Matrix from, const Matrix to, Index row, Index col) {
  Vec square[kLanes];
  for (Index i = 0; i < kLanes; ++i) square[i] = load(from[col + i] + row);
  transpose(square);
  for (Index i = 0; i < kLanes; ++i) store(to[row + i] + col, square[i]);
}

// out = a @ b. Where the result is known to be symmetric, the lower triangle is computed and then mirrored.
void multiply(const Matrix a, const Matrix b, const Matrix out, bool symmetric) {
  for (Index col = 0; col < out.cols; col += kTileColumns)
    for (Index next = symmetric ? col : 0; next < out.rows; next += kTileRows) {
      const Index row = std::min(next, out.rows - kTileRows), end = symmetric ? row + kTileRows : out.cols;
      with_constant<kTileVectors>(std::min<Index>(kTileVectors, ceil_div(end - col, kLanes)),
                              [&](auto V) { multiply_tile<decltype(V)::value>(a, b, out, row, col); });
    }
  for (Index row = 0; symmetric && row < out.rows; row += kLanes)
    for (Index col = row + kLanes; col < out.cols; col += kLanes) transpose_square(out, out, row, col);
}

// The Q for which tall @ Q is tall / |tall| after the iterations.
Matrix orthogonalizer(const Matrix tall, Arena& arena) {
  const Index n = tall.cols;
  Matrix gram = arena.take(n, n), factor = arena.take(n, n), product = arena.take(n, n), spare = arena.take(n, n);
  multiply(tall.transposed(), tall, gram, true);
  double squares = 0;
  for (Index i = 0; i < n; ++i) squares += gram[i][i];
  const float inverse_norm = 1 / (std::sqrt(squares) + 1e-7);
  const auto fill = [n](const Matrix out, auto value) {
    for (Index row = 0; row < n; ++row)
      for (Index col = 0; col < n; col += kLanes) store(out[row] + col, value(row, col));
  };
  fill(gram, [&](Index row, Index col) { return load(gram[row] + col) * inverse_norm * inverse_norm; });
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    multiply(gram, gram, factor, true);
    fill(factor, [&](Index row, Index col) { return kB * load(gram[row] + col) + kC * load(factor[row] + col); });
    for (Index i = 0; i < n; ++i) factor[i][i] += kA;
    if (iteration == 0) {
      fill(product, [&](Index row, Index col) { return load(factor[row] + col) * inverse_norm; });
    } else {
      // Rounding keeps the factors from commuting, so mirroring this product would spread its large entries' errors.
      multiply(product, factor, spare, false);
      std::swap(product, spare);
    }
    if (iteration + 1 == kIterations) break;
    multiply(factor, gram, spare, true);
    multiply(spare, factor, gram, true);
  }
  return product;
}

struct Parameter {
  float *weight, *average;
  const float* grad;
  Index rows, cols;
};

void update(const Parameter p, float momentum, float decay, float step_size, Arena arena) {
  const Matrix direction = arena.take(padded(p.rows), padded(p.cols));
  std::fill_n(direction.values, direction.rows * direction.row_stride, 0.0f);
  for (Index row = 0; row < p.rows; ++row)
    for_vectors(p.cols, [&](Index col, auto lanes) {
      const Index at = row * p.cols + col;
      const Vec grad = load(p.grad + at, lanes), old = load(p.average + at, lanes);
      const Vec average = old + (1 - momentum) * (grad - old);
      store(p.average + at, average, lanes);
      store(direction[row] + col, grad + momentum * (average - grad));
    });
  const Matrix step = Arena(arena).take(direction.rows, direction.cols);
  if (p.rows >= p.cols) {
    arena.take(step.rows, step.cols);
    multiply(direction, orthogonalizer(direction, arena), step, false);
  } else {
    // The step reuses the memory of the transpose, which is no longer needed by then.
    const Matrix tall = Arena(arena).take(direction.cols, direction.rows);
    arena.next += std::max(tall.rows * tall.row_stride, step.rows * step.row_stride);
    for (Index row = 0; row < tall.rows; row += kLanes)
      for (Index col = 0; col < tall.cols; col += kLanes) transpose_square(direction, tall, row, col);
    multiply(orthogonalizer(tall, arena).transposed(), direction, step, false);
  }
  const float rate = step_size * std::sqrt((float)std::max(p.rows, p.cols));
  for (Index row = 0; row < p.rows; ++row)
    for_vectors(p.cols, [&](Index col, auto lanes) {
      float* weight = p.weight + row * p.cols + col;
      store(weight, load(weight, lanes) * decay - rate * load(step[row] + col), lanes);
    });
}

// weight = weight * decay - step_size * sqrt(longer side) * orthogonalized(Nesterov momentum of grad).
void step(int threads, const std::vector<Tensor>& weights, const std::vector<Tensor>& grads,
          const std::vector<Tensor>& averages, float momentum, float decay, float step_size) {
  require(grads.size() == weights.size() && averages.size() == weights.size(), "grads", "has the wrong length");
  std::vector<Parameter> parameters;
  Index space = 0;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const Shape shape = shape_of(weights[i], "weight", 2);
    parameters.push_back({data<float>(weights[i], "weight", shape), data<float>(averages[i], "average", shape),
                          data<float>(grads[i], "grad", shape), shape[0], shape[1]});
    space = std::max(space, Arena::space_for(shape[0], shape[1]));
  }
  const Scratch<float> scratch(usable_threads(threads, parameters.size()), space);
  parallel_for(threads, parameters.size(), [&](Index task, int thread) {
    update(parameters[task], momentum, decay, step_size, Arena{scratch[thread]});
  });
}

const Bindings bindings([](nb::module_& m) { m.def("muon_step", step, WithoutGil()); });

}  // namespace
}  // namespace normvit
