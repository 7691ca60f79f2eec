// Compiled once for each instruction set, with NORMVIT_ENTRY as that set's name for the function.
#include "capi/kernels/entry.h"

extern "C" const nvt::Model* NORMVIT_ENTRY(const char* path, std::optional<nvt::FileError>& fault) {
  try {
    return normvit::open_model(path).release();
  } catch (const nvt::FileError& error) {
    fault = error;
    return nullptr;
  }
}
