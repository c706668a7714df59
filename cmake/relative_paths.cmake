# Nothing that is built names the source or the build folder. A debugger finds the sources when it
# is started at the top of the tree. The last matching map wins, and the build is often inside.
foreach(folder "${PROJECT_SOURCE_DIR}" "${PROJECT_BINARY_DIR}")
  get_filename_component(real "${folder}" REALPATH)
  set(maps "-ffile-prefix-map=${folder}=." "-ffile-prefix-map=${real}=.")
  add_compile_options(${maps})
  add_link_options(${maps}) # for the link-time optimiser
endforeach()
