target_sources(${name} PRIVATE tests/fuzz/text/files.c tests/fuzz/text/program.c
                               tests/fuzz/text/words.c)
target_link_libraries(${name} fuzz_support_cli)
