"""The verdict as MLflow shows it. The mirror lies below this package, so its callers pass it in."""

from sweeper.record.snapshot import Snapshot
from sweeper.text import wording
from sweeper.tracking.description import Headline


def headline(snapshot: Snapshot) -> Headline:
    # Imported only now, so that a sweep does not wait for SciPy and pandas in order to start.
    from sweeper.verdict.verdict import compare

    found = compare(snapshot)
    scores = {
        row["contestant"]: f"It scores {wording.level(row['mean'], found.metric)} on "
        f"{found.label} ({wording.counted(row['seeds'] + row['diverged'], 'seed')})."
        for row in found.arms.to_dict("records")
        if row["seeds"]
    }
    return Headline(found.sentences, found.warnings, scores)
