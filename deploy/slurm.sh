#!/usr/bin/env bash
#SBATCH --job-name=voxelsight
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=12:00:00
#SBATCH --signal=B:TERM@120
#
# sbatch deploy/slurm.sh responses.npy --images images.zip --trials trials.csv --out out
#
# Takes the arguments of `voxelsight run`. If the time runs out, submit the same line again and it
# resumes. The node needs no internet. On the login node, first run:
# voxelsight weights pull resnet18 resnet50 dinov2 biggan
set -euo pipefail

export VOXELSIGHT_HOME="${VOXELSIGHT_HOME:-$PWD/voxelsight-home}"
export VOXELSIGHT_OFFLINE=1

# The home stays on the shared file system, so nothing has to be copied back before a kill. One job
# at a time has it: a second would borrow the first one's service and GPU, and stop it at its end.
(umask 077 && mkdir -p "$VOXELSIGHT_HOME")
exec 9>>"$VOXELSIGHT_HOME/slurm.lock"
flock --nonblock --conflict-exit-code 75 9 || if [ $? = 75 ]; then
    echo "Another job is using $VOXELSIGHT_HOME. Submit this one when that has ended," \
        "or give it a VOXELSIGHT_HOME of its own." >&2
    exit 1
fi

voxelsight run "$@" &
run=$!
# On Slurm's warning, or at the end, let running jobs save a checkpoint.
trap 'kill "$run" 2>/dev/null || true; voxelsight stop' EXIT
trap 'exit 143' TERM
wait "$run"
