#!/usr/bin/env bash
# Builds the image, then runs ridge from data to report inside it, as the image's own user.
#
# [BASE=IMAGE] [ENGINE=docker|buildah] deploy/image.sh [FLAGS FOR THE BUILD]
#
# The run downloads the judge's weights, as a new container would.
set -euo pipefail
cd "$(dirname "$0")/.."

tag=localhost/voxelsight:check
if [ -z "${ENGINE:-}" ]; then
    if docker info >/dev/null 2>&1; then ENGINE=docker; else ENGINE=buildah; fi
fi
if ! command -v "$ENGINE" >/dev/null; then
    echo "No Docker engine answers, and $ENGINE is not installed. Start or install one." >&2
    exit 1
fi

"$ENGINE" build --tag "$tag" ${BASE:+--build-arg "BASE=$BASE"} "$@" .

check=$(cat <<'INSIDE'
if [ "$(id -u)" = 0 ]; then
    echo "The image runs as root." >&2
    exit 1
fi
trap 'voxelsight stop' EXIT
voxelsight demo --method ridge --out out
python -m voxelsight_worker.health
python -c '
import json, sys
verdict = json.load(open("out/report.json"))["methods"]["ridge"]["verdict"]
sys.exit(None if verdict.startswith("above") else f"The verdict on ridge is: {verdict}.")'
echo "Ridge ran end to end as $(id -un)."
INSIDE
)

if [ "$ENGINE" = buildah ]; then
    container=$(buildah from --pull-never "$tag")
    trap 'buildah rm "$container" >/dev/null' EXIT
    buildah run "$container" -- sh -ec "$check"
else
    "$ENGINE" run --rm --init --entrypoint sh "$tag" -ec "$check"
fi
