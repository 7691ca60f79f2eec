# One Python module for each instruction set, so that no wide instruction can leak into code that an older CPU runs.

find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT "portable" IN_LIST instruction_sets OR NOT Python_Development.Module_FOUND)
  message(WARNING "No C++20 GCC or Clang, or no Python headers: normvit is installed without its CPU kernels.")
  return()
endif()

find_package(nanobind CONFIG REQUIRED)
file(GLOB python_sources CONFIGURE_DEPENDS ${csrc}/bindings/*.cpp ${csrc}/training/*.cpp)
foreach(name IN LISTS instruction_sets)
  nanobind_add_module(_${name} NOMINSIZE ${python_sources})
  target_compile_definitions(_${name} PRIVATE NORMVIT_MODULE=_${name})
  target_link_libraries(_${name} PRIVATE ${name}_steps)
  target_precompile_headers(_${name} PRIVATE ${csrc}/bindings/tensor.h)
  install(TARGETS _${name} LIBRARY DESTINATION normvit_runtime)
endforeach()
