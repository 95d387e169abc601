# Generate the library as camera.py says, and then:
# cmake -S examples/camera -B build -DKERNELS=$PWD/camera && cmake --build build && build/watch
cmake_minimum_required(VERSION 3.16)
project(watch LANGUAGES C)

add_subdirectory(${KERNELS}/c camera)
add_executable(watch watch.c)
target_link_libraries(watch PRIVATE camera)
target_link_options(watch PRIVATE $<$<PLATFORM_ID:Linux>:-Wl,--gc-sections>)
