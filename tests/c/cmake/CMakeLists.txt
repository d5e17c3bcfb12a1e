cmake_minimum_required(VERSION 3.16)
project(consumer C)
find_package(resilience ${WANTED_VERSION} REQUIRED)

add_executable(with_shared calls.c)
target_link_libraries(with_shared resilience::resilience)

add_executable(with_static calls.c)
target_link_libraries(with_static resilience::static)
