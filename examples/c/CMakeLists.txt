# kgen generate --ops add,argmax,cumsum --dtypes float32 --target c -o kernels
# cmake -S examples/c -B build -DKERNELS=$PWD/kernels && cmake --build build && build/classify
cmake_minimum_required(VERSION 3.16)
project(classify LANGUAGES C)

add_subdirectory(${KERNELS}/c kgen)
add_executable(classify classify.c)
target_link_libraries(classify PRIVATE kgen)
