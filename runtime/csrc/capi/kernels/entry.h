// The one way into an instruction set's kernels. The build hides all their other symbols; see cmake/c_library.cmake.
#pragma once

#include "model/model.h"

// Returns a new model, or null and the file's fault. That is not thrown, since each set has its own hidden copy of
// FileError's type information, and only some C++ runtimes match such copies by name.
using KernelEntry = const nvt::Model*(const char* path, std::optional<nvt::FileError>& fault);
