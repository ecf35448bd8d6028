#!/usr/bin/env bash
# The table of baselines in docs/results.md:  benchmarks/baselines.sh OUTPUT data=voc data.root=VOC2007
#
# Every loss gets four trials, on a quarter of the training images: two values of its main setting, at two
# learning rates. The best by unseen mAP at 64 bits is then trained with three seeds. Finished steps are kept.
set -euo pipefail
out=$1
shift
quiet=(trainer.enable_progress_bar=false logger=none)
settings=(
    "csq quantisation_weight=1e-4,0.1" "hyp2 margin=0.0,0.15" "orthohash scale=4,8"
    "greedyhash quantisation_weight=0.01,0.1" "dpsh quantisation_weight=0.01,0.1" "hashnet scale=5,10"
    "dsh quantisation_weight=0.001,0.01" "dtsh margin=0.1,0.5" "dch gamma=5,20"
)

sweep() { # A folder, the options of both steps up to --, and then those of training.
    local folder=$out/$1 both=()
    shift
    while [ "$1" != -- ]; do both+=("$1") && shift; done
    shift
    [ -e "$folder/done" ] && return
    retrieval-train -m "${both[@]}" "${quiet[@]}" "$@" output="$folder/models"
    retrieval-evaluate "${both[@]}" task.examples=0 trained="$folder/models" output="$folder/scores"
    touch "$folder/done"
}

for line in "${settings[@]}"; do
    read -r model setting <<<"$line"
    sweep "tuning/$model" "$@" tune=true -- model="$model" "model.loss.$setting" \
        model.fit.learning_rate=5e-4,2e-3 "model.shorter_bits=[]"
    best=$(python -c '
import json, pathlib, sys
runs = [json.loads(path.read_text()) for path in sorted(pathlib.Path(sys.argv[1]).rglob("metrics.json"))]
best = max(runs, key=lambda run: run["hamming"]["64"]["unseen"]["map"])["settings"]
print("model.loss.%s=%s" % (sys.argv[2], best["loss"][sys.argv[2]]), "model.fit.learning_rate=%s" % best["fit"]["learning_rate"])
' "$out/tuning/$model" "${setting%%=*}")
    echo "Chosen for $model: $best"
    sweep "final/$model" "$@" -- model="$model" $best seed=0,1,2
done
sweep final/others "$@" -- model="${OTHERS:-default,classifier,itq}" seed=0,1,2
for protocol in seen unseen; do
    retrieval compare "$out/final" --protocol $protocol --out "$out/$protocol.md"
done
