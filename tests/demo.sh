#!/usr/bin/env bash
# `make demo`: the headline pipelines. The two models, about 420 MB, go into your own cache.
set -euo pipefail
data=$(cd "$(dirname "$0")/data" && pwd)
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
cd "$folder"
cp "$data/meeting.wav" audio.wav
echo 'What is the capital of France?' >notes.txt

# Pinned commits, so that the demo does not depend on where the hub's `main` points.
grep -e SmolLM2-135M -e whisper-tiny "$data/models.lock" >models.lock

while read -r pipeline <&3; do
    printf '\n$ %s\n' "$pipeline"
    eval "$pipeline"
done 3<<'END'
mlxk-pull < models.lock
mlxk-ls | jq | mlxk-health
cat notes.txt | mlxk-gen HuggingFaceTB/SmolLM2-135M-Instruct
mlxk-transcribe -m openai/whisper-tiny < audio.wav | mlxk-gen HuggingFaceTB/SmolLM2-135M-Instruct 'Summarise' --text
END
