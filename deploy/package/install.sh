#!/bin/sh
# Installs omp-acp @VERSION@ under PREFIX, by default ~/.local. Usage: install.sh [PREFIX]
set -eu

fail() {
  echo "install.sh: $*" >&2
  exit 1
}

# In a function, so that a download of this script that is cut short runs nothing.
main() {
  prefix="${1:-$HOME/.local}"
  platform="$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m | sed s/arm64/aarch64/)"
  sums='@SUMS@'
  expected=""
  for pair in $sums; do
    [ "${pair%=*}" != "$platform" ] || expected="${pair#*=}"
  done
  [ -n "$expected" ] || fail "this release has no build for $platform"

  name="omp-acp-@VERSION@-$platform"
  scratch="$(mktemp -d)"
  trap 'rm -rf "$scratch"' EXIT
  curl -fsSL -o "$scratch/archive" '@BASE@'"/$name.tar.gz" || fail "$name.tar.gz could not be downloaded"
  found="$({ sha256sum 2>/dev/null || shasum -a 256; } <"$scratch/archive" | cut -d' ' -f1)"
  [ "$found" = "$expected" ] || fail "$name.tar.gz has the wrong checksum, so nothing was installed"
  tar -C "$scratch" -xzof "$scratch/archive"

  place bin "$scratch/$name"/bin/*
  place share/man/man1 "$scratch/$name"/man/*
  place share/bash-completion/completions "$scratch/$name/completions/omp-acp.bash"
  place share/zsh/site-functions "$scratch/$name/completions/_omp-acp"
  place share/fish/vendor_completions.d "$scratch/$name/completions/omp-acp.fish"

  echo "omp-acp @VERSION@ is in $prefix/bin."
  case ":$PATH:" in *":$prefix/bin:"*) ;; *) echo "Put that folder on your PATH." ;; esac
  echo "Next: omp-acp service install. After an upgrade: omp-acp service restart."
}

# By renaming, so that a daemon that runs keeps its file.
place() {
  folder="$prefix/$1"
  shift
  mkdir -p "$folder"
  for file in "$@"; do
    cp "$file" "$folder/.omp-acp-$$"
    mv -f "$folder/.omp-acp-$$" "$folder/${file##*/}"
  done
}

main "$@"
