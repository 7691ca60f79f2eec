// Detects which builds of the kernels this CPU can run.
#pragma once

#include <string>
#include <vector>

namespace normvit {

#if defined(__x86_64__)
inline bool is_amd() { return __builtin_cpu_is("amd"); }

// Best first.
inline std::vector<std::string> instruction_sets() {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return {"portable"};
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl"))
    return {"avx512", "avx2", "portable"};
  return {"avx2", "portable"};
}
#elif defined(__aarch64__)
inline bool is_amd() { return false; }
inline std::vector<std::string> instruction_sets() { return {"neon", "portable"}; }
#else
inline bool is_amd() { return false; }
inline std::vector<std::string> instruction_sets() { return {"portable"}; }
#endif

}  // namespace normvit
