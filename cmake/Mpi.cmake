# Keeps either the file that needs Open MPI's header or its stand-in. No library is linked: it loads at run time.
option(BRIM_MPI "Build data-parallel training if Open MPI is found" ON)
# Of the MPI libraries, only Open MPI has this header.
find_path(BRIM_MPI_INCLUDE_DIR mpi-ext.h HINTS ENV MPI_HOME
  PATH_SUFFIXES include openmpi openmpi-${CMAKE_SYSTEM_PROCESSOR})

if(BRIM_MPI AND EXISTS ${BRIM_MPI_INCLUDE_DIR}/mpi.h)
  message(STATUS "MPI: with ${BRIM_MPI_INCLUDE_DIR}/mpi.h")
  set_source_files_properties(distributed/mpi.cpp PROPERTIES COMPILE_OPTIONS "-isystem;${BRIM_MPI_INCLUDE_DIR}")
  list(REMOVE_ITEM sources ${PROJECT_SOURCE_DIR}/distributed/mpi_absent.cpp)
else()
  message(STATUS "MPI: left out")
  list(REMOVE_ITEM sources ${PROJECT_SOURCE_DIR}/distributed/mpi.cpp)
endif()
