# Whole jobs, each in one pipeline, with real models on a shared server.

bats_require_minimum_version 1.5.0

M=HuggingFaceTB/SmolLM2-135M-Instruct
E=sentence-transformers/all-MiniLM-L6-v2
VLM=HuggingFaceTB/SmolVLM-256M-Instruct
DATA=$BATS_TEST_DIRNAME/../data

setup() {
    set -o pipefail
    export HF_HOME=$REAL_HF_HOME MLXK_SERVER=$REAL_SERVER
    cd "$BATS_TEST_TMPDIR"
    cp -R "$DATA/examples/papers" .
}

index() { mlxk-split papers "$@" | mlxk-embed $E --resume index.jsonl; }

@test "a spreadsheet is labelled" {
    printf '\357\273\277March\r\n\r\nid;body\r\n007;"A billing error;\r\nI paid twice"\r\n8;=A1\r\n' >tickets.csv
    mlxk-gen $M --input csv --template 'Topic of: {body}' --choices billing,bug,other <tickets.csv |
        mlxk-fmt --csv >labelled.csv
    run -0 cat labelled.csv
    [ "${lines[0]}" = id,body,answer,probability,error ]
    [ "${lines[1]}" = '007,"A billing error;' ]
    [[ ${lines[2]} =~ ^'I paid twice",billing,0.'[0-9]+,$ ]] || false
    [[ ${lines[3]} =~ ^"8,'=A1,"(billing|bug|other),0\.[0-9]+,$ ]] || false
}

@test "a folder is indexed, and answers a question" {
    index >/dev/null
    mlxk-rank 'what limits decoding?' --top 5 <index.jsonl |
        mlxk-gen $M --join 'What limits decoding? Name the files.' --max-tokens 24 >answer.json
    [ "$(jq -c .data.input.ids answer.json)" = '["papers/decoding.md#1","papers/garden.md#1"]' ]
    # A model this small may quote either passage.
    jq -r .data.text answer.json | grep -qiE 'bandwidth|tomatoes|papers/'
}

@test "indexing again embeds only what changed, and leaves nothing stale" {
    printf 'Owls hunt at night.\n\nBees make honey.\n\nFrogs eat flies.\n' >papers/zoo.md
    index --tokens 8 >/dev/null
    printf 'Cats chase mice.\n\n\n\nOwls hunt at night.\n' >papers/zoo.md
    rm papers/garden.md
    [ "$(index --tokens 8 | jq -r .data.text)" = 'Cats chase mice.' ]
    mlxk-rank bees <index.jsonl | jq -c '.data | [.id, .input.line, .text]' | sort >found
    mlxk-split papers --tokens 8 | jq -c '.data | [.id, .line, .text]' | sort | diff - found
}

@test "a PDF is summarised page by page, and the summaries are merged" {
    python -c 'from support.documents import pdf
open("report.pdf", "wb").write(pdf("Sales rose in May.", "Costs fell in June."))'
    mlxk-split --model $M report.pdf | mlxk-gen $M Summarise --max-tokens 12 | tee parts.jsonl |
        mlxk-gen $M --join 'Merge these summaries' --max-tokens 16 >merged.json
    [ "$(jq -r .data.input.page parts.jsonl | paste -sd, -)" = 1,2 ]
    [ "$(jq -c .data.input.ids merged.json)" = '["report.pdf#1","report.pdf#2"]' ]
    jq -r .data.text merged.json | grep -qiE 'sales|costs'
}

@test "an unreadable document leaves the question without an answer" {
    echo damaged >papers/scan.pdf
    ask() { mlxk-split papers | mlxk-gen $M --join 'Summarise' 2>/dev/null; }
    run -1 --separate-stderr ask
    [ "$(jq -r .status <<<"$output" | sort -u)" = error ]
}

@test "photos are captioned" {
    mkdir photos
    python -c 'from PIL import Image; Image.new("RGB", (64, 64), "red").save("photos/a b.jpg")'
    find photos -name '*.jpg' |
        mlxk-gen $VLM Caption --input files --no-tiling --max-tokens 12 >captions.jsonl
    [ "$(jq -r .data.id captions.jsonl)" = 'photos/a b.jpg' ]
    jq -r .data.text captions.jsonl | grep -qi red
}

@test "talks get their subtitles and their text beside them" {
    mkdir talks
    python -c 'import sys, numpy; from support import sound
samples = numpy.frombuffer(open(sys.argv[1], "rb").read().partition(b"data")[2][4:], "int16")
sound.encode("talks/monday.mp4", samples, "aac", video=True)' "$DATA/meeting.wav"
    find talks -name '*.mp4' |
        mlxk-transcribe -m openai/whisper-tiny --input files --format srt,txt --beside >talks.jsonl
    grep -q Friday talks/monday.txt
    mlxk-fmt --srt <talks.jsonl | diff - talks/monday.srt
    grep -q -e ' --> ' talks/monday.srt
}
