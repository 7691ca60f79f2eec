# Compiles the products, the steps and the model file's code once for each instruction set, as the object library
# NAME_steps. Sets `instruction_sets` to the names of those that this compiler can build.

# Sets `result` to whether the compiler and its assembler can build the kernels with the flags that follow.
function(probe result)
  try_compile(builds ${CMAKE_CURRENT_BINARY_DIR}/probe ${csrc}/arch/probe.cpp
              CMAKE_FLAGS -DINCLUDE_DIRECTORIES=${csrc} COMPILE_DEFINITIONS ${ARGN})
  set(${result} ${builds} PARENT_SCOPE)
endfunction()

function(sanitize_if_asked target scope)
  if(NORMVIT_SANITIZE)
    target_compile_options(${target} ${scope} -O1 -fsanitize=address -fno-omit-frame-pointer)
    target_link_options(${target} ${scope} -fsanitize=address)
  endif()
endfunction()

# The C library hides each set's symbols from the other sets. That cannot be done to GCC's "unique" symbols, or to
# code that is compiled only at link time.
set(separable -fno-lto $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)

# A compiler that cannot build an instruction set loses only that set.
function(add_kernels name)
  if(NOT name IN_LIST NORMVIT_KERNELS)
    return()
  endif()
  probe(possible ${ARGN})
  if(NOT possible)
    message(WARNING "This compiler cannot build the ${name} kernels. Use a newer GCC or Clang, with C++20.")
    return()
  endif()
  # Compiled without Python's headers, so they cannot come to depend on them.
  add_library(${name}_steps OBJECT EXCLUDE_FROM_ALL ${step_sources})
  target_include_directories(${name}_steps PUBLIC ${csrc})
  target_compile_options(${name}_steps PUBLIC -O3 -fno-math-errno -ffp-contract=fast -fno-strict-aliasing
                                              -fno-stack-protector ${ARGN})
  target_compile_options(${name}_steps PRIVATE ${separable})
  if(OpenMP_CXX_FOUND)
    target_link_libraries(${name}_steps PUBLIC OpenMP::OpenMP_CXX)
  endif()
  sanitize_if_asked(${name}_steps PUBLIC)
  set(instruction_sets ${instruction_sets} ${name} PARENT_SCOPE)
endfunction()

# On macOS a second OpenMP runtime beside PyTorch's would abort the process. See csrc/arch/threads.h.
if(NOT APPLE)
  find_package(OpenMP)
endif()
file(GLOB step_sources CONFIGURE_DEPENDS ${csrc}/product/*.cpp ${csrc}/steps/*.cpp ${csrc}/model/*.cpp)

set(instruction_sets "")
add_kernels(portable -DNORMVIT_PORTABLE)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  # An assembler from before 2021 does not know AVX-VNNI. The AVX2 build then does without it.
  probe(assembles_avx_vnni -mavx2 -mfma -DNORMVIT_ASSEMBLES_AVX_VNNI)
  if(assembles_avx_vnni)
    set(avx2_flags -DNORMVIT_ASSEMBLES_AVX_VNNI)
  endif()
  add_kernels(avx2 -mavx2 -mfma ${avx2_flags})
  add_kernels(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # GCC's first scheduling pass loads weights so far ahead that a tile's sums are spilled inside its loop.
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    set(neon_flags -fno-schedule-insns)
  endif()
  add_kernels(neon ${neon_flags})
endif()
