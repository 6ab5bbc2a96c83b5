# Installs BUILD_DIR to a temporary prefix, then builds and runs this folder's project against both libraries,
# and the example of a custom operator.

execute_process(COMMAND mktemp -d OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

function(run_step)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${folder}
    RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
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

# Each on its own, which also shows that all its includes were installed.
file(GLOB_RECURSE headers ${folder}/prefix/include/*.h)
list(JOIN headers "\n" lines)
file(WRITE ${folder}/headers "${lines}")
run_step(xargs -a headers -d "\\n" -n 1 -P 2 ${COMPILER} -std=c++20 -w -fsyntax-only -x c++ -I prefix/include)

file(COPY ${CMAKE_CURRENT_LIST_DIR}/../../examples/custom_operator DESTINATION ${folder})
run_step(${CMAKE_COMMAND} -S custom_operator -B example -G ${GENERATOR} -DCMAKE_PREFIX_PATH=${folder}/prefix
  -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_CXX_FLAGS=${FLAGS})
run_step(${CMAKE_COMMAND} --build example)
run_step(${folder}/example/smooth)
set(learned "${step_output}")
run_step(${folder}/prefix/bin/brim run --plugin example/librecurrence.so smooth.brim signal.npy -o smoothed.npy)
run_step(${CMAKE_COMMAND} -E compare_files smoothed.npy expected.npy)
execute_process(COMMAND ${folder}/prefix/bin/brim run smooth.brim signal.npy -o smoothed.npy WORKING_DIRECTORY ${folder}
  ERROR_VARIABLE without_plugin)
execute_process(COMMAND ${folder}/static/consumer example/librecurrence.so WORKING_DIRECTORY ${folder}
  OUTPUT_VARIABLE in_static_program)
file(REMOVE_RECURSE ${folder})

if(NOT learned MATCHES "decay 0.750" OR NOT without_plugin MATCHES "'example.recurrence'.*--plugin"
    OR NOT in_static_program MATCHES "another copy of Brim")
  message(FATAL_ERROR "The custom operator gave:\n${learned}\n${without_plugin}\n${in_static_program}")
endif()

if(NOT operators_static STREQUAL operators_brim)
  message(FATAL_ERROR "Linked statically, the operators are:\n${operators_static}\nand not:\n${operators_brim}")
endif()
