# Defines resilience::resilience, the shared library, and resilience::static.
get_filename_component(_resilience_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET resilience::resilience)
  add_library(resilience::resilience SHARED IMPORTED)
  set_target_properties(resilience::resilience PROPERTIES
    IMPORTED_LOCATION "${_resilience_prefix}/@SHARED@"
    IMPORTED_IMPLIB "${_resilience_prefix}/lib/resilience.lib"
    IMPORTED_SONAME "@SONAME@"
    INTERFACE_INCLUDE_DIRECTORIES "${_resilience_prefix}/include")

  add_library(resilience::static STATIC IMPORTED)
  set_target_properties(resilience::static PROPERTIES
    IMPORTED_LOCATION "${_resilience_prefix}/lib/libresilience.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_resilience_prefix}/include"
    INTERFACE_LINK_LIBRARIES "@LIBRARIES@")
endif()

unset(_resilience_prefix)
