# The system's Python, for which the distribution's pytest is installed. It is not searched for,
# since it may be installed only after the product has been built.
set(STOCKADE_PYTHON /usr/bin/python3 CACHE FILEPATH "The Python that runs the integration tests")

# Each file is one CTest test, which counts as skipped if none of its cases could run.
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
set(environment STOCKADE=$<TARGET_FILE:stockade> STOCKADE_PROBE=$<TARGET_FILE:probe>
  STOCKADE_CTEST=1 PYTHONDONTWRITEBYTECODE=1)
foreach(file IN LISTS files)
  string(REGEX REPLACE "^test_(.*)\\.py$" "integration.\\1" name ${file})
  add_test(NAME ${name} COMMAND ${STOCKADE_PYTHON} -m pytest -q ${file}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES
    LABELS integration SKIP_RETURN_CODE 77 TIMEOUT 900 ENVIRONMENT "${environment}")
endforeach()
