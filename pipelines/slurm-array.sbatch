#!/bin/bash
# sbatch pipelines/slurm-array.sbatch SOURCE OUT [options]
#
# Each array task takes a share of the job, and the last to finish writes the manifest.
# If some fail or run out of time, submit it again, with any array size.
#SBATCH --job-name=augpipe
#SBATCH --array=0-7
#SBATCH --gpus=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=2:00:00
#SBATCH --requeue

exec augpipe materialize "$@"
