# The cron recipes of mlxk(7), against a loopback hub with the real client.

bats_require_minimum_version 1.5.0

setup() {
    set -o pipefail
    cd "$BATS_TEST_TMPDIR"
    export HF_HOME=$PWD/hf no_proxy=127.0.0.1
}

teardown() {
    if [ -n "${hub_pid-}" ]; then kill "$hub_pid"; fi
}

start_hub() {
    mkfifo orders answers
    python -m support.scenes serve <orders >answers 3>&- &
    hub_pid=$!
    exec 7>orders 8<answers
    read -r HF_ENDPOINT <&8
    export HF_ENDPOINT
    unset HF_HUB_OFFLINE
}

# Give the hub an order; its answer is left in $answer.
hub() {
    echo "$*" >&7
    read -r answer <&8
}

cache() { python -m support.scenes cache "$@"; }
fields() { jq -r "[$1] | join(\" \")" | paste -sd, -; }
listed() { mlxk-ls "$@" | fields .data.name; }
weights_of() { echo "$(mlxk-ls "$1" | jq -r .data.path)/model.safetensors"; }

# Rot leaves the file's time alone.
flip() {
    local weights
    weights=$(weights_of "$1")
    touch -r "$weights" before
    printf 'wrong' | dd of="$weights" bs=1 seek=999 conv=notrunc 2>/dev/null
    touch -r before "$weights"
}

# As in cron, the status is the last command's: health gives 1 for what it found.
repair() (
    set +o pipefail
    mlxk-health --all --deep | jq -c 'select(.data.health=="unhealthy")' | mlxk-pull
)

@test "repair refetches the damaged file, silently, and then has nothing to do" {
    start_hub
    hub publish t/bad 1
    cache t/bad:1:0 t/good:2:0
    flip t/bad
    run -0 --separate-stderr repair
    [ "$(fields '.data.name, .data.action' <<<"$output")" = "t/bad repaired" ]
    [ -z "$stderr" ]
    hub downloads
    [ "$answer" = model.safetensors ]
    run -0 repair
    [ -z "$output" ]
}

@test "repair fails loudly while the hub or the disk does, and succeeds afterwards" {
    start_hub
    hub publish t/m 1
    cache t/m:1:0
    flip t/m
    for trouble in 403:access_denied 429:network_error 503:network_error corrupt:network_error; do
        hub spoil-weights "${trouble%:*}"
        run -1 --separate-stderr repair
        [ "$(jq -r .error.type <<<"$output")" = "${trouble#*:}" ]
        [ "${#stderr_lines[@]}" = 1 ]
        hub recover
    done
    hub outgrow-disk
    run -1 --separate-stderr repair
    [ "$(jq -r .error.type <<<"$output")" = insufficient_disk ]
    hub recover
    hub spoil-weights drop 1
    run -0 repair
    mlxk-health --all --deep
}

@test "repair finishes a download that was killed, and prune clears up" {
    start_hub
    hub publish t/m 1
    hub spoil-weights stall 1
    mlxk-pull t/m 3>&- &
    hub await-stall
    kill -KILL $!
    wait $! || true
    run -0 repair
    mlxk-health --deep t/m
    [ "$(mlxk-ls | fields '.data.refs[]')" = main ]
    mlxk-ls >models.lock
    mlxk-prune --force --keep models.lock | grep partial_download
    [ -z "$(find hf -name '*.incomplete')" ]
}

@test "models unused for 30 days go, unless they are kept" {
    cache t/kept:1:40
    mlxk-ls >models.lock
    cache t/old:2:31 t/recent:3:29
    mlxk-ls --unused 30d | mlxk-rm --force --keep models.lock
    [ "$(listed)" = t/kept,t/recent ]
}

@test "the least recently used models go until the cache is under budget" {
    cache t/kept:1:40
    mlxk-ls >models.lock
    cache t/a:2:10 t/b:3:30 t/c:4:20
    mlxk-ls --over-budget 200G --keep models.lock | mlxk-rm --force
    [ "$(listed)" = t/a,t/b,t/c,t/kept ]
    mlxk-ls --over-budget 10k --keep models.lock | mlxk-rm --force
    [ "$(listed)" = t/a,t/kept ]
}

@test "a dry run says what is outdated, and how many bytes" {
    start_hub
    cache t/behind:1:0 t/latest:2:0
    hub publish t/behind 3
    hub publish t/latest 2
    mlxk-ls >before
    mlxk-ls | mlxk-pull --update --dry-run >plan
    bytes=$(($(wc -c <"$(weights_of t/behind)")))
    [ "$(fields '.data.action, .data.download_bytes' <plan)" = "updated $bytes,unchanged 0" ]
    mlxk-ls | cmp - before
}

@test "a lock file gives another machine the same commits" {
    start_hub
    cache t/a:1:0 t/b:2:0
    hub publish t/a 1
    hub publish t/b 2
    mlxk-ls >models.lock
    hub publish t/a 3
    export HF_HOME=$PWD/another
    mlxk-pull <models.lock
    same='.data.name, .data.hash, .data.refs[]'
    [ "$(mlxk-ls | fields "$same")" = "$(fields "$same" <models.lock)" ]
    mlxk-health --all --deep
}

@test "prune takes superseded revisions, but none of a kept model" {
    cache t/kept:1:9
    mlxk-ls >models.lock
    cache t/kept:2:0 t/other:1:9 t/other:2:0
    mlxk-prune --force --keep models.lock
    [ "$(listed --revisions)" = t/kept,t/kept,t/other ]
    mlxk-ls --revisions | mlxk-health --deep
}
