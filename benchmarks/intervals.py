"""Intervals, conditions and the report at the i-vector challenge's size, and the intervals' coverage."""

import numpy as np
from scipy.stats import norm

import dskv
from benchmarks.harness import DSKV, Table, best_time, whole
from dskv.api.inputs import trial_list
from dskv.data.simulation import simulate_challenge, simulate_embeddings
from dskv.metrics.intervals import FIGURES
from dskv.scoring.sources import About, ListedSource

DRAWS = 256


def run(folder):
    return [speed(folder), coverage(folder)]


def speed(folder):
    task = simulate_challenge(dim=200)
    scores = dskv.train(task.dev, "center,length-norm", "plda").score(
        task.enroll, task.test, enroll_map=task.enrolment
    )
    store, durations = folder / "intervals.zarr", folder / "intervals.utt2dur"
    scores.save(store, overwrite=True)
    seconds = np.random.default_rng(0).uniform(1, 60, len(task.test))
    durations.write_text("".join(map("{} {:.2f}\n".format, task.test.ids, seconds)))

    table = Table(f"Intervals: {len(scores):,} synthetic PLDA trials, scoring included")
    plain = table.time("evaluate", best_time(scores.evaluate))
    by = {"by": "test.duration", "metadata": durations}
    table.time("with four conditions", best_time(lambda: scores.evaluate(**by)))
    drawn = table.time("with 1,000 draws", best_time(lambda: scores.evaluate(ci=True), 2))
    table.time("with both", best_time(lambda: scores.evaluate(ci=True, **by), 2, warm=False))
    table.time("dskv metrics --ci, from a store", *whole([*DSKV, "metrics", store, "--ci", "-q"], folder))
    command = [*DSKV, "report", store, "-o", "intervals.html", "--overwrite", "-q"]
    table.time("dskv report, from a store", *whole(command, folder))
    table.note(f"the page takes {(folder / 'intervals.html').stat().st_size / 1000:.0f} kB")
    table.target("seconds for 1,000 draws", drawn, at_most=10)
    table.target("1,000 evaluations / 1,000 draws", 1000 * plain / drawn, at_least=20)
    return table


def coverage(folder):
    table = Table("Share of 95% intervals that hold the truth, on synthetic sets")
    cases = {
        "400 sets of PLDA scores, all pairs of 100 speakers x 6, prior 0.01": embedding_coverage(100, 6, 400),
        "500 sets with strong speaker effects, 80 speakers x 4, prior 0.1": score_coverage(
            folder, 80, 4, 0.1, 500
        ),
    }
    for case, shares in cases.items():
        table.note(case)
        for figure, share in shares.items():
            met = 0.90 <= share <= 0.98
            table.missed += not met
            table.note(f"  {figure:<44}{share:9.3f}    {'met' if met else 'MISSED'} (0.90 to 0.98)")
    return table


def covered(results, truth):
    bounds = np.array([[getattr(result.intervals, figure) for figure in FIGURES] for result in results])
    inside = (bounds[..., 0] <= truth) & (truth <= bounds[..., 1])
    return dict(zip(FIGURES, inside.mean(axis=0).tolist(), strict=True))


def embedding_coverage(speakers, takes, sets):
    """The truth is the mean over four sets of 4,000 speakers."""
    plda = dskv.train(simulate_embeddings(3000, 8, 30, separation=9), "center", "plda")

    def evaluate(speakers, sample, **options):
        return plda.score(simulate_embeddings(speakers, takes, 30, sample, separation=9)).evaluate(**options)

    large = [evaluate(4000, sets + 1 + seed) for seed in range(4)]
    truth = np.mean([[getattr(result, figure) for figure in FIGURES] for result in large], axis=0)
    return covered(
        (evaluate(speakers, 1 + seed, ci=True, draws=DRAWS, seed=seed) for seed in range(sets)), truth
    )


def score_coverage(folder, speakers, takes, prior, sets):
    """The truth follows from the two normal distributions of `speaker_trials`."""
    target, other, odds = norm(3, 2), norm(-3, 2), 1 / prior - 1
    thresholds = np.append(np.linspace(-10, 10, 4001), np.log(odds))
    costs = target.cdf(thresholds) + odds * other.sf(thresholds)
    truth = (
        other.sf(0),
        costs.min(),
        costs[-1],
        other.expect(lambda score: np.logaddexp(0, score)) / np.log(2),
    )

    random, utt2spk = np.random.default_rng(0), write_utt2spk(folder / "utt2spk", speakers, takes)
    _, models, tests, owners = speaker_trials(random, speakers, takes)
    trials = trial_list([f"s{model:03}" for model in models], tests, models == owners)

    def evaluate(seed):
        scores = dskv.Scores(ListedSource(speaker_trials(random, speakers, takes)[0], trials, About("")))
        return scores.evaluate(ci=True, draws=DRAWS, seed=seed, utt2spk=utt2spk, p_target=prior)

    return covered(map(evaluate, range(sets)), np.array(truth))


def speaker_trials(random, speakers, takes):
    """Each speaker's model against everyone's tests. Targets are N(3, 2^2) and the rest N(-3, 2^2)."""
    models, tests = np.indices((speakers, speakers * takes)).reshape(2, -1)
    owners = tests // takes
    ease, appeal = random.standard_normal((2, speakers))
    shared = np.where(models == owners, 3 + np.sqrt(2) * ease[models], -3 + appeal[models] + appeal[owners])
    return shared + np.sqrt(2) * random.standard_normal(len(models)), models, tests, owners


def write_utt2spk(path, speakers, takes):
    path.write_text("".join(f"{test} s{test // takes:03}\n" for test in range(speakers * takes)))
    return path
