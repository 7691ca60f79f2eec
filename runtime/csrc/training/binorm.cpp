// BiNorm attention over (N, tokens, heads, d): l2(q) @ l2(k^T v), in float whatever the inputs' dtype.
#include <cmath>

#include "bindings/tensor.h"

namespace normvit {
namespace {

constexpr Index kTokens = 64, kRowsAtOnce = 8;

// A vector of zero length stays zero and passes no gradient.
float inverse_length(float squares) { return squares <= 1e-24f ? 0 : 1 / std::sqrt(squares); }

// A small matrix whose rows are padded with zeros to whole vectors.
struct Matrix {
  float* values;
  Index rows, cols, row_stride;

  float* operator[](Index row) const { return values + row * row_stride; }
  Matrix top(Index count) const { return {values, count, cols, row_stride}; }
  float dot(Index row, const Matrix& other) const {
    Vec sum{};
    for (Index c = 0; c < row_stride; c += kLanes) sum += load((*this)[row] + c) * load(other[row] + c);
    return sum_lanes(sum);
  }
  void clear() const { std::fill_n(values, rows * row_stride, 0.0f); }
};

// Hands out matrices from one thread's scratch row.
struct Arena {
  float* next;
  Matrix take(Index rows, Index cols) {
    const Matrix matrix{next, rows, cols, whole_vectors(cols)};
    next += rows * matrix.row_stride;
    return matrix;
  }
  static Index space_for(Index d, Index e) {
    const Index side = std::max(d, e);
    return 5 * (kTokens + side) * (side + kLanes);
  }
};

// out = a @ b or, transposed, out += a^T @ b.
template <bool Transposed>
void multiply(const Matrix a, const Matrix b, const Matrix out) {
  for (Index first = 0; first < out.rows; first += kRowsAtOnce)
    with_constant<kRowsAtOnce>(std::min(kRowsAtOnce, out.rows - first), [&](auto rows) {
      for (Index c = 0; c < b.row_stride; c += kLanes) {
        Tile<Float32, decltype(rows)::value, 1> tile;
        for (Index k = 0; k < b.rows; ++k)
          tile.add_row([&](int r) { return Transposed ? a[k] + first + r : a[first + r] + k; }, b[k] + c);
        tile.for_each([&](int r, Index, Vec sum) NORMVIT_INLINE_LAMBDA {
          store(out[first + r] + c, Transposed ? load(out[first + r] + c) + sum : sum);
        });
      }
    });
}

void transpose(const Matrix from, const Matrix to) {
  to.clear();
  for (Index r = 0; r < from.rows; ++r)
    for (Index c = 0; c < from.cols; ++c) to[c][r] = from[r][c];
}

// Scales each row to unit length, noting the factors.
void normalize(const Matrix m, float* factors) {
  for (Index r = 0; r < m.rows; ++r) factors[r] = inverse_length(m.dot(r, m));
  for (Index r = 0; r < m.rows; ++r)
    for (Index c = 0; c < m.row_stride; c += kLanes) store(m[r] + c, load(m[r] + c) * factors[r]);
}

// Turns the gradient of normalize's output into that of its input.
void normalize_backward(const Matrix grad, const Matrix unit, const float* factors) {
  for (Index r = 0; r < grad.rows; ++r) {
    const float along = grad.dot(r, unit);
    for (Index c = 0; c < grad.row_stride; c += kLanes)
      store(grad[r] + c, (load(grad[r] + c) - along * load(unit[r] + c)) * factors[r]);
  }
}

// A tensor (N, tokens, heads, width) with any strides but the last. A task is one head of one sample.
template <class T>
struct Heads {
  T* values;
  Index tokens, heads, stride_batch, stride_token, stride_head;

  Heads(const Tensor& tensor, const char* name, const Shape& shape, Index dense_from)
      : values(data<T>(tensor, name, shape, dense_from)), tokens(shape[1]), heads(shape[2]),
        stride_batch(tensor.stride(0)), stride_token(tensor.stride(1)), stride_head(tensor.stride(2)) {}
  T* at(Index task, Index token) const {
    return values + task / heads * stride_batch + task % heads * stride_head + token * stride_token;
  }
  Matrix read(Index task, Index first, Matrix into) const {
    into.rows = std::min(kTokens, tokens - first);
    const T* from = at(task, first);
    for (Index r = 0; r < into.rows; ++r, from += stride_token)
      for_vectors(into.cols, [&](Index c, auto lanes) { store(into[r] + c, load(from + c, lanes)); });
    return into;
  }
  void write(Index task, Index first, const Matrix from) const {
    T* to = at(task, first);
    for (Index r = 0; r < from.rows; ++r, to += stride_token)
      for_vectors(from.cols, [&](Index c, auto lanes) { store(to + c, load(from[r] + c), lanes); });
  }
};

template <class T>
struct Attention {
  Shape queries, keys, values, outputs;
  Index tasks, d, e;
  Heads<T> q, k, v;

  Attention(const Tensor& q_, const Tensor& k_, const Tensor& v_)
      : queries(shape_of(q_, "q", 4)),
        keys{queries[0], shape_of(k_, "k", 4)[1], queries[2], queries[3]},
        values{keys[0], keys[1], keys[2], shape_of(v_, "v", 4)[3]},
        outputs{queries[0], queries[1], queries[2], values[3]},
        tasks(queries[0] * queries[2]), d(queries[3]), e(values[3]),
        q(q_, "q", queries, 3), k(k_, "k", keys, 3), v(v_, "v", values, 3) {}

  // Writes v^T k with unit rows: the transpose of the normalized context.
  void context(Index task, Matrix key_tile, Matrix value_tile, Matrix out, float* factors) const {
    out.clear();
    for (Index first = 0; first < k.tokens; first += kTokens)
      multiply<true>(v.read(task, first, value_tile), k.read(task, first, key_tile), out);
    normalize(out, factors);
  }
};

void forward(int threads, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& output) {
  with_dtype(q, "q", [&]<class T>(T) {
    const Attention<T> a(q, k, v);
    const Heads<T> out(output, "out", a.outputs, 0);
    const Scratch<float> scratch(usable_threads(threads, a.tasks), Arena::space_for(a.d, a.e));
    parallel_for(threads, a.tasks, [&](Index task, int thread) {
      Arena arena{scratch[thread]};
      const Matrix key_tile = arena.take(kTokens, a.d), value_tile = arena.take(kTokens, a.e);
      const Matrix context_t = arena.take(a.e, a.d), context = arena.take(a.d, a.e);
      float* factors = arena.take(1, std::max(kTokens, a.e)).values;
      a.context(task, key_tile, value_tile, context_t, factors);
      transpose(context_t, context);
      for (Index first = 0; first < a.q.tokens; first += kTokens) {
        const Matrix unit = a.q.read(task, first, key_tile);
        normalize(unit, factors);
        multiply<false>(unit, context, value_tile.top(unit.rows));
        out.write(task, first, value_tile.top(unit.rows));
      }
    });
  });
}

void backward(int threads, const Tensor& grad, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& grad_q,
              const Tensor& grad_k, const Tensor& grad_v) {
  with_dtype(q, "q", [&]<class T>(T) {
    const Attention<T> a(q, k, v);
    const Heads<T> g(grad, "grad", a.outputs, 3), dq(grad_q, "grad_q", a.queries, 3);
    const Heads<T> dk(grad_k, "grad_k", a.keys, 3), dv(grad_v, "grad_v", a.values, 3);
    const Scratch<float> scratch(usable_threads(threads, a.tasks), Arena::space_for(a.d, a.e));
    parallel_for(threads, a.tasks, [&](Index task, int thread) {
      Arena arena{scratch[thread]};
      const Matrix key_tile = arena.take(kTokens, a.d), grad_tile = arena.take(kTokens, a.d);
      const Matrix value_tile = arena.take(kTokens, a.e), context_t = arena.take(a.e, a.d);
      const Matrix grad_context_t = arena.take(a.e, a.d), grad_context = arena.take(a.d, a.e);
      float *context_factors = arena.take(1, a.e).values, *factors = arena.take(1, kTokens).values;
      a.context(task, key_tile, value_tile, context_t, context_factors);
      grad_context_t.clear();
      for (Index first = 0; first < a.q.tokens; first += kTokens) {
        const Matrix unit = a.q.read(task, first, key_tile), upstream = g.read(task, first, value_tile);
        normalize(unit, factors);
        multiply<true>(upstream, unit, grad_context_t);
        multiply<false>(upstream, context_t, grad_tile.top(unit.rows));
        normalize_backward(grad_tile.top(unit.rows), unit, factors);
        dq.write(task, first, grad_tile.top(unit.rows));
      }
      normalize_backward(grad_context_t, context_t, context_factors);
      transpose(grad_context_t, grad_context);
      for (Index first = 0; first < a.k.tokens; first += kTokens) {
        const Matrix keys = a.k.read(task, first, key_tile), values = a.v.read(task, first, value_tile);
        multiply<false>(values, grad_context_t, grad_tile.top(keys.rows));
        dk.write(task, first, grad_tile.top(keys.rows));
        multiply<false>(keys, grad_context, values);
        dv.write(task, first, values);
      }
    });
  });
}

const Bindings bindings([](nb::module_& m) {
  m.def("binorm_forward", forward, WithoutGil());
  m.def("binorm_backward", backward, WithoutGil());
});

}  // namespace
}  // namespace normvit
