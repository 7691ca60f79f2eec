// Turns exceptions into the C library's return codes and messages.
#pragma once

#include <cstdio>
#include <new>

#include "capi/predictor.h"

namespace normvit::capi {

// Of a fixed size, so that reporting an error needs no memory. It holds the longest path and a sentence.
inline thread_local char last_error[4608];

inline normvit_status failure(normvit_status status, const char* message) {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return status;
}

template <class Body>
normvit_status status_of(Body body) noexcept {
  try {
    body();
    return NORMVIT_OK;
  } catch (const nvt::FileError& error) {
    if (error.cause == nvt::FileError::kUnreadable) return failure(NORMVIT_CANNOT_READ, error.what());
    return failure(error.cause == nvt::FileError::kNewer ? NORMVIT_NEWER_FILE : NORMVIT_BAD_FILE, error.what());
  } catch (const UnsupportedCpu& error) {
    return failure(NORMVIT_UNSUPPORTED_CPU, error.what());
  } catch (const std::invalid_argument& error) {
    return failure(NORMVIT_INVALID_ARGUMENT, error.what());
  } catch (const std::bad_alloc&) {
    return failure(NORMVIT_OUT_OF_MEMORY, "Out of memory. Use a smaller image, tile or img_size.");
  } catch (const std::exception& error) {
    return failure(NORMVIT_INTERNAL_ERROR, error.what());
  }
}

inline void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

}  // namespace normvit::capi
