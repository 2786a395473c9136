# Whatever jq makes of mlxk-ls, mlxk-health gives the same verdicts.

bats_require_minimum_version 1.5.0

setup_file() {
    export HF_HOME=$BATS_FILE_TMPDIR/hf
    python -m support.scenes cache t/damaged:1:0 t/whole:2:0
    : >"$(mlxk-ls damaged | jq -r .data.path)/model.safetensors"
    mlxk-ls | mlxk-health >"$BATS_FILE_TMPDIR/verdicts" || true
}

through_jq() { mlxk-ls | jq "$@" | mlxk-health; }

same_verdicts() {
    run -1 through_jq "$@"
    [ "$output" = "$(cat "$BATS_FILE_TMPDIR/verdicts")" ]
    [ "$(jq -r .data.health <<<"$output" | paste -sd, -)" = unhealthy,healthy ]
}

@test "jq" { same_verdicts; }
@test "jq -c ." { same_verdicts -c .; }
@test "jq .data" { same_verdicts .data; }
@test "jq .data.name" { same_verdicts .data.name; }
@test "jq -r .data.name" { same_verdicts -r .data.name; }
@test "jq -s ." { same_verdicts -s .; }

@test "a filter that selects nothing checks nothing" {
    run -0 through_jq 'select(false)'
    [ -z "$output" ]
}

@test "the real models are healthy" {
    export HF_HOME=$REAL_HF_HOME
    run -0 through_jq
    [ "${#lines[@]}" -ge 6 ]
}
