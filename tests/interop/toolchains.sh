# Sourced by the run script. For each language, prepare_* installs the pinned clients, then lints
# and builds the tests, all under $out; run_* runs those of them that match $ONLY.
export PYTHONDONTWRITEBYTECODE=1 RUFF_NO_CACHE=true NODE_PATH=$out/node/node_modules

# install DIR PINS COMMAND: fill DIR by running COMMAND, unless these PINS already filled it.
install() {
  cmp -s "$2" "$1/.pins" && return
  rm -rf "$1"
  "$3"
  cp "$2" "$1/.pins"
}

install_python() {
  python3 -m venv "$out/venv"
  "$out/venv/bin/pip" install --quiet --requirement "$suite/python/requirements.txt"
}

prepare_python() {
  install "$out/venv" "$suite/python/requirements.txt" install_python
  "$out/venv/bin/ruff" check --quiet "$suite/python"
  "$out/venv/bin/ruff" format --quiet --check "$suite/python"
}

# run_python FILE
run_python() {
  "$out/venv/bin/pytest" --quiet "$suite/python/$1" -k "${ONLY:-}"
}

# Unpacks Debian's packages with package lists of its own, so that it needs no root.
install_kcat() {
  local apt=(apt-get -qq -o "Dir::State::Lists=$out/kcat/lists" -o "Dir::Cache=$out/kcat/cache"
    -o "APT::Sandbox::User=$(id -un)") package
  command -v apt-get >/dev/null || die "kcat is missing: put it on the PATH"
  mkdir -p "$out"/kcat/{lists/partial,cache}
  "${apt[@]}" update
  (cd "$out/kcat" && xargs "${apt[@]}" download <"$suite/kcat.packages")
  for package in "$out"/kcat/*.deb; do dpkg --extract "$package" "$out/kcat"; done
  rm -r "$out"/kcat/{lists,cache,*.deb}
  cat >"$out/kcat/kcat" <<'END'
#!/bin/sh
here=$(dirname "$0")
LD_LIBRARY_PATH=$(echo "$here"/usr/lib/*-linux-*) exec "$here/usr/bin/kcat" "$@"
END
  chmod +x "$out/kcat/kcat"
}

prepare_kcat() {
  command -v kcat >/dev/null || install "$out/kcat" "$suite/kcat.packages" install_kcat
  PATH=$PATH:$out/kcat
  kcat -V >/dev/null
}

install_java() {
  mvn --batch-mode --quiet --file "$suite/java/pom.xml" -Dout="$out" dependency:copy-dependencies
}

prepare_java() {
  install "$out/jars" "$suite/java/pom.xml" install_java
  rm -rf "$out/classes"
  javac -J-XX:TieredStopAtLevel=1 -Xlint:all -Werror -proc:none -encoding UTF-8 \
    -cp "$out/jars/*" -d "$out/classes" "$suite"/java/*.java
}

# run_java CLASS...
run_java() {
  java -XX:TieredStopAtLevel=1 -Dorg.slf4j.simpleLogger.defaultLogLevel=error \
    -cp "$out/classes:$out/jars/*" org.junit.platform.console.ConsoleLauncher \
    execute "${@/#/--select-class=}" --include-methodname "(?i).*#.*${ONLY:-}.*" \
    --fail-if-no-tests --disable-banner --disable-ansi-colors --details tree \
    --config junit.jupiter.execution.timeout.default=90s \
    --config junit.jupiter.execution.timeout.thread.mode.default=separate_thread
}

prepare_go() {
  gofmt -d "$suite/go" | diff /dev/null - || die "gofmt would change the Go tests"
  go -C "$suite/go" vet .
  go -C "$suite/go" test -c -o "$out/go.test" .
}

# run_go PREFIX: of the tests' names, after "Test".
run_go() {
  local tests="^Test$1(?i).*${ONLY:-}"
  [[ -n $("$out/go.test" -test.list "$tests") ]] || die "no Go test matches $tests"
  "$out/go.test" -test.v -test.timeout 180s -test.run "$tests"
}

install_node() {
  mkdir "$out/node"
  cp "$suite"/node/package{,-lock}.json "$out/node"
  npm ci --prefix "$out/node" --ignore-scripts --no-audit --no-fund --loglevel error >/dev/null
}

prepare_node() {
  install "$out/node" "$suite/node/package-lock.json" install_node
  (cd "$suite/node" && "$NODE_PATH/.bin/eslint" --max-warnings 0 .)
}

# run_node FILE
run_node() {
  node --test --test-reporter spec --test-timeout 180000 \
    --test-name-pattern "/${ONLY:-.}/i" "$suite/node/$1"
}
