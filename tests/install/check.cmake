# Installs BUILD_DIR to a temporary prefix, then builds and runs this folder's project against both libraries.

execute_process(COMMAND mktemp -d OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

function(run_step)
  execute_process(COMMAND ${ARGN} RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
  if(NOT status EQUAL 0)
    file(REMOVE_RECURSE ${folder})
    message(FATAL_ERROR "${ARGN}\nended with ${status}:\n${output}")
  endif()
  set(step_output "${output}" PARENT_SCOPE)
endfunction()

run_step(${CMAKE_COMMAND} --install ${BUILD_DIR} --prefix ${folder}/first)
# A package that still works after a move holds no absolute path of its own.
file(RENAME ${folder}/first ${folder}/prefix)
run_step(${folder}/prefix/bin/brim --version)

file(COPY ${CMAKE_CURRENT_LIST_DIR}/ DESTINATION ${folder}/source)
foreach(linkage brim static)
  run_step(${CMAKE_COMMAND} -S ${folder}/source -B ${folder}/${linkage} -G ${GENERATOR} -DLINKAGE=${linkage}
    -DCMAKE_PREFIX_PATH=${folder}/prefix -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_CXX_FLAGS=${FLAGS})
  run_step(${CMAKE_COMMAND} --build ${folder}/${linkage})
  run_step(${folder}/${linkage}/consumer)
  set(operators_${linkage} "${step_output}")
endforeach()
file(REMOVE_RECURSE ${folder})

if(NOT operators_static STREQUAL operators_brim)
  message(FATAL_ERROR "Linked statically, the operators are:\n${operators_static}\nand not:\n${operators_brim}")
endif()
