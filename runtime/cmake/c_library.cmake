# libnormvit: one shared library with every instruction set's kernels, its header, and files for CMake and pkg-config.

if(NOT instruction_sets)
  message(FATAL_ERROR "No kernels can be built. Use GCC or Clang with C++20, and check NORMVIT_KERNELS.")
endif()
# Every 64-bit ARM CPU has NEON.
if("neon" IN_LIST instruction_sets)
  set(instruction_sets neon)
endif()
# Joining several sets needs the tools of ELF files.
if(APPLE)
  list(GET instruction_sets 0 instruction_sets)
endif()

file(GLOB c_library_sources CONFIGURE_DEPENDS ${csrc}/capi/*.cpp)
add_library(normvit SHARED ${c_library_sources})
add_library(normvit::normvit ALIAS normvit)
target_include_directories(normvit PRIVATE ${csrc} INTERFACE $<BUILD_INTERFACE:${csrc}/capi>)
target_compile_definitions(normvit PRIVATE NORMVIT_VERSION="${PROJECT_VERSION}")
# NumPy rounds after each multiplication, and the answers must equal Python's.
target_compile_options(normvit PRIVATE -ffp-contract=off)
sanitize_if_asked(normvit PRIVATE)
# Before version 1, each minor version may change the header's structs.
set_target_properties(normvit PROPERTIES VERSION ${PROJECT_VERSION} PUBLIC_HEADER ${csrc}/capi/normvit.h
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
# As one file it compiles several times as fast.
set_target_properties(normvit PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
find_package(Threads REQUIRED)
target_link_libraries(normvit PRIVATE Threads::Threads $<$<BOOL:${OpenMP_CXX_FOUND}>:OpenMP::OpenMP_CXX>)
if(NOT APPLE)
  target_link_options(normvit PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
endif()

# The sets share symbol names, the standard library's templates among them. A linker would keep one copy of each, and
# an old CPU might then run the AVX-512 one. So each set is first linked alone, and all but its entry is made local.
foreach(name IN LISTS instruction_sets)
  add_library(${name}_entry OBJECT ${csrc}/capi/kernels/entry.cpp)
  target_compile_definitions(${name}_entry PRIVATE NORMVIT_ENTRY=normvit_open_${name})
  target_compile_options(${name}_entry PRIVATE ${separable})
  target_link_libraries(${name}_entry PRIVATE ${name}_steps)
  set(objects $<TARGET_OBJECTS:${name}_entry> $<TARGET_OBJECTS:${name}_steps>)
  if(NOT APPLE)
    add_custom_command(
      OUTPUT ${name}_kernels.o
      COMMAND ${CMAKE_LINKER} -r --force-group-allocation ${objects} -o ${name}_kernels.o
      COMMAND ${CMAKE_OBJCOPY} --keep-global-symbol=normvit_open_${name} ${name}_kernels.o
      DEPENDS ${name}_entry ${name}_steps ${objects}
      COMMAND_EXPAND_LISTS VERBATIM)
    set(objects ${CMAKE_CURRENT_BINARY_DIR}/${name}_kernels.o)
  endif()
  target_sources(normvit PRIVATE ${objects})
  target_compile_definitions(normvit PRIVATE NORMVIT_HAS_${name})
endforeach()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
# Under pip it stays out of the wheel, and `cmake --install BUILD --component c_library` installs it.
set(component COMPONENT c_library)
if(SKBUILD)
  list(APPEND component EXCLUDE_FROM_ALL)
endif()
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/normvit)
install(TARGETS normvit EXPORT normvit LIBRARY ${component} PUBLIC_HEADER ${component}
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT normvit FILE normvit-config.cmake NAMESPACE normvit:: DESTINATION ${package_dir} ${component})
write_basic_package_version_file(normvit-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/normvit-config-version.cmake DESTINATION ${package_dir} ${component})

# Its paths are relative to the file itself, so that `cmake --install --prefix` works.
file(RELATIVE_PATH headers_from_pc_file ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/normvit.pc.in normvit.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/normvit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig ${component})
