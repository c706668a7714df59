target_link_libraries(${name} fuzz_support_cli)
