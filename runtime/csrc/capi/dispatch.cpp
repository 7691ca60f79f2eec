// Picks the kernels for this CPU. CMake defines NORMVIT_HAS_... for each instruction set that it built.
#include <cstdlib>

#include "arch/cpu.h"
#include "capi/kernels/entry.h"
#include "capi/predictor.h"

extern "C" KernelEntry normvit_open_portable, normvit_open_avx2, normvit_open_avx512, normvit_open_neon;

namespace normvit::capi {
namespace {

struct Kernels {
  const char* name;
  KernelEntry* open;
};

constexpr Kernels kBuilt[] = {
#if defined(NORMVIT_HAS_avx512)
    {"avx512", normvit_open_avx512},
#endif
#if defined(NORMVIT_HAS_avx2)
    {"avx2", normvit_open_avx2},
#endif
#if defined(NORMVIT_HAS_neon)
    {"neon", normvit_open_neon},
#endif
#if defined(NORMVIT_HAS_portable)
    {"portable", normvit_open_portable},
#endif
};

Kernels best_kernels() {
  const char* variable = std::getenv("NORMVIT_ISA");
  const std::string wanted = variable ? variable : "";
  std::string usable;
  for (const std::string& name : instruction_sets())
    for (const Kernels& kernels : kBuilt) {
      if (name != kernels.name) continue;
      if (wanted.empty() || wanted == name) return kernels;
      usable += (usable.empty() ? "" : ", ") + name;
    }
  if (usable.empty())
    throw UnsupportedCpu("This CPU runs none of the kernels in this build. Build the library without NORMVIT_KERNELS.");
  throw UnsupportedCpu("NORMVIT_ISA is '" + wanted + "', but this CPU and this build have only " + usable + ".");
}

}  // namespace

OpenModel open_with_best_kernels(const char* path) {
  const Kernels kernels = best_kernels();
  std::optional<nvt::FileError> fault;
  std::unique_ptr<const nvt::Model> network(kernels.open(path, fault));
  if (fault) throw nvt::FileError(fault->cause, std::string(path) + " " + fault->what());
  const nvt::Interpolation filter = network->card().interpolation;
  const bool uses_filter = network->card().resize != nvt::Resize::kFit;
  if (uses_filter && filter != nvt::Interpolation::kBilinear && filter != nvt::Interpolation::kBicubic)
    throw nvt::FileError(nvt::FileError::kForeign,
                         std::string(path) + " resizes with neither bilinear nor bicubic. Run it in Python.");
  return {std::move(network), kernels.name};
}

}  // namespace normvit::capi
