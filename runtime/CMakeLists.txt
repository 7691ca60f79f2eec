cmake_minimum_required(VERSION 3.18)
project(normvit_runtime LANGUAGES NONE)

# Without a usable compiler the package still installs: normvit runs on PyTorch, and the runtime on ONNX Runtime.
if(DEFINED ENV{CXX})
  separate_arguments(compiler NATIVE_COMMAND "$ENV{CXX}")
  execute_process(COMMAND ${compiler} --version RESULT_VARIABLE broken OUTPUT_QUIET ERROR_QUIET)
endif()
if(NOT broken AND NOT WIN32)
  include(CheckLanguage)
  check_language(CXX)
endif()
if(NOT CMAKE_CXX_COMPILER)
  message(WARNING "No C++ compiler: normvit is installed without its CPU kernels.")
  return()
endif()

enable_language(CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(csrc ${CMAKE_CURRENT_SOURCE_DIR}/csrc)
option(NORMVIT_SANITIZE "Build with AddressSanitizer" OFF)

# Sets `result` to whether the compiler and its assembler can build the kernels with the flags that follow.
function(probe result)
  try_compile(builds ${CMAKE_CURRENT_BINARY_DIR}/probe ${csrc}/arch/probe.cpp
              CMAKE_FLAGS -DINCLUDE_DIRECTORIES=${csrc} COMPILE_DEFINITIONS ${ARGN})
  set(${result} ${builds} PARENT_SCOPE)
endfunction()

probe(compiler_fits -DNORMVIT_PORTABLE)
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT compiler_fits OR NOT Python_Development.Module_FOUND)
  message(WARNING "No C++20 GCC or Clang, or no Python headers: normvit is installed without its CPU kernels.")
  return()
endif()

find_package(nanobind CONFIG REQUIRED)
# On macOS a second OpenMP runtime beside PyTorch's would abort the process. See csrc/arch/threads.h.
if(NOT APPLE)
  find_package(OpenMP)
endif()
file(GLOB step_sources CONFIGURE_DEPENDS csrc/product/*.cpp csrc/steps/*.cpp)
file(GLOB python_sources CONFIGURE_DEPENDS csrc/bindings/*.cpp csrc/training/*.cpp)

# One module for each instruction set, so that no wide instruction can leak into code that an older CPU runs.
function(add_kernels name)
  # Products and steps are compiled without Python's headers, so they cannot come to depend on them.
  add_library(${name}_steps OBJECT ${step_sources})
  target_include_directories(${name}_steps PUBLIC ${csrc})
  target_compile_options(${name}_steps PUBLIC -O3 -fno-math-errno -ffp-contract=fast -fno-strict-aliasing
                                              -fno-stack-protector ${ARGN})
  if(OpenMP_CXX_FOUND)
    target_link_libraries(${name}_steps PUBLIC OpenMP::OpenMP_CXX)
  endif()
  if(NORMVIT_SANITIZE)
    target_compile_options(${name}_steps PUBLIC -O1 -fsanitize=address -fno-omit-frame-pointer)
    target_link_options(${name}_steps PUBLIC -fsanitize=address)
  endif()

  nanobind_add_module(_${name} NOMINSIZE ${python_sources})
  target_compile_definitions(_${name} PRIVATE NORMVIT_MODULE=_${name})
  target_link_libraries(_${name} PRIVATE ${name}_steps)
  target_precompile_headers(_${name} PRIVATE ${csrc}/bindings/tensor.h)
  install(TARGETS _${name} LIBRARY DESTINATION normvit_runtime)
endfunction()

# A compiler that cannot build an instruction set loses only that set.
function(add_kernels_if_possible name)
  probe(possible ${ARGN})
  if(possible)
    add_kernels(${name} ${ARGN})
  else()
    message(WARNING "This compiler cannot build the ${name} kernels. A newer one makes normvit faster on such CPUs.")
  endif()
endfunction()

add_kernels(portable -DNORMVIT_PORTABLE)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  # An assembler from before 2021 does not know AVX-VNNI. The AVX2 build then does without it.
  probe(assembles_avx_vnni -mavx2 -mfma -DNORMVIT_ASSEMBLES_AVX_VNNI)
  if(assembles_avx_vnni)
    add_kernels(avx2 -mavx2 -mfma -DNORMVIT_ASSEMBLES_AVX_VNNI)
  else()
    add_kernels_if_possible(avx2 -mavx2 -mfma)
  endif()
  add_kernels_if_possible(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # GCC's first scheduling pass loads weights so far ahead that a tile's sums are spilled inside its loop.
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    set(neon_flags -fno-schedule-insns)
  endif()
  add_kernels_if_possible(neon ${neon_flags})
endif()
