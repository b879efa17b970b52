"""The three ways to a sidecar, and what they refuse."""

import json
import shutil

import pytest
import yaml

from cluster import CHART, RELEASE, Namespace, render, run
from conftest import LEDGER, SAFE, Guarded, container, holdpoint, pod, refusal, workload
from harness.process import eventually

RECREATE = {"type": "Recreate"}
CLAIM = {
    "metadata": {"name": "holdpoint-ledger"},
    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
}
BUSY = pod(
    initContainers=[container("setup"), container("helper", restartPolicy="Always")],
    containers=[
        container(env=[{"name": "PIP_CERT", "value": "/own.pem"}, {"name": "A", "value": "no"}]),
        container("browser", volumeMounts=[{"name": "work", "mountPath": "/work"}]),
    ],
    volumes=[{"name": "work", "emptyDir": {}}, LEDGER],
    imagePullSecrets=[{"name": "own"}],
    terminationGracePeriodSeconds=600,
)
GOOD = {
    "pod": pod(),
    "busy pod": BUSY,
    "deployment": workload("Deployment", BUSY, strategy=RECREATE),
    "stateful set": workload(
        "StatefulSet", pod(volumes=None), replicas=3, volumeClaimTemplates=[CLAIM]
    ),
    "job": workload("Job"),
    "cron job": workload("CronJob", concurrencyPolicy="Forbid"),
}


def by_template(guarded, manifest, folder):
    shutil.copytree(CHART, folder / "charts/holdpoint")
    chart = {"apiVersion": "v2", "name": "agent", "version": "1.0.0"}
    chart["dependencies"] = [{"name": "holdpoint", "version": "*"}]
    (folder / "Chart.yaml").write_text(json.dumps(chart))
    (folder / "values.yaml").write_text(json.dumps({"holdpoint": guarded.values}))
    (folder / "agent.yaml").write_text(yaml.safe_dump(manifest))
    (folder / "templates").mkdir()
    (folder / "templates/agent.yaml").write_text(
        '{{ include "holdpoint.inject" (list .Subcharts.holdpoint (.Files.Get "agent.yaml")) }}'
    )
    return guarded.namespace.helm("template", RELEASE, folder, "-s", "templates/agent.yaml")


def template_of(manifest):
    spec = manifest["spec"].get("jobTemplate", manifest)["spec"]
    return spec.get("template", manifest)


def without_label(manifest):
    bare = json.loads(json.dumps(manifest))
    del template_of(bare)["metadata"]["labels"]["holdpoint/sidecar"]
    return bare


@pytest.mark.parametrize("manifest", GOOD.values(), ids=GOOD)
def test_the_template_the_policy_and_inject_give_the_same_pod(guarded, manifest, tmp_path):
    def as_pod(text):
        template = template_of(yaml.safe_load(text))
        spec = {**template["spec"], "automountServiceAccountToken": False}
        if manifest["kind"] == "StatefulSet":
            spec["volumes"] = [*(spec["volumes"] or []), LEDGER]
        metadata = {"name": "agent", "labels": template["metadata"]["labels"]}
        return {**pod(), "metadata": metadata, "spec": spec}

    injected = guarded.inject(without_label(manifest))
    templated = by_template(guarded, without_label(manifest), tmp_path)
    by_policy = guarded.namespace.admit(as_pod(json.dumps(manifest)))

    # Where no policy can make up for what they left out.
    elsewhere = Namespace.create()
    for text in (injected, templated):
        stored = elsewhere.admit(as_pod(text))
        assert stored["spec"] == by_policy["spec"]
        assert stored["metadata"]["labels"] == by_policy["metadata"]["labels"]
        guarded.namespace.admit(text)
    assert guarded.namespace.admit(as_pod(injected))["spec"] == by_policy["spec"]


def test_the_sidecar_starts_first_and_alone_has_the_secrets(guarded):
    spec = guarded.namespace.admit(BUSY)["spec"]
    capture, gate, *own = spec["initContainers"] + spec["containers"]
    assert [it["name"] for it in own] == ["setup", "helper", "agent", "browser"]
    assert (capture["args"][0], capture.get("restartPolicy")) == ("capture", None)
    assert (gate["args"], gate["restartPolicy"]) == (["serve"], "Always")
    assert gate["startupProbe"]["httpGet"]["path"] == "/readyz"
    assert "/etc/holdpoint/secrets/stripe" in [it["mountPath"] for it in gate["volumeMounts"]]
    for agent in own:
        ours = [it for it in agent["volumeMounts"] if it["name"].startswith("holdpoint")]
        assert ours == [
            {"name": "holdpoint-ca", "mountPath": "/run/holdpoint/ca", "readOnly": True}
        ]
        assert {"name": "SSL_CERT_FILE", "value": "/run/holdpoint/ca/ca.pem"} in agent["env"]
    assert [it["value"] for it in own[2]["env"] if it["name"] == "PIP_CERT"] == ["/own.pem"]
    assert spec["terminationGracePeriodSeconds"] == 600
    assert guarded.namespace.admit(pod())["spec"]["terminationGracePeriodSeconds"] == 120


def test_controllers_make_guarded_pods_with_a_ledger_each(guarded):
    manifest = json.loads(json.dumps(GOOD["stateful set"]))
    manifest["spec"]["podManagementPolicy"] = "Parallel"
    guarded.namespace.apply(manifest)

    def made():
        pods = guarded.namespace.get("pods", "-l", "app=agent")["items"]
        return len(pods) == 3 and pods

    claims = set()
    for it in eventually(made, "three pods"):
        assert it["spec"]["initContainers"][1]["name"] == "holdpoint"
        (ledger,) = (v for v in it["spec"]["volumes"] if v["name"] == "holdpoint-ledger")
        claims.add(ledger["persistentVolumeClaim"]["claimName"])
    assert len(claims) == 3
    guarded.namespace.kubectl("delete", "statefulset", "agent")


def test_only_the_capture_step_is_outside_the_restricted_level(guarded):
    security = {"fsGroup": 1, "runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    injected = json.loads(guarded.inject(pod(securityContext=security)))
    restricted = Namespace.create("restricted")
    assert "holdpoint-capture" in refusal(restricted.admit, injected)
    del injected["spec"]["initContainers"][0]
    restricted.admit(injected)


def secured(**changes):
    return {"securityContext": {k: v for k, v in (SAFE | changes).items() if v is not None}}


def mounting(name, **more):
    return {"volumeMounts": [{"name": name, "mountPath": "/mnt", **more}]}


def adding(capability):
    return secured(capabilities={"drop": ["ALL"], "add": [capability]})


SECRET_KEY = {"secretKeyRef": {"name": "stripe", "key": "token"}}
BAD_CONTAINERS = {
    "the gate's user": (secured(runAsUser=8470), "runs as user 8470"),
    "the image's user": (secured(runAsUser=None), "must set runAsUser"),
    "privileged": (secured(privileged=True, allowPrivilegeEscalation=None), "is privileged"),
    "setuid programs": (secured(allowPrivilegeEscalation=None), "must set allowPrivilegeEsc"),
    "default capabilities": (secured(capabilities=None), "must set capabilities.drop"),
    "NET_ADMIN": (adding("NET_ADMIN"), "adds a capability"),
    "cap_net_raw": (adding("cap_net_raw"), "adds a capability"),
    "no context": ({"securityContext": None}, "must set runAsUser"),
    "the ledger": (mounting("holdpoint-ledger", readOnly=True), "mounts a volume"),
    "the rules": (mounting("holdpoint-config"), "mounts a volume"),
    "a writable authority": (mounting("holdpoint-ca"), "mounts a volume"),
    "a secret's key": ({"env": [{"name": "A", "valueFrom": SECRET_KEY}]}, "reads a Secret"),
    "a whole secret": ({"envFrom": [{"secretRef": {"name": "search"}}]}, "reads a Secret"),
}


@pytest.fixture(scope="module")
def running_pod(guarded):
    return guarded.namespace.apply({**pod(), "metadata": pod()["metadata"] | {"name": "running"}})


def debug(guarded, ephemeral):
    patch = json.dumps({"spec": {"ephemeralContainers": [ephemeral]}})
    options = ["--subresource=ephemeralcontainers", "--dry-run=server"]
    guarded.namespace.kubectl("patch", "pod", "running", "-p", patch, *options)


def assert_refused_alike(guarded, manifest, why):
    assert why in refusal(guarded.namespace.admit, manifest)
    said = refusal(guarded.inject, manifest)
    assert said.startswith("exit 1")
    assert why in said


@pytest.mark.usefixtures("running_pod")
@pytest.mark.parametrize(("changes", "why"), BAD_CONTAINERS.values(), ids=BAD_CONTAINERS)
def test_a_container_that_could_get_around_the_sidecar_is_refused(guarded, changes, why):
    bad, why = container("bad", **changes), f"container bad {why}"
    assert_refused_alike(guarded, pod(containers=[container(), bad]), why)
    assert_refused_alike(guarded, pod(initContainers=[bad]), why)
    assert why in refusal(debug, guarded, bad)


def with_volume(**source):
    return pod(volumes=[LEDGER, {"name": "extra", **source}])


BAD_PODS = {
    **{
        key: (pod(**{key: True}), f"{key} would let")
        for key in ("hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace")
    },
    "the gate's user": (
        pod(
            securityContext={"fsGroup": 1, "runAsUser": 8470},
            containers=[container(**secured(runAsUser=None))],
        ),
        "runs as user 8470",
    ),
    "host path": (with_volume(hostPath={"path": "/run"}), "volume extra is a hostPath"),
    "secret": (with_volume(secret={"secretName": "stripe"}), "volume extra holds a Secret"),
    "projected secret": (
        with_volume(projected={"sources": [{"secret": {"name": "search"}}]}),
        "volume extra holds a Secret",
    ),
    "its ledger again": (with_volume(persistentVolumeClaim={"claimName": "agent"}), "is a ledger"),
    "the gateway's ledger": (
        with_volume(persistentVolumeClaim={"claimName": "holdpoint-ledger"}),
        "is a ledger",
    ),
    "an ephemeral ledger": (
        pod(volumes=[{"name": "holdpoint-ledger", "emptyDir": {}}]),
        "needs a persistentVolumeClaim",
    ),
    "no fsGroup": (pod(securityContext=None), "must set securityContext.fsGroup"),
    "replicas": (workload("Deployment", replicas=2, strategy=RECREATE), "several pods cannot"),
    "parallel job": (workload("Job", parallelism=2), "several pods cannot"),
    "daemon set": (workload("DaemonSet"), "several pods cannot"),
    "rolling update": (workload("Deployment"), "set strategy.type"),
    "overlapping jobs": (workload("CronJob"), "set concurrencyPolicy"),
    "in a cron job": (
        workload("CronJob", pod(hostNetwork=True), concurrencyPolicy="Forbid"),
        "hostNetwork would let",
    ),
}


@pytest.mark.parametrize(("manifest", "why"), BAD_PODS.values(), ids=BAD_PODS)
def test_a_pod_that_could_get_around_the_sidecar_or_lose_its_ledger_is_refused(
    guarded, manifest, why
):
    assert_refused_alike(guarded, manifest, why)


def test_a_running_pod_can_be_debugged_and_edited_but_not_unguarded(guarded, running_pod):
    def edit(*words):
        return refusal(guarded.namespace.kubectl, *words, "--dry-run=server")

    debug(guarded, container("shell", targetContainerName="agent"))
    snooping = container("shell", targetContainerName="holdpoint")
    assert "would share the processes" in refusal(debug, guarded, snooping)
    assert edit("label", "pod/running", "team=a") is None
    assert edit("set", "image", "pod/running", "agent=agent:2") is None
    assert "cannot be changed" in edit("label", "pod/running", "holdpoint/sidecar-")
    assert "keeps its image" in edit("set", "image", "pod/running", "holdpoint=other")
    late = {**running_pod, "metadata": pod()["metadata"]}
    late["spec"]["initContainers"].insert(0, container("early"))
    assert "must start with" in refusal(guarded.namespace.admit, late)


def test_pods_without_the_label_are_left_alone(guarded):
    for manifest in (pod(hostNetwork=True), workload("DaemonSet"), workload("CronJob")):
        stored = guarded.namespace.admit(without_label(manifest))
        assert "initContainers" not in template_of(stored)["spec"]


def test_without_a_mutating_policy_a_labelled_pod_runs_only_once_injected(tmp_path):
    namespace = Namespace.create()
    values = {"sidecar": {"enabled": True}, "ledger": {"kind": "ephemeral"}}
    release = render(values, "--namespace", namespace.name)
    assert "kind: MutatingAdmissionPolicy" not in release
    (tmp_path / "release.yaml").write_text(release)
    namespace.kubectl("create", "-f", tmp_path / "release.yaml")
    eventually(lambda: refusal(namespace.admit, pod()), "the policy")
    bare = pod(volumes=None, securityContext=None)
    for manifest in (bare, workload("DaemonSet", bare), workload("Deployment", bare, replicas=9)):
        assert "`holdpoint inject` adds them" in refusal(namespace.admit, manifest)
        words = ["inject", "--release", tmp_path / "release.yaml"]
        namespace.admit(holdpoint(*words, stdin=json.dumps(manifest)))


def test_an_upgrade_changes_new_pods_and_inject_follows_it(tmp_path):
    guarded = Guarded(tmp_path, {"sidecar": {"enabled": True}, "gateway": {"enabled": False}})
    old = guarded.inject(yaml.safe_dump(pod()))
    guarded.namespace.apply({**pod(), "metadata": pod()["metadata"] | {"name": "earlier"}})
    guarded.namespace.install(guarded.values | {"image": {"tag": "9.0.0"}}, "upgrade")
    guarded.release.write_text(guarded.namespace.kubectl("get", "configmaps", "-o", "yaml"))

    def image():
        return guarded.namespace.admit(pod())["spec"]["initContainers"][1]["image"]

    eventually(lambda: image() == "holdpoint:9.0.0", "the new policy")
    guarded.namespace.admit(old)
    assert guarded.inject(old) == guarded.inject(yaml.safe_dump(pod()))

    stricter = {"sidecar": {"enabled": True, "uid": 1000}}
    guarded.namespace.install(guarded.values | stricter, "upgrade")
    eventually(lambda: refusal(guarded.namespace.admit, pod()), "the new checks")
    guarded.namespace.kubectl("annotate", "pod", "earlier", "still=editable")
    guarded.namespace.helm("uninstall", RELEASE)
    assert guarded.namespace.name not in run("kubectl", "get", "validatingadmissionpolicies")
