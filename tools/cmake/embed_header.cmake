# Writes FUNCTION.cpp, which defines that function as the text of HEADER, with each include (a path
# from ROOT) expanded once.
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
  set(text "")
  while(rest MATCHES "\n#include \"([^\"]+)\"[^\n]*")
    set(line "${CMAKE_MATCH_0}")
    expand(${ROOT}/${CMAKE_MATCH_1} expanded)
    string(FIND "${rest}" "${line}" start)
    string(LENGTH "${line}" length)
    math(EXPR end "${start} + ${length}")
    string(SUBSTRING "${rest}" 0 ${start} before)
    string(SUBSTRING "${rest}" ${end} -1 rest)
    string(APPEND text "${before}${expanded}")
  endwhile()
  set(${result} "${text}${rest}" PARENT_SCOPE)
endfunction()

expand(${HEADER} text)
file(WRITE ${FUNCTION}.cpp "#include <string_view>

namespace braze::${FOLDER} {
std::string_view ${FUNCTION}() { return R\"embedded(${text})embedded\"; }
}
")
