"""What `kubectl kustomize` makes of the manifests. No cluster runs them."""

import subprocess

import pytest
import yaml
from typer.main import get_command

from nextpick.cli.root import app
from nextpick.settings_loader import load_settings
from nextpick_service.app import build_route_table
from tests.deployment.definitions import ROOT
from tests.support.programs import require_program

FOLDER = ROOT / "deploy" / "kubernetes"


@pytest.fixture(scope="module")
def objects():
    kubectl = require_program("kubectl", "micromamba install -c conda-forge kubernetes-client")
    return list(yaml.safe_load_all(subprocess.check_output([kubectl, "kustomize", FOLDER])))


def only(objects, kind):
    (found,) = (each for each in objects if each["kind"] == kind)
    return found


def pods(objects):
    specs = [each["spec"].get("jobTemplate", each)["spec"] for each in objects if "spec" in each]
    return [spec["template"] for spec in specs if "template" in spec]


def test_every_pod_is_unprivileged_has_the_config_and_a_command_that_parses(objects):
    config, root, commands = only(objects, "ConfigMap")["metadata"]["name"], get_command(app), []
    for pod in (each["spec"] for each in pods(objects)):
        (container,) = pod["containers"]
        assert (pod["securityContext"]["runAsNonRoot"], pod["enableServiceLinks"]) == (True, False)
        assert container["image"].startswith("registry.example.com/")
        assert {"name": "config", "configMap": {"name": config}} in pod["volumes"]
        assert {"NEXTPICK_CONFIG", "NEXTPICK_STORE"} <= {each["name"] for each in container["env"]}
        _, name, *arguments = container["command"]
        root.get_command(None, name).make_context(name, arguments)
        commands.append(name)
    assert sorted(commands) == ["index", "recommend", "serve", "train"]
    assert load_settings(FOLDER / "nextpick.toml").registry.startswith("s3://")


def test_traffic_and_the_budget_go_to_the_serving_pods_alone_whose_probes_need_no_key(objects):
    deployment = only(objects, "Deployment")
    budget, serving = only(objects, "PodDisruptionBudget"), deployment["spec"]["template"]
    for selector in (
        only(objects, "Service")["spec"]["selector"],
        *(each["spec"]["selector"]["matchLabels"] for each in (deployment, budget)),
    ):
        chosen = [p for p in pods(objects) if selector.items() <= p["metadata"]["labels"].items()]
        assert chosen == [serving]
    probes = [each for key, each in serving["spec"]["containers"][0].items() if "Probe" in key]
    permissions = build_route_table().permissions
    assert [permissions[probe["httpGet"]["path"]] for probe in probes] == [None] * 3
    scaled = only(objects, "HorizontalPodAutoscaler")["spec"]["scaleTargetRef"]["name"]
    assert (scaled, "replicas" in deployment["spec"]) == (deployment["metadata"]["name"], False)


def test_the_job_has_as_many_shards_as_completions(objects):
    job = only(objects, "Job")["spec"]
    (container,) = job["template"]["spec"]["containers"]
    assert f"--shard=$(SHARD)/{job['completions']}" in container["command"]
    assert [each["kind"] for each in objects if "task" in each["metadata"]["labels"]] == ["Job"]
    assert "SHARD" in {each["name"] for each in container["env"]}
