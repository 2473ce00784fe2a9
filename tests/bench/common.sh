# What the benchmarks' `run` scripts share. They source it, and call `prepare` before the rest.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
verdict=${VERDICT:-$root/target/release/verdict}
rounds=${ROUNDS:-3}

fail() {
  echo "$*" >&2
  exit 1
}

# The processes that this script started, newest first.
started=()
clean_up() {
  for pid in "${started[@]}"; do
    kill "$pid" 2>/dev/null || continue
    for _ in {1..200}; do
      kill -0 "$pid" 2>/dev/null || continue 2
      sleep 0.1
    done
    kill -KILL "$pid" 2>/dev/null || true
  done
  rm -rf "$scratch"
}

# start NAME COMMAND...: runs COMMAND in the background, with its output in NAME.out and NAME.err.
start() {
  "${@:2}" >"$scratch/$1.out" 2>"$scratch/$1.err" &
  started=("$!" "${started[@]}")
}

# await NAME CHECK...: waits until CHECK succeeds, as long as the newest process lives.
await() {
  for _ in {1..900}; do
    if "${@:2}" 2>/dev/null; then return; fi
    kill -0 "${started[0]}" 2>/dev/null || break
    sleep 0.1
  done
  cat "$scratch/$1".{out,err} >&2
  fail "$1 did not start"
}

listening() { (: <>"/dev/tcp/127.0.0.1/$1"); }

# Prints three even ports that no socket uses, nor the port after each. They lie below the range from
# which the kernel hands ports out, so that no outgoing connection takes one while a broker boots.
free_ports() {
  local used
  used=$(cat /proc/net/tcp /proc/net/tcp6 2>/dev/null || true)
  for port in $(seq 16000 2 24998 | shuf -n 100); do
    [[ $used =~ $(printf ':(%04X|%04X) ' "$port" $((port + 1))) ]] || echo "$port"
  done | sed -n 1,3p | xargs
}

# prepare NAME: builds the load generator of that name as $bench, names a file for its $figures, and
# makes the folder $scratch, which goes away at exit with every process that was started.
prepare() {
  [[ $rounds =~ ^[1-9][0-9]*$ ]] || fail "ROUNDS must be a positive whole number"
  bench=$root/target/$1-bench
  figures=$bench.jsonl
  go build -C "$root/tests/bench/$1" -buildvcs=false -o "$bench" .
  # Not in /tmp, which may be memory, where a sync costs nothing.
  scratch=$(mktemp -d "$bench.XXXXXX")
  trap clean_up EXIT
}

# start_verdict http|amqp|kafka: sets $verdict_addr to where it serves that protocol.
start_verdict() {
  command -v "$verdict" >/dev/null || fail "no $verdict: run 'cargo build --release', or set VERDICT"
  start verdict "$verdict" serve --data "$scratch/verdict" \
    --http 127.0.0.1:0 --amqp 127.0.0.1:0 --kafka 127.0.0.1:0
  await verdict grep -q "$1://" "$scratch/verdict.out"
  verdict_addr=$(sed -n "s|.*$1://\([0-9.:]*\).*|\1|p" "$scratch/verdict.out")
}
