# Writes OUTPUT, a source file that defines prelude_source() as the text of
# ROOT/codegen_cpu/prelude/prelude.h with each local include expanded once.
cmake_minimum_required(VERSION 3.26)

function(expand header result)
  set(${result} "" PARENT_SCOPE)
  get_property(seen GLOBAL PROPERTY seen_${header})
  if(seen)
    return()
  endif()
  set_property(GLOBAL PROPERTY seen_${header} TRUE)

  file(READ ${header} rest)
  string(REPLACE "#pragma once\n" "" rest "\n${rest}")
  cmake_path(GET header PARENT_PATH folder)
  set(text "")
  while(rest MATCHES "\n#include \"([^\"]+)\"[^\n]*")
    set(line "${CMAKE_MATCH_0}")
    set(included ${ROOT}/${CMAKE_MATCH_1})
    if(NOT EXISTS ${included})
      set(included ${folder}/${CMAKE_MATCH_1})
    endif()
    expand(${included} expanded)
    string(FIND "${rest}" "${line}" start)
    string(LENGTH "${line}" length)
    math(EXPR end "${start} + ${length}")
    string(SUBSTRING "${rest}" 0 ${start} before)
    string(SUBSTRING "${rest}" ${end} -1 rest)
    string(APPEND text "${before}${expanded}")
  endwhile()
  set(${result} "${text}${rest}" PARENT_SCOPE)
endfunction()

set(prelude "")
if(EXISTS ${ROOT}/codegen_cpu/prelude/prelude.h)
  expand(${ROOT}/codegen_cpu/prelude/prelude.h prelude)
endif()
file(WRITE ${OUTPUT} "#include \"codegen_cpu/prelude_source.h\"

std::string_view braze::prelude_source() { return R\"prelude(${prelude})prelude\"; }
")
