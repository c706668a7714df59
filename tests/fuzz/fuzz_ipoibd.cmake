target_link_libraries(${name} fuzz_support_cli)
target_link_options(${name} PRIVATE -Wl,--wrap=namespace_new_network -Wl,--wrap=processes_next)
