# What is installed, and the parts of it that are not C. No file holds the prefix, so it can be moved.
set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "The SRP library's directory, relative to the prefix")
set(private lib/softband) # where softband looks, from bin/

add_custom_target(product ALL)
add_dependencies(product softband softband-preload softband-seccomp softband-heap softband-negotiate
                         softband-srp nbdkit-softband-srp-plugin)

install(TARGETS softband DESTINATION bin)
install(TARGETS softband-preload softband-seccomp softband-heap softband-negotiate
                nbdkit-softband-srp-plugin DESTINATION ${private})
install(FILES packaging/softband.bash DESTINATION share/bash-completion/completions RENAME softband)
install(FILES README.md CHANGELOG.md LICENSE DESTINATION share/doc/softband)
install(DIRECTORY docs DESTINATION share/doc/softband)

configure_file(scripts/demo demo.sh COPYONLY)
configure_file(scripts/demo.awk demo.awk COPYONLY)
install(PROGRAMS ${PROJECT_BINARY_DIR}/demo.sh DESTINATION ${private})
install(FILES scripts/demo.awk DESTINATION ${private})

install(TARGETS softband-srp DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(FILES src/libsrp/softband_srp.h DESTINATION include)

# pkg-config leaves out the flags for the system's own directories only if they are spelled plainly.
if(CMAKE_INSTALL_PREFIX STREQUAL /usr)
  set(pc_prefix /usr)
else()
  string(REGEX REPLACE "[^/]+" ".." upwards ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
  set(pc_prefix "\${pcfiledir}/${upwards}")
endif()
configure_file(packaging/softband-srp.pc.in softband-srp.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/softband-srp.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

find_program(LOWDOWN lowdown)
if(LOWDOWN)
  file(GLOB texts CONFIGURE_DEPENDS docs/*.md packaging/manual/*)
  add_custom_command(OUTPUT man/man1/softband.1
    COMMAND ${PROJECT_SOURCE_DIR}/packaging/manual/generate ${PROJECT_VERSION} ${PROJECT_BINARY_DIR}/man
    DEPENDS ${texts} README.md src/libsrp/softband_srp.h debian/changelog
    COMMENT "Making the manual pages"
    VERBATIM)
  add_custom_target(manual DEPENDS man/man1/softband.1)
  add_dependencies(product manual)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/man DESTINATION share)
else()
  message(WARNING "lowdown is missing, so there will be no manual pages")
endif()
