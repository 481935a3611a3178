#!/bin/bash
# Checks a suite or a dump as a Slurm array. The first argument is a folder that every node can write, and the
# others go to `opcheck check`. Any --array range and any --ntasks will do: each task is one shard.
#
#   job=$(sbatch --parsable shards.sbatch runs --input cases/full --backend onednn)
#   sbatch --wait --dependency="afterany:$job" --wrap "opcheck merge runs/$job --baseline baseline.json"
#
#SBATCH --job-name=opcheck
#SBATCH --array=1-8
#SBATCH --cpus-per-task=4
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

# A requeued task keeps this folder and so its journal. The next night's job gets a new one.
folder="${1:?name a folder for the reports}/$SLURM_ARRAY_JOB_ID"
shift

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" "${OPCHECK:-opcheck}" check "$@" \
  --shard auto --threads "$SLURM_CPUS_PER_TASK" \
  --json "$folder/shard-{shard}.json" --resume "$folder/journal-{shard}.jsonl"
status=$?

# 1 and 3 are findings, which the merge weighs. The task itself has done its work.
[ "$status" = 1 ] || [ "$status" = 3 ] || exit "$status"
