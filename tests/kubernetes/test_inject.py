"""`holdpoint inject` takes manifests as people save them, and only adds to them."""

import json
from pathlib import Path

import pytest
import yaml

from conftest import container, holdpoint, pod, refusal, workload

SAVED = Path(__file__).with_name("manifests.yaml").read_text()


def changed_lines(before, after):
    """Those of `before` that are not in `after`, in the same order."""
    rest, changed = after.splitlines(), []
    for line in before.splitlines():
        if line in rest:
            rest = rest[rest.index(line) + 1 :]
        else:
            changed.append(line.strip())
    return changed


def documents(text):
    return [it for it in yaml.safe_load_all(text) if it]


def as_list(items):
    return {"apiVersion": "v1", "kind": "List", "items": items}


@pytest.fixture(scope="module")
def injected(guarded):
    return guarded.inject(SAVED)


def test_comments_order_and_spelling_stay(guarded, injected):
    assert changed_lines(SAVED, injected) == [
        "labels: *labels",
        "terminationGracePeriodSeconds: 5 # It has nothing to save.",
        "volumeMounts: []",
        "volumes: [{ name: holdpoint-ledger, persistentVolumeClaim: { claimName: nightly } }]",
        "- { name: agent, image: agent, securityContext: { allowPrivilegeEscalation: false,"
        " capabilities: { drop: [ALL] } } }",
    ]
    comments = [line[line.index("#") :] for line in SAVED.splitlines() if "#" in line]
    assert [line[line.index("#") :] for line in injected.splitlines() if "#" in line] == comments
    before, after = documents(SAVED), documents(injected)
    assert after[0] == before[0]
    assert after[1]["spec"]["selector"] == before[1]["spec"]["selector"]
    guarded.namespace.kubectl("create", "--dry-run=server", "-f", "-", stdin=injected)


def test_a_second_run_changes_nothing(guarded, injected):
    assert guarded.inject(injected) == injected


def test_windows_line_ends_stay_and_a_byte_order_mark_goes(guarded, injected, tmp_path):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "saved.yaml").write_text(SAVED, encoding=encoding, newline="\r\n")
        assert guarded.inject("", tmp_path / "saved.yaml") == injected.replace("\n", "\r\n")
    assert guarded.inject("\ufeff" + SAVED.replace("\n", "\r")) == injected


FORMS = {
    "list": lambda items: yaml.safe_dump(as_list(items)),
    "flow style": lambda items: yaml.safe_dump(as_list(items), default_flow_style=True),
    "mixed style": lambda items: yaml.safe_dump_all(items, default_flow_style=None),
    "wide indents": lambda items: yaml.safe_dump_all(items, indent=6, width=20),
    "markers": lambda items: yaml.safe_dump_all(items, explicit_start=True, explicit_end=True),
    "quoted": lambda items: yaml.safe_dump_all(items, default_style='"'),
    "block scalars": lambda items: yaml.safe_dump_all(items, default_style="|"),
    "no last line end": lambda items: yaml.safe_dump_all(items).rstrip(),
    "json": lambda items: json.dumps(as_list(items)),
    "json with tabs": lambda items: json.dumps(as_list(items), indent="\t"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_spelling_gives_the_same_objects(guarded, injected, form):
    text = guarded.inject(FORMS[form](documents(SAVED)))
    read = [json.loads(text)] if form.startswith("json") else documents(text)
    assert read[0].get("items", read) == documents(injected)


def test_a_long_grace_period_stays_however_it_is_spelled(guarded):
    injected = json.loads(guarded.inject(pod(terminationGracePeriodSeconds=600.0)))
    assert injected["spec"]["terminationGracePeriodSeconds"] == 600


def test_labelled_leaves_other_pods_alone(guarded):
    other = workload("DaemonSet", {**pod(hostNetwork=True), "metadata": {"labels": {}}})
    assert "DaemonSet/agent: hostNetwork" in refusal(guarded.inject, as_list([other, pod()]))
    first, second = json.loads(guarded.inject(as_list([other, pod()]), "--labelled"))["items"]
    assert (first, second) == (other, json.loads(guarded.inject(pod())))


ELSEWHERE = {"name": "agent", "namespace": "elsewhere"}
BAD = {
    "empty": ("# nothing\n", "has no pod"),
    "not YAML": ("kind: Pod\n  spec: [\n", "line 2"),
    "a key twice": ("kind: Pod\nkind: Job\n", "duplicate"),
    "text": ("hello\n", "not a mapping"),
    "values": ("replicas: 1\n", "no Kubernetes object"),
    "no containers": (workload("Job", pod(containers=[])), "Job/agent: it has no containers"),
    "env as a mapping": (pod(containers=[container(env={"A": "b"})]), "`env` is not a list"),
    "another namespace": ({**pod(), "metadata": ELSEWHERE}, "namespace `elsewhere`"),
    "another release": (
        {**pod(), "metadata": {"labels": {"holdpoint/sidecar": "other"}}},
        "another release",
    ),
    "a number as text": (pod(terminationGracePeriodSeconds="600"), "is not a number"),
    "too many": (as_list([{"kind": "Pod"}] * 5001), "over 5000 objects"),
    "an unknown kind": ({"kind": "Fleet", "spec": {"pods": [pod()]}}, "does not know"),
}


@pytest.mark.parametrize(("manifest", "why"), BAD.values(), ids=BAD)
def test_bad_input_is_named(guarded, manifest, why):
    said = refusal(guarded.inject, manifest)
    assert said.startswith("exit 2")
    assert why in said


def test_a_release_without_a_sidecar_is_named():
    saved = Path(__file__).with_name("manifests.yaml")
    assert "describes no sidecar" in refusal(holdpoint, "inject", "--release", saved, saved)
