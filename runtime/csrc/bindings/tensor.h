// Tensors from Python. Every pointer that a kernel uses is checked here for its device, dtype, shape and strides.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "parallel.h"
#include "product/tile.h"

namespace normvit {

namespace nb = nanobind;
using Tensor = nb::ndarray<>;
using MaybeTensor = std::optional<Tensor>;
using Shape = std::vector<Index>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

// Each source file defines one of these, which adds that file's functions to the module on import.
struct Bindings {
  using Bind = void (*)(nb::module_&);
  explicit Bindings(Bind bind) { all().push_back(bind); }
  static std::vector<Bind>& all() {
    static std::vector<Bind> binds;
    return binds;
  }
};

inline void require(bool holds, const char* name, const char* fault) {
  if (!holds) throw std::invalid_argument(std::string(name) + " " + fault);
}

template <class T>
bool holds(const Tensor& tensor) {
  using Code = nb::dlpack::dtype_code;
  const auto code = std::is_same_v<T, BFloat16> ? Code::Bfloat : std::is_integral_v<T> ? Code::Int : Code::Float;
  const auto dtype = tensor.dtype();
  return dtype.code == (std::uint8_t)code && dtype.bits == 8 * sizeof(T) && dtype.lanes == 1;
}

inline Shape shape_of(const Tensor& tensor) { return Shape(tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim()); }

inline Shape shape_of(const Tensor& tensor, const char* name, std::size_t axes) {
  require(tensor.ndim() == axes, name, "has the wrong number of axes");
  return shape_of(tensor);
}

// The data of a tensor whose axes from `dense_from` on are contiguous.
template <class T>
T* data(const Tensor& tensor, const char* name, const Shape& shape, Index dense_from = 0) {
  require(tensor.device_type() == nb::device::cpu::value, name, "is not on the CPU");
  require(holds<T>(tensor), name, "has the wrong dtype");
  require(shape_of(tensor) == shape, name, "has the wrong shape");
  require(tensor.size() > 0, name, "is empty");
  require(tensor.data() != nullptr, name, "has no storage");
  Index stride = 1;
  for (Index axis = (Index)shape.size() - 1; axis >= dense_from; stride *= shape[axis--])
    require(shape[axis] == 1 || tensor.stride(axis) == stride, name, "is not contiguous");
  return static_cast<T*>(tensor.data());
}

template <class T>
T* data(const MaybeTensor& tensor, const char* name, const Shape& shape) {
  return tensor ? data<T>(*tensor, name, shape) : nullptr;
}

// Calls body with a value of the tensor's element type.
template <class Body>
void with_dtype(const Tensor& tensor, const char* name, Body body) {
  if (holds<BFloat16>(tensor)) return body(BFloat16{});
  require(holds<float>(tensor), name, "has the wrong dtype: the kernels take float32 and bfloat16");
  body(float{});
}

// Calls body with a value of the arithmetic that a training product uses.
template <class Body>
void with_arithmetic(bool bfloat16, Body body) {
  require(!bfloat16 || has_bfloat16(), "bfloat16 products", "need a CPU and a build with AVX-512 BF16");
  bfloat16 ? body(BFloat16Pairs{}) : body(Float32{});
}

}  // namespace normvit
