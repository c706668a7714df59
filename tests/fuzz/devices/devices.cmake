# What the targets for our devices share.
if(NOT TARGET fuzz_devices)
  sources_of(sources tests/fuzz/devices)
  sources_of(negotiate src/negotiate)
  list(FILTER negotiate EXCLUDE REGEX "/(libc|options|port|verbs).c$")
  add_library(fuzz_devices OBJECT ${sources} ${negotiate})
  # The CM has a function of this name too; no product links both.
  target_compile_definitions(fuzz_devices PRIVATE id_free=negotiate_id_free)
  target_link_libraries(fuzz_devices PUBLIC fuzz_support fuzz_support_preload)
  target_link_options(fuzz_devices PUBLIC -Wl,--wrap=syscall)
endif()
target_link_libraries(${name} fuzz_devices)
