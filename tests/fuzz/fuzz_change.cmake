include(tests/fuzz/devices/devices.cmake)
