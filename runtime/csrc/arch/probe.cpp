// CMake builds this to learn whether a compiler can build an instruction set's kernels. It is never run.
// It uses the C++20 that they need, and every builtin and line of assembly that an older toolchain may lack.
#include "arch/cpu.h"
#include "product/tile.h"

int main() {
  using namespace normvit;
  const auto add = []<class Math>(Math) {
    typename Math::Vector sum{};
    Math::add(sum, sum, sum);
    return sum[0];
  };
  // Every result is used, or an optimizing compiler would drop the assembly.
  const float sums = add(Float32{}) + add(Int8Pairs{}) + add(Int8Dot{}) + add(BFloat16Pairs{});
  float values[2 * kLanes] = {};
  BFloat16 halves[kLanes];
  store(halves, BFloat16Pairs::pack_row(values, 2 * kLanes));
  return sums + halves[0].bits + has_int8_dot() + has_bfloat16() + instruction_sets().size();
}
