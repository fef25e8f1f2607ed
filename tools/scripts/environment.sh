# Sourced by ./dev: installs environment.yml outside the checkout and activates it.

dev_home=${BRAZE_DEV_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/braze-dev}
prefix=$dev_home/env

# Prints the path of micromamba, mamba or conda. With none installed, it fetches micromamba.
find_installer() {
  local fetched=$dev_home/bootstrap/bin/micromamba name
  for name in micromamba mamba conda "$fetched"; do
    command -v "$name" && return
  done
  say "fetching micromamba"
  local modules=$dev_home/bootstrap-modules
  if python3 -m pip install --quiet --upgrade --target "$modules" py-rattler >&2 &&
    PYTHONPATH=$modules python3 "$root/tools/scripts/fetch_micromamba.py" "$dev_home/bootstrap" >&2; then
    echo "$fetched"
  else
    die "install micromamba, mamba or conda, then run this again"
  fi
}

install_environment() {
  local installer file=$root/environment.yml
  installer=$(find_installer) || exit
  say "installing environment.yml into $prefix"
  if [[ ! -d $prefix/conda-meta ]]; then
    "$installer" env create --yes --prefix "$prefix" --file "$file"
  elif [[ $installer == */micromamba ]]; then
    "$installer" install --yes --prefix "$prefix" --file "$file"
  else
    CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
      "$installer" env update --prefix "$prefix" --file "$file"
  fi
}

activate_environment() {
  local stamp=$prefix/environment.sha256 wanted
  wanted=$(sha256sum <"$root/environment.yml")
  mkdir -p "$dev_home"
  (
    flock 9
    if [[ ! -f $stamp || $(<"$stamp") != "$wanted" ]]; then
      install_environment
      echo "$wanted" >"$stamp"
    fi
  ) 9>"$dev_home/env.lock" >&2 </dev/null

  export PATH=$prefix/bin:$PATH CONDA_PREFIX=$prefix CMAKE_PREFIX_PATH=$prefix
  export CXX=$prefix/bin/g++ CMAKE_CXX_COMPILER_LAUNCHER=ccache PYTHONNOUSERSITE=1
  # With paths taken relative to the checkout, all clones share their objects.
  export CCACHE_DIR=$dev_home/ccache CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
}

# Prints the path of a Python that has the environment's packages, and PyPI's PyTorch $1 before them.
python_with_pytorch() {
  local folder=$dev_home/pytorch-$1
  if [[ ! -f $folder/installed ]]; then
    python -m venv --system-site-packages "$folder" &&
      "$folder/bin/python" -m pip install --quiet --ignore-installed \
        "torch==$1.*" torchvision >&2 || die "cannot install PyTorch $1"
    touch "$folder/installed"
  fi
  echo "$folder/bin/python"
}
