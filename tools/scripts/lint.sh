# Sourced by ./dev: the `format` and `lint` commands.

# Sorts the files given, or else all of the project's, into the arrays cpp_files and python_files.
select_files() {
  local files file
  if (($#)); then
    mapfile -d '' files < <(realpath -z --relative-to="$root" -- "$@")
    cd "$root"
  else
    cd "$root"
    files=(*/)
  fi
  cpp_files=() python_files=()
  while IFS= read -r -d '' file; do
    case $file in
      *.cpp | *.h) cpp_files+=("$file") ;;
      *.py | *.pyi) python_files+=("$file") ;;
    esac
  done < <(find "${files[@]%/}" \( -path build -o -path shared \) -prune -o -type f -print0)
}

format() {
  select_files "$@"
  if ((${#cpp_files[@]})); then
    clang-format -i "${cpp_files[@]}"
  fi
  if ((${#python_files[@]})); then
    ruff check --quiet --select I --fix "${python_files[@]}"
    ruff format --quiet "${python_files[@]}"
  fi
}

# Runs every check, so that one run shows all faults.
lint() {
  local failed=()
  select_files "$@"
  python "$root/tools/scripts/check_layers.py" || failed+=(layers)
  if ((${#python_files[@]})); then
    ruff check --quiet "${python_files[@]}" || failed+=(ruff)
    ruff format --quiet --diff "${python_files[@]}" || failed+=(ruff-format)
    mypy --no-error-summary --cache-dir "$dev_home/mypy" || failed+=(mypy)
  fi
  if ((${#cpp_files[@]})); then
    clang-format --dry-run --Werror "${cpp_files[@]}" || failed+=(clang-format)
    build release build.ninja
    # The environment's GCC finds these headers by itself, so the build's flags leave them out.
    local tidy=(clang-tidy --quiet -p "$release" --extra-arg="-isystem$prefix/include")
    printf '%s\0' "${cpp_files[@]}" | sed -zn '/\.cpp$/p' |
      xargs -0 -r -n 1 -P "$jobs" "${tidy[@]}" || failed+=(clang-tidy)
  fi
  ((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}"
}
