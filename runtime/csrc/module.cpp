// The extension module. It is built once for each instruction set, and Python imports the best that the CPU has.
#include <pthread.h>

#include "parallel.h"
#include "tensor.h"

namespace normvit {

void bind_binorm(nb::module_&);
void bind_depthwise(nb::module_&);
void bind_inference(nb::module_&);
void bind_layer_norm(nb::module_&);
void bind_linear(nb::module_&);
void bind_muon(nb::module_&);
void bind_mvn(nb::module_&);
void bind_pointwise(nb::module_&);
void bind_star_relu(nb::module_&);
void bind_weight_gradient(nb::module_&);

static std::vector<std::string> instruction_sets() {
  std::vector<std::string> best_first;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
      best_first.push_back("avx512");
    best_first.push_back("avx2");
  }
#endif
  best_first.push_back("portable");
  return best_first;
}

}  // namespace normvit

#define NORMVIT_DEFINE_MODULE(name) NB_MODULE(name, m)

NORMVIT_DEFINE_MODULE(NORMVIT_MODULE) {
  using namespace normvit;
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  m.attr("threaded") = kThreaded;
#if defined(__x86_64__)
  m.attr("on_amd") = (bool)__builtin_cpu_is("amd");
#else
  m.attr("on_amd") = false;
#endif
  m.def("instruction_sets", instruction_sets);
  bind_binorm(m);
  bind_depthwise(m);
  bind_inference(m);
  bind_layer_norm(m);
  bind_linear(m);
  bind_muon(m);
  bind_mvn(m);
  bind_pointwise(m);
  bind_star_relu(m);
  bind_weight_gradient(m);
}
