// The extension module. It is built once for each instruction set, and Python imports the best that the CPU has.
#include <pthread.h>

#include "arch/cpu.h"
#include "bindings/tensor.h"

#define NORMVIT_DEFINE_MODULE(name) NB_MODULE(name, m)

NORMVIT_DEFINE_MODULE(NORMVIT_MODULE) {
  using namespace normvit;
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  m.attr("threaded") = kThreaded;
  m.attr("on_amd") = is_amd();
  m.attr("has_bfloat16_products") = has_bfloat16();
  m.def("instruction_sets", instruction_sets);
  for (const auto bind : Bindings::all()) bind(m);
}
