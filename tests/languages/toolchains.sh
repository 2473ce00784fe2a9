# Sourced by the scripts beside it. `prepare` installs the pinned tools under $out, lints the tests,
# and puts the tools on the PATH.
suite=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
root=$(cd "$suite/../.." && pwd)
out=$root/target/languages
# For install, prepare_python and install_node, which work on $suite and $out.
source "$root/tests/interop/toolchains.sh"

die() {
  echo "languages: $*" >&2
  exit 1
}

has_clang() {
  clang --target=wasm32-wasi -mexec-model=reactor -x c /dev/null -o "$out/empty.wasm" 2>/dev/null
}

# Unpacks Debian's packages, with what they need and the system lacks, so that it needs no root.
install_clang() {
  local apt=(apt-get -qq -o "Dir::State::Lists=$out/clang/lists" -o "Dir::Cache=$out/clang/cache"
    -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=true) package
  command -v apt-get >/dev/null || die "Clang for WebAssembly is missing: see docs/plugins.md"
  mkdir -p "$out"/clang/{bin,lists/partial,cache/archives/partial}
  "${apt[@]}" update
  xargs "${apt[@]}" install --download-only --reinstall --no-install-recommends \
    <"$suite/clang.packages"
  for package in "$out"/clang/cache/archives/*.deb; do dpkg --extract "$package" "$out/clang"; done
  rm -r "$out"/clang/{lists,cache}
  cat >"$out/clang/bin/clang" <<'END'
#!/bin/sh
usr=$(dirname "$0")/../usr
LD_LIBRARY_PATH=$(echo "$usr"/lib/*-linux-*) exec "$usr/bin/clang" --sysroot="$usr" "$@"
END
  chmod +x "$out/clang/bin/clang"
}

prepare() {
  command -v "$VERDICT" >/dev/null || die "$VERDICT is missing: build it, or set VERDICT"
  VERDICT=$(realpath "$(command -v "$VERDICT")")
  mkdir -p "$out"
  prepare_python
  install "$out/node" "$suite/node/package-lock.json" install_node
  if ! has_clang; then
    install "$out/clang" "$suite/clang.packages" install_clang
    PATH=$out/clang/bin:$PATH
  fi
  rustup --quiet target add wasm32-wasip2
  rustup --quiet component add clippy rustfmt
  PATH=$out/venv/bin:$NODE_PATH/.bin:$PATH
  export CARGO_TARGET_DIR=$out/cargo MYPY_CACHE_DIR=/dev/null
  (cd "$suite/python" && mypy --no-error-summary)
}
