# It includes itself once per instruction set, so it cannot share a unit with another file.
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/blend.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
