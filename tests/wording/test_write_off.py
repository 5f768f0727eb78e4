"""What a preview says of `write_off`."""

from plan.test_write_off import DATA, DB, REFUSALS, RETURNS, Site, come_back, listing
from support import wording


def shown(site):
    return "\n".join(
        filter(None, (wording.shown(report, subject) for subject, report in site.preview().reports.items()))
    )


def test_write_off():
    examples = {f"Refused: {title}": shown(site()) for title, (site, *_) in REFUSALS.items()}
    examples["A node with a pod and a volume"] = shown(
        listing("gpu01", Site().having(pods=(DB,), volumes=(DATA,)).kill())
    )
    examples["A Node with a finalizer"] = shown(listing("gpu01", Site().kill(finalizers=("example.com/keep",))))
    for title in ("its volume is still there", "its volume was deleted", "its loss is allowed"):
        examples[f"It comes back: {title}"] = shown(come_back(*RETURNS[title][:-1]))
    wording.check("write_off", examples)
