cmake_minimum_required(VERSION 3.18)
project(softband VERSION 0.1.0 LANGUAGES C)

option(SOFTBAND_UNIT "Build the unit tests too, without sanitizers" OFF)
option(SOFTBAND_SANITIZE "Build the unit tests, under ASan and UBSan" OFF)
option(SOFTBAND_FUZZ "Build the fuzz targets too, which needs clang" OFF)
option(SOFTBAND_TSAN "Build the product under ThreadSanitizer" OFF)
option(SOFTBAND_WERROR "Treat warnings as errors" OFF)

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE SOFTBAND_VERSION="${PROJECT_VERSION}")
add_compile_options(-g -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2
                    -Wundef -Wvla -Wpointer-arith -Wwrite-strings)
if(CMAKE_C_COMPILER_ID MATCHES Clang)
  add_compile_options(-Wno-missing-field-initializers) # it also minds those inside designated ones
endif()
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_compile_options(-fsigned-char) # as where most of the tests run
endif()
# The preload is always loaded at start-up, so its thread-local variables need no lookup call.
add_compile_options(-ftls-model=initial-exec)
if(SOFTBAND_WERROR)
  add_compile_options(-Werror)
  add_link_options(-Werror)
endif()
if(SOFTBAND_FUZZ)
  set(SOFTBAND_SANITIZE ON)
  # The depth of the stack varies from run to run.
  add_compile_options(-fsanitize=fuzzer-no-link -fno-sanitize-coverage=stack-depth)
  # Clang 14's ASan fails at random where the kernel scatters a program widely.
  add_link_options(-no-pie)
endif()
if(SOFTBAND_SANITIZE)
  set(SOFTBAND_UNIT ON)
  add_compile_options(-O1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
elseif(SOFTBAND_TSAN)
  add_compile_options(-Og -g1 -fsanitize=thread)
  add_link_options(-fsanitize=thread)
elseif(NOT CMAKE_BUILD_TYPE STREQUAL Debug)
  add_compile_options(-O2)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    add_compile_options(-mprfchw) # or a prefetch for writing is one for reading
  endif()
  # A data verb crosses four layers, which only the linker can inline into one another.
  if(NOT DEFINED CMAKE_INTERPROCEDURAL_OPTIMIZATION)
    include(CheckIPOSupported)
    check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION)
  endif()
  # Some warnings come from the optimiser, which then runs in the linker.
  add_link_options(-O2 -Wall -Wextra)
endif()
include_directories(src)
include(cmake/relative_paths.cmake)

function(sources_of variable directory)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${directory}/*.c)
  set(${variable} ${found} PARENT_SCOPE)
endfunction()

# The layers that the products share. src/layers.txt has their order, and `make lint` checks it.
sources_of(sources src)
list(FILTER sources EXCLUDE REGEX "/src/(libsrp|nbdkit|heap|attach|seccomp|negotiate|daemon|cli)/")
add_library(core STATIC ${sources})
# The preload drops both: it loads the first only for RoCE's CRCs, and has no SRP target.
target_link_libraries(core PUBLIC deflate uring)
add_link_options(-Wl,--as-needed)

set(generated ${PROJECT_BINARY_DIR}/generated)
set(generate ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR}/src -DOUTPUT_DIR=${generated}
             -P ${PROJECT_SOURCE_DIR}/cmake/generate.cmake)
execute_process(COMMAND ${generate}) # for the linter, which builds nothing
add_custom_target(generate COMMAND ${generate} BYPRODUCTS ${generated}/build_id.h ${generated}/ids.h
                  COMMENT "Hashing the sources")
add_dependencies(core generate)
target_include_directories(core PUBLIC ${generated})

if(SOFTBAND_UNIT)
  enable_testing()
  add_custom_target(unit_tests)
  sources_of(sources tests/unit/support)
  add_library(test_support STATIC ${sources})
  target_link_libraries(test_support PUBLIC core cmocka pcap)
  add_library(qemu_user OBJECT tests/unit/qemu_user.c)
  if(CMAKE_CROSSCOMPILING_EMULATOR)
    target_sources(test_support INTERFACE $<TARGET_OBJECTS:qemu_user>)
  endif()
  file(GLOB tests CONFIGURE_DEPENDS tests/unit/test_*.c)
  foreach(source ${tests})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} test_support)
    add_dependencies(unit_tests ${name})
    add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endforeach()
  target_link_options(test_wakeups PRIVATE -Wl,--wrap=doorbell_ring)
endif()
if(SOFTBAND_FUZZ)
  include(cmake/fuzz.cmake)
endif()
if(SOFTBAND_SANITIZE)
  return()
endif()

sources_of(sources src/attach)
add_library(softband-preload SHARED ${sources})
target_link_libraries(softband-preload core)
# Its calls to itself must not go by way of a sanitizer's functions, which may call it back.
target_link_options(softband-preload PRIVATE -Wl,-z,defs -Wl,-z,nodelete -Wl,-Bsymbolic-functions)
set_source_files_properties(src/attach/preload/unwatched.c PROPERTIES
                            COMPILE_OPTIONS "-fno-builtin;-fno-lto;-fno-plt")
# ThreadSanitizer calls mmap while it starts.
set_source_files_properties(src/attach/preload/mappings.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)

# Its code is in the preload, whose answers it gives to the programs that no preload reaches.
add_executable(softband-seccomp src/seccomp/main.c)
target_link_libraries(softband-seccomp softband-preload)
set_target_properties(softband-seccomp PROPERTIES INSTALL_RPATH "$ORIGIN" BUILD_WITH_INSTALL_RPATH ON)

add_library(softband-heap SHARED src/heap/heap.c)
target_compile_options(softband-heap PRIVATE -fno-sanitize=thread)
target_link_options(softband-heap PRIVATE -Wl,-z,defs -Wl,-z,nodelete -Wl,-z,now
                    -Wl,--defsym=free=softband_free -Wl,--defsym=realloc=softband_realloc)

sources_of(sources src/negotiate)
add_library(softband-negotiate SHARED ${sources})
target_link_libraries(softband-negotiate core)
target_link_options(softband-negotiate PRIVATE -Wl,-z,defs -Wl,-z,nodelete)

sources_of(sources src/libsrp)
add_library(softband-srp SHARED ${sources})
set_target_properties(softband-srp PROPERTIES SOVERSION 0)
# The plug-in has the library's code inside it, so it works wherever it is copied.
add_library(nbdkit-softband-srp-plugin MODULE src/nbdkit/plugin.c ${sources})
set_target_properties(nbdkit-softband-srp-plugin PROPERTIES PREFIX "")
foreach(target softband-srp nbdkit-softband-srp-plugin)
  target_link_libraries(${target} PRIVATE core)
  target_link_options(${target} PRIVATE -Wl,-z,nodelete)
endforeach()

sources_of(sources src/cli)
sources_of(daemons src/daemon)
sources_of(library src/libsrp)
add_executable(softband ${sources} ${daemons} ${library})
# The demangler alone, without the cost of loading libstdc++ for every command.
target_link_libraries(softband core json-c mnl pcap dw elf supc++)

include(cmake/install.cmake)

# Programs for tests and benchmarks know only the stock libraries, and our public one.
file(GLOB programs CONFIGURE_DEPENDS tests/programs/*.c bench/*.c)
foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} ibverbs rdmacm ibumad)
  if(name MATCHES "^srp_")
    target_link_libraries(${name} softband-srp)
    set_target_properties(${name} PROPERTIES BUILD_RPATH "$ORIGIN")
  endif()
  if(name MATCHES "^(sdp_uring|mapped_unseen)$")
    target_link_libraries(${name} liburing.a) # which no preload can stand in front of
  endif()
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY programs
                                           INTERPROCEDURAL_OPTIMIZATION OFF)
endforeach()

include(cmake/bugs.cmake)
include(cmake/soak.cmake)
include(cmake/unpreloaded.cmake)

add_library(quick_clock MODULE tests/shims/quick_clock.c)
add_library(extension MODULE tests/shims/extension.c)
target_link_libraries(extension ibverbs rdmacm)
set_target_properties(quick_clock extension PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY programs
                                                       INTERPROCEDURAL_OPTIMIZATION OFF)

find_package(MPI QUIET COMPONENTS C)
if(MPI_FOUND)
  foreach(source tests/mpi/mpi_check.c bench/mpi/mpi_load.c)
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} MPI::MPI_C)
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY programs
                                             INTERPROCEDURAL_OPTIMIZATION OFF)
  endforeach()
endif()
