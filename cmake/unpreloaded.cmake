# Test programs that go round the shared glibc, each only if its compiler is installed.
set(from ${PROJECT_SOURCE_DIR}/tests/unpreloaded)

function(add_unpreloaded name source)
  add_custom_command(OUTPUT programs/${name} DEPENDS ${from}/${source}
                     COMMAND ${ARGN} -o programs/${name} ${from}/${source} VERBATIM)
  add_custom_target(build_${name} ALL DEPENDS programs/${name})
endfunction()

add_executable(facts_glibc ${from}/host_facts.c)
set_target_properties(facts_glibc PROPERTIES RUNTIME_OUTPUT_DIRECTORY programs
                                             INTERPROCEDURAL_OPTIMIZATION OFF)
if(CMAKE_CROSSCOMPILING)
  return()
endif()

find_program(MUSL_GCC musl-gcc)
if(MUSL_GCC)
  # The static glibc's resolver needs the shared one.
  add_unpreloaded(facts_static host_facts.c gcc -D_GNU_SOURCE -DWITHOUT_RESOLVER -static-pie)
  add_unpreloaded(facts_musl host_facts.c ${MUSL_GCC} -D_GNU_SOURCE)
  add_unpreloaded(facts_musl_static host_facts.c ${MUSL_GCC} -D_GNU_SOURCE -static)
endif()

find_program(GO go)
if(GO)
  set(go ${CMAKE_COMMAND} -E env GOCACHE=${PROJECT_BINARY_DIR}/go GOPATH=${PROJECT_BINARY_DIR}/go)
  add_unpreloaded(go_facts go_facts.go ${go} CGO_ENABLED=0 ${GO} build)
  add_unpreloaded(go_transfer go_transfer.go ${go} CGO_ENABLED=1 ${GO} build)
endif()
