"""Kaldi's i-vector recipe with a diagonal UBM, as shell scripts that use every core.

They run in a folder where `train.N.ark` and `test.N.ark` hold each job's share of the features.
"""

import os

JOBS = len(os.sched_getaffinity(0))
POSTERIORS = "gmm-global-get-post --n=20 --min-post=0.025 final.dubm"


def shell(script):
    """Each job has one BLAS thread, and `each COMMAND` runs one job a core with its number in $job."""
    each = f"""each() {{ pids=; for job in $(seq {JOBS}); do eval "$1" & pids="$pids $!"; done
        for pid in $pids; do wait $pid; done; }}"""
    return ["bash", "-c", f"set -eo pipefail; export OPENBLAS_NUM_THREADS=1\n{each}\n{script}"]


def train_ubm(components, first_iterations, later_iterations):
    """The first iterations grow the mixture, on threads. The later ones keep 30 components a frame."""
    later = f"""
        each 'gmm-gselect --n=30 final.dubm ark:train.$job.ark ark:gselect.$job'
        for _ in $(seq {later_iterations}); do
            each 'gmm-global-acc-stats --gselect=ark:gselect.$job final.dubm ark:train.$job.ark gmm.$job.acc'
            gmm-global-est final.dubm 'gmm-global-sum-accs - gmm.*.acc|' final.dubm
        done"""
    return shell(f"""
        gmm-global-init-from-feats --num-threads={JOBS} --num-frames=500000 --num-iters={first_iterations} \\
            --num-gauss={components} --num-gauss-init={components // 2} 'ark:cat train.*.ark|' final.dubm
        {later if later_iterations else ""}""")


def train_matrix(dim, iterations, update_variances):
    """Kaldi's recipes also re-estimate full covariances here, which takes longer."""
    options = f"--compute-auxf=false --update-variances={str(update_variances).lower()}"
    return shell(f"""
        ivector-extractor-init --ivector-dim={dim} --use-weights=false \\
            'gmm-global-to-fgmm final.dubm -|' final.ie
        each '{POSTERIORS} ark:train.$job.ark ark:post.$job'
        for _ in $(seq {iterations}); do
            each 'ivector-extractor-acc-stats {options} final.ie ark:train.$job.ark ark:post.$job ie.$job.acc'
            ivector-extractor-est --num-threads={JOBS} final.ie \\
                'ivector-extractor-sum-accs ie.*.acc -|' final.ie
        done""")


def extract(name):
    return shell(f"""
        each '{POSTERIORS} ark:{name}.$job.ark ark:- |
            ivector-extract final.ie ark:{name}.$job.ark ark:- ark:ivectors.$job.ark'
        cat ivectors.*.ark > {name}-ivectors.ark""")


def features(name):
    """From `NAME.scp`, a list of 16 kHz WAV files, as Kaldi's speaker-recognition recipes make them."""
    return shell(f"""
        split -n r/{JOBS} --numeric-suffixes=1 -a {len(str(JOBS))} {name}.scp part.
        job=0; for part in part.*; do job=$((job + 1)); mv $part {name}.$job.scp; done
        each 'compute-mfcc-feats --num-ceps=20 --num-mel-bins=30 scp:{name}.$job.scp ark:mfcc.$job
            compute-vad --vad-energy-threshold=5.5 --vad-energy-mean-scale=0.5 ark:mfcc.$job ark:vad.$job
            add-deltas ark:mfcc.$job ark:- |
            apply-cmvn-sliding --norm-vars=false --center=true --cmn-window=300 ark:- ark:- |
            select-voiced-frames ark:- ark:vad.$job ark:{name}.$job.ark'""")
