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

voxelsight run "$@" &
run=$!
# On Slurm's warning, or at the end, let running jobs save a checkpoint.
trap 'kill "$run" 2>/dev/null || true; voxelsight stop' EXIT
trap 'exit 143' TERM
wait "$run"
